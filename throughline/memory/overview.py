"""Queries for a project's overview: items awaiting review, and recent replacements."""

from dataclasses import dataclass
from datetime import datetime

from throughline.db.session import Session
from throughline.memory.queries import load_memories
from throughline.memory.schemas import Memory


@dataclass(frozen=True)
class ReviewCounts:
    """The counts of items that await the user's review."""

    open_conflicts: int
    proposed_memories: int
    flagged_memories: int


def count_review_items(db: Session) -> ReviewCounts:
    """Count the open conflicts, proposed memories and flagged memories in scope."""
    return db.fetch_rows(
        ReviewCounts,
        "SELECT (SELECT count(*) FROM conflicts WHERE state = 'open') AS open_conflicts,"
        " (SELECT count(*) FROM memory_chunks WHERE status = 'proposed' OR retraction_proposed) AS proposed_memories,"
        " (SELECT count(*) FROM memory_chunks WHERE status = 'active'"
        " AND id IN (SELECT memory_id FROM missing_references WHERE NOT reviewed)) AS flagged_memories",
    )[0]


def list_latest_replacements(db: Session, limit: int, as_of: datetime | None = None) -> list[Memory]:
    """Return up to `limit` memories that most recently superseded others, before `as_of` if it is set."""
    ids = db.fetch_column(
        "SELECT superseded_by FROM memory_chunks WHERE superseded_by IS NOT NULL AND coalesce(ended_at < %s, true)"
        " GROUP BY 1 ORDER BY max(ended_at) DESC, 1 LIMIT %s",
        [as_of, limit],
    )
    return load_memories(db, ids)
