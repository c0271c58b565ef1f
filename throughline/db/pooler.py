"""Support for a connection pooler such as PgBouncer, which may run each transaction in a different server session."""

import secrets
from pathlib import Path
from typing import Any

import psycopg

from throughline.db.dsn import build_external_conninfo, get_direct_url
from throughline.errors import UnavailableError

_TRY_LOCK = "SELECT WHERE pg_try_advisory_xact_lock(%s)"


def is_pooled(connection: psycopg.Connection[Any]) -> bool:
    """Return whether `connection` goes through a pooler, which reports a process id that is not the backend's."""
    return connection.execute("SELECT pg_backend_pid()", prepare=False).fetchone() != (connection.info.backend_pid,)


def open_connection(conninfo: str, *, is_external: bool) -> psycopg.Connection[Any]:
    """Return an autocommit connection. Behind a pooler it prepares no statements, since they belong to a session."""
    connection = psycopg.connect(conninfo, autocommit=True, client_encoding="UTF8")
    if is_external and is_pooled(connection):
        connection.prepare_threshold = None
    return connection


def resolve_direct_conninfo(conninfo: str, home: Path) -> str:
    """Return `conninfo`, or the configured direct URL if `conninfo` names a pooler.

    pg_dump changes session settings outside its transaction. A pooler would pass them on to its other clients.
    """
    try:
        with psycopg.connect(conninfo) as connection:
            if not is_pooled(connection):
                return conninfo
            if not (direct_url := get_direct_url(home)):
                raise UnavailableError(
                    "The database URL names a connection pooler, and pg_dump needs a session of its own. Set "
                    "THROUGHLINE_DIRECT_DATABASE_URL, or direct_database_url in config.toml, to the server's URL."
                )
            direct_conninfo, lock_key = build_external_conninfo(direct_url), [secrets.randbits(63)]
            # An advisory lock conflicts only within one database.
            connection.execute(_TRY_LOCK, lock_key)
            with psycopg.connect(direct_conninfo) as direct_connection:
                if direct_connection.execute(_TRY_LOCK, lock_key).rowcount:
                    raise UnavailableError("The direct database URL and the database URL name different databases.")
            return direct_conninfo
    except psycopg.OperationalError as error:
        raise UnavailableError(f"No backup was written: {str(error).splitlines()[0]}.") from None
