"""In-memory BM25 for small collections: handoffs, a checkout's files, or the chunks of one file."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from throughline.search.retrieval.bm25 import compute_bm25
from throughline.search.retrieval.query import parse_query
from throughline.text.tokenizer import hash_term, pack_term_ids

_MAX_QUERY_TERMS = 64


class TermCounts(NamedTuple):
    """A text's term count, its distinct term ids as big-endian int32, and one frequency byte per id."""

    total: int
    distinct: bytes
    frequencies: bytes


def count_terms(text: str) -> TermCounts:
    """Tokenize `text` and count its terms. Frequencies are capped at 255."""
    distinct, counts = np.unique(np.frombuffer(pack_term_ids(text.encode()), ">i4"), return_counts=True)
    return TermCounts(
        int(counts.sum()), distinct.astype(">i4").tobytes(), np.minimum(counts, 255).astype("u1").tobytes()
    )


def rank_texts(query: str, texts: Sequence[TermCounts]) -> list[tuple[int, float]]:
    """Return (index, score) for each of `texts` that shares a term with `query`, best first."""
    query_terms = np.unique(
        np.array([hash_term(term) for term in parse_query(query).terms[:_MAX_QUERY_TERMS]], np.int32)
    )
    text_terms = np.frombuffer(b"".join(text.distinct for text in texts), ">i4").astype(np.int32)
    match_indices = np.flatnonzero(np.isin(text_terms, query_terms))
    if not match_indices.size:
        return []
    rows = np.searchsorted(np.cumsum([len(text.frequencies) for text in texts]), match_indices, side="right")
    frequencies = np.frombuffer(b"".join(text.frequencies for text in texts), np.uint8)
    counts = np.zeros((len(texts), len(query_terms)))
    counts[rows, np.searchsorted(query_terms, text_terms[match_indices])] = frequencies[match_indices]
    scores = compute_bm25(counts, np.array([text.total for text in texts], float))
    ranked_indices = np.argsort(-scores, kind="stable")[: np.count_nonzero(scores)]
    return list(zip(ranked_indices.tolist(), scores[ranked_indices].tolist(), strict=True))
