"""Computes and decodes memory embeddings."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from pgvector import Vector

from throughline.db.session import UnscopedSession
from throughline.db.vectors import register_vector_types
from throughline.inference.embeddings.base import Embedder

_BATCH_SIZE = 256
# `vector_send` output starts with the dimension and two unused bytes.
_HEADER_BYTES = 4


def embed_memories(db: UnscopedSession, embedder: Embedder, pool: str) -> None:
    """Embed the memories in `pool` that have no embedding from `embedder.model`."""
    missing = db.execute(
        "SELECT m.id, m.text, m.question FROM memory_chunks m LEFT JOIN memory_vectors v ON v.memory_id = m.id"
        " WHERE m.pool = %s AND m.status <> 'proposed' AND v.model IS DISTINCT FROM %s",
        [pool, embedder.model],
    ).fetchall()
    for start in range(0, len(missing), _BATCH_SIZE):
        batch = missing[start : start + _BATCH_SIZE]
        vectors = embedder.embed([f"{question} {text}" if question else text for _, text, question in batch])
        register_vector_types(db)
        db.connection.cursor().executemany(
            "INSERT INTO memory_vectors SELECT id, %s, %b FROM memory_chunks"
            " WHERE id = %s AND text = %s AND question IS NOT DISTINCT FROM %s"
            " ON CONFLICT (memory_id) DO UPDATE SET model = excluded.model, embedding = excluded.embedding",
            [(embedder.model, Vector(vector), *memory) for memory, vector in zip(batch, vectors, strict=True)],
        )


def unpack_vectors(blobs: Sequence[bytes | None]) -> NDArray[np.float32]:
    """Decode `vector_send` values into a matrix, with a zero row for each NULL."""
    size = max((len(blob) for blob in blobs if blob), default=_HEADER_BYTES)
    packed = b"".join(blob or bytes(size) for blob in blobs)
    return np.frombuffer(packed, ">f4").reshape(len(blobs), size // 4)[:, 1:].astype(np.float32)
