"""How much work awaits each step, and how each last went."""

import math
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Literal

from throughline.config import Settings
from throughline.db.retries import summarize_failures
from throughline.db.session import UnscopedSession
from throughline.inference.embeddings.factory import load_embedder
from throughline.memory.reflection.comparison import count_pending_memories_by_pool
from throughline.search.indexing.embeddings import count_pending_passages

Step = Literal[
    "model extraction", "extraction", "reflection", "embedding", "titles", "memory files", "repository check"
]

# Longer than the longest time slice. An older rate is that of a worker that has stopped.
_MAX_RATE_AGE = timedelta(minutes=5)
# Counts rows, because removed copies leave gaps between positions.
_COUNT_UNEXTRACTED_MESSAGES = """
    SELECT coalesce(sum(CASE WHEN extracted_position = 0 THEN message_count ELSE (
        SELECT count(*) FROM messages WHERE conversation_id = c.id AND position >= c.extracted_position
    ) END), 0)::bigint
    FROM conversations c WHERE extracted_position < deduplicated_position
        AND NOT EXISTS (SELECT FROM excluded_projects WHERE id = project_id)
"""


@dataclass(frozen=True)
class StepStatus:
    """The backlog and last outcome of one processing step."""

    step: Step
    pending: int
    # What is counted: messages, memories or passages.
    unit: str
    last_success_at: datetime | None
    # Why its last attempt failed, until one succeeds.
    failure: str | None
    # At the rate so far. None unless a backlog is being processed.
    remaining_seconds: int | None


def record_outcome(db: UnscopedSession, step: Step, failure: str | None, items_per_second: float | None) -> None:
    """Record that `step` failed with the message `failure`, or that it succeeded, with the rate of its backlog."""
    db.execute(
        """
        INSERT INTO workspace_state AS s VALUES ('outcome of ' || %(step)s, CASE WHEN %(failure)s::text IS NULL
            THEN jsonb_build_object('succeeded_at', now(), 'failure', NULL, 'items_per_second', %(rate)s::float8)
            ELSE jsonb_build_object('failure', %(failure)s::text) END)
        ON CONFLICT (name) DO UPDATE SET value = s.value || excluded.value
        """,
        {"step": step, "failure": failure, "rate": items_per_second},
    )


def has_recorded_failure(db: UnscopedSession) -> bool:
    """Return whether any step or item has failed since its last success. It is faster than `list_step_statuses`."""
    query = """
        SELECT EXISTS (SELECT FROM job_failures)
            OR EXISTS (SELECT FROM workspace_state WHERE name ^@ 'outcome of ' AND value ->> 'failure' IS NOT NULL)
    """
    return bool(db.fetch_value(query))


def list_step_statuses(db: UnscopedSession, settings: Settings) -> list[StepStatus]:
    """Return the status of extraction, reflection and embedding."""
    passages = 0 if settings.embedding.provider == "none" else count_pending_passages(db, load_embedder(settings).model)
    return [
        _load_step_status(
            db, "extraction", db.fetch_value(_COUNT_UNEXTRACTED_MESSAGES), "messages", _describe_extraction_failures(db)
        ),
        _load_step_status(db, "reflection", sum(count_pending_memories_by_pool(db).values()), "memories"),
        _load_step_status(db, "embedding", passages, "passages"),
    ]


def _load_step_status(
    db: UnscopedSession, step: Step, pending: int, unit: str, persistent_failure: str | None = None
) -> StepStatus:
    outcomes = db.fetch_named(
        "SELECT (value->>'succeeded_at')::timestamptz AS succeeded_at, value->>'failure' AS failure,"
        " (value->>'items_per_second')::float8 AS rate FROM workspace_state WHERE name = 'outcome of ' || %s",
        [step],
    )
    succeeded_at = outcomes[0].succeeded_at if outcomes else None
    failure = outcomes[0].failure if outcomes and pending else None
    is_running = pending and succeeded_at and datetime.now(UTC) - succeeded_at < _MAX_RATE_AGE and not failure
    remaining_seconds = math.ceil(pending / outcomes[0].rate) if is_running and outcomes[0].rate else None
    return StepStatus(step, pending, unit, succeeded_at, failure or persistent_failure, remaining_seconds)


def _describe_extraction_failures(db: UnscopedSession) -> str | None:
    failures = summarize_failures(db, "extract")
    failure_count = failures.retrying_count + failures.parked_count
    return f"It failed for {failure_count:,} of the conversations: {failures.reason}" if failure_count else None
