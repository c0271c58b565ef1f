"""Read values and lines around a rule's match. Every read is bounded, so that redaction takes linear time."""

import re
from collections.abc import Iterator
from typing import NamedTuple

type Span = tuple[int, int]

_MAX_LINE_LENGTH = 2048
_MAX_VALUE_LENGTH = 256
_MAX_TOKEN_LENGTH = 16384

_QUOTED_VALUE = re.compile(
    rb"""(?:[bru@]|(?:SecretStr|Secret|Some|String::from|\[\]byte|Buffer\.from)\()?"""
    rb"""("{3}(?=\w)|\\{0,3}["'`])((?:\\.|[^\n\\]){0,512}?)\1"""
)
# Ends at whitespace, a closing quote, an escaped line break, a closing tag or the next `name=value` pair.
_UNQUOTED_VALUE = re.compile(
    rb"""(?:\\{0,3}["'`])?((?:
        [^\s"'`\\<&,;\xe3\xef] | <(?!/|br\b) | [&,;](?![\w.-]{1,32}=|[\w ]{1,16}=\w|amp;|quot;|&)(?=[^\s"'])
        | (?<=\w)["'](?=\w{3}) | \\(?![nrtu"'\\\s])
    ){1,%d}+)"""
    % _MAX_VALUE_LENGTH,
    re.VERBOSE,
)
_TOKEN_CHARACTERS = re.compile(rb"[\w+/=.~%-]*")
_LINE_BREAK = re.compile(rb"\r?\n|\\n")
_LINE_NUMBER = re.compile(rb" {0,8}\d{1,6}(?:\t|\xe2\x86\x92)|[+]")
_BRACKET_PAIRS = {ord(")"): b"(", ord("]"): b"[", ord("}"): b"{"}


class Candidate(NamedTuple):
    """One match of a rule in `text`. `start` and `end` are the span of its named group."""

    text: bytes
    match_start: int
    start: int
    end: int

    def get_line_prefix(self, offset: int) -> bytes:
        """Return up to 200 bytes of the line that precede `offset`."""
        return self.text[max(0, offset - 200) : offset].rpartition(b"\n")[2].rpartition(b"\\n")[2]


class Value(NamedTuple):
    """A value without its quotes. `following` is the text after it, up to 80 bytes."""

    content: bytes
    span: Span
    is_quoted: bool
    following: bytes


def parse_value(text: bytes, start: int) -> Value:
    """Parse the quoted or unquoted value that begins at `start`. Its content is empty if there is none."""
    if quoted := _QUOTED_VALUE.match(text, start):
        return Value(quoted[2], quoted.span(2), True, text[quoted.end() : quoted.end() + 80])
    unquoted = _UNQUOTED_VALUE.match(text, start)
    if not unquoted:
        return Value(b"", (start, start), False, b"")
    content = _strip_punctuation(unquoted[1])
    end = unquoted.start(1) + len(content)
    if len(unquoted[1]) >= _MAX_VALUE_LENGTH and _TOKEN_CHARACTERS.fullmatch(unquoted[1]):
        remainder = _TOKEN_CHARACTERS.match(text, unquoted.end(), unquoted.end() + _MAX_TOKEN_LENGTH)
        end = remainder.end() if remainder else end
    return Value(content, (unquoted.start(1), end), False, text[end : end + 80])


def iter_following_lines(text: bytes, offset: int) -> Iterator[Span]:
    """Yield the span of each line after the one at `offset`, without a line number or diff marker."""
    line_break = _LINE_BREAK.search(text, offset, offset + _MAX_LINE_LENGTH)
    while line_break:
        start = line_break.end()
        if line_number := _LINE_NUMBER.match(text, start):
            start = line_number.end()
        line_break = _LINE_BREAK.search(text, start, start + _MAX_LINE_LENGTH)
        yield start, line_break.start() if line_break else min(len(text), start + _MAX_LINE_LENGTH)


def strip_line_number(line: bytes) -> bytes:
    """Return `line` without the line number or diff marker that a tool printed before it."""
    line_number = _LINE_NUMBER.match(line)
    return line[line_number.end() :] if line_number else line


def measure_indent(line: bytes) -> int:
    """Return the number of whitespace bytes at the start of `line`."""
    return len(line) - len(line.lstrip())


def _strip_punctuation(content: bytes) -> bytes:
    """Remove trailing sentence punctuation and unmatched closing brackets."""
    while content := content.rstrip(b".:,;"):
        opening = _BRACKET_PAIRS.get(content[-1])
        if opening is None or content.count(opening) >= content.count(content[-1:]):
            break
        content = content[:-1]
    return content
