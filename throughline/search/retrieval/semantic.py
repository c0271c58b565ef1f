"""Semantic similarity between a query and each conversation's mean vector and passages."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from throughline.db.bulk import to_postgres_timestamp
from throughline.db.session import Session
from throughline.inference.embeddings.base import LOCAL_MODEL_PREFIX, Embedder, Vectors, redact_input
from throughline.search.indexing.passages import PASSAGE_KINDS
from throughline.search.retrieval.candidates import Candidates
from throughline.search.retrieval.corpus import FloatArray, IndexArray, SearchCorpus, list_passage_kinds
from throughline.search.retrieval.query import Filters, Query
from throughline.search.retrieval.vector_cache import PASSAGE_DTYPE, get_vector_cache
from throughline.text.tokenizer import tokenize_text

# Approximate number of passages compared per search, which keeps latency constant as the corpus grows.
_PASSAGE_BUDGET = 4000
# Weight of each neighbour, relative to 1 for the passage. A topic spans several turns; a spurious match does not.
_NEIGHBOUR_WEIGHT = 0.3
_MAX_EMBEDDED_LENGTH = 1000
# Terms in more than this share of passages, such as the project name, would bias the query vector.
_MAX_TERM_SHARE = 0.15
_MIN_PASSAGE_COUNT = 100
_UNRELATED_TEXTS = (
    "The harbour froze over in January.",
    "Divide both sides of the equation by three.",
    "She ordered soup and a glass of water.",
    "Restart the router if the light blinks.",
)


@dataclass(frozen=True)
class SemanticScores:
    """Cosine similarities between a query vector and the corpus."""

    # Per conversation in the corpus: the cosine of its mean vector, or 0 if it has no vectors.
    topic: FloatArray
    # The next arrays have one entry per conversation whose passages were compared. This one has its corpus index.
    conversation_indices: IndexArray
    # The nearest passage and its cosine.
    passage: NDArray[np.void]
    cosine: FloatArray
    # The maximum cosine after averaging each passage with its neighbours.
    smoothed_cosine: FloatArray
    # One entry per compared passage: its reference, its conversation's corpus index and its cosine.
    passage_rows: NDArray[np.void]
    passage_conversation_indices: IndexArray
    passage_cosines: FloatArray


@contextmanager
def embed_in_background(embedder: Embedder, query: Query) -> Iterator[None]:
    """Have a local model embed `query` during the block, which should wait on the database.

    The model caches the vector, so `compute_semantic_scores` finds it unless frequent terms must be dropped.
    """
    with ThreadPoolExecutor(1) as pool:
        if query.terms and embedder.model.startswith(LOCAL_MODEL_PREFIX):
            pool.submit(embedder.embed, [" ".join(_split_embedded_words(query))])
        yield


def compute_semantic_scores(
    db: Session,
    corpus: SearchCorpus,
    embedder: Embedder,
    query: Query,
    candidates: Candidates,
    priority_indices: list[int],
    min_count: int,
) -> SemanticScores:
    """Embed `query` and call `compare_vectors`, rescaling cosines so that unrelated texts score 0.

    Raises UnavailableError if the embedder fails.
    """
    (vector,) = embedder.embed([_build_embedding_text(corpus, query, candidates)])
    scores = compare_vectors(db, corpus, vector, priority_indices, min_count, _PASSAGE_BUDGET)
    baseline = _compute_baseline_cosine(embedder)
    topic, cosine, smoothed_cosine, passage_cosines = (
        ((cosines - baseline) / (1 - baseline)).clip(0)
        for cosines in (scores.topic, scores.cosine, scores.smoothed_cosine, scores.passage_cosines)
    )
    return replace(scores, topic=topic, cosine=cosine, smoothed_cosine=smoothed_cosine, passage_cosines=passage_cosines)


def compare_vectors(
    db: Session,
    corpus: SearchCorpus,
    vector: Vectors,
    priority_indices: Sequence[int],
    min_count: int,
    budget: int,
) -> SemanticScores:
    """Compare `vector` with the passages of `priority_indices`, then of the conversations with the nearest means.

    Stops once `budget` passages and at least `min_count` conversations have been compared.
    """
    cache = get_vector_cache(len(vector))
    topic = cache.compute_mean_cosines(db, corpus.ids, corpus.vector_revisions, vector).astype(float)
    priority = topic.copy()
    priority[list(priority_indices)] = np.inf
    queue = np.argsort(-priority, kind="stable")
    queue = queue[corpus.vector_counts[queue] > 0]

    rows, cosines = np.zeros(0, PASSAGE_DTYPE), np.zeros(0)
    count = max(int(np.searchsorted(np.cumsum(corpus.vector_counts[queue]), budget, side="right")), min_count)
    # Filters may exclude every passage of the nearest conversations, so continue in doubling batches.
    while len(queue) and len(_find_group_starts(rows)) < min_count:
        entries = cache.load_passages(db, corpus.ids[queue[:count]], corpus.vector_revisions[queue[:count]])
        rows = np.frombuffer(b"".join([rows.tobytes(), *(entry.rows for entry in entries)]), PASSAGE_DTYPE)
        cosines = np.concatenate([cosines, *(entry.vectors @ vector for entry in entries)])
        if corpus.filters.excludes_passages:
            is_selected = _match_filters(rows, corpus.filters)
            rows, cosines = rows[is_selected], cosines[is_selected]
        queue, count = queue[count:], 2 * count

    starts = _find_group_starts(rows)
    lengths = np.diff(starts, append=len(rows))
    best = np.maximum.reduceat(cosines, starts)
    peaks = np.flatnonzero(cosines == np.repeat(best, lengths))
    conversation_indices, _ = corpus.find_indices(rows["id"][starts])
    return SemanticScores(
        topic,
        conversation_indices,
        rows[peaks[np.searchsorted(peaks, starts)]],
        best,
        np.maximum.reduceat(_smooth_cosines(cosines, starts), starts),
        rows,
        np.repeat(conversation_indices, lengths),
        cosines,
    )


def _match_filters(rows: NDArray[np.void], filters: Filters) -> NDArray[np.bool_]:
    """Return a mask of the passages that have a kind and a time that `filters` selects."""
    kinds = list_passage_kinds(filters) or PASSAGE_KINDS
    is_selected = np.array([kind in kinds for kind in PASSAGE_KINDS])[rows["kind"] - 1]
    if filters.since:
        is_selected &= rows["at"] >= to_postgres_timestamp(filters.since.timestamp())
    if filters.until:
        is_selected &= rows["at"] < to_postgres_timestamp(filters.until.timestamp())
    return np.asarray(is_selected)


def _find_group_starts(rows: NDArray[np.void]) -> IndexArray:
    """Return the index of each conversation's first row."""
    return np.flatnonzero(rows["id"] != np.append(b"", rows["id"])[:-1])


def _smooth_cosines(cosines: FloatArray, starts: IndexArray) -> FloatArray:
    before = np.full(len(cosines), _NEIGHBOUR_WEIGHT)
    before[starts] = 0
    after = np.roll(before, -1)
    summed = cosines + before * np.roll(cosines, 1) + after * np.roll(cosines, -1)
    return np.asarray(summed / (1 + before + after))


def _split_embedded_words(query: Query) -> list[str]:
    # Redacted first, because dropping a frequent word could remove a secret's label.
    return redact_input(query.words, _MAX_EMBEDDED_LENGTH).split()


def _build_embedding_text(corpus: SearchCorpus, query: Query, candidates: Candidates) -> str:
    max_frequency = _MAX_TERM_SHARE * max(corpus.passage_counts.sum(), _MIN_PASSAGE_COUNT)
    frequent_terms = {
        term
        for term, passage_frequencies in zip(candidates.terms, candidates.passage_frequencies, strict=True)
        if passage_frequencies > max_frequency
    }
    words = _split_embedded_words(query)
    if len(frequent_terms) < len(candidates.terms):
        words = [word for word in words if not (terms := tokenize_text(word)) or not frequent_terms.issuperset(terms)]
    return " ".join(words)


@lru_cache(maxsize=8)
def _compute_baseline_cosine(embedder: Embedder) -> float:
    """Measure the mean cosine of unrelated texts.

    It is 0.7 for some models; subtracting it lets one set of ranking weights fit every model.
    """
    vectors = embedder.embed(_UNRELATED_TEXTS)
    return float((vectors @ vectors.T)[np.triu_indices(len(vectors), 1)].mean().clip(0, 0.95))
