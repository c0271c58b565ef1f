"""Helpers and types that the fixtures provide to tests."""

import io
import json
import subprocess
import time
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path

from evals.transcripts import ClaudeCodeTranscript, CodexTranscript
from throughline.cli.app import run_cli
from throughline.cli.context import CLIContext
from throughline.cli.terminal import Terminal

LEDGER = "/srv/code/ledger"
MARCH = "2026-03-02T09:00:00Z"


@dataclass
class Home:
    """A temporary home directory in which tests write transcripts, repositories and settings."""

    path: Path

    def create_claude_transcript(self, cwd=LEDGER, at=MARCH, **options):
        return ClaudeCodeTranscript(self.path, cwd, at, **options)

    def create_codex_transcript(self, cwd=LEDGER, at=MARCH, **options):
        return CodexTranscript(self.path, cwd, at, **options)

    def create_repository(self, name, remote=None):
        """Create a git repository with one commit, and return its directory."""
        directory = self.path / name
        directory.mkdir(parents=True)
        run_git(directory, "init", "-q")
        run_git(directory, "commit", "-q", "--allow-empty", "-m", "Start")
        if remote:
            run_git(directory, "remote", "add", "origin", remote)
        return directory

    def write_settings(self, toml):
        (self.path / ".throughline").mkdir(mode=0o700, exist_ok=True)
        (self.path / ".throughline/config.toml").write_text(toml)


@dataclass
class CommandResult:
    code: int
    out: str
    err: str


class CLIRunner:
    """Runs commands in this process, which is much faster than `run_throughline`."""

    def __init__(self, cwd, workspace):
        self.cwd, self.workspace = cwd, workspace

    def __call__(self, *arguments, cwd=None):
        out, err = io.StringIO(), io.StringIO()
        with redirect_stdout(out), redirect_stderr(err):
            code = run_cli(
                list(map(str, arguments)), CLIContext(Terminal(out, err), Path(cwd or self.cwd), self.workspace)
            )
        return CommandResult(code, out.getvalue(), err.getvalue())

    def json(self, *arguments, cwd=None):
        result = self(*arguments, "--json", cwd=cwd)
        assert result.code == 0, result.err
        return json.loads(result.out)

    def error(self, *arguments, cwd=None):
        result = self(*arguments, cwd=cwd)
        assert result.code != 0, result.out
        return result.err


def run_throughline(*arguments, **options):
    """Run the installed command in a subprocess."""
    process = subprocess.run(
        ["throughline", *map(str, arguments)], capture_output=True, text=True, timeout=120, **options
    )
    return CommandResult(process.returncode, process.stdout, process.stderr)


def wait_until(condition):
    """Poll `condition` for up to 60 seconds, and return its first true value."""
    deadline = time.monotonic() + 60
    while not (value := condition()):
        assert time.monotonic() < deadline, "The condition was still false after 60 seconds."
        time.sleep(0.05)
    return value


def run_git(directory, *arguments):
    identity = ["-c", "user.name=dev", "-c", "user.email=dev@example.com"]
    return subprocess.run(
        ["git", *identity, *arguments], cwd=directory, check=True, capture_output=True, text=True
    ).stdout


def find_tables_containing(sql, text):
    """Return the names of the tables in which any row contains `text`, ignoring case."""
    tables = [name for (name,) in sql.execute("SELECT tablename FROM pg_tables WHERE schemaname = 'public'")]
    query = 'SELECT true FROM "{}" t WHERE strpos(lower(t::text), lower(%s)) > 0 LIMIT 1'
    return sorted(name for name in tables if sql.execute(query.format(name), [text]).fetchone())


def snapshot_archive(sql):
    """Return all rows that ingest derives from its sources, for comparing two ingests."""
    queries = [
        "SELECT id, project_id, title, parent_id, relation, started_at, ended_at, message_count, passage_count"
        " FROM conversations",
        "SELECT * FROM messages",
        "SELECT * FROM passages",
        "SELECT * FROM usage",
        "SELECT * FROM copies",
    ]
    return [sql.execute(f"{query} ORDER BY 1, 2, 3").fetchall() for query in queries]


def clear_archive(sql):
    sql.execute("DELETE FROM conversations; DELETE FROM sources; DELETE FROM project_directories; DELETE FROM projects")
