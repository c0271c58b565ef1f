"""Computes the components of a conversation's score; see docs/search.md."""

import math
import re
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from throughline.db.session import Session
from throughline.inference.reranker import Reranker
from throughline.search.indexing.passages import PASSAGE_KINDS
from throughline.search.retrieval.bm25 import KeywordScores
from throughline.search.retrieval.candidates import Candidates
from throughline.search.retrieval.corpus import FloatArray, IndexArray, SearchCorpus
from throughline.search.retrieval.hits import (
    PASSAGE_REF_FIELDS,
    Passage,
    PassageRef,
    read_passages,
    to_epoch_seconds,
    to_passage_refs,
)
from throughline.search.retrieval.query import Query, build_literal_pattern
from throughline.search.retrieval.rerank import rerank_passages
from throughline.search.retrieval.semantic import SemanticScores
from throughline.text.tokenizer import pack_term, pack_term_ids

# Fitted to the tuning parts of evals/locomo.py and evals/coding_search.py. `literal` is set to outweigh the rest.
_WEIGHTS = {
    "passage": 0.45,
    "conversation": 1.0,
    "coverage": 1.9,
    "meaning": 16.0,
    "topic": 6.5,
    "date": 6.5,
    "brevity": 0.4,
    "adjacent": 1.6,
    "literal": 13.0,
    "deep": 0.4,
}
# These select among the passages of one conversation. Fitted to evals/real_search.py on the training projects.
_PASSAGE_WEIGHTS = {"bm25": 0.75, "coverage": 5.5, "cosine": 13.0, "embedded": 2.4}
# Multiplies the score of a commit message that contains a query term, since it states what was settled.
_COMMIT_WEIGHT = 1.4
# A long conversation matches most queries somewhere. `brevity` reaches 0 at this many passages.
_LONG_CONVERSATION_PASSAGES = 5000
# Cosines assumed for text without a vector, such as tool output, that contains every query term.
_DEFAULT_PASSAGE_COSINE, _ASSUMED_TOPIC = 0.5, 0.35
# The vectors of a conversation omit some of its speech, so speech gets the same estimate as tool output.
_COMPARED_SPEECH_WEIGHT = 0.6

# A query is related to the corpus if a cosine plus this weight times coverage exceeds the noise threshold.
_COVERAGE_CREDIT = 0.4
# Standard deviation of unrelated texts' cosines; the maximum of n is about sqrt(2 ln n) deviations.
_BASELINE_STDDEV, _MIN_VECTOR_COUNT = 0.074, 500
# A query is also related if coverage alone reaches these values, with and without vectors respectively.
_HIGH_COVERAGE, _MIN_COVERAGE = 0.7, 0.3
_MIN_SEMANTIC_COSINE = 0.2

# Deep search reranks up to this many conversations, among those within this many points of the top score.
MAX_RERANK_COUNT, _MAX_RERANK_GAP = 6, 4.0
_PHRASE_PASSAGE_COUNT, _LITERAL_PASSAGE_COUNT = 20, 100


@dataclass
class Scores:
    """Unweighted score components. Each array has one entry per conversation in the corpus."""

    parts: dict[str, FloatArray]
    # The passage to display for each matching conversation, by corpus index.
    best_passages: dict[int, PassageRef]

    def compute_totals(self) -> FloatArray:
        """Return the weighted sum of the components for each conversation."""
        return np.asarray(sum(_WEIGHTS[name] * part for name, part in self.parts.items()))

    def explain_score(self, index: int) -> dict[str, float]:
        """Return the weighted components of the conversation at `index`."""
        return {name: round(_WEIGHTS[name] * float(part[index]), 4) for name, part in self.parts.items()}

    def get_top_indices(self, count: int) -> list[int]:
        """Return the indices of the top `count` matching conversations, highest score first."""
        matching = np.array(sorted(self.best_passages), np.intp)
        return list(matching[np.argsort(-self.compute_totals()[matching], kind="stable")[:count]].tolist())


@dataclass(frozen=True)
class RankedPassages:
    """Passages in descending order of score, with each one's conversation index in the corpus."""

    rows: NDArray[np.void]
    conversation_indices: IndexArray
    scores: FloatArray

    def list_top_passages(self, conversation_index: int, count: int) -> dict[PassageRef, float]:
        """Return a conversation's top `count` passages, each with its score minus the best one's."""
        indices = np.flatnonzero(self.conversation_indices == conversation_index)[:count]
        differences = self.scores[indices] - self.scores[indices[:1]]
        return dict(zip(to_passage_refs(self.rows[indices]), differences.tolist(), strict=True))

    def get_best_passages(self) -> dict[int, PassageRef]:
        """Return each conversation's best passage, by corpus index."""
        indices, first = np.unique(self.conversation_indices, return_index=True)
        return dict(zip(indices.tolist(), to_passage_refs(self.rows[first]), strict=True))


def score_keywords(corpus: SearchCorpus, query: Query, candidates: Candidates, keywords: KeywordScores) -> Scores:
    """Aggregate per-passage keyword scores into per-conversation components."""
    parts = {name: np.zeros(len(corpus.ids)) for name in _WEIGHTS if name != "deep"}
    parts["brevity"] = np.log(_LONG_CONVERSATION_PASSAGES / (1 + corpus.passage_counts)).clip(0)
    proximity = _compute_date_proximity(query, candidates.headers)
    for name, values in {
        "passage": keywords.passage * keywords.kind_weight,
        "conversation": keywords.conversation,
        "coverage": keywords.coverage * keywords.kind_weight,
        "date": proximity,
    }.items():
        np.maximum.at(parts[name], keywords.conversation_indices, values)
    order = np.argsort(
        -(_WEIGHTS["passage"] * keywords.passage * keywords.kind_weight + _WEIGHTS["date"] * proximity), kind="stable"
    )
    indices, first = np.unique(keywords.conversation_indices[order], return_index=True)
    return Scores(parts, dict(zip(indices.tolist(), to_passage_refs(candidates.headers[order[first]]), strict=True)))


def _compute_date_proximity(query: Query, passages: NDArray[np.void]) -> FloatArray:
    return query.dates.compute_proximity(to_epoch_seconds(passages)) if query.dates else np.zeros(len(passages))


def is_related(corpus: SearchCorpus, query: Query, keywords: KeywordScores, semantic: SemanticScores | None) -> bool:
    """Return whether any conversation matches `query` better than unrelated text would."""
    coverage = np.zeros(len(corpus.ids))
    np.maximum.at(coverage, keywords.conversation_indices, keywords.coverage)
    min_coverage = np.full(len(coverage), _MIN_COVERAGE)
    if semantic and len(semantic.conversation_indices):
        vector_count = max(int(corpus.vector_counts.sum()), _MIN_VECTOR_COUNT)
        noise_threshold = _BASELINE_STDDEV * math.sqrt(2 * math.log(vector_count))
        if (semantic.cosine + _COVERAGE_CREDIT * coverage[semantic.conversation_indices] >= noise_threshold).any():
            return True
        min_coverage[slice(None) if corpus.embedded_count == len(corpus.ids) else semantic.conversation_indices] = (
            _HIGH_COVERAGE
        )
    return bool(query.phrases) or bool((coverage >= min_coverage).any())


def add_semantic_scores(scores: Scores, query: Query, keywords: KeywordScores, semantic: SemanticScores) -> None:
    """Set the `meaning` and `topic` components, and the `date` of conversations that match only semantically."""
    parts = scores.parts
    compared = np.isin(keywords.conversation_indices, semantic.conversation_indices)
    unembedded = np.zeros(len(semantic.topic))
    np.maximum.at(
        unembedded,
        keywords.conversation_indices,
        keywords.coverage * np.where(keywords.is_speech * compared, _COMPARED_SPEECH_WEIGHT, keywords.kind_weight),
    )
    parts["meaning"][semantic.conversation_indices] = semantic.smoothed_cosine
    parts["meaning"] = np.maximum(parts["meaning"], _DEFAULT_PASSAGE_COSINE * unembedded**2)
    parts["topic"] = np.maximum(semantic.topic, _ASSUMED_TOPIC * unembedded**2)
    if not query.phrases:
        # Where keyword coverage is low, the semantically nearest passage is the match.
        use_nearest = (semantic.cosine >= _MIN_SEMANTIC_COSINE) & (
            parts["coverage"][semantic.conversation_indices] < _HIGH_COVERAGE
        )
        indices, passages = semantic.conversation_indices[use_nearest], semantic.passage[use_nearest]
        parts["date"][indices] = np.maximum(parts["date"][indices], _compute_date_proximity(query, passages))


def rank_passages(
    query: Query, candidates: Candidates, keywords: KeywordScores, semantic: SemanticScores | None
) -> RankedPassages:
    """Score every passage that matched by keyword or was compared by vector, to select a conversation's hits."""
    fields = [name for name, _ in PASSAGE_REF_FIELDS]
    rows, indices = candidates.headers[fields].astype(PASSAGE_REF_FIELDS), keywords.conversation_indices
    scores = keywords.kind_weight * (
        _PASSAGE_WEIGHTS["bm25"] * keywords.passage + _PASSAGE_WEIGHTS["coverage"] * keywords.own_coverage
    )
    if semantic and len(semantic.passage_rows):
        compared_rows = semantic.passage_rows[fields].astype(PASSAGE_REF_FIELDS)
        # An error is likelier in tool output, which has no vector.
        semantic_scores = _PASSAGE_WEIGHTS["cosine"] * semantic.passage_cosines + (
            0 if query.is_error else _PASSAGE_WEIGHTS["embedded"]
        )
        _, keyword_matches, semantic_matches = np.intersect1d(
            _to_sort_keys(rows), _to_sort_keys(compared_rows), return_indices=True
        )
        estimated_scores = _PASSAGE_WEIGHTS["cosine"] * np.maximum(
            _interpolate_cosines(rows, compared_rows, semantic.passage_cosines),
            _DEFAULT_PASSAGE_COSINE * (keywords.coverage * keywords.kind_weight) ** 2,
        )
        estimated_scores[keyword_matches] = semantic_scores[semantic_matches]
        is_added = np.full(len(compared_rows), not query.phrases) & (semantic.passage_cosines >= _MIN_SEMANTIC_COSINE)
        is_added[semantic_matches] = False
        rows = np.concatenate([rows, compared_rows[is_added]])
        indices = np.concatenate([indices, semantic.passage_conversation_indices[is_added]])
        scores = np.concatenate([scores + estimated_scores, semantic_scores[is_added]])
    scores[np.flatnonzero(candidates.headers["kind"] - 1 == PASSAGE_KINDS.index("commit"))] *= _COMMIT_WEIGHT
    scores += _WEIGHTS["date"] * _compute_date_proximity(query, rows)
    order = np.argsort(-scores, kind="stable")
    return RankedPassages(rows[order], indices[order], scores[order])


def _to_sort_keys(rows: NDArray[np.void]) -> NDArray[np.bytes_]:
    """View packed passage rows as bytes. Their fields are big-endian, so these sort in message order."""
    return rows.view(f"S{rows.itemsize}")


def _interpolate_cosines(rows: NDArray[np.void], compared_rows: NDArray[np.void], cosines: FloatArray) -> FloatArray:
    """Average the cosines of the compared passages before and after each row: usually its turn's prompt and reply."""
    order = np.argsort(_to_sort_keys(compared_rows), kind="stable")
    insertion_indices = np.searchsorted(_to_sort_keys(compared_rows)[order], _to_sort_keys(rows))
    neighbours = order.take([insertion_indices - 1, insertion_indices], mode="clip")
    return np.asarray((cosines[neighbours] * (compared_rows["id"][neighbours] == rows["id"])).mean(axis=0))


def add_phrase_scores(
    db: Session, scores: Scores, query: Query, candidates: Candidates, keywords: KeywordScores, limit: int
) -> dict[PassageRef, Passage]:
    """Set the `adjacent` and `literal` components from the top passages' text, and return the loaded passages."""
    count = _LITERAL_PASSAGE_COUNT if query.literals else _PHRASE_PASSAGE_COUNT
    top_indices = np.argsort(-keywords.passage * keywords.kind_weight, kind="stable")[:count]
    index_by_ref = dict(
        zip(
            to_passage_refs(candidates.headers[top_indices]),
            keywords.conversation_indices[top_indices].tolist(),
            strict=True,
        )
    )
    index_by_ref |= {scores.best_passages[index]: index for index in scores.get_top_indices(limit)}
    passages = read_passages(db, list(index_by_ref))
    pairs = _build_term_pairs(query, keywords)
    literals = [re.compile(build_literal_pattern(token), re.IGNORECASE) for token in query.literals]
    adjacent, literal = scores.parts["adjacent"], scores.parts["literal"]
    for ref, index in index_by_ref.items():
        text = passages[ref].text if ref in passages else ""
        packed = pack_term_ids(text.encode())
        pair_score = sum(weight for left, right, weight in pairs if left + right in packed or right + left in packed)
        adjacent[index] = max(adjacent[index], pair_score)
        if (exact := sum(bool(pattern.search(text)) for pattern in literals) / max(len(literals), 1)) > literal[index]:
            literal[index], scores.best_passages[index] = exact, ref
    return passages


def add_rerank_scores(
    db: Session, scores: Scores, query: Query, reranker: Reranker, best_refs: list[dict[int, PassageRef]]
) -> None:
    """Set the `deep` component by reranking the top conversations' passages in `best_refs`."""
    totals, leaders = scores.compute_totals(), scores.get_top_indices(MAX_RERANK_COUNT)
    contenders = [index for index in leaders if totals[index] > totals[leaders[0]] - _MAX_RERANK_GAP]
    scores.parts["deep"] = np.zeros(len(totals))
    if len(contenders) > 1:
        refs = {index: {best[index] for best in best_refs if index in best} for index in contenders}
        for index, logit in rerank_passages(db, reranker, query.text, refs).items():
            scores.parts["deep"][index] = logit


def _build_term_pairs(query: Query, keywords: KeywordScores) -> list[tuple[bytes, bytes, float]]:
    """Return each pair of consecutive query terms, packed, with the score for finding them adjacent."""
    terms = [term for term in query.terms if term in keywords.term_weights]
    return [
        (pack_term(left), pack_term(right), min(keywords.term_weights[left], keywords.term_weights[right]))
        for left, right in pairwise(terms)
    ]
