"""Compact views of a file: an outline, the fragments that match a question, a diff, and HTML as text."""

import re
from collections.abc import Iterator, Sequence
from difflib import unified_diff
from html.parser import HTMLParser
from itertools import islice, pairwise

from throughline.search.retrieval.text_ranking import count_terms, rank_texts
from throughline.text.formatting import truncate_text

# A line's number in the file, and its text.
Line = tuple[int, str]

_CHUNK_LINES, _CHUNK_CHARACTERS = 30, 1500
_MAX_ENTRY_LENGTH = 100
# Minimum score of a fragment, as a fraction of the top score.
_MIN_RELATIVE_SCORE = 0.5
_PROSE_SUFFIXES = (".md", ".mdx", ".markdown", ".txt", ".rst", ".html", ".htm")
_HEADING = re.compile(r"(#{1,6}) +\S")
_DEFINITION = re.compile(
    r"""([ \t]{0,8})(?:
        (?:(?:export|default|public|private|protected|internal|static|abstract|final|async|unsafe|pub(?:\(\w+\))?)\ )*
        (?:def|class|function\*?|func|fn|fun|struct|enum|trait|impl|interface|module|namespace|type|record)\ [\w(<]
      | (?:export\ )?const\ \w+\ =\ (?:async\ )?(?:\(|function)
      | (?:public|private|protected)\ [^=;(]+\(
      | CREATE\ (?:OR\ REPLACE\ )?(?:TABLE|VIEW|FUNCTION|PROCEDURE|TYPE)\b
      | \[[\w.\[\]"-]+\]$
    )|()[A-Za-z_][\w:<>*&\ ]{2,80}\([^;]{0,200}\)\ ?\{$""",
    re.VERBOSE,
)
_NAME = re.compile(r"(\w+) ?(?:[(=:{<]|$)")
_HIDDEN_TAGS = frozenset({"script", "style", "svg", "template", "noscript"})
_BLOCK_TAGS = re.compile(r"p|div|br|li|tr|h[1-6]|title|pre|d[td]|section|article|header|footer|nav|blockquote|table")


def split_source_lines(text: str) -> list[Line]:
    """Split `text` into lines numbered from 1."""
    return list(enumerate(text.removesuffix("\n").split("\n"), 1))


def extract_readable_lines(path: str, text: str) -> list[Line]:
    """Return the numbered lines of `text`; for HTML, its text blocks, each numbered by its first line."""
    if not path.lower().endswith((".html", ".htm")):
        return split_source_lines(text)
    parser = _HTMLTextParser()
    parser.feed(text)
    parser.close()
    return [(number, line) for number, text_nodes in parser.blocks if (line := " ".join("".join(text_nodes).split()))]


def format_numbered_lines(lines: Sequence[Line]) -> str:
    """Format each line as its number, a tab and its text."""
    return "\n".join(f"{number}\t{text}" for number, text in lines)


def format_excerpts(chunks: Sequence[Sequence[Line]]) -> str:
    """Format `chunks` as numbered lines, with an ellipsis between non-adjacent chunks."""
    text = format_numbered_lines(chunks[0])
    for previous, chunk in pairwise(chunks):
        text += ("\n" if chunk[0][0] == previous[-1][0] + 1 else "\n…\n") + format_numbered_lines(chunk)
    return text


def build_outline(path: str, lines: Sequence[Line], max_length: int, *, names_only: bool = False) -> str:
    """List the headings or definitions in about `max_length` characters.

    To fit, nested entries are dropped first, then the rest are sampled evenly.
    """
    entries = list(_iter_outline_entries(path, lines)) or [
        (0, *chunk[0]) for chunk in _split_chunks(lines) if chunk[0][1].strip()
    ]
    entry_count = len(entries)
    labels = [(depth, f"{number} {_format_label(text, names_only)}") for depth, number, text in entries]
    for max_depth in sorted({depth for depth, _ in labels}, reverse=True)[1:]:
        outer = [entry for entry in labels if entry[0] <= max_depth]
        if sum(len(text) + 2 for _, text in labels) > max_length and len(outer) >= 5:
            labels = outer
    step = sum(len(text) + 2 for _, text in labels) // max_length + 1
    sampled = [text for _, text in labels[::step]]
    heading = "Outline" if len(sampled) == entry_count else f"Outline ({len(sampled)} of {entry_count} entries)"
    return f"{heading}: " + "; ".join(sampled) if names_only else "\n".join([f"{heading}:", *sampled])


def find_matching_fragments(lines: Sequence[Line], question: str, limit: int) -> list[list[Line]]:
    """Return up to `limit` chunks that best match `question`, in file order."""
    chunks = list(_split_chunks(lines))
    ranking = rank_texts(question, [count_terms("\n".join(text for _, text in chunk)) for chunk in chunks])[:limit]
    return [chunks[index] for index, score in sorted(ranking) if score >= _MIN_RELATIVE_SCORE * ranking[0][1]]


def format_diff(before: Sequence[Line], after: Sequence[Line]) -> str:
    """Return a unified diff without file headers."""
    old, new = ([text for _, text in lines] for lines in (before, after))
    return "\n".join(islice(unified_diff(old, new, n=2, lineterm=""), 2, None))


def _iter_outline_entries(path: str, lines: Sequence[Line]) -> Iterator[tuple[int, int, str]]:
    """Yield (depth, line number, text) for each heading or definition."""
    is_prose, in_code_fence = path.lower().endswith(_PROSE_SUFFIXES), False
    for number, text in lines:
        in_code_fence ^= is_prose and text.startswith("```")
        if not in_code_fence and (match := (_HEADING if is_prose else _DEFINITION).match(text, 0, 400)):
            yield len(match[1] or ""), number, text


def _format_label(text: str, name_only: bool) -> str:
    if not name_only:
        return text[:_MAX_ENTRY_LENGTH].rstrip(" {:")
    name = None if text.startswith("#") else _NAME.search(text, 0, 200)
    return truncate_text(name[1] if name else text.lstrip("# "), 30)


def _split_chunks(lines: Sequence[Line]) -> Iterator[list[Line]]:
    """Split `lines` into chunks, preferably before a definition or heading. Overlong lines are split too."""
    chunk: list[Line] = []
    size = 0
    for number, text in lines:
        is_boundary = len(chunk) >= 3 and (_DEFINITION.match(text, 0, 400) or _HEADING.match(text))
        for start in range(0, len(text) or 1, _CHUNK_CHARACTERS):
            if chunk and (is_boundary or len(chunk) >= _CHUNK_LINES or size >= _CHUNK_CHARACTERS):
                yield chunk
                chunk, size, is_boundary = [], 0, False
            if chunk or text.strip():
                chunk.append((number, text[start : start + _CHUNK_CHARACTERS]))
                size += len(chunk[-1][1])
    if chunk:
        yield chunk


class _HTMLTextParser(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.blocks: list[tuple[int, list[str]]] = []
        self._hidden_depth = 0
        # The Markdown prefix of the next block, or None inside a block.
        self._next_prefix: str | None = ""

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self._hidden_depth += tag in _HIDDEN_TAGS
        if _BLOCK_TAGS.fullmatch(tag):
            self._next_prefix = (
                "#" * int(tag[1]) + " " if tag[1:].isdigit() else "- " if tag == "li" else self._next_prefix or ""
            )
        elif tag in ("td", "th") and self._next_prefix is None:
            self.handle_data(" | ")

    def handle_endtag(self, tag: str) -> None:
        self._hidden_depth = max(0, self._hidden_depth - (tag in _HIDDEN_TAGS))
        if _BLOCK_TAGS.fullmatch(tag):
            self._next_prefix = ""

    def handle_data(self, data: str) -> None:
        if self._hidden_depth or (self._next_prefix is not None and not data.strip()):
            return
        if self._next_prefix is not None:
            blank_lines = data[: len(data) - len(data.lstrip())].count("\n")
            self.blocks.append((self.getpos()[0] + blank_lines, [self._next_prefix]))
            self._next_prefix = None
        self.blocks[-1][1].append(data)
