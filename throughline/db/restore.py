"""Restores a backup into an empty workspace, in one transaction."""

import os
import re
import shutil
import subprocess
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, cast

from psycopg import sql

from throughline.db.binaries import get_postgres_program
from throughline.db.brief_cache import invalidate_briefs
from throughline.db.client_tools import build_connection_arguments, extract_error_line
from throughline.db.migrations import build_privileges_script, list_schema_objects, reject_newer_revision, supports_lz4
from throughline.db.workspace import Workspace
from throughline.errors import ConflictError, InvalidInputError, UnavailableError

# A workspace that was only ever started or looked at may have rows in these.
_BOOKKEEPING_TABLES = {
    "owners",
    "workspace_state",
    "common_terms",
    "sources",
    "firings",
    "contexts",
    "sign_in_attempts",
}
_REVISION = re.compile(rb"^COPY \S+alembic_version .*\n(\w+)", re.MULTILINE)
_VECTOR_SCHEMA = re.compile(rb"^CREATE EXTENSION IF NOT EXISTS vector WITH SCHEMA (.+);$", re.MULTILINE)
_TABLE_SCHEMA = re.compile(rb'^CREATE TABLE "?(.+?)"?\.alembic_version ', re.MULTILINE)
# pg_restore sets it at the top of every script, and Postgres 16 does not know it.
_TRANSACTION_TIMEOUT = b"SET transaction_timeout = 0;\n"


@dataclass(frozen=True)
class _TargetServer:
    """The properties in which the server may differ from the one that wrote the backup."""

    vector_schema: str
    has_lz4: bool


def restore_backup(workspace: Workspace, path: Path) -> None:
    """Fill an empty workspace from the backup file at `path`."""
    if not path.is_file():
        raise InvalidInputError(f"{path} is not a file. Name one that `throughline backup` wrote.")
    with path.open("rb", buffering=0) as file:
        _restore_file(workspace, file)


def restore_stream(workspace: Workspace, stream: IO[bytes]) -> None:
    """Fill an empty workspace from a backup in `stream`, which need not be seekable."""
    # The backup is read twice. Its copy has no directory entry, so the kernel frees it if this process is killed.
    with tempfile.TemporaryFile() as file:
        shutil.copyfileobj(stream, file)
        file.flush()
        _restore_file(workspace, file)


def _restore_file(workspace: Workspace, file: IO[bytes]) -> None:
    """Restore `file`, which may have an older schema, or come from another server, user or Postgres version."""
    reject_newer_revision(_read_backup_revision(file), "This backup")
    # Names come from the schema, so that nothing else in the same database is touched.
    schema_objects = list_schema_objects()
    tables = [
        name
        for kind, name in schema_objects
        if kind == "TABLE" and name not in {*_BOOKKEEPING_TABLES, "alembic_version"}
    ]
    has_data = sql.SQL(" OR ").join([t"EXISTS (SELECT FROM {table:i})" for table in tables])
    table_list = sql.SQL(", ").join(map(sql.Identifier, tables))
    # Connecting checks the server, and makes the extension and the role that a backup relies on.
    with workspace.connect() as connection:
        if connection.execute(t"SELECT WHERE {has_data:q}").rowcount:
            raise ConflictError(
                "This workspace holds data, and a restore never overwrites any. Restore into a new one: name an empty "
                "directory with THROUGHLINE_HOME, or an empty database with THROUGHLINE_DATABASE_URL."
            )
        [(vector_schema,)] = connection.execute(
            "SELECT extnamespace::regnamespace::text FROM pg_extension WHERE extname = 'vector'"
        )
        target = _TargetServer(vector_schema, supports_lz4(connection))
    drop_statements = [
        t"LOCK {table_list:q}",
        t"DO $$ BEGIN IF {has_data:q} THEN RAISE 'the workspace holds data'; END IF; END $$",
        *(t"DROP {sql.SQL(kind):q} IF EXISTS {name:i} CASCADE" for kind, name in reversed(schema_objects)),
    ]
    _load_backup(workspace.conninfo, list(map(sql.as_string, drop_statements)), file, target)
    invalidate_briefs(workspace.home)
    workspace.close()
    with workspace.connect() as connection:
        connection.execute("ANALYZE")


def _rewind_descriptor(file: IO[bytes]) -> int:
    """Return the descriptor of `file` at offset 0. A child process moves the offset without Python's buffer knowing."""
    os.lseek(file.fileno(), 0, os.SEEK_SET)
    return file.fileno()


def _read_backup_revision(file: IO[bytes]) -> str:
    command = [get_postgres_program("pg_restore"), "--data-only", "--table=alembic_version", "--file=-"]
    result = subprocess.run(command, stdin=_rewind_descriptor(file), capture_output=True)
    if match := _REVISION.search(result.stdout):
        return match[1].decode()
    cause = f" ({extract_error_line(result.stderr)})" if result.returncode else ""
    raise InvalidInputError(
        f"That is not a whole backup of Throughline{cause}. Name a file that `throughline backup` wrote."
    )


def _read_backup_schemas(file: IO[bytes]) -> tuple[bytes, bytes]:
    """Return the names of the schemas that hold Throughline's tables and pgvector in the backup."""
    command = [get_postgres_program("pg_restore"), "--section=pre-data", "--file=-"]
    script = subprocess.run(command, stdin=_rewind_descriptor(file), capture_output=True).stdout
    table_match, vector_match = _TABLE_SCHEMA.search(script), _VECTOR_SCHEMA.search(script)
    if not (table_match and vector_match):
        raise InvalidInputError("That backup lacks Throughline's schema. Name a file that `throughline backup` wrote.")
    return table_match[1], vector_match[1]


def _copy_script(source: IO[bytes], sink: IO[bytes], old_vector_schema: bytes, target: _TargetServer) -> None:
    """Copy pg_restore's script, adapting the definitions that precede the first row to the target server."""
    type_qualifier = re.compile(rb"(?<= )" + re.escape(old_vector_schema) + rb"(?=\.(?:halfvec|vector)\b)")
    for line in source:
        if line != _TRANSACTION_TIMEOUT and (target.has_lz4 or not line.endswith(b" SET COMPRESSION lz4;\n")):
            sink.write(type_qualifier.sub(lambda _: target.vector_schema.encode(), line))
        if line.startswith(b"COPY "):
            break
    shutil.copyfileobj(source, sink)


def _load_backup(conninfo: str, setup_statements: list[str], file: IO[bytes], target: _TargetServer) -> None:
    """Run `setup_statements` and pg_restore's script in psql: pg_restore cannot add statements to its transaction."""
    database, environment = build_connection_arguments(conninfo)
    table_schema, old_vector_schema = _read_backup_schemas(file)
    # --schema omits the extension and its schema, which exist already and may have another owner.
    pg_restore_command = [
        get_postgres_program("pg_restore"),
        f"--schema={os.fsdecode(table_schema)}",
        "--no-owner",
        "--no-comments",
        "--file=-",
    ]
    psql_command = [
        get_postgres_program("psql"),
        database,
        "--no-password",
        "--no-psqlrc",
        "--quiet",
        "--set=ON_ERROR_STOP=1",
    ]
    preamble = ["BEGIN", "SET client_min_messages = error", *setup_statements]
    with tempfile.TemporaryFile() as error_output:
        script = subprocess.Popen(
            pg_restore_command, stdin=_rewind_descriptor(file), stdout=subprocess.PIPE, stderr=error_output
        )
        psql = subprocess.Popen(
            psql_command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, stderr=error_output
        )
        # If psql closes the pipe, the cause is in `error_output`.
        with suppress(BrokenPipeError), script, psql:
            source, sink = cast(IO[bytes], script.stdout), cast(IO[bytes], psql.stdin)
            sink.write("".join(f"{statement};\n" for statement in preamble).encode())
            _copy_script(source, sink, old_vector_schema, target)
            # A truncated archive yields a valid script with rows missing, so commit only if pg_restore succeeded.
            if script.wait() == 0:
                # pg_restore's script changes session settings, which a pooler would pass on to its other clients.
                sink.write(f"RESET ALL;\n{build_privileges_script()}COMMIT;\n".encode())
        if script.returncode or psql.returncode:
            error_output.seek(0)
            raise UnavailableError(
                f"Nothing was restored: {extract_error_line(error_output.read())}. Check the file and the server."
            )
