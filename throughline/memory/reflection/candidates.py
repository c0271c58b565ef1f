"""Selects the nearest earlier memories with which each memory is compared.

The selection depends only on the texts and their chronological order, never on the order of ingest.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from throughline.db.session import UnscopedSession
from throughline.memory.embeddings import unpack_vectors

_NEIGHBOR_COUNT = 6
# Low, because conflicting memories often share only their subject.
_MIN_SIMILARITY = 0.15
_TERM_WEIGHT = 0.25
_TERM_BUCKET_COUNT = 1024
_ROW_BATCH_SIZE = 500
_SELECT_MEMORIES = """
    SELECT m.id::text, m.text::text, m.category, m.message_id::text, m.conversation_id::text, m.paths::text[],
           m.author = 'agent' AS by_agent, m.terms, vector_send(v.embedding) AS embedding
    FROM memory_chunks m LEFT JOIN memory_vectors v ON v.memory_id = m.id AND v.model = %s
    WHERE m.pool = %s AND m.status <> 'proposed' ORDER BY m.said_at, m.sequence, m.id
"""


@dataclass(frozen=True)
class Statement:
    """The fields of a memory that determine the label of a pair."""

    id: str
    text: str
    category: str
    message_id: str | None
    conversation_id: str | None = None
    by_agent: bool = False
    paths: Sequence[str] = ()


class CandidatePair(NamedTuple):
    """A memory and one of its nearest earlier memories."""

    earlier: Statement
    later: Statement
    similarity: float


class CandidateIndex:
    """A pool's memories in chronological order, as vectors whose inner product blends meaning and shared terms."""

    def __init__(self, db: UnscopedSession, pool: str, embedding_model: str | None) -> None:
        rows = db.fetch_named(_SELECT_MEMORIES, [embedding_model, pool], binary=True)
        self.statements = [
            Statement(row.id, row.text, row.category, row.message_id, row.conversation_id, row.by_agent, row.paths)
            for row in rows
        ]
        term_lists, packed_embeddings = [row.terms for row in rows], [row.embedding for row in rows]
        term_weight = _TERM_WEIGHT if embedding_model else 1.0
        embeddings = unpack_vectors(packed_embeddings) * np.float32((1 - term_weight) ** 0.5)
        self._vectors = np.hstack([embeddings, _build_term_vectors(term_lists) * np.float32(term_weight**0.5)])

    def find_affected(self, new_indexes: Sequence[int]) -> list[int]:
        """Return `new_indexes`, and the indexes of the later memories whose neighbors they may be."""
        affected = set(new_indexes)
        for start in range(0, len(new_indexes), _ROW_BATCH_SIZE):
            rows = np.array(new_indexes[start : start + _ROW_BATCH_SIZE])
            is_later = np.arange(len(self._vectors)) > rows[:, None]
            is_similar = self._compute_similarities(rows) >= _MIN_SIMILARITY
            affected.update(np.flatnonzero((is_similar & is_later).any(0)).tolist())
        return sorted(affected)

    def find_nearest_earlier(self, indexes: Sequence[int]) -> list[CandidatePair]:
        """Pair the memory at each of `indexes` with its nearest earlier memories from other messages."""
        pairs = []
        for index, similarities in zip(indexes, self._compute_similarities(np.array(indexes)), strict=True):
            later = self.statements[index]
            similar = np.flatnonzero(similarities[:index] >= _MIN_SIMILARITY)
            # Ties go to the most recent memory, which is the most likely to be active.
            ranked = similar[np.lexsort((-similar, -similarities[similar]))][: 3 * _NEIGHBOR_COUNT].tolist()
            pairs += [
                CandidatePair(self.statements[neighbor], later, float(similarities[neighbor]))
                for neighbor in ranked
                if not later.message_id or self.statements[neighbor].message_id != later.message_id
            ][:_NEIGHBOR_COUNT]
        return pairs

    def _compute_similarities(self, rows: NDArray[np.int64]) -> NDArray[np.float32]:
        # Rounded, because the last bits of a matrix product depend on its shape.
        similarities: NDArray[np.float32] = np.round(self._vectors[rows] @ self._vectors.T, 3)
        return similarities


def _build_term_vectors(term_lists: list[list[int]]) -> NDArray[np.float32]:
    vectors = np.zeros((len(term_lists), _TERM_BUCKET_COUNT), np.float32)
    rows = np.repeat(np.arange(len(term_lists)), [len(terms) for terms in term_lists])
    vectors[rows, np.fromiter(chain.from_iterable(term_lists), np.int64) % _TERM_BUCKET_COUNT] = 1
    vectors /= np.sqrt(np.maximum(vectors.sum(1, keepdims=True), 1))
    return vectors
