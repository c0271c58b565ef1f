"""Repeats a read-only operation while the database restarts. Writes are never repeated: one may have committed."""

import time
from collections.abc import Callable

from throughline.errors import TransientDatabaseError

RETRY_INTERVAL_SECONDS = 0.25


class RetryTimer:
    """Measures the time since the first failure of one operation."""

    def __init__(self) -> None:
        self._first_failure_time: float | None = None

    def allows_retry(self, error: TransientDatabaseError) -> bool:
        """Record a failure, and return whether the first one was less than `error.retry_timeout_seconds` ago."""
        self._first_failure_time = self._first_failure_time or time.monotonic()
        return time.monotonic() - self._first_failure_time < error.retry_timeout_seconds


def retry_read[T](read: Callable[[], T]) -> T:
    """Return the result of `read`, calling it again after each `TransientDatabaseError` until that error's timeout."""
    timer = RetryTimer()
    while True:
        try:
            return read()
        except TransientDatabaseError as error:
            if not timer.allows_retry(error):
                raise
        time.sleep(RETRY_INTERVAL_SECONDS)
