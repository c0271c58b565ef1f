"""Splits a prompt into spans that the user typed, that the user pasted, and that a program or an agent generated.

Only typed text has the user's authority. Transcripts do not record pastes, so provenance is inferred from three kinds
of evidence: delimiters, the syntax of program output, and wording that introduces or identifies another author's text.
Ambiguous text inside a paste stays pasted: a missed memory costs less than a stranger's rule.
"""

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from throughline.text import paste_patterns as patterns

type Provenance = Literal["typed", "pasted", "generated"]
type _Range = tuple[int, int]

# Increment it when less text counts as typed: stored memories are then checked again.
PROVENANCE_VERSION = 1

# A quotation with fewer words is a name or a string literal in the user's sentence, unless it is attributed.
_MIN_QUOTATION_WORDS = 12
_MIN_ATTRIBUTED_QUOTATION_WORDS = 3
_MAX_COMMENT_LENGTH = 400
_MIN_PROSE_LENGTH = 200
_MIN_ARTICLE_LENGTH = 700
_MIN_BOLD_LABELS = 3
# Replaces delimited text, so that its content is not evidence about the text around it.
_MASK = "\0"


@dataclass(frozen=True, slots=True)
class Span:
    """The characters `start:end` of a prompt."""

    start: int
    end: int
    provenance: Provenance


def split_spans(text: str, origin: str = "user") -> list[Span]:
    """Return consecutive spans that cover `text`. `origin` is `messages.origin`: user, answer or program."""
    if not text:
        return []
    if origin == "program" or patterns.GENERATED_PROMPT.match(text):
        return [Span(0, len(text), "generated")]
    if origin == "answer":
        return _fill_gaps(text, [match.span() for match in patterns.BLOCK_QUOTE.finditer(text)], "generated")
    delimited = list(_find_blocks(text))
    delimited += _find_quotations(_mask_ranges(text, delimited))
    masked = _mask_ranges(text, delimited)
    paragraphs = [match.span() for match in patterns.PARAGRAPH.finditer(masked)]
    output = [span for paragraph in paragraphs for span in _find_output(masked, *paragraph)]
    prose = _mask_ranges(masked, output)
    comment_start = _find_closing_comment(prose, paragraphs)
    pasted = [
        *delimited,
        *output,
        *_find_introduced_text(masked, paragraphs, output, comment_start),
        *_find_document(masked, paragraphs, comment_start),
        *_find_edited_prose(masked, [(start, end) for start, end in paragraphs if start < comment_start]),
        *(match.span("claim") for match in patterns.REPORTED_SPEECH.finditer(prose)),
    ]
    return _fill_gaps(text, pasted, "pasted")


def get_typed_text(text: str, origin: str = "user", *, paste_marker: str = "") -> str:
    """Return the typed spans of a prompt, separated by blank lines, with `paste_marker` for each pasted span."""
    parts = (
        text[span.start : span.end] if span.provenance == "typed" else paste_marker
        for span in split_spans(text, origin)
        if span.provenance != "generated"
    )
    return "\n\n".join(part.strip() for part in parts if part.strip())


def mask_untyped_text(text: str, origin: str = "user") -> str:
    """Replace every character that the user did not type with a newline. Offsets into `text` stay valid."""
    return "".join(
        text[span.start : span.end] if span.provenance == "typed" else "\n" * (span.end - span.start)
        for span in split_spans(text, origin)
    )


def _merge_ranges(ranges: list[_Range]) -> list[_Range]:
    merged: list[_Range] = []
    for start, end in sorted(ranges):
        if merged and start <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(end, merged[-1][1])
        elif start < end:
            merged.append((start, end))
    return merged


def _fill_gaps(text: str, ranges: list[_Range], provenance: Provenance) -> list[Span]:
    """Give `ranges` the `provenance`. The rest is typed, except white space between two ranges."""
    spans: list[Span] = []
    position = 0
    for start, end in _merge_ranges(ranges):
        if spans and text[position:start].isspace():
            start = spans.pop().start
        elif position < start:
            spans.append(Span(position, start, "typed"))
        spans.append(Span(start, end, provenance))
        position = end
    return [*spans, Span(position, len(text), "typed")] if position < len(text) else spans


def _mask_ranges(text: str, ranges: list[_Range]) -> str:
    parts, position = [], 0
    for start, end in _merge_ranges(ranges):
        parts += [text[position:start], _MASK * (end - start)]
        position = end
    return "".join(parts) + text[position:]


def _find_blocks(text: str) -> Iterator[_Range]:
    """Yield fenced, tagged and `>`-quoted blocks. An unclosed fence extends to the end of `text`."""
    # The last closing tag counts, so that pasted text cannot end its own block early.
    tag_ends = {match[1].lower(): match.end() for match in patterns.CLOSING_TAG.finditer(text)}
    position = 0
    while opening := patterns.BLOCK_OPENING.search(text, position):
        end = position = opening.end()
        if fence := opening["fence"]:
            end = _find_fence_end(text, fence, position)
        elif opening["banner"]:
            closing = patterns.END_BANNER.search(text, position)
            end = closing.end() if closing else len(text)
        elif opening["tag"]:
            end = tag_ends.get(opening["tag"].lower(), 0)
        elif opening["code"]:
            continue
        if end >= position:
            yield opening.start(), end
            position = end


def _find_fence_end(text: str, fence: str, position: int) -> int:
    """Return the offset after the closing fence. A fence with a language name opens a nested block."""
    depth = 1
    for match in patterns.FENCE.finditer(text, position):
        if match["fence"][0] == fence[0] and (fence[0] == '"' or len(match["fence"]) >= len(fence)):
            depth += 1 if match["language"] and text[match.start() - 1] == "\n" else -1
            if not depth:
                return match.end("fence")
    return len(text)


def _find_quotations(text: str) -> Iterator[_Range]:
    for start, end in [*_pair_double_quotes(text), *(match.span() for match in patterns.QUOTATION.finditer(text))]:
        is_attributed = patterns.ATTRIBUTION.search(text, max(0, start - 20), start)
        is_sentence = patterns.SENTENCE_PUNCTUATION.search(text, start, end)
        minimum = _MIN_ATTRIBUTED_QUOTATION_WORDS if is_attributed or is_sentence else _MIN_QUOTATION_WORDS
        if len(text[start:end].split()) >= minimum:
            yield start, end


def _pair_double_quotes(text: str) -> list[_Range]:
    """Return the outermost pairs of straight double quotes. Pasted text often contains quotations of its own."""
    openings: list[int] = []
    pairs: list[_Range] = []
    for mark in patterns.DOUBLE_QUOTE.finditer(text):
        if mark["opening"] or (not openings and not text[mark.start() - 1 : mark.start()].isalnum()):
            openings.append(mark.start())
        elif openings:
            start = openings.pop()
            while pairs and pairs[-1][0] > start:
                pairs.pop()
            pairs.append((start, mark.end()))
    return pairs


def _find_output(text: str, start: int, end: int) -> Iterator[_Range]:
    """Yield the part of one paragraph from its first line of code or program output to its last."""
    output_lines: list[_Range] = []
    previous_start, is_in_list = start, False
    is_indented = patterns.INDENT.match(text, start)
    for line in patterns.LINE.finditer(text, start, end):
        is_item = bool(patterns.LIST_ITEM.match(line[0]))
        content = line[0].strip()
        if patterns.OUTPUT_LINE.match(content) or patterns.CODE_LINE_END.search(content, len(content) - 2):
            output_lines.append(line.span())
        elif patterns.INDENT.match(line[0]) and not is_in_list and (is_indented or not is_item):
            # A terminal indents the continuation of a line that it wraps.
            is_wrapped = line.start() - previous_start > 60 and ":" not in text[line.start() - 3 : line.start()]
            is_continuation = is_wrapped and content[:1].islower()
            output_lines.append((previous_start if is_continuation else line.start(), line.end()))
        else:
            is_in_list = is_in_list or is_item
        previous_start = line.start()
    if output_lines:
        yield output_lines[0][0], output_lines[-1][1]


def _find_closing_comment(text: str, paragraphs: list[_Range]) -> int:
    """Return the offset at which the user resumes after an undelimited paste, or `len(text)`."""
    comment_start = len(text)
    for start, end in reversed(paragraphs[1:]):
        paragraph = text[start:end]
        if len(paragraph) > _MAX_COMMENT_LENGTH or _MASK in paragraph:
            break
        is_comment = patterns.COMMENT.search(paragraph) and not patterns.MEMORY_REQUEST.search(paragraph)
        if not (is_comment or patterns.TOPIC_CHANGE.match(paragraph)):
            break
        comment_start = start
    return comment_start


def _find_introduced_text(
    text: str, paragraphs: list[_Range], output: list[_Range], comment_start: int
) -> Iterator[_Range]:
    """Yield the text that follows an introduction such as "here is the issue:" or "summarise this"."""
    starts = [start for start, _ in paragraphs]
    position = 0
    for clause in patterns.CLAUSE.finditer(text):
        if clause.start() < position:
            continue
        has_colon = bool(clause["colon"])
        is_label = has_colon and (patterns.LABEL.search(clause[0]) or _is_edited_prose(text, clause.end()))
        if not (is_label or patterns.INTRODUCTION.search(clause[0])) or patterns.OWN_STATEMENT.search(clause[0]):
            continue
        # Without a colon, a short remainder of the line is still the user's instruction.
        line_rest = None if has_colon else patterns.SHORT_LINE_REST.match(text, clause.end())
        content = patterns.NON_SPACE.search(text, line_rest.end() if line_rest else clause.end())
        if not content or content[0] == _MASK or (content.start() >= comment_start and not has_colon):
            continue
        if patterns.REFERENCE.match(text, start := content.start()):
            continue
        paragraph_end = paragraphs[bisect_right(starts, start) - 1][1]
        if (rule := patterns.RULE.match(text, start)) and (closing := patterns.RULE.search(text, rule.end())):
            position = closing.end()
        elif patterns.OUTPUT_NOUN.search(clause[0]):
            position = max(paragraph_end, output[-1][1] if output else 0)
        else:
            position = max(paragraph_end, comment_start)
        yield start, position


def _is_edited_prose(text: str, start: int) -> bool:
    """Whether a long line of complete sentences that address nobody begins at `start`."""
    match = patterns.PROSE_LINE.match(text, start)
    return bool(match and not patterns.CONVERSATIONAL.search(match["prose"]))


def _find_document(text: str, paragraphs: list[_Range], comment_start: int) -> Iterator[_Range]:
    """Yield a document that its structure identifies, or that the first line or the closing comment refers to."""
    labels = list(patterns.BOLD_LABEL.finditer(text))
    markers = [patterns.DOCUMENT_MARKER.search(text), labels[0] if len(labels) >= _MIN_BOLD_LABELS else None]
    if offsets := [marker.start() for marker in markers if marker]:
        line_start = text.rfind("\n", 0, min(offsets)) + 1
        yield line_start, comment_start
    first = patterns.FIRST_LINE.match(text)
    if first and patterns.CAPTION.search(first["line"]) and not patterns.OWN_STATEMENT.search(first["line"]):
        yield first.end(), comment_start
    if len(paragraphs) > 1 and patterns.BACK_REFERENCE.search(text, comment_start) and _MASK not in text:
        yield 0, comment_start


def _find_edited_prose(text: str, paragraphs: list[_Range]) -> Iterator[_Range]:
    """Yield runs of paragraphs that read as an article or an agent's reply, and address nobody."""
    run_start = None
    for start, end in paragraphs:
        paragraph = text[start:end]
        if patterns.CONVERSATIONAL.search(paragraph) or _MASK in paragraph:
            run_start = None
            continue
        if run_start is None:
            if len(paragraph) < _MIN_PROSE_LENGTH:
                continue
            run_start = start
        if end - run_start >= _MIN_ARTICLE_LENGTH:
            yield run_start, end
        elif len(paragraph) >= _MIN_PROSE_LENGTH and patterns.TYPOGRAPHY.search(paragraph):
            yield start, end
