"""Keeps recently compared vectors in this process, since Postgres takes several times as long to compare them.

An entry is keyed by its conversation's `revision`, a random number that changes with the conversation's vectors. Each
search lists the revisions in its scope, so it never reads an entry that is outdated, forgotten or another user's.
"""

import threading
from collections import OrderedDict
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from throughline.db.session import Session
from throughline.inference.embeddings.base import Vectors
from throughline.search.indexing.passages import PASSAGE_KINDS
from throughline.search.retrieval.hits import PASSAGE_REF_FIELDS

type Ids = NDArray[np.bytes_]
type Revisions = NDArray[np.int64]

# `kind` is an index into `PASSAGE_KINDS`, counted from 1.
PASSAGE_DTYPE = np.dtype([*PASSAGE_REF_FIELDS, ("kind", ">i4")])
_MAX_PASSAGE_BYTES = 48 << 20
# `halfvec_send` writes this many bytes before the components.
_HALFVEC_HEADER_BYTES = 4


class PassageVectors(NamedTuple):
    """One conversation's embedded passages in message order: packed `PASSAGE_DTYPE` rows, and their vectors."""

    rows: bytes
    vectors: Vectors


class _MeanVectors(NamedTuple):
    """One row per conversation, sorted by revision. Revision 0, of conversations without vectors, has a zero vector."""

    ids: Ids
    revisions: Revisions
    vectors: Vectors


class VectorCache:
    """Thread-safe. It holds every mean vector that was searched, and `_MAX_PASSAGE_BYTES` of passages' vectors."""

    def __init__(self, dimension_count: int) -> None:
        self._dimension_count = dimension_count
        self._means = _MeanVectors(
            np.zeros(1, "S16"), np.zeros(1, np.int64), np.zeros((1, dimension_count), np.float32)
        )
        self._passages: OrderedDict[int, PassageVectors] = OrderedDict()
        self._passage_bytes = 0
        self._lock = threading.Lock()

    def compute_mean_cosines(self, db: Session, ids: Ids, revisions: Revisions, vector: Vectors) -> Vectors:
        """Return the cosine of `vector` with each conversation's mean, or 0 if it has none of this dimension."""
        means = self._means
        indices, is_cached = _find_revisions(means, revisions)
        if not is_cached.all():
            means = self._means = self._add_means(db, means, ids[~is_cached], revisions[~is_cached])
            indices, is_cached = _find_revisions(means, revisions)
        return np.asarray((means.vectors @ vector)[indices] * is_cached)

    def load_passages(self, db: Session, ids: Ids, revisions: Revisions) -> list[PassageVectors]:
        """Return the passages of each conversation that has vectors of this dimension."""
        revision_by_id = dict(zip(ids.tolist(), revisions.tolist(), strict=True))
        with self._lock:
            entries = {key: self._passages[key] for key in revision_by_id.values() if key in self._passages}
        if missing_ids := [raw_id.decode() for raw_id, key in revision_by_id.items() if key not in entries]:
            query = t"""
                SELECT * FROM read_passage_vectors(
                    {missing_ids:b}::text[], {self._dimension_count}, {list(PASSAGE_KINDS)})
            """
            for row in db.fetch_named(query, binary=True):
                entries[revision_by_id[row.id.encode()]] = PassageVectors(
                    row.headers, self._unpack_vectors(row.vectors)
                )
        self._store_passages(entries)
        return [entries[key] for key in revision_by_id.values() if key in entries]

    def _add_means(self, db: Session, means: _MeanVectors, ids: Ids, revisions: Revisions) -> _MeanVectors:
        query = t"""
            SELECT coalesce(string_agg(textsend(conversation_id), ''), '') AS ids,
                   coalesce(string_agg(halfvec_send(vector), ''), '') AS vectors
            FROM conversation_vectors
            WHERE conversation_id = ANY ({list(map(bytes.decode, ids.tolist())):b}::text[])
              AND vector_dims(vector) = {self._dimension_count}
        """
        [row] = db.fetch_named(query, binary=True)
        fetched_ids = np.frombuffer(row.ids, "S16")
        is_kept = ~np.isin(means.ids, ids)
        columns = (
            np.concatenate([means.ids[is_kept], fetched_ids]),
            np.concatenate([means.revisions[is_kept], revisions[np.searchsorted(ids, fetched_ids)]]),
            np.concatenate([means.vectors[is_kept], self._unpack_vectors(row.vectors)]),
        )
        order = np.argsort(columns[1])
        return _MeanVectors(*(column[order] for column in columns))

    def _store_passages(self, entries: dict[int, PassageVectors]) -> None:
        with self._lock:
            for revision, entry in entries.items():
                if revision not in self._passages:
                    self._passages[revision] = entry
                    self._passage_bytes += entry.vectors.nbytes
                self._passages.move_to_end(revision)
            while self._passage_bytes > _MAX_PASSAGE_BYTES:
                self._passage_bytes -= self._passages.popitem(last=False)[1].vectors.nbytes

    def _unpack_vectors(self, packed: bytes) -> Vectors:
        dtype = np.dtype([("header", f"V{_HALFVEC_HEADER_BYTES}"), ("vector", ">f2", (self._dimension_count,))])
        return np.frombuffer(packed, dtype)["vector"].astype(np.float32)


@lru_cache(maxsize=1)
def get_vector_cache(dimension_count: int) -> VectorCache:
    """Return this process's cache for vectors of `dimension_count` components."""
    return VectorCache(dimension_count)


def _find_revisions(means: _MeanVectors, revisions: Revisions) -> tuple[NDArray[np.intp], NDArray[np.bool_]]:
    indices = np.searchsorted(means.revisions, revisions).clip(max=len(means.revisions) - 1)
    return indices, means.revisions[indices] == revisions
