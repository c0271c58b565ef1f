"""Splits a message into sentences of prose, omitting code, logs and quotations."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

# Longer text without a sentence boundary is treated as data.
_MAX_SENTENCE_LENGTH = 600

_FENCE = re.compile(r"```|~~~")
_OPENING_TAG = re.compile(r"<([A-Za-z][\w-]{0,40})(?: [^<>]{0,200})?>$")
_NON_PROSE_PREFIX = re.compile(
    r"""[>|$#{}\]❯➜⎿│├└]|//|/\*|@@|\+\+\+|---|</?[A-Za-z]|["“'].*["”'],?$
    |\[?\d{4}-\d\d-\d\d[T ]\d|\[?\d\d:\d\d:\d\d|\d+[→\t]|\S+:\d+:
    |\[?(?:ERROR|ERR|WARN|WARNING|INFO|DEBUG|FATAL|FAIL|FAILED|PASS|PASSED|TRACE)\b
    |(?:error|warning|fatal|panic|hint|help|remote)(?:\[\w+\])?:\s|npm\s(?:ERR|WARN|warn|error)|E\s{3}
    |(?:ok\s+)?\S+/\S+\s+[\d.]+m?s$|[\w.]*(?:Error|Exception|Warning):|Traceback|File\s"|at\s\S+\s?\(""",
    re.VERBOSE,
)
_LIST_MARKER = re.compile(r"(?:[-*•+]|\d{1,2}[.)])\s+(?:\[[ xX]\]\s+)?")
_TITLE = re.compile(r"\*\*[^*]+\*\*:?$")
# Inline code, short quotations and abbreviations are matched only so that no sentence ends inside them.
_BOUNDARY = re.compile(
    r"""`[^`]{1,200}`|"[^"]{1,300}"(?<![.!?]")|\b(?i:e\.g|i\.e|vs|approx|incl|cf|esp)\.
    |(?P<end>(?<!\.)[.!?]["”')*]{0,3}(?=\s)|[。！？])""",
    re.VERBOSE,
)
_LINK = re.compile(r"\[([^\[\]]{1,200})\]\((?!http)[^()\s]{1,400}\)")


@dataclass(frozen=True, slots=True)
class Sentence:
    """`text` is the span `start:end` of the message, on one line and without emphasis or local links."""

    text: str
    start: int
    end: int
    paragraph: int


def split_sentences(text: str) -> list[Sentence]:
    """Return the sentences of `text`, in order. Each list item and each unwrapped line starts a paragraph."""
    sentences = []
    for paragraph, (start, end) in enumerate(_find_paragraphs(text)):
        marker = _LIST_MARKER.match(text, start, end)
        position = marker.end() if marker else start
        stops = [match.end() for match in _BOUNDARY.finditer(text, position, end) if match["end"]]
        for stop in [*stops, end]:
            sentence = text[position:stop].strip()
            if sentence and len(sentence) <= _MAX_SENTENCE_LENGTH:
                offset = text.index(sentence, position)
                sentences.append(Sentence(strip_markdown(sentence), offset, offset + len(sentence), paragraph))
            position = stop
    return sentences


def strip_markdown(text: str) -> str:
    """Return `text` on one line, without bold markers and local link targets."""
    return " ".join(re.sub(r"(?<![/`*])\*\*(?![/`*])|\*\*(?=`\w)|(?<=\w`)\*\*", "", _LINK.sub(r"\1", text)).split())


def _find_paragraphs(text: str) -> Iterator[tuple[int, int]]:
    """Yield the span of each paragraph: one line, plus the lines that continue it after a hard wrap."""
    start = end = 0
    is_wrapped = False
    for line_start, line in _find_prose_lines(text):
        can_continue = not line[0].isupper() and not _LIST_MARKER.match(line)
        if not (is_wrapped and can_continue and text.count("\n", end, line_start) == 1):
            if end:
                yield start, end
            start = line_start
        end = line_start + len(line)
        is_wrapped = 60 <= len(line) <= 120 and line[-1] not in ".!?:"
    if end:
        yield start, end


def _find_prose_lines(text: str) -> Iterator[tuple[int, str]]:
    """Yield the offset and the stripped text of each line of prose outside fenced and tagged blocks."""
    closing_delimiter = None
    closed_tags = set(re.findall(r"</([\w-]{1,41})>", text))
    for match in re.finditer(r"[^\n]+", text):
        line = match[0].strip()
        if closing_delimiter:
            closing_delimiter = None if closing_delimiter in line else closing_delimiter
        elif (fence := _FENCE.search(line)) and line.count(fence[0]) == 1:
            closing_delimiter = fence[0]
        elif (tag := _OPENING_TAG.match(line)) and tag[1] in closed_tags:
            closing_delimiter = f"</{tag[1]}>"
        elif line and _is_prose(line, indented=match[0].startswith(("    ", "\t"))):
            yield match.start() + match[0].index(line), line


def _is_prose(line: str, *, indented: bool) -> bool:
    if _NON_PROSE_PREFIX.match(line) or _TITLE.match(line) or (indented and not _LIST_MARKER.match(line)):
        return False
    return not line.endswith(("{", ");", "};", "(", "["))
