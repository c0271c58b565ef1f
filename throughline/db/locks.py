"""The archive lock, and the retry of a transaction that Postgres aborted to resolve a deadlock."""

from collections.abc import Callable
from contextlib import suppress
from functools import wraps

from throughline.errors import DeadlockError

# Ingest and push hold it shared, from before they read tombstones and projects until they commit. Whatever erases or
# moves conversations holds it exclusively, so it waits for those transactions and none acts on what it read earlier.
# Acquire it before any row lock.
ARCHIVE_LOCK = "archive"
_DEADLOCK_RETRY_COUNT = 3


def retry_on_deadlock[**P, T](run_transaction: Callable[P, T]) -> Callable[P, T]:
    """Decorate a function that runs one transaction, so that it is called again after a `DeadlockError`."""

    @wraps(run_transaction)
    def run_with_retries(*args: P.args, **kwargs: P.kwargs) -> T:
        for _ in range(_DEADLOCK_RETRY_COUNT):
            with suppress(DeadlockError):
                return run_transaction(*args, **kwargs)
        return run_transaction(*args, **kwargs)

    return run_with_retries
