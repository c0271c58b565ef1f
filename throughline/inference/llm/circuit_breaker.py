"""Pauses a model that keeps failing. The state is stored, so it holds across runs and workers."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from throughline.config import LanguageModel
from throughline.db.ids import compute_public_id
from throughline.db.retries import compute_backoff
from throughline.db.session import Session

# This many consecutive failures indicate a fault of the model, not of its input, and each call is paid for.
_MAX_CONSECUTIVE_FAILURES = 5

_SELECT_HEALTH = """
    SELECT last_success_at, CASE WHEN paused THEN paused_until END AS paused_until,
           CASE WHEN paused THEN reason END AS reason
    FROM model_health, LATERAL (SELECT paused_until > now() AND settings = %s AS paused) AS present
    WHERE purpose = %s
"""
_COUNT_FAILURE = """
    INSERT INTO model_health AS s (purpose, settings, failures, reason) VALUES (%s, %s, 1, %s)
    ON CONFLICT (purpose) DO UPDATE SET settings = excluded.settings, reason = excluded.reason, paused_until = NULL,
        failures = CASE WHEN s.settings = excluded.settings THEN s.failures + 1 ELSE 1 END
    RETURNING failures
"""
_RECORD_SUCCESS = """
    INSERT INTO model_health (purpose, settings, last_success_at) VALUES (%s, %s, now())
    ON CONFLICT (purpose) DO UPDATE SET last_success_at = now(), failures = 0, paused_until = NULL, reason = NULL
"""


@dataclass(frozen=True)
class ModelHealth:
    """The last success of a purpose's model, and its current pause with the cause."""

    last_success_at: datetime | None = None
    paused_until: datetime | None = None
    reason: str | None = None


def get_model_health(db: Session, purpose: str, model_config: LanguageModel) -> ModelHealth:
    """Return the health of the model for `purpose`. A change to `model_config`, such as a new key, ends its pause."""
    return next(iter(db.fetch_rows(ModelHealth, _SELECT_HEALTH, [_hash_config(model_config), purpose])), ModelHealth())


def record_success(db: Session, purpose: str, model_config: LanguageModel) -> None:
    """Record a successful call, which resets the failure count."""
    db.execute(_RECORD_SUCCESS, [purpose, _hash_config(model_config)])


def record_failure(
    db: Session, purpose: str, model_config: LanguageModel, reason: str, min_pause: timedelta | None
) -> None:
    """Count a failed call, and pause the model if `min_pause` is given or too many calls have failed.

    The pause doubles with each failure, from one minute to 256.
    """
    failure_count = db.fetch_value(_COUNT_FAILURE, [purpose, _hash_config(model_config), reason])
    if min_pause is not None or failure_count >= _MAX_CONSECUTIVE_FAILURES:
        backoff = timedelta(seconds=compute_backoff(failure_count, initial_seconds=60, max_seconds=256 * 60))
        pause = max(min_pause or timedelta(), backoff)
        db.execute("UPDATE model_health SET paused_until = now() + %s WHERE purpose = %s", [pause, purpose])


def reset_backoff(db: Session) -> None:
    """End every pause and backoff, and make parked work due again."""
    db.execute("UPDATE model_health SET paused_until = NULL, failures = 0")
    db.execute("DELETE FROM job_failures")


def _hash_config(model_config: LanguageModel) -> str:
    return compute_public_id(repr(model_config))
