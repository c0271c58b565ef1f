"""Adds or removes one item in a configuration file's text. Removing an added item restores the original text."""

import json
import re
import textwrap
import tomllib
from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import reduce
from itertools import groupby
from typing import Any

import tomlkit
import yaml
from tomlkit.container import Container
from tomlkit.items import Table

from throughline.integrations.config_spans import Span, parse_json_spans, parse_jsonc, parse_yaml_spans, tokenize_json

KeyPath = tuple[str | int, ...]


class ConfigFormat(ABC):
    """Text-preserving edits for one file format."""

    # Initial text of a new file.
    seed = ""

    @abstractmethod
    def parse(self, text: str) -> Any:
        """Parse `text`. Raises ValueError on a syntax error."""

    @abstractmethod
    def add_item(self, text: str, container: KeyPath, addition: dict[str, Any] | list[Any]) -> str:
        """Append the single item of `addition` to `container`."""

    @abstractmethod
    def remove_item(self, text: str, item: KeyPath) -> str:
        """Remove the item at the path `item`."""

    @abstractmethod
    def get_empty_text(self, text: str, container: KeyPath) -> str:
        """Return the source text of the empty `container`."""

    @abstractmethod
    def restore_empty(self, text: str, item: KeyPath, empty_text: str) -> str:
        """Remove a container's only item, and restore the container to `empty_text`."""


class JSONFormat(ConfigFormat):
    """JSON with comments and trailing commas."""

    seed = "{}\n"

    def parse(self, text: str) -> Any:
        return parse_jsonc(text)

    def add_item(self, text: str, container: KeyPath, addition: dict[str, Any] | list[Any]) -> str:
        span = self._find_span(text, container)
        last = max(span.items.values(), key=lambda item: item.end, default=None)
        end = len(text[: span.end - 1].rstrip())
        outer, indent_unit = _get_indentation(text, span.start), _detect_indent_unit(text)
        if last and "\n" not in text[span.start : span.end]:
            item, closing = " " + json.dumps(addition, ensure_ascii=False)[1:-1], ""
        else:
            lines = textwrap.dedent(json.dumps(addition, ensure_ascii=False, indent=indent_unit)[2:-2])
            item = "\n" + textwrap.indent(
                lines, _get_indentation(text, last.item_start) if last else outer + indent_unit
            )
            closing = "" if "\n" in text[end : span.end] else "\n" + outer
        if not last:
            return text[:end] + item + closing + text[end:]
        if _find_comma_after(text, last) is not None:
            return text[:end] + item + "," + text[end:]
        return text[: last.end] + "," + text[last.end : end] + item + text[end:]

    def remove_item(self, text: str, item: KeyPath) -> str:
        siblings, span = self._find_span(text, item[:-1]).items.values(), self._find_span(text, item)
        start = len(text[: span.item_start].rstrip())
        if "\n" in text[start : span.item_start] and not re.match(r"[ \t]*,?[ \t]*\n", text[span.end :]):
            start = span.item_start  # keep the newline, or the rest of the line would join a comment above
        if (comma := _find_comma_after(text, span)) is not None:
            return text[:start] + text[span.end : comma] + text[comma + 1 :]
        previous = max(
            (sibling for sibling in siblings if sibling.end < span.end), key=lambda sibling: sibling.end, default=None
        )
        comma = _find_comma_after(text, previous) if previous else None
        return (text[:start] if comma is None else text[:comma] + text[comma + 1 : start]) + text[span.end :]

    def get_empty_text(self, text: str, container: KeyPath) -> str:
        span = self._find_span(text, container)
        return text[span.start : span.end]

    def restore_empty(self, text: str, item: KeyPath, empty_text: str) -> str:
        text = self.remove_item(text, item)
        span = self._find_span(text, item[:-1])
        has_same_comments = "".join(text[span.start : span.end].split()) == "".join(empty_text.split())
        return text[: span.start] + empty_text + text[span.end :] if has_same_comments else text

    def _find_span(self, text: str, keys: KeyPath) -> Span:
        return reduce(lambda span, key: span.items[key], keys, self._parse_spans(text))

    def _parse_spans(self, text: str) -> Span:
        return parse_json_spans(text)


class YAMLFormat(JSONFormat):
    """YAML. Flow-style collections are edited as JSON."""

    seed = ""

    def parse(self, text: str) -> Any:
        try:
            return yaml.safe_load(text) or {}
        except yaml.YAMLError as error:
            # PyYAML's message quotes the file, which may contain secrets.
            mark = getattr(error, "problem_mark", None)
            raise ValueError(f"not YAML at line {mark.line + 1}" if mark else "not YAML") from None

    def add_item(self, text: str, container: KeyPath, addition: dict[str, Any] | list[Any]) -> str:
        span = self._find_span(text, container)
        if span.is_bracketed:
            return super().add_item(text, container, addition)
        lines = yaml.safe_dump(addition, sort_keys=False, allow_unicode=True, width=1 << 20).rstrip("\n")
        first = next(iter(span.items.values()), None)
        column = (
            _get_column(text, first.item_start) if first else _get_column(text, span.item_start) + 2 if container else 0
        )
        end = _find_line_end(text, span.end if container or first else len(text.rstrip("\n")))
        return (
            text[:end] + ("\n" if text else "") + textwrap.indent(lines, " " * column) + (text[end:] if text else "\n")
        )

    def remove_item(self, text: str, item: KeyPath) -> str:
        if self._find_span(text, item[:-1]).is_bracketed:
            return super().remove_item(text, item)
        span = self._find_span(text, item)
        start, end = text.rfind("\n", 0, span.item_start), _find_line_end(text, span.end)
        return text[:start] + text[end:] if start >= 0 else text[end + 1 :]

    def restore_empty(self, text: str, item: KeyPath, empty_text: str) -> str:
        return super().restore_empty(text, item, empty_text) if empty_text else self.remove_item(text, item)

    def _parse_spans(self, text: str) -> Span:
        return parse_yaml_spans(text)


class TOMLFormat(ConfigFormat):
    """TOML. An entry is a table, which is appended to the end of the file."""

    def parse(self, text: str) -> Any:
        return tomllib.loads(text)

    def add_item(self, text: str, container: KeyPath, addition: dict[str, Any] | list[Any]) -> str:
        tables = reduce(lambda value, key: {key: value}, reversed(container), dict[Any, Any](addition))
        return text + ("\n" if text else "") + tomlkit.dumps(tables)

    def remove_item(self, text: str, item: KeyPath) -> str:
        """Remove the table and its subtables, keeping the comments that follow them."""
        result = ""
        for is_match, group in groupby(_split_toml_sections(text), lambda section: _is_section_of(section, item)):
            sections = list(group)
            if not is_match:
                result += "".join(sections)
                continue
            comments = _get_trailing_comments(tomlkit.parse(sections[-1]))
            is_last = not comments and text.endswith(sections[-1])
            if is_last or f"\n{result}".endswith("\n\n"):
                result = result.removesuffix("\n")  # the separator that `add_item` wrote
            result += comments
        return result

    def get_empty_text(self, text: str, container: KeyPath) -> str:
        return ""

    def restore_empty(self, text: str, item: KeyPath, empty_text: str) -> str:
        return self.remove_item(text, item)


FORMATS: dict[str, ConfigFormat] = {".json": JSONFormat(), ".yaml": YAMLFormat(), ".toml": TOMLFormat()}


def _split_toml_sections(text: str) -> Iterator[str]:
    """Split valid TOML before each table header.

    Sections are edited separately because tomlkit reorders a document whose arrays of tables are not contiguous.
    """
    section = ""
    for chunk in re.split(r"(?m)^(?=[ \t]*\[)", text):
        section += chunk
        try:
            tomllib.loads(section)
        except tomllib.TOMLDecodeError:  # the bracket is inside a multi-line string or array
            continue
        yield section
        section = ""


def _is_section_of(section: str, keys: KeyPath) -> bool:
    """Return whether the header of `section` names the table at `keys` or one of its subtables."""
    header = section.partition("\n")[0].strip()
    table = tomllib.loads(header) if header.startswith("[") else {}
    for key in keys:
        if key not in table:
            return False
        table = table[str(key)]
    return True


def _get_trailing_comments(container: Container) -> str:
    """Return the comments and blank lines after the last value in `container`."""
    comments = ""
    for key, value in reversed(container.body):
        if key is not None:
            return (_get_trailing_comments(value.value) if isinstance(value, Table) else "") + comments
        comments = value.as_string() + comments
    return comments


def _find_comma_after(text: str, span: Span) -> int | None:
    token = next(tokenize_json(text, span.end))
    return token.start() if token[0] == "," else None


def _get_column(text: str, position: int) -> int:
    return position - text.rfind("\n", 0, position) - 1


def _find_line_end(text: str, position: int) -> int:
    return (text + "\n").index("\n", position)


def _get_indentation(text: str, position: int) -> str:
    line = text[position - _get_column(text, position) : position]
    return line[: len(line) - len(line.lstrip())]


def _detect_indent_unit(text: str) -> str:
    match = re.search(r'^([ \t]+)"', text, re.MULTILINE)
    return match[1] if match else "  "
