"""Stores the labels that outrank the local classifier's, and lists the pairs that need one.

A verdict outranks a language model's label, which outranks the local classifier's. No label lets an agent's memory
retire a user's: `replay` enforces that.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from throughline.db.session import UnscopedSession
from throughline.errors import validate_choice
from throughline.memory.reflection.wording import is_respelling, parse_wording

LABELS = ("duplicate", "change", "conflict", "compatible")

# A memory cannot replace one that was stated after it, so that relation is stored as a conflict.
_UPSERT_RELATIONS = """
    WITH relation AS (
        SELECT r.*, (a.said_at, a.sequence, a.id) < (b.said_at, b.sequence, b.id) AS is_chronological
        FROM unnest(%(first_ids)s::text[], %(second_ids)s::text[], %(labels)s::text[]) AS r (first_id, second_id, label)
        JOIN memory_chunks a ON a.id = r.first_id
        JOIN memory_chunks b ON b.id = r.second_id AND b.pool = a.pool AND b.id <> a.id
    ), stored AS (
        INSERT INTO judgements AS j (earlier_id, later_id, label, confidence, judge)
        SELECT DISTINCT ON (1, 2)
               CASE WHEN is_chronological THEN first_id ELSE second_id END,
               CASE WHEN is_chronological THEN second_id ELSE first_id END,
               CASE WHEN label = 'change' AND NOT is_chronological THEN 'conflict' ELSE label END, 1, %(judge)s
        FROM relation ORDER BY 1, 2, label = 'compatible', label <> 'conflict', label
        ON CONFLICT (later_id, earlier_id) DO UPDATE
        SET (label, confidence, judge) = (excluded.label, excluded.confidence, excluded.judge)
        WHERE j.is_local OR excluded.judge = 'user' OR j.judge <> 'user' AND excluded.label <> 'compatible'
        RETURNING later_id)
    INSERT INTO dirty_pools SELECT DISTINCT pool FROM memory_chunks WHERE id IN (SELECT later_id FROM stored)
"""
_SELECT_DOUBTFUL_PAIRS = """
    SELECT earlier_id, later_id, earlier_text, later_text FROM doubtful_pairs WHERE pool = coalesce(%s, pool)
    ORDER BY label NOT IN ('conflict', 'change'), confidence, later_id, earlier_id LIMIT %s
"""


@dataclass(frozen=True)
class DoubtfulPair:
    """Two memories that the local classifier flagged, or could not label with confidence."""

    earlier_id: str
    later_id: str
    earlier_text: str
    later_text: str


def record_model_relations(db: UnscopedSession, judge: str, relations: Iterable[tuple[str, str, str]]) -> None:
    """Store a language model's `(first_id, second_id, label)` relations. Call `recompute_statuses` afterwards.

    `judge` is "model NAME". For the label "change", the second memory replaces the first. Pairs with an unknown id or
    in different pools are skipped. "compatible" never overwrites a relation that a model has stated.
    """
    if not judge.startswith("model "):
        raise ValueError(f"`judge` must start with 'model ', but is {judge!r}.")
    _upsert_relations(db, judge, list(relations))


def record_user_conflict(db: UnscopedSession, first_id: str, second_id: str) -> None:
    """Label a pair as a conflict on the user's behalf, which no classifier or model overwrites."""
    _upsert_relations(db, "user", [(first_id, second_id, "conflict")])


def list_doubtful_pairs(db: UnscopedSession, pool: str | None = None, limit: int | None = None) -> list[DoubtfulPair]:
    """List the pairs that a language model should review, flagged ones first."""
    return db.fetch_rows(DoubtfulPair, _SELECT_DOUBTFUL_PAIRS, [pool, limit])


def _upsert_relations(db: UnscopedSession, judge: str, relations: list[tuple[str, str, str]]) -> None:
    params = {
        "first_ids": [first_id for first_id, _, _ in relations],
        "second_ids": [second_id for _, second_id, _ in relations],
        "labels": [validate_choice(label, LABELS, "relation") for _, _, label in relations],
        "judge": judge,
    }
    db.execute(_UPSERT_RELATIONS, params)


@contextmanager
def keep_judgements_if_respelled(db: UnscopedSession, memory_id: str, text: str | None) -> Iterator[None]:
    """Restore a model's and the user's judgements of a memory after the block, if `text` only corrects its spelling.

    A trigger deletes them when the text changes, and the classifier alone may not find a supersession again.
    """
    old_text = text and db.fetch_value("SELECT text FROM memory_chunks WHERE id = %s", [memory_id])
    judgements = []
    if text and old_text != text and is_respelling(parse_wording(old_text), parse_wording(text)):
        judgements = db.execute(
            t"SELECT later_id, earlier_id, label, confidence, judge, similarity FROM judgements"
            t" WHERE {memory_id} IN (later_id, earlier_id) AND NOT is_local"
        ).fetchall()
    yield
    db.connection.cursor().executemany("INSERT INTO judgements VALUES (%s, %s, %s, %s, %s, %s)", judgements)
