"""Runs core commands against three kinds of external server: `python -m evals.servers --postgres-bin DIR`.

The servers are Postgres as a superuser, the same behind PgBouncer in transaction mode, and the same as an ordinary
role with pgvector in its own schema. Each starts in a temporary directory and listens on a Unix socket only.
It exits with 1 if a check fails.
"""

import argparse
import io
import json
import os
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import psycopg
from psycopg.conninfo import make_conninfo

from evals.transcripts import ClaudeCodeTranscript
from throughline.cli.app import run_cli
from throughline.cli.context import CLIContext
from throughline.cli.terminal import Terminal
from throughline.db.binaries import get_postgres_program
from throughline.db.dsn import PORT, USER, build_private_conninfo
from throughline.db.migrations import list_known_revisions
from throughline.db.server import PrivateServer
from throughline.db.workspace import Workspace
from throughline.paths import get_cache_directory, get_socket_directory

_RELEASED_BACKUP = Path(__file__).parent.parent / "tests/db/release_0_1_0/workspace.backup"
_PROJECT = "/srv/code/ledger"
_KINDS = ("direct", "pgbouncer", "unprivileged")
_POOL_SIZE = 4
# Round robin moves consecutive transactions to different server sessions, which exposes any session state.
_PGBOUNCER_CONFIG = """
[databases]
* = host={server_socket_directory} port={port} user={user}
[pgbouncer]
unix_socket_dir = {directory}
listen_port = {port}
auth_type = any
pool_mode = transaction
default_pool_size = {pool_size}
server_round_robin = 1
server_login_retry = 1
"""
_SESSION_STATE = """
    SELECT name FROM pg_settings WHERE source = 'session' AND name NOT IN ('application_name', 'client_encoding')
    UNION ALL SELECT name FROM pg_prepared_statements
    UNION ALL SELECT 'advisory lock' FROM pg_locks WHERE locktype = 'advisory'
"""


def check(description: str, is_satisfied: object) -> None:
    """Print `description`, or raise `AssertionError` unless `is_satisfied`."""
    if not is_satisfied:
        raise AssertionError(description)
    print(f"  ok  {description}", flush=True)


def run_command(workspace: Workspace, *arguments: object, expected_status: int = 0) -> Any:
    """Run a command in this process. Return its JSON output, or its stderr if `expected_status` is not 0."""
    stdout, stderr = io.StringIO(), io.StringIO()
    context = CLIContext(Terminal(stdout, stderr), Path.home(), workspace)
    status = run_cli([*map(str, arguments), "--json"], context)
    if status != expected_status:
        raise AssertionError(f"{arguments} exited with {status}: {stderr.getvalue()}")
    return stderr.getvalue() if status else json.loads(stdout.getvalue())


class Deployment:
    """A Postgres cluster, and the way in which Throughline connects to it."""

    def __init__(self, stack: ExitStack, directory: Path, kind: str, options: argparse.Namespace) -> None:
        self.kind, self._stack, self._directory, self._postgres_bin = kind, stack, directory, options.postgres_bin
        self.server = PrivateServer(directory / "cluster")
        self._admin_conninfo = self._conninfo = build_private_conninfo(self.server.home)
        stack.callback(self.server.stop)
        self.start_postgres()
        with psycopg.connect(self._admin_conninfo, autocommit=True) as admin:
            print(f"{kind}: Postgres {admin.info.parameter_status('server_version')}", flush=True)
            if kind == "unprivileged":
                admin.execute("CREATE ROLE application LOGIN CREATEROLE")
                self._conninfo = make_conninfo(self._conninfo, user="application")
        if kind == "pgbouncer":
            self._conninfo = make_conninfo(self._conninfo, host=str(self._start_pgbouncer(options.pgbouncer)))

    def start_postgres(self) -> None:
        # Only the server uses these programs. pg_dump and psql remain the ones that Throughline downloads.
        with patch.dict(os.environ, THROUGHLINE_PG_BIN=str(self._postgres_bin)):
            self.server.start()

    def create_workspace(self, name: str) -> Workspace:
        """Create the empty database `name`, and return a workspace on it."""
        with psycopg.connect(self._admin_conninfo, autocommit=True) as admin:
            admin.execute(f"CREATE DATABASE {name} OWNER {'application' if self.kind == 'unprivileged' else USER}")
        if self.kind == "unprivileged":
            with psycopg.connect(self.get_direct_conninfo(name)) as admin:
                admin.execute("CREATE SCHEMA extensions; CREATE EXTENSION vector SCHEMA extensions")
                admin.execute("GRANT USAGE ON SCHEMA extensions TO application WITH GRANT OPTION")
                admin.execute(f"ALTER DATABASE {name} SET search_path = public, extensions")
        workspace = Workspace(self._directory / name, make_conninfo(self._conninfo, dbname=name))
        if self.kind == "pgbouncer":
            with open_all_pooled_sessions(workspace):
                pass
        return self._stack.enter_context(closing(workspace))

    def get_direct_conninfo(self, name: str) -> str:
        return make_conninfo(self._admin_conninfo, dbname=name)

    def _start_pgbouncer(self, executable: str) -> Path:
        directory = self._directory / "pgbouncer"
        directory.mkdir()
        (directory / "pgbouncer.ini").write_text(
            _PGBOUNCER_CONFIG.format(
                server_socket_directory=get_socket_directory(self.server.home),
                directory=directory,
                port=PORT,
                user=USER,
                pool_size=_POOL_SIZE,
            )
        )
        # Like Postgres, PgBouncer refuses to run as root.
        prefix = ["unshare", "--user", "--map-user=65534"] if os.geteuid() == 0 else []
        process = self._stack.enter_context(subprocess.Popen([*prefix, executable, "-q", directory / "pgbouncer.ini"]))
        self._stack.callback(process.kill)
        while not (directory / f".s.PGSQL.{PORT}").exists():
            if process.poll() is not None:
                raise SystemExit(f"{executable} exited with {process.returncode}.")
            time.sleep(0.05)
        return directory


@contextmanager
def open_all_pooled_sessions(workspace: Workspace) -> Iterator[list[psycopg.Connection[Any]]]:
    """Hold a transaction open on each of PgBouncer's server connections."""
    with ExitStack() as stack:
        connections = [stack.enter_context(psycopg.connect(workspace.conninfo)) for _ in range(_POOL_SIZE)]
        for connection in connections:
            connection.execute("SELECT")
        yield connections


def check_upgrade(workspace: Workspace) -> None:
    run_command(workspace, "restore", _RELEASED_BACKUP)
    check(
        "migrate the released schema", run_command(workspace, "db", "migrate")["schema"] == list_known_revisions()[-1]
    )
    check("snapshot before the migration", (workspace.home / "snapshots/schema-0001.backup").stat().st_size)
    check("read released memories", "linter" in str(run_command(workspace, "memory", "list", "--all")))


def check_core_commands(workspace: Workspace) -> None:
    transcript = ClaudeCodeTranscript(Path.home(), _PROJECT, "2026-04-01T09:00:00Z")
    transcript.prompt("Users get signed out after an hour.").reply("The session cookie expired too early.")
    transcript.prompt("Remember this: the reporting replica is called ocelot")
    check("ingest", run_command(workspace, "ingest") and "signed out" in str(run_command(workspace, "conversations")))
    run_command(workspace, "remember", "The archive host is called pangolin.", "--project", _PROJECT)
    run_command(workspace, "process")
    check("process", "ocelot" in str(run_command(workspace, "memory", "list", "--all")))
    # psycopg prepares a statement at its sixth execution.
    results = [run_command(workspace, "search", "session cookie", "--all") for _ in range(7)]
    check("keyword search", all("cookie" in str(result["hits"][0]) for result in results))
    check("semantic search", "signed out" in str(run_command(workspace, "search", "login logout", "--all")["hits"]))
    check("remember and recall", "pangolin" in str(run_command(workspace, "recall", "archive host name", "--all")))
    check("conflicts", "timeout" in str(run_command(workspace, "conflicts", "list", "--all", "--state", "any")))
    [memory] = [item for item in run_command(workspace, "memory", "list", "--all") if "ocelot" in item["text"]]
    run_command(workspace, "forget", "memory", memory["id"], "--yes")
    check("forget", not run_command(workspace, "search", "--regex", "called ocelot", "--all")["hits"])


def check_backup(deployment: Deployment, workspace: Workspace) -> Workspace:
    """Back up `workspace`, and return a new workspace restored from the backup."""
    backup_path = workspace.home / "current.backup"
    if deployment.kind == "pgbouncer":
        for direct_url, expected in (("", "pooler"), (deployment.get_direct_conninfo("postgres"), "different")):
            with patch.dict(os.environ, THROUGHLINE_DIRECT_DATABASE_URL=direct_url):
                error = run_command(workspace, "backup", backup_path, expected_status=1)
            check(f"backup refuses {'a wrong' if direct_url else 'a missing'} direct URL", expected in error)
    run_command(workspace, "backup", backup_path)
    restored = deployment.create_workspace("restored")
    with ThreadPoolExecutor(2 * _POOL_SIZE) as executor:
        list(executor.map(lambda _: restored.connect().close(), range(2 * _POOL_SIZE)))
    check("concurrent schema creation", run_command(restored, "conversations", "--all") == [])
    run_command(restored, "restore", backup_path)
    expected_ids, actual_ids = (
        [hit["message_id"] for hit in run_command(target, "search", "session cookie", "--all")["hits"]]
        for target in (workspace, restored)
    )
    check("backup and restore", actual_ids == expected_ids)
    return restored


def check_restart(deployment: Deployment, workspace: Workspace) -> None:
    deployment.server.stop()
    with ThreadPoolExecutor(1) as executor:
        search = executor.submit(run_command, workspace, "search", "session cookie", "--all")
        time.sleep(1)
        deployment.start_postgres()
        check("search during a restart", search.result()["hits"])


def check_deployment(kind: str, options: argparse.Namespace) -> None:
    """Run every check against a new server of `kind`, with a temporary home directory and a clean environment."""
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="servers-")))
        inherited = {name: value for name, value in os.environ.items() if name.startswith(("PATH", "HF_", "SSL_"))}
        overrides = {"HOME": str(directory), "THROUGHLINE_CACHE": str(get_cache_directory())}
        stack.enter_context(patch.dict(os.environ, inherited | overrides, clear=True))
        deployment = Deployment(stack, directory, kind, options)
        workspace = deployment.create_workspace("upgraded")
        os.environ["THROUGHLINE_DIRECT_DATABASE_URL"] = deployment.get_direct_conninfo("upgraded")
        check_upgrade(workspace)
        check_core_commands(workspace)
        restored = check_backup(deployment, workspace)
        if kind == "pgbouncer":
            for target in (workspace, restored):
                with open_all_pooled_sessions(target) as connections:
                    leaks = [row for connection in connections for row in connection.execute(_SESSION_STATE)]
                check(f"session state left in {target.home.name}: {leaks or 'none'}", not leaks)
        check_restart(deployment, workspace)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--postgres-bin", type=Path, help="The server's programs. Default: the downloaded Postgres.")
    parser.add_argument("--pgbouncer", default="pgbouncer", help="The PgBouncer executable.")
    parser.add_argument("--kind", choices=_KINDS, action="append", help="Only this server. Repeat it for several.")
    options = parser.parse_args()
    options.postgres_bin = options.postgres_bin or Path(get_postgres_program("postgres")).parent
    failed_kinds = []
    for kind in options.kind or _KINDS:
        try:
            check_deployment(kind, options)
        except Exception:
            traceback.print_exc(limit=-4)
            failed_kinds.append(kind)
    sys.exit(f"Failed: {', '.join(failed_kinds)}" if failed_kinds else 0)


if __name__ == "__main__":
    main()
