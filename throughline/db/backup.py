"""A backup is pg_dump's archive of the whole database, in a file that only its owner can read."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import IO, cast

from throughline.db.binaries import get_postgres_program
from throughline.db.client_tools import build_connection_arguments, extract_error_line
from throughline.db.pooler import resolve_direct_conninfo
from throughline.errors import ConflictError, InvalidInputError, UnavailableError
from throughline.paths import create_private_directory, get_snapshot_directory


def write_backup(conninfo: str, home: Path, file: Path, *, replace: bool = False) -> None:
    """Write a consistent dump to `file` without blocking writers. The file appears only when it is complete."""
    file = file.resolve()
    if not file.parent.is_dir() or (file.exists() and not file.is_file()):
        raise InvalidInputError(f"{file} cannot hold a backup. Name a file, in a directory that exists.")
    if not replace and file.exists() and file.stat().st_size:
        raise ConflictError(f"{file} exists already. Choose another name, or replace it with --force.")
    database, environment = build_connection_arguments(resolve_direct_conninfo(conninfo, home))
    command = [get_postgres_program("pg_dump"), database, "--no-password", "--format=custom"]
    # The dump has no directory entry, so the kernel frees it if this process is killed.
    with tempfile.TemporaryFile(dir=file.parent) as dump, tempfile.TemporaryFile() as errors:
        # A pipe ends pg_dump with this process. With a seekable stdout it would also append a second table of contents.
        with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=errors) as process:
            shutil.copyfileobj(cast(IO[bytes], process.stdout), dump)
        if process.returncode:
            errors.seek(0)
            raise UnavailableError(f"No backup was written: {extract_error_line(errors.read())}.")
        dump.seek(0)
        with tempfile.NamedTemporaryFile(
            prefix="throughline-backup-", suffix=".partial", dir=file.parent, delete_on_close=False
        ) as partial:
            shutil.copyfileobj(dump, partial)
            partial.flush()
            os.fsync(partial.fileno())
            partial.close()
            os.replace(partial.name, file)


def take_snapshot(conninfo: str, home: Path, revision: str) -> None:
    """Back up the database at `revision`. Every migration is preceded by one, whether or not it rewrites data."""
    file = get_snapshot_directory(create_private_directory(home)) / f"schema-{revision}.backup"
    try:
        create_private_directory(file.parent)
        write_backup(conninfo, home, file, replace=True)
    except (UnavailableError, OSError) as error:
        raise UnavailableError(
            f"The database needs a migration, which waits for a snapshot in {file.parent}. {error}\n"
            "Nothing was changed. Fix that, and try again."
        ) from None
