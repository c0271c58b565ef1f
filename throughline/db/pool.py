"""A bounded connection pool for threads, whose checkout raises the cause of a failed connection attempt."""

import logging
import time
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, cast

import psycopg
from psycopg_pool import ConnectionPool, PoolClosed, PoolTimeout

from throughline.errors import UnavailableError

MAX_CONNECTION_COUNT = 32
# Longer than the private server may take to restart.
_CHECKOUT_TIMEOUT_SECONDS = 90
_ERROR_POLL_SECONDS = 0.2
_MAX_IDLE_SECONDS = 60

# Callers receive and report each connection error, so the pool's warnings would be duplicates.
logging.getLogger("psycopg.pool").setLevel(logging.ERROR)


class BoundedPool:
    """Lends at most `MAX_CONNECTION_COUNT` connections, which it opens on demand by calling `connect`."""

    def __init__(self, connect: Callable[[], psycopg.Connection[Any]]) -> None:
        self._connect = connect
        self._last_error: Exception | None = None
        self._pool: ConnectionPool[psycopg.Connection[Any]] = ConnectionPool(
            connection_class=cast(Any, SimpleNamespace(connect=self._open_connection)),
            min_size=0,
            max_size=MAX_CONNECTION_COUNT,
            max_idle=_MAX_IDLE_SECONDS,
            # No background retries: the next checkout connects again.
            reconnect_timeout=0,
            open=True,
        )

    def acquire(self) -> psycopg.Connection[Any]:
        """Check out a connection. Raise the error of a failed attempt, or `UnavailableError` if none becomes free."""
        previous_error, deadline = self._last_error, time.monotonic() + _CHECKOUT_TIMEOUT_SECONDS
        while time.monotonic() < deadline:
            try:
                return self._pool.getconn(_ERROR_POLL_SECONDS)
            except PoolTimeout:
                pass
            except PoolClosed:  # by another thread; `release` closes this connection
                return self._connect()
            if (error := self._last_error) and error is not previous_error:
                raise error
        raise UnavailableError(
            f"All {MAX_CONNECTION_COUNT} database connections were busy for {_CHECKOUT_TIMEOUT_SECONDS} s. Try again."
        )

    def release(self, connection: psycopg.Connection[Any]) -> None:
        """Return `connection`. The pool replaces it if it is broken."""
        try:
            self._pool.putconn(connection)
        except ValueError:  # it was opened after the pool had closed
            connection.close()

    def close(self) -> None:
        """Close the idle connections now, and the others when they are released."""
        self._pool.close()

    def _open_connection(self, *_: object, **__: object) -> psycopg.Connection[Any]:
        try:
            return self._connect()
        except Exception as error:
            self._last_error = error
            raise
