"""Compares each new memory with its nearest earlier memories and stores a label for each pair."""

from collections.abc import Sequence
from dataclasses import dataclass

from throughline.db.session import Session, UnscopedSession
from throughline.inference.embeddings.base import Embedder
from throughline.memory.embeddings import embed_memories
from throughline.memory.reflection.candidates import CandidateIndex, Statement
from throughline.memory.reflection.labels import Judge, label_pairs
from throughline.memory.reflection.paths import write_inferred_paths

# The `reflected_in` value when no embedder is available.
_TERMS_ONLY_MODEL = "terms"
_SLICE_SIZE = 100
# With a NULL `model`, only memories that were never reflected on are pending.
_SELECT_PENDING_MEMORIES = """
    SELECT pool, array_agg(id::text) AS ids FROM memory_chunks
    WHERE status <> 'proposed' AND (reflected_in IS NULL OR reflected_in <> %(model)s)
      AND pool = coalesce(%(pool)s, pool)
      AND (project_id IS NULL OR project_id NOT IN (SELECT id FROM excluded_projects))
    GROUP BY pool ORDER BY (pool = (SELECT get_current_project())) IS TRUE DESC, max(said_at) DESC
"""
# A pair that another version of the local classifier labelled is labelled again.
_SELECT_LABELLED_PAIRS = """
    SELECT earlier_id, later_id FROM judgements WHERE later_id = ANY (%s) AND (judge = %s OR NOT is_local)
"""
_MARK_REFLECTED = """
    UPDATE memory_chunks m SET reflected_in = %s FROM unnest(%s::text[], %s::text[]) AS completed (id, text)
    WHERE (m.id, m.text, m.pool) = (completed.id, completed.text, %s)
"""
_INSERT_JUDGEMENTS = """
    INSERT INTO judgements (earlier_id, later_id, label, confidence, judge)
    SELECT e.id, l.id, labelled.label, labelled.confidence, %s
    FROM unnest(%s::text[], %s::text[], %s::text[], %s::text[], %s::text[], %s::real[])
        AS labelled (earlier_id, earlier_text, later_id, later_text, label, confidence)
    JOIN memory_chunks e ON (e.id, e.text) = (labelled.earlier_id, labelled.earlier_text)
    JOIN memory_chunks l ON (l.id, l.text) = (labelled.later_id, labelled.later_text)
    ON CONFLICT (later_id, earlier_id) DO UPDATE
    SET (label, confidence, judge) = (excluded.label, excluded.confidence, excluded.judge) WHERE judgements.is_local
"""
_UPDATE_SIMILARITIES = """
    UPDATE judgements j SET similarity = near.similarity
    FROM judgements known
    LEFT JOIN unnest(%s::text[], %s::text[], %s::real[]) AS near (earlier_id, later_id, similarity)
        USING (earlier_id, later_id)
    WHERE known.later_id = ANY (%s) AND (j.earlier_id, j.later_id) = (known.earlier_id, known.later_id)
      AND j.similarity IS DISTINCT FROM near.similarity
"""


@dataclass(frozen=True)
class ReflectionModels:
    """The pair classifier and the embedder that reflection uses."""

    judge: Judge
    # None if unavailable: candidates are then selected by shared terms, and reselected once it is available.
    embedder: Embedder | None

    @property
    def space(self) -> str | None:
        """The name of the embedding model, or None without an embedder."""
        return self.embedder.model if self.embedder else None


def count_pending_memories_by_pool(db: UnscopedSession, embedding_model: str | None = None) -> dict[str, int]:
    """Count the memories pending reflection in each pool: the current project's first, then the newest."""
    rows = db.fetch_named(_SELECT_PENDING_MEMORIES, {"model": embedding_model, "pool": None})
    return {row.pool: len(row.ids) for row in rows}


class ReflectionPass:
    """One pass over a pool, in slices that can each be committed."""

    def __init__(self, db: UnscopedSession, pool: str, models: ReflectionModels) -> None:
        self._pool, self._models = pool, models
        db.acquire_lock(f"reflect {pool}")
        if models.embedder:
            embed_memories(db, models.embedder, pool)
        rows = db.fetch_named(_SELECT_PENDING_MEMORIES, {"model": models.space, "pool": pool})
        pending_ids = [memory_id for row in rows for memory_id in row.ids]
        write_inferred_paths(db, pending_ids)
        self._index = CandidateIndex(db, pool, models.space)
        index_by_id = {statement.id: index for index, statement in enumerate(self._index.statements)}
        self._new_indexes = {index_by_id[memory_id] for memory_id in pending_ids if memory_id in index_by_id}
        # Processed newest first, so a new memory is marked complete only after every later memory that it affects.
        self.remaining = self._index.find_affected(sorted(self._new_indexes))

    def run_slice(self, db: Session) -> int:
        """Process one slice and return the number of pairs labelled."""
        db.acquire_lock(f"reflect {self._pool}")
        indexes, self.remaining = self.remaining[-_SLICE_SIZE:], self.remaining[:-_SLICE_SIZE]
        later_ids = [self._index.statements[index].id for index in indexes]
        pairs = self._index.find_nearest_earlier(indexes)
        labelled_pairs = set(db.execute(_SELECT_LABELLED_PAIRS, [later_ids, self._models.judge.version]))
        new_pairs = [pair for pair in pairs if (pair.earlier.id, pair.later.id) not in labelled_pairs]
        record_judgements(
            db,
            self._models.judge,
            [(pair.earlier, pair.later) for pair in new_pairs],
            [pair.similarity for pair in new_pairs],
        )
        db.execute(
            _UPDATE_SIMILARITIES,
            [
                [pair.earlier.id for pair in pairs],
                [pair.later.id for pair in pairs],
                [pair.similarity for pair in pairs],
                later_ids,
            ],
        )
        completed = [self._index.statements[index] for index in indexes if index in self._new_indexes]
        db.execute(
            _MARK_REFLECTED,
            [
                self._models.space or _TERMS_ONLY_MODEL,
                [statement.id for statement in completed],
                [statement.text for statement in completed],
                self._pool,
            ],
        )
        db.execute("INSERT INTO dirty_pools VALUES (%s)", [self._pool])
        return len(new_pairs)


def record_judgements(
    db: Session, judge: Judge, pairs: Sequence[tuple[Statement, Statement]], similarities: Sequence[float] = ()
) -> None:
    """Label `pairs` with `judge` and store the labels, skipping memories whose text has since changed."""
    labels = label_pairs(judge, pairs, similarities)
    rows = [
        (earlier.id, earlier.text, later.id, later.text, pair_label.label, pair_label.confidence)
        for (earlier, later), pair_label in zip(pairs, labels, strict=True)
    ]
    if rows:
        db.execute(_INSERT_JUDGEMENTS, [judge.version, *map(list, zip(*rows, strict=True))])
