"""Creates and migrates the database schema."""

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import psycopg
from psycopg import sql

import throughline
from throughline.errors import ConflictError, UnavailableError

_MIN_POSTGRES_VERSION = 16
# The first version with halfvec.
_MIN_PGVECTOR_VERSION = (0, 7)
_LOCK_POLL_SECONDS = 0.1
_DEFINITION_PATTERN = re.compile(
    r"^CREATE (?:UNLOGGED )?(TABLE|VIEW|SEQUENCE|FUNCTION|TYPE|DOMAIN) (\w+)", re.MULTILINE
)
# privileges.sql raises this SQLSTATE with a message for the user.
_MISSING_GRANT = "TL503"


def get_sql_directory() -> Path:
    """Return the SQL directory, which is inside the package in a wheel and beside it in a checkout."""
    package = Path(throughline.__file__).parent
    return package / "sql" if (package / "sql").is_dir() else package.parent / "sql"


def list_schema_objects() -> list[tuple[str, str]]:
    """Return the kind and name of each object that Throughline creates, in creation order."""
    return [
        *_DEFINITION_PATTERN.findall((get_sql_directory() / "schema.sql").read_text(encoding="utf-8")),
        ("TABLE", "alembic_version"),
    ]


def build_privileges_script() -> str:
    """Return the SQL that restricts Throughline's objects to their owner and throughline_scoped."""
    object_names = ",".join(name for _, name in list_schema_objects())
    script = (get_sql_directory() / "privileges.sql").read_text(encoding="utf-8")
    return sql.as_string(t"SET LOCAL throughline.object_names = {object_names:l};\n") + script


@cache
def list_known_revisions() -> list[str]:
    """Return the revisions in order, from file names: importing Alembic would add half a second to every command."""
    return sorted(path.name.split("_")[0] for path in (get_sql_directory() / "migrations/versions").glob("[0-9]*.py"))


def get_stored_revision(connection: psycopg.Connection[Any]) -> str | None:
    """Return the database's schema revision, or None if it has no schema."""
    try:
        row = connection.execute("SELECT version_num FROM alembic_version").fetchone()
    except psycopg.errors.UndefinedTable:
        return None
    return str(row[0]) if row else None


def ensure_schema(connection: psycopg.Connection[Any], conninfo: str, home: Path) -> None:
    """Create the schema, or take a snapshot and migrate it, unless it is current."""
    if _is_current(get_stored_revision(connection)):
        return
    _check_server(connection)
    try:
        with _hold_migration_lock(connection):
            # The savepoint recovers from a missing table, and releases the table's lock.
            with connection.transaction(force_rollback=True):
                revision = get_stored_revision(connection)
            if not revision:
                _create_schema(connection)
            elif not _is_current(revision):
                from throughline.db.backup import take_snapshot

                take_snapshot(conninfo, home, revision)
                _upgrade_or_explain(conninfo, revision)
    except psycopg.errors.InsufficientPrivilege as error:
        raise UnavailableError(
            f"The database user lacks a privilege that setup needs: {error.diag.message_primary}. It must own the "
            "database and have CREATEROLE, and a superuser must have run CREATE EXTENSION vector."
        ) from None
    except psycopg.DatabaseError as error:
        if error.sqlstate != _MISSING_GRANT:
            raise
        raise UnavailableError(str(error.diag.message_primary)) from None


def reject_newer_revision(revision: str | None, subject: str) -> None:
    """Raise `ConflictError` if `revision` is unknown to this version. `subject` starts the message."""
    if revision and revision not in list_known_revisions():
        raise ConflictError(
            f"{subject} has schema {revision}, which is newer than this Throughline. Upgrade Throughline."
        )


@contextmanager
def _hold_migration_lock(connection: psycopg.Connection[Any]) -> Iterator[None]:
    """Open a transaction that holds the migration lock.

    It polls, because blocked transactions could occupy all of a pooler's connections, and the migration needs one.
    """
    while True:
        with connection.transaction():
            if connection.execute("SELECT WHERE pg_try_advisory_xact_lock(hashtext('throughline migration'))").rowcount:
                connection.execute("SET LOCAL idle_in_transaction_session_timeout = 0")
                yield
                return
        time.sleep(_LOCK_POLL_SECONDS)


def _is_current(revision: str | None) -> bool:
    reject_newer_revision(revision, "This database")
    return revision == list_known_revisions()[-1]


def supports_lz4(connection: psycopg.Connection[Any]) -> bool:
    """Return whether the server was built with lz4. Without it, columns use Postgres's default compression."""
    return bool(connection.execute("SELECT FROM pg_settings WHERE 'lz4' = ANY (enumvals)").rowcount)


def _check_server(connection: psycopg.Connection[Any]) -> None:
    major = connection.info.server_version // 10000
    if major < _MIN_POSTGRES_VERSION:
        raise UnavailableError(f"The server runs Postgres {major}. Upgrade it to {_MIN_POSTGRES_VERSION} or later.")
    if (encoding := connection.info.parameter_status("server_encoding")) != "UTF8":
        raise UnavailableError(f"The database's encoding is {encoding}. Create one with ENCODING 'UTF8'.")
    row = connection.execute(
        "SELECT coalesce(installed_version, default_version) FROM pg_available_extensions WHERE name = 'vector'"
    ).fetchone()
    if not row:
        raise UnavailableError("The server has no pgvector extension. Install pgvector 0.7 or later on it.")
    (version,) = row
    if tuple(int(part) for part in version.split(".")) < _MIN_PGVECTOR_VERSION:
        raise UnavailableError(
            f"The server has pgvector {version}. Install 0.7 or later, and ALTER EXTENSION vector UPDATE."
        )
    if row := connection.execute(
        "SELECT extnamespace::regnamespace::text FROM pg_extension"
        " WHERE extname = 'vector' AND to_regtype('halfvec') IS NULL"
    ).fetchone():
        (schema,) = row
        raise UnavailableError(
            f"pgvector is installed in schema {schema}, which this user cannot resolve. Add {schema} to the "
            "database's search_path, and grant the user USAGE on it."
        )


def _create_schema(connection: psycopg.Connection[Any]) -> None:
    """Run schema.sql in an empty database, so that a first run does not import Alembic."""
    script = (get_sql_directory() / "schema.sql").read_bytes()
    with connection.transaction():
        connection.execute(script if supports_lz4(connection) else script.replace(b" COMPRESSION lz4", b""))
        connection.execute("CREATE TABLE IF NOT EXISTS alembic_version (version_num varchar(32) PRIMARY KEY)")
        connection.execute("INSERT INTO alembic_version VALUES (%s)", [list_known_revisions()[-1]])
        connection.execute(build_privileges_script())


def _upgrade_or_explain(conninfo: str, revision: str) -> None:
    """Upgrade from `revision`. Raise `UnavailableError` if the stored data makes a migration fail."""
    try:
        upgrade_schema(conninfo)
    except psycopg.DatabaseError as error:
        if error.sqlstate in (None, _MISSING_GRANT, psycopg.errors.InsufficientPrivilege.sqlstate):
            raise
        raise UnavailableError(
            f"The database could not be migrated: {error.diag.message_primary}. It is unchanged, at schema {revision},"
            " so the previous version of Throughline still opens it."
        ) from None


def upgrade_schema(conninfo: str) -> None:
    """Apply all pending migrations and the privileges script in one transaction."""
    from alembic import command
    from alembic.config import Config
    from sqlalchemy import NullPool, create_engine

    config = Config()
    config.set_main_option("script_location", str(get_sql_directory() / "migrations").replace("%", "%%"))
    engine = create_engine(
        "postgresql+psycopg://", creator=lambda: psycopg.connect(conninfo, prepare_threshold=None), poolclass=NullPool
    )
    with engine.begin() as connection:
        config.attributes["connection"] = connection
        command.upgrade(config, "head")
        connection.connection.cursor().execute(build_privileges_script())
