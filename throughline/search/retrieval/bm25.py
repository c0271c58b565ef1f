"""BM25 scores for each candidate passage, including its neighbours, and for its conversation."""

from dataclasses import dataclass

import numpy as np

from throughline.search.indexing.embeddings import EMBEDDED_KINDS
from throughline.search.indexing.passages import PASSAGE_KINDS
from throughline.search.retrieval.candidates import Candidates
from throughline.search.retrieval.corpus import FloatArray, IndexArray, SearchCorpus
from throughline.search.retrieval.query import Query

# Tuned with evals/locomo.py and evals/coding_search.py. A low k1 gives repeated terms little weight.
_K1 = 0.5
_PASSAGE_B, _CONVERSATION_B = 0.3, 0.75
_NEIGHBOUR_WEIGHT = 0.5
# Prompts and replies (weight 1) outweigh tool output.
_KIND_WEIGHTS = {"thinking": 0.85, "summary": 0.85, "tool_call": 0.7, "tool_result": 0.6, "injected": 0.5}
# Multiplies the scores of a passage, unless the query looks like an error.
_QUESTION_KIND_WEIGHTS = {"thinking": 0.8, "summary": 0.8, "tool_call": 0.6, "tool_result": 0.6, "injected": 0.5}
# Added to the passage count for coverage, so that IDF is stable in a small corpus.
_SMOOTHING_PASSAGE_COUNT = 200
# This many rare terms give full coverage for a query of any length.
_FULL_COVERAGE_TERM_COUNT = 8


@dataclass(frozen=True)
class KeywordScores:
    """Keyword scores. Each array has one entry per candidate passage."""

    # Index of the passage's conversation in the corpus.
    conversation_indices: IndexArray
    passage: FloatArray
    conversation: FloatArray
    # IDF-weighted share of the query terms in the passage and its neighbours.
    coverage: FloatArray
    # The same share, in the passage alone.
    own_coverage: FloatArray
    is_speech: FloatArray
    # 1 for speech; lower for the other kinds, unless the query looks like an error.
    kind_weight: FloatArray
    # Score contribution of a single occurrence of each term.
    term_weights: dict[str, float]


def compute_keyword_scores(corpus: SearchCorpus, query: Query, candidates: Candidates) -> KeywordScores:
    """Compute passage BM25, conversation BM25 and query coverage for each candidate."""
    headers, passage_count, conversation_count = candidates.headers, corpus.passage_counts.sum(), len(corpus.ids)
    conversation_indices, _ = corpus.find_indices(headers["id"])
    kinds = headers["kind"] - 1
    counts = candidates.counts * np.array([_KIND_WEIGHTS.get(kind, 1.0) for kind in PASSAGE_KINDS])[kinds, None]
    idf = _compute_idf(candidates.passage_frequencies, passage_count)
    # Scale so that scores grow sublinearly with query length, since cosine similarities do not grow at all.
    scale = max(idf[candidates.passage_frequencies > 0].sum(), 1) ** -0.5

    relative_lengths = headers["length"] * passage_count / max(corpus.term_counts.sum(), 1)
    window_counts = _add_neighbour_counts(
        _normalize_by_length(counts, relative_lengths, _PASSAGE_B), conversation_indices, candidates
    )

    totals = np.zeros((conversation_count, len(candidates.terms)))
    np.add.at(totals, conversation_indices, counts)
    # If only some of a term's passages were fetched, extrapolate its conversation frequency.
    fetched_counts = np.maximum(np.count_nonzero(counts, axis=0), 1)
    conversation_frequencies = np.minimum(
        np.count_nonzero(totals, axis=0) * candidates.passage_frequencies / fetched_counts, conversation_count
    )
    relative_sizes = corpus.term_counts[conversation_indices] / max(corpus.term_counts.mean(), 1)
    conversation_scores = _saturate_counts(
        _normalize_by_length(totals[conversation_indices], relative_sizes, _CONVERSATION_B)
    ) @ _compute_idf(conversation_frequencies, conversation_count)

    smoothed_idf = _compute_idf(
        np.append(candidates.passage_frequencies.clip(1), 1), passage_count + _SMOOTHING_PASSAGE_COUNT
    )
    full_coverage_idf = min(smoothed_idf[:-1].sum(), _FULL_COVERAGE_TERM_COUNT * smoothed_idf[-1])
    coverage, own_coverage = (
        ((term_counts > 0) @ smoothed_idf[:-1] / full_coverage_idf).clip(max=1)
        if candidates.terms
        else np.ones(len(headers))
        for term_counts in (window_counts, counts)
    )
    return KeywordScores(
        conversation_indices,
        _saturate_counts(window_counts) @ idf * scale,
        conversation_scores * scale,
        coverage,
        own_coverage,
        np.array([kind in EMBEDDED_KINDS for kind in PASSAGE_KINDS], float)[kinds],
        np.array([1 if query.is_error else _QUESTION_KIND_WEIGHTS.get(kind, 1.0) for kind in PASSAGE_KINDS])[kinds],
        dict(zip(candidates.terms, (idf * scale).tolist(), strict=True)),
    )


def compute_bm25(counts: FloatArray, lengths: FloatArray) -> FloatArray:
    """Compute BM25 over a complete set of texts. `counts` has one row per text and one column per term."""
    idf = _compute_idf(np.count_nonzero(counts, axis=0).astype(float), len(counts))
    scores: FloatArray = _saturate_counts(_normalize_by_length(counts, lengths / lengths.mean(), _CONVERSATION_B)) @ idf
    return scores


def _add_neighbour_counts(counts: FloatArray, conversation_indices: IndexArray, candidates: Candidates) -> FloatArray:
    """Add weighted counts from adjacent passages, since query terms are often split between a prompt and its reply."""
    position, piece = candidates.headers["position"], candidates.headers["piece"]
    step = np.diff(position)
    is_adjacent = (np.diff(conversation_indices) == 0) & (
        (step == 0) & (np.diff(piece) == 1) | (step == 1) & (piece[1:] == 0)
    )
    weights = _NEIGHBOUR_WEIGHT * is_adjacent[:, None]
    window_counts = counts.copy()
    window_counts[1:] += weights * counts[:-1]
    window_counts[:-1] += weights * counts[1:]
    return window_counts


def _compute_idf(passage_frequencies: FloatArray, total: float) -> FloatArray:
    return np.log1p((np.maximum(total - passage_frequencies, 0) + 0.5) / (passage_frequencies + 0.5))


def _normalize_by_length(counts: FloatArray, relative_lengths: FloatArray, b: float) -> FloatArray:
    return counts / (1 - b + b * relative_lengths)[:, None]


def _saturate_counts(counts: FloatArray) -> FloatArray:
    return counts * (_K1 + 1) / (counts + _K1)
