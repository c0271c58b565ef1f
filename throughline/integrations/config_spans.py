"""Locates each value in JSON or YAML text, so that an edit leaves all other bytes unchanged."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import yaml

_TOKEN = re.compile(r'\s+|//[^\n]*|/\*.*?\*/|(?P<token>"(?:[^"\\\n]|\\.)*"|[\w.+-]+|.)', re.DOTALL)


@dataclass
class Span:
    """The character range of a value, with the spans of its children."""

    # Start of the whole item, including its key or list dash.
    item_start: int
    start: int
    end: int
    items: dict[str | int, Span] = field(default_factory=dict)
    # True for all JSON containers and for YAML flow collections.
    is_bracketed: bool = False


def tokenize_json(text: str, start: int = 0) -> Iterator[re.Match[str]]:
    """Yield the tokens from offset `start`, skipping whitespace and comments."""
    return (match for match in _TOKEN.finditer(text, start) if match["token"])


def parse_jsonc(text: str) -> Any:
    """Parse JSON with comments and trailing commas. Both are replaced by spaces, so error positions stay correct."""
    without_comments = _TOKEN.sub(lambda match: match["token"] or re.sub(r"[^\n]", " ", match[0]), text)
    return json.loads(re.sub(r'("(?:[^"\\\n]|\\.)*")|,(?=\s*[]}])', lambda match: match[1] or " ", without_comments))


def parse_json_spans(text: str) -> Span:
    """Return the root span of `text`, which must be valid JSON with optional comments."""
    tokens = (token for token in tokenize_json(text) if token[0] not in (",", ":"))

    def build_span(first_token: re.Match[str], item_start: int) -> Span:
        span = Span(item_start, first_token.start(), first_token.end(), is_bracketed=first_token[0] in ("{", "["))
        while span.is_bracketed:
            token = next(tokens)
            if token[0] in ("}", "]"):
                span.end = token.end()
                break
            key = json.loads(token[0]) if first_token[0] == "{" else len(span.items)
            span.items[key] = build_span(next(tokens) if first_token[0] == "{" else token, token.start())
        return span

    return build_span(next(tokens), 0)


def parse_yaml_spans(text: str) -> Span:
    """Return the root span of `text`, which must be valid YAML."""

    def build_span(node: yaml.Node, item_start: int) -> Span:
        start, end = node.start_mark.index, node.end_mark.index
        if not isinstance(node, yaml.CollectionNode):
            return Span(item_start, start, len(text[:end].rstrip("\n")) if end > start else end)
        span = Span(item_start, start, end, is_bracketed=bool(node.flow_style))
        for index, item in enumerate(node.value):
            if isinstance(node, yaml.MappingNode):
                span.items[str(item[0].value)] = build_span(item[1], item[0].start_mark.index)
            else:
                value_start = item.start_mark.index
                span.items[index] = build_span(
                    item, value_start if span.is_bracketed else text.rfind("-", 0, value_start)
                )
        if not span.is_bracketed:
            # PyYAML's end mark includes trailing comments.
            span.end = max(item.end for item in span.items.values())
        return span

    root = yaml.compose(text, yaml.SafeLoader)
    return build_span(root, 0) if root else Span(len(text), len(text), len(text))
