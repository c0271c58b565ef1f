"""Runs Postgres's client programs against a database."""

import os
import shutil
import signal
import subprocess
from collections.abc import Sequence

from psycopg.conninfo import conninfo_to_dict, make_conninfo

from throughline.db.binaries import get_postgres_program


def build_connection_arguments(conninfo: str) -> tuple[str, dict[str, str]]:
    """Return a client's `--dbname` argument and environment. The password goes in the latter, hidden from `ps`."""
    parameters = {key: str(value) for key, value in conninfo_to_dict(conninfo).items()}
    environment = os.environ | {"PGCLIENTENCODING": "UTF8"}
    if password := parameters.pop("password", None):
        environment["PGPASSWORD"] = password
    return f"--dbname={make_conninfo('', **parameters)}", environment


def run_psql(conninfo: str, arguments: Sequence[str], *, is_external: bool) -> int:
    """Run psql on the current terminal, and return its exit status."""
    # Any psql can talk to any server, so an external one need not wait for a download.
    psql = (is_external and shutil.which("psql")) or get_postgres_program("psql")
    database, environment = build_connection_arguments(conninfo)
    # psql handles SIGINT.
    previous_handler = signal.signal(signal.SIGINT, lambda *_: None)
    try:
        return subprocess.run([psql, database, *arguments], env=environment).returncode
    finally:
        signal.signal(signal.SIGINT, previous_handler)


def extract_error_line(output: bytes) -> str:
    """Return the first line of a program's error `output`. Later lines may quote stored text."""
    return output.decode(errors="replace").strip().partition("\n")[0].rstrip(".") or "it was stopped"
