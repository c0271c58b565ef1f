"""Splits a Markdown memory or instruction file into statements, each with its position."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from markdown_it import MarkdownIt

from throughline.continuity.rules.service import END_MARKER, START_MARKER
from throughline.text.sentences import split_sentences, strip_markdown

_MARKDOWN = MarkdownIt("commonmark").enable("table").disable("inline")
_MIN_WORD_COUNT = 2
# A shorter list item, such as "Deploy: Vercel", is prefixed with its heading.
_SELF_CONTAINED_WORD_COUNT = 4
_MAX_CONTEXT_LENGTH = 120

_FRONT_MATTER = re.compile(r"---[ \t]*\n(.*?\n)---[ \t]*(?:\n|\Z)", re.DOTALL)
# Not parsed as YAML: clients write values such as `globs: *.ts` and `name: Lint: use Biome`, which YAML rejects.
# A value is the rest of its line, or else the list on the following lines.
_FIELD = re.compile(r"^[ \t]*(\w+):[ \t]*(\S.*|(?:\n[ \t]*- .*)+)", re.MULTILINE)
_GENERATED_BLOCK = re.compile(
    rf"^[ \t]*(?:{START_MARKER}.*?(?:{END_MARKER}|\Z)|<throughline-context>.*?(?:</throughline-context>|\Z))",
    re.MULTILINE | re.DOTALL,
)
_ENTRY_SEPARATOR = re.compile(r"^§$", re.MULTILINE)
_LINE_PREFIX = re.compile(r"[ \t>]*(?:(?:[-*+]|\d{1,9}[.)])[ \t]+(?:\[[ xX]\][ \t]+)?)*")
_SOFT_WRAP = re.compile(r"(?<=[^\n]{60})\n|\n(?=[ \t]*[a-z])")
_DEPENDENT_OPENING = re.compile(
    r"(?i)\W*(?:it|its|they|their|this|that|these|those|otherwise|instead|then|so|but|because|why|both|see)\b"
)
_NEGATIVE_HEADING = re.compile(r"(?i)\b(?:don['’]?ts?|not|never|avoid|anti-?patterns?|deprecated|forbidden|rejected)\b")
# The date and id that end each memory in a brief or a recall result.
_INJECTED_CITATION = re.compile(r"\d{4}-\d\d-\d\d, [0-9a-f]{8}\)")
_BOILERPLATE = re.compile(r"(?i)this file (?:provides|gives|contains)|@\S+(?:\s+@\S+)*$")


@dataclass(frozen=True)
class Span:
    """Part of a file. `quote` is a substring of `line_text`, the whole lines that start at number `line`."""

    line: int
    line_text: str
    quote: str


@dataclass(frozen=True)
class Statement:
    """A list item or a sentence. `text` is on one line, with the heading or lead-in that it depends on."""

    text: str
    span: Span
    # The enclosing headings, outermost first, then the lead-in of its list.
    context: tuple[str, ...]
    is_list_item: bool


@dataclass(frozen=True)
class Document:
    """A parsed file."""

    front_matter: dict[str, Span]
    statements: list[Statement]
    # With front matter and Throughline's own blocks replaced by empty lines.
    lines: list[str]

    def get_field(self, name: str) -> str:
        """Return the unquoted value of the front matter field `name`, or an empty string."""
        value = self.front_matter[name].quote if name in self.front_matter else ""
        return value[1:-1] if len(value) > 1 and value[0] == value[-1] and value[0] in "\"'" else value


def parse_document(text: str) -> Document:
    """Parse `text`, omitting code, tables, and text that Throughline generated or injected."""
    front_matter: dict[str, Span] = {}
    if match := _FRONT_MATTER.match(text):
        number, counted_to = 2, 0
        for field in _FIELD.finditer(match[1]):
            number, counted_to = number + match[1].count("\n", counted_to, field.start()), field.start()
            front_matter.setdefault(field[1], Span(number, field[0], field[2].strip()))
        text = _to_empty_lines(match) + text[match.end() :]
    # markdown-it counts a carriage return as a line break.
    text = _ENTRY_SEPARATOR.sub("", _GENERATED_BLOCK.sub(_to_empty_lines, text)).replace("\r", " ")
    lines = text.split("\n")
    statements = [
        statement
        for statement in _iterate_statements(text, lines)
        if not is_injected_text(statement.span.line_text) and not _BOILERPLATE.match(statement.text)
    ]
    return Document(front_matter, statements, lines)


def is_injected_text(text: str) -> bool:
    """Return whether `text` was copied from context that Throughline injected."""
    return bool(_INJECTED_CITATION.search(text))


def _to_empty_lines(match: re.Match[str]) -> str:
    return "\n" * match[0].count("\n")


def _iterate_statements(text: str, lines: list[str]) -> Iterator[Statement]:
    headings: dict[str, str] = {}
    # By list depth: the text that introduces the lists nested in that depth.
    lead_ins: dict[int, str] = {}
    depth = 0
    tokens = _MARKDOWN.parse(text)
    for index, token in enumerate(tokens):
        if token.type in ("list_item_open", "list_item_close"):
            depth += token.nesting
        elif token.type == "heading_open":
            headings = {tag: title for tag, title in headings.items() if tag < token.tag}
            headings[token.tag], lead_ins = strip_markdown(tokens[index + 1].content), {}
        elif token.type == "fence":
            lead_ins.pop(depth, None)
        elif token.type == "paragraph_open" and token.map:
            block = "\n".join(lines[token.map[0] : token.map[1]])
            lead_in = lead_ins.get(depth - 1, "")
            context = (*headings.values(), *filter(None, [lead_in]))
            lead_ins.pop(depth, None)
            for span in _split_block(block, token.map[0] + 1, is_list_item=depth > 0):
                claim = strip_markdown(span.quote)
                if claim.endswith(":") or re.fullmatch(r"\*\*[^*]+\*\*", span.quote):
                    lead_ins[depth] = claim.rstrip(":")
                    continue
                needs_context = lead_in or (depth and _count_words(claim) < _SELF_CONTAINED_WORD_COUNT)
                if context and (needs_context or (depth and _NEGATIVE_HEADING.search(context[-1]))):
                    claim = f"{context[-1][-_MAX_CONTEXT_LENGTH:]}: {claim}"
                if _count_words(claim) >= _MIN_WORD_COUNT:
                    yield Statement(claim, span, context, depth > 0)


def _split_block(block: str, first_line: int, *, is_list_item: bool) -> Iterator[Span]:
    """Yield a list item whole, and a paragraph by sentence. A sentence that refers back joins the previous one."""
    prefix = _LINE_PREFIX.match(block)
    offset = prefix.end() if prefix else 0
    ranges = [(offset, len(block.rstrip()))] if is_list_item else []
    for sentence in [] if is_list_item else split_sentences(_SOFT_WRAP.sub(" ", block[offset:])):
        is_dependent = ranges and _DEPENDENT_OPENING.match(sentence.text) and not sentence.text.endswith(":")
        ranges.append((ranges.pop()[0] if is_dependent else offset + sentence.start, offset + sentence.end))
    line, counted_to = first_line, 0
    for start, end in ranges:
        line, counted_to = line + block.count("\n", counted_to, start), start
        line_end = block.find("\n", end)
        line_text = block[block.rfind("\n", 0, start) + 1 : line_end if line_end >= 0 else None]
        yield Span(line, line_text, block[start:end])


def _count_words(text: str) -> int:
    """Count words, and each CJK character as half of one."""
    return len(text.split()) + sum("\u3040" <= character <= "\u9fff" for character in text) // 2
