"""Start hooks served from precomputed briefs, as subprocesses with a private database and no service."""

import json
from types import SimpleNamespace

import pytest

from tests.hooks.test_main import read_output, spawn_hook
from tests.support import LEDGER, CLIRunner
from throughline.daemon.briefs import run_brief_loop
from throughline.db.brief_cache import invalidate_briefs, load_or_build_brief
from throughline.db.server import PrivateServer
from throughline.db.workspace import Workspace

RULE = "Never deploy on Fridays."


@pytest.fixture
def private_cli(home):
    workspace = Workspace.from_environment()
    yield CLIRunner(home.path, workspace)
    workspace.close()


def spawn_start_hook(session):
    return spawn_hook("start", payload=json.dumps({"session_id": session, "cwd": LEDGER, "source": "startup"}).encode())


def test_concurrent_start_hooks_each_log_a_brief(private_cli):
    private_cli.json("remember", "--project", LEDGER, RULE)

    hooks = [spawn_start_hook(f"session-{index}") for index in range(20)]

    assert [RULE in read_output(hook) for hook in hooks] == [True] * 20
    injections = private_cli.json("brief", "--log", "--all", "--limit", "50")
    assert len({injection["conversation_id"] for injection in injections}) == 20


def test_precomputed_brief_follows_every_change(private_cli, home):
    def read_brief():
        return read_output(spawn_start_hook("session"))

    memory_id = private_cli.json("remember", "--project", LEDGER, RULE)["id"]
    assert RULE in read_brief()
    private_cli.json("remember", "--project", LEDGER, "We use Huey for background jobs")
    assert "Huey" in read_brief()

    private_cli.json("forget", "memory", memory_id, "--yes")
    brief_files = [path for path in (home.path / ".throughline/briefs").rglob("*") if path.is_file()]
    assert not any(b"Fridays" in path.read_bytes() for path in brief_files)
    assert RULE not in read_brief()

    private_cli.json("projects", "exclude", LEDGER)
    assert read_brief() == ""


def test_recall_keeps_precomputed_brief(private_cli, home):
    private_cli.json("remember", "--project", LEDGER, RULE)
    read_output(spawn_start_hook("first"))
    private_cli.workspace.close()

    assert private_cli.json("recall", "--all", RULE)["memories"]

    assert any(path.stat().st_size for path in (home.path / ".throughline/briefs/cache").iterdir())


def test_precomputed_brief_needs_no_database(private_cli, home):
    private_cli.json("remember", "--project", LEDGER, RULE)
    read_output(spawn_start_hook("first"))
    PrivateServer(home.path / ".throughline").stop()

    assert RULE in read_output(spawn_start_hook("second"))
    assert not (home.path / ".throughline/postgres/postmaster.pid").exists()


@pytest.mark.parametrize(("is_invalidated", "expected_text"), [(False, "old"), (True, "new")])
def test_commit_during_build_discards_brief(tmp_path, is_invalidated, expected_text):
    def load_brief(text):
        def build(waited_seconds):
            if is_invalidated:
                invalidate_briefs(tmp_path)
            return {"text": text, "stamps": {}, "expires_at": float("inf"), "is_reusable": True}

        return load_or_build_brief(str(tmp_path), "codex", LEDGER, "1", build)["text"]

    load_brief("old")

    assert load_brief("new") == expected_text


@pytest.mark.parametrize("command", ["ingest", "process"])
def test_command_stores_brief_for_first_hook(private_cli, home, stub_classifier, command):
    home.write_settings('embedding.provider = "none"')
    home.create_claude_transcript().prompt("Rename the invoice table").reply("Renamed.")
    private_cli.json("ingest")
    private_cli.json("remember", "--project", LEDGER, RULE)
    home.create_claude_transcript().prompt("Rename the orders table").reply("Renamed.")

    private_cli.json(command)

    PrivateServer(home.path / ".throughline").stop()
    assert RULE in read_output(spawn_start_hook("first"))
    assert not (home.path / ".throughline/postgres/postmaster.pid").exists()


def test_brief_loop_rebuilds_invalidated_brief(private_cli, home):
    home.create_claude_transcript().prompt("Port the importer")
    private_cli.json("ingest")
    private_cli.json("remember", "--project", LEDGER, RULE)
    stop_states = iter([False, True])

    run_brief_loop(private_cli.workspace, lambda: True, SimpleNamespace(wait=lambda _: next(stop_states, True)))

    assert any(RULE.encode() in path.read_bytes() for path in (home.path / ".throughline/briefs/cache").iterdir())
