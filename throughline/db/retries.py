"""Exponential backoff, and the `job_failures` table that holds each failed work item's retry time."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta

from throughline.db.session import Session

# An item is retried after 1, 4, 16, 64 and 256 minutes. The next failure parks it until `process --retry`.
_MAX_ATTEMPT_COUNT = 6
_PARKED_DELAY = timedelta(days=36_500)


@dataclass(frozen=True)
class FailureSummary:
    """The failed items of one job."""

    retrying_count: int
    parked_count: int
    # One of the stored error messages.
    reason: str | None


def compute_backoff(failure_count: int, *, initial_seconds: float, max_seconds: float, factor: float = 2) -> float:
    """Return the delay in seconds after `failure_count` consecutive failures; the first gives `initial_seconds`."""
    return min(initial_seconds * factor ** min(failure_count - 1, 64), max_seconds)


def schedule_retry(db: Session, job: str, subject_ids: Sequence[str], reason: str | None = None) -> None:
    """Count a failure of `job` for each of `subject_ids`, and set its retry time.

    `reason` can quote the input, so it is stored only for a conversation, and deleted with it.
    """
    delays = [
        timedelta(seconds=compute_backoff(count, initial_seconds=60, max_seconds=86_400, factor=4))
        for count in range(1, _MAX_ATTEMPT_COUNT)
    ]
    db.execute(
        t"""
        INSERT INTO job_failures AS f (job, subject_id, conversation_id, attempts, retry_at, reason)
        SELECT {job}, s.id, c.id, 1, now() + {delays[0]}, CASE WHEN c.id IS NOT NULL THEN {reason}::text END
        FROM unnest({list(subject_ids)}::text[]) AS s (id) LEFT JOIN conversations c ON c.id = s.id
        ON CONFLICT (job, subject_id) DO UPDATE SET attempts = f.attempts + 1, reason = excluded.reason,
            retry_at = now() + coalesce(({delays}::interval[])[f.attempts + 1], {_PARKED_DELAY})
        """
    )


def clear_failures(db: Session, job: str, subject_ids: Sequence[str]) -> None:
    """Delete the failures of `job` for `subject_ids`, after a success."""
    db.execute(t"DELETE FROM job_failures WHERE job = {job} AND subject_id = ANY ({list(subject_ids)})")


def summarize_failures(db: Session, job: str) -> FailureSummary:
    """Count the failed items of `job` whose conversation or memory still exists."""
    query = t"""
        SELECT count(*) FILTER (WHERE attempts < {_MAX_ATTEMPT_COUNT}) AS retrying_count,
               count(*) FILTER (WHERE attempts >= {_MAX_ATTEMPT_COUNT}) AS parked_count, min(reason) AS reason
        FROM job_failures f
        WHERE job = {job}
          AND (conversation_id IS NOT NULL OR EXISTS (SELECT FROM memory_chunks WHERE id = f.subject_id))
    """
    return db.fetch_rows(FailureSummary, query)[0]
