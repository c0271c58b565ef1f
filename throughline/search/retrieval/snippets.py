"""Builds display snippets and highlight ranges from passages."""

import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from functools import lru_cache

from throughline.search.retrieval.query import Query, build_phrase_pattern, get_term_forms
from throughline.text.tokenizer import WORD_PATTERN, find_term_words, pack_term, tokenize_text

_SNIPPET_LENGTH = 240
_LEADING_CONTEXT_LENGTH = 60


def build_snippet(text: str, query: Query) -> tuple[str, list[tuple[int, int]]]:
    """Return a one-line snippet around the densest matches, and the (start, stop) character range of each highlight."""
    text = " ".join(text.split())
    matches = sorted(_find_matches(text, query))
    best = _find_densest_start(matches)
    start = max(0, min(best - _LEADING_CONTEXT_LENGTH, len(text) - _SNIPPET_LENGTH))
    if start:
        start = text.find(" ", start, best) + 1 or start
    stop = start + _SNIPPET_LENGTH
    if stop < len(text):
        stop = max(text.rfind(" ", stop - _LEADING_CONTEXT_LENGTH, stop), 0) or stop
    ellipsis = "…" if start else ""
    shift = len(ellipsis) - start
    highlights = _merge_ranges(
        (begin + shift, end + shift) for begin, end, _ in matches if start <= begin and end <= stop
    )
    return ellipsis + text[start:stop] + ("…" if stop < len(text) else ""), highlights


def find_highlights(text: str, query: Query) -> list[tuple[int, int]]:
    """Return the (start, stop) character range of each match of `query` in `text`, without overlaps."""
    return _merge_ranges((start, stop) for start, stop, _ in sorted(_find_matches(text, query)))


def _merge_ranges(ranges: Iterable[tuple[int, int]]) -> list[tuple[int, int]]:
    merged: list[tuple[int, int]] = []
    for start, stop in ranges:
        if merged and start <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(merged[-1][1], stop)
        else:
            merged.append((start, stop))
    return merged


def build_snippet_around(text: bytes, start: int, stop: int) -> tuple[str, list[tuple[int, int]]]:
    """Like `build_snippet`, for a single match at the byte offsets `start` to `stop`."""
    stop = min(stop, start + _SNIPPET_LENGTH - _LEADING_CONTEXT_LENGTH)
    first = max(start - _LEADING_CONTEXT_LENGTH, 0)
    before, match, after = (
        re.sub(r"\s+", " ", part.decode(errors="ignore"))
        for part in (text[first:start], text[start:stop], text[stop : first + _SNIPPET_LENGTH])
    )
    before = ("…" if first else "") + before
    snippet_text = before + match + after + ("…" if first + _SNIPPET_LENGTH < len(text) else "")
    return snippet_text, [(len(before), len(before) + len(match))] if match else []


def _find_matches(text: str, query: Query) -> Iterator[tuple[int, int, str]]:
    query_forms = {form for term in query.terms for form in get_term_forms(term)}
    for start, stop in find_term_words(text, list(map(pack_term, query_forms))):
        for word in WORD_PATTERN.finditer(text, start, stop):
            for term in query_forms.intersection(_tokenize_word(word[0])):
                offset = word[0].find(term) if word[1] else -1
                yield (
                    (word.start() + offset, word.start() + offset + len(term), term)
                    if offset >= 0
                    else (*word.span(), term)
                )
    for pattern in [*map(build_phrase_pattern, query.phrases), *map(re.escape, query.literals)]:
        for match in re.finditer(pattern, text, re.IGNORECASE):
            yield (*match.span(), f'"{pattern}"')


@lru_cache(maxsize=1000)
def _tokenize_word(word: str) -> list[str]:
    return tokenize_text(word)


def _find_densest_start(matches: list[tuple[int, int, str]]) -> int:
    """Return the start of the first window with the most distinct matches."""
    starts, _, terms = zip(*matches or [(0, 0, "")], strict=True)
    distinct_counts = [
        len(set(terms[first : bisect_left(starts, start + _SNIPPET_LENGTH - _LEADING_CONTEXT_LENGTH)]))
        for first, start in enumerate(starts)
    ]
    return int(starts[distinct_counts.index(max(distinct_counts))])
