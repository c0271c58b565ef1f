"""A workspace: one settings directory and one database, started and migrated on first use."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, overload

import psycopg

from throughline.config import Settings, load_settings
from throughline.db.brief_cache import HOOK_ACTOR_PREFIX, invalidate_briefs
from throughline.db.caller import Caller, SystemCaller
from throughline.db.dsn import build_external_conninfo, build_private_conninfo, get_external_url
from throughline.db.failures import (
    check_connect_permission,
    check_disk_space,
    is_restarting,
    is_server_executable_deleted,
    is_transient,
)
from throughline.db.migrations import ensure_schema
from throughline.db.pooler import open_connection
from throughline.db.session import Session, UnscopedSession
from throughline.errors import ConflictError, DeadlockError, ForbiddenError, TransientDatabaseError, UnavailableError
from throughline.paths import get_workspace_directory

if TYPE_CHECKING:
    from throughline.db.pool import BoundedPool

# A server that this process has never reached is more likely to be down than restarting.
_FIRST_CONNECTION_RETRY_SECONDS = 2
_RESTART_SECONDS = 60
_RETRY_SECONDS = 0.02
# The schema raises these with a message for the user.
_REFUSALS = {"TL403": ForbiddenError, "TL409": ConflictError}
# Reads log themselves in the listed tables, which changes no brief. The counters may include the writes of the
# connection's last few seconds, which only causes a needless rebuild.
_SELECT_WRITTEN_TABLE = """
    SELECT FROM pg_class
    WHERE (SELECT pg_current_xact_id_if_assigned()) IS NOT NULL AND relkind = 'r'
      AND relname NOT IN ('memory_uses', 'injections', 'injected', 'contexts', 'hook_invocations')
      AND pg_stat_get_xact_tuples_inserted(oid) + pg_stat_get_xact_tuples_updated(oid)
          + pg_stat_get_xact_tuples_deleted(oid) > 0
    LIMIT 1
"""


class _ConnectionCache:
    """Reuses the main thread's connections, of which there is one for each nested transaction.

    Hooks and commands use it in place of the pool, whose import would slow them and whose threads would prevent a fork.
    """

    def __init__(self, connect: Callable[[], psycopg.Connection[Any]]) -> None:
        self._connect = connect
        self._idle: list[psycopg.Connection[Any]] = []

    def acquire(self) -> psycopg.Connection[Any]:
        return self._idle.pop() if self._idle else self._connect()

    def release(self, connection: psycopg.Connection[Any]) -> None:
        if connection.info.transaction_status == psycopg.pq.TransactionStatus.IDLE:
            self._idle.append(connection)
        else:
            connection.close()

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()


class Workspace:
    """Opens connections and transactions. It is thread-safe; a child process builds its own from `home` and `url`."""

    def __init__(self, home: Path, url: str | None = None) -> None:
        self.home = home
        # None for the private server.
        self.url = url
        self._external_conninfo = url and build_external_conninfo(url)
        self._cache = _ConnectionCache(self._connect_for_transactions)
        self._pool: BoundedPool | None = None
        self._pool_lock = threading.Lock()
        self._has_reached_server = False

    @classmethod
    def from_environment(cls) -> Workspace:
        """Return the workspace that the environment and the configuration specify."""
        home = get_workspace_directory()
        return cls(home, get_external_url(home))

    @cached_property
    def conninfo(self) -> str:
        """The connection string. For the private server, the first access creates the socket directory."""
        return self._external_conninfo or build_private_conninfo(self.home)

    @property
    def settings(self) -> Settings:
        """The settings, reloaded on each access so that a running service sees changes."""
        return load_settings(self.home)

    @overload
    def transaction(self, caller: SystemCaller) -> AbstractContextManager[UnscopedSession]: ...
    @overload
    def transaction(self, caller: Caller) -> AbstractContextManager[Session]: ...
    @contextmanager
    def transaction(self, caller: Caller) -> Iterator[Any]:
        """Open a session for `caller`. Commit on success, and roll back on any exception."""
        if self._needs_reinstall():
            self.close()
        source = self._cache if threading.current_thread() is threading.main_thread() else self._get_pool()
        while True:
            connection = source.acquire()
            try:
                with self._translate_errors(connection):
                    try:
                        session = Session(connection, caller)
                    except psycopg.OperationalError:
                        if connection.broken:  # the server has restarted since its last use
                            continue
                        raise
                    yield session
                    has_written = not caller.actor.startswith(HOOK_ACTOR_PREFIX) and _has_written(connection)
                    try:
                        connection.commit()
                    finally:
                        if has_written:
                            invalidate_briefs(self.home)
                    return
            finally:
                with suppress(psycopg.Error):
                    connection.rollback()
                source.release(connection)

    def connect(self) -> psycopg.Connection[Any]:
        """Return a new autocommit connection, after migrating the schema. The caller closes it."""
        connection = self.connect_without_migrating()
        try:
            with self._translate_errors(connection):
                ensure_schema(connection, self.conninfo, self.home)
        except BaseException:
            connection.close()
            raise
        return connection

    def connect_without_migrating(self) -> psycopg.Connection[Any]:
        """Return a new autocommit connection, without checking or migrating the schema."""
        if self._needs_reinstall():
            self._start_private_server()
        deadline = time.monotonic() + _RESTART_SECONDS
        has_started = False
        while True:
            try:
                connection = open_connection(self.conninfo, is_external=bool(self.url))
            except psycopg.OperationalError as error:
                cause = str(error).splitlines()[0]
                check_connect_permission(cause)
                if self.url:
                    raise self._build_connection_error(cause) from None
                if has_started:
                    check_disk_space(self.home, cause)
                    if not is_transient(cause) or time.monotonic() > deadline:
                        raise UnavailableError(
                            f"The private database cannot be reached: {cause}. See {self.home / 'postgres.log'}."
                        ) from None
                    time.sleep(_RETRY_SECONDS)
                self._start_private_server()
                has_started = True
            else:
                self._has_reached_server = True
                return connection

    def close(self) -> None:
        """Close the idle connections."""
        self._cache.close()
        with self._pool_lock:
            pool, self._pool = self._pool, None
        if pool:
            pool.close()

    def _build_connection_error(self, cause: str) -> UnavailableError:
        message = f"The database cannot be reached: {cause}. Check the server and its URL."
        if not is_transient(cause):
            return UnavailableError(message)
        self._has_reached_server |= is_restarting(cause)
        if self._has_reached_server:
            return TransientDatabaseError(message)
        return TransientDatabaseError(message, _FIRST_CONNECTION_RETRY_SECONDS)

    def _needs_reinstall(self) -> bool:
        return not self.url and is_server_executable_deleted(self.home)

    def _start_private_server(self) -> None:
        from throughline.db.server import PrivateServer

        PrivateServer(self.home).start()

    @contextmanager
    def _translate_errors(self, connection: psycopg.Connection[Any]) -> Iterator[None]:
        """Replace the database errors that a user can act on with errors that name the cause and the next step."""
        try:
            yield
        except psycopg.errors.DiskFull:
            raise UnavailableError(
                "The database's disk is full. Nothing was lost: free some space, and try again."
            ) from None
        except psycopg.errors.DeadlockDetected:
            raise DeadlockError(
                "The transaction deadlocked with a concurrent one, and was rolled back. Try again."
            ) from None
        except psycopg.DatabaseError as error:
            if error.sqlstate in _REFUSALS:
                raise _REFUSALS[error.sqlstate](error.diag.message_primary) from None
            if self._needs_reinstall():
                raise UnavailableError(
                    "The Postgres programs were deleted while the database was running. Nothing was lost: "
                    "`throughline status` fetches them again and restarts it."
                ) from None
            if not (isinstance(error, psycopg.OperationalError) and connection.broken):
                raise
            if not self.url:
                check_disk_space(self.home, str(error))
            raise TransientDatabaseError(
                "The connection to the database was lost. Nothing was half written: try again."
            ) from error

    def _get_pool(self) -> BoundedPool:
        from throughline.db.pool import BoundedPool

        with self._pool_lock:
            self._pool = self._pool or BoundedPool(self._connect_for_transactions)
            return self._pool

    def _connect_for_transactions(self) -> psycopg.Connection[Any]:
        connection = self.connect()
        connection.autocommit = False
        return connection


def _has_written(connection: psycopg.Connection[Any]) -> bool:
    is_open = connection.info.transaction_status == psycopg.pq.TransactionStatus.INTRANS
    return is_open and bool(connection.execute(_SELECT_WRITTEN_TABLE).rowcount)
