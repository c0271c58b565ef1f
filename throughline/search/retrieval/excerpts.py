"""Abridges an exchange to the sentences that match a query best."""

import math
import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from operator import attrgetter
from typing import NamedTuple

from throughline.search.indexing.passages import OMISSION
from throughline.search.retrieval.query import get_term_forms
from throughline.text.tokenizer import find_term_words, pack_term, pack_term_ids

MAX_EXCERPT_LENGTH = 1200
_LABELS = {
    "prompt": "User: ",
    "answer": "User (answering [the agent]): ",
    "program": "Program: ",
    "reply": "Agent: ",
    "thinking": "Agent (thinking): ",
    "summary": "Summary: ",
    "commit": "Commit: ",
    "plan": "Plan: ",
    "tool_call": "Tool call: ",
    "tool_result": "Tool output: ",
    "injected": "Injected: ",
}
_SENTENCE_OR_LINE = re.compile(r"\S(?:[^\n.!?。]++|[.!?](?=\S))*+[.!?。]?")
# Cuts a longer sentence between words.
_MAX_SEGMENT_LENGTH = 221
_SENTENCE_PIECE = re.compile(r"\S.{0,220}(?=\s|$)|\S{1,221}")
# The log odds, per character, that a segment contains the answer. Fitted to evals/real_search.py's training questions.
_TERM_BONUS, _COVERAGE_WEIGHT, _PREVIOUS_WEIGHT, _NEXT_WEIGHT = 1.0, 1.5, 0.5, 0.15
_MATCHED_PASSAGE_BONUS, _CODE_SPAN_BONUS, _HEADING_PENALTY = 0.35, 0.45, 0.45
_OPENING_BONUS, _OPENING_LENGTH = 0.5, 300
_LOG_SEGMENT_LENGTH_WEIGHT, _LOG_PART_LENGTH_WEIGHT = 0.2, -0.3
_KIND_BONUSES = {"commit": 0.6, "thinking": -0.8, "tool_call": -0.8, "tool_result": -0.8}
_TURN_OFFSET_BONUSES = {-1: -0.15, 0: 0, 1: 0.2}
# Exceeds any difference between scores. Given to the prompt's opening, and the best of the match and of the reply.
_RESERVED_BONUS = 100
_get_score = attrgetter("score")


class ExchangePart(NamedTuple):
    """One text of an exchange."""

    # A passage kind, or the origin of a prompt: "answer" or "program".
    kind: str
    text: str
    # The character range of the passage that search matched, if it is in this text.
    matched_range: range = range(0)
    # Whether `text` omits the start or the end of its message.
    omits_start: bool = False
    omits_end: bool = False
    # -1 for the turn before the matched one, and 1 for the turn after it.
    turn_offset: int = 0


@dataclass(slots=True)
class _Segment:
    part_index: int
    index: int
    text: str
    score: float
    is_selected: bool = False


def build_excerpt(parts: Sequence[ExchangePart], term_weights: Mapping[str, float], max_length: int) -> str:
    """Format `parts` as labelled lines of at most `max_length` characters in total, marking each omission.

    `term_weights` maps each query term to its importance, on any scale. An adjacent turn is omitted unless it
    contains a query term.
    """
    total_weight = sum(term_weights.values()) or 1
    shares = {
        pack_term(form): weight / total_weight for term, weight in term_weights.items() for form in get_term_forms(term)
    }
    words_by_part = [find_term_words(part.text, shares) for part in parts]
    included_offsets = {0, *(part.turn_offset for part, words in zip(parts, words_by_part, strict=True) if words)}
    segments_by_part = [
        _score_segments(index, part, words_by_part[index], shares) if part.turn_offset in included_offsets else []
        for index, part in enumerate(parts)
    ]
    for part, segments in zip(parts, segments_by_part, strict=True):
        if part.turn_offset:
            continue
        if segments and (part.matched_range or part.kind == "reply"):
            max(segments, key=_get_score).score += _RESERVED_BONUS
        elif segments and part.kind in ("prompt", "answer", "program"):
            segments[0].score += _RESERVED_BONUS
    remaining_length, labelled_indices = max_length, set()
    for segment in sorted(chain(*segments_by_part), key=_get_score, reverse=True):
        if len(segment.text) > remaining_length:
            continue
        # Between two selected segments, a space replaces the omission marker.
        neighbours = segments_by_part[segment.part_index][max(segment.index - 1, 0) : segment.index + 2]
        join_count = sum(neighbour.is_selected for neighbour in neighbours)
        length = len(segment.text) + len(OMISSION) - join_count * (len(OMISSION) - 1)
        if segment.part_index not in labelled_indices:
            length += len(_LABELS[parts[segment.part_index].kind]) + len(OMISSION)
        if length <= remaining_length:
            segment.is_selected = True
            remaining_length -= length
            labelled_indices.add(segment.part_index)
    return "\n".join(_format_part(parts[index], segments_by_part[index]) for index in sorted(labelled_indices))


def _split_segments(text: str) -> Iterator[re.Match[str]]:
    for sentence in _SENTENCE_OR_LINE.finditer(text):
        if len(sentence[0]) <= _MAX_SEGMENT_LENGTH:
            yield sentence
        else:
            yield from _SENTENCE_PIECE.finditer(text, *sentence.span())


def _compute_coverages(
    segments: list[re.Match[str]], words: list[tuple[int, int]], shares: Mapping[bytes, float]
) -> list[float]:
    """Sum the `shares` of each segment's terms, which occur in `words`. A zero is added before and after the list."""
    stops = [segment.end() for segment in segments]
    packed_texts: defaultdict[int, bytes] = defaultdict(bytes)
    for start, stop in words:
        index = bisect_right(stops, start)
        while index < len(segments) and (segment := segments[index]).start() < stop:
            index += 1
            overlap = segment.string[max(start, segment.start()) : min(stop, segment.end())]
            packed_texts[index] += pack_term_ids(overlap.encode())
    coverages = [0.0] * (len(segments) + 2)
    for index, packed_text in packed_texts.items():
        coverages[index] = sum(share for term, share in shares.items() if term in packed_text)
    return coverages


def _score_segments(
    part_index: int, part: ExchangePart, words: list[tuple[int, int]], shares: Mapping[bytes, float]
) -> list[_Segment]:
    matches = list(_split_segments(part.text))
    coverages = _compute_coverages(matches, words, shares)
    part_score = (
        _KIND_BONUSES.get(part.kind, 0)
        + _TURN_OFFSET_BONUSES[part.turn_offset]
        + _LOG_PART_LENGTH_WEIGHT * math.log1p(len(part.text))
    )
    segments = []
    for index, match in enumerate(matches):
        text, start, coverage = " ".join(match[0].split()), match.start(), coverages[index + 1]
        score = part_score + _LOG_SEGMENT_LENGTH_WEIGHT * math.log(len(text))
        score += _OPENING_BONUS / (1 + start / _OPENING_LENGTH)
        # An answer often follows or precedes the sentence that repeats the question's terms.
        score += _PREVIOUS_WEIGHT * coverages[index] + _NEXT_WEIGHT * coverages[index + 2]
        if coverage:
            score += _TERM_BONUS + _COVERAGE_WEIGHT * coverage
        if start in part.matched_range:
            score += _MATCHED_PASSAGE_BONUS
        if "`" in text:
            score += _CODE_SPAN_BONUS
        if text[0] == "#" or text[-1] == ":":
            score -= _HEADING_PENALTY
        segments.append(_Segment(part_index, index, text, score))
    return segments


def _format_part(part: ExchangePart, segments: list[_Segment]) -> str:
    marker = OMISSION.strip()
    texts = [marker] * part.omits_start
    for text in [segment.text if segment.is_selected else marker for segment in segments] + [marker] * part.omits_end:
        if text != marker or texts[-1:] != [marker]:
            texts.append(text)
    return _LABELS[part.kind] + " ".join(texts)
