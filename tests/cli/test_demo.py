import pytest

from throughline.db.workspace import Workspace
from throughline.diagnostics.service import run_diagnostics
from throughline.paths import get_demo_directory, get_workspace_directory


def test_demo_detects_conflicts_in_separate_workspace(cli):
    result = cli("demo")

    assert "Dramatiq" in result.out and "replaced" in result.out
    conflicts = cli.json("--demo", "conflicts", "list")
    assert [(conflict["kind"], conflict["earlier"]["tool"], conflict["later"]["tool"]) for conflict in conflicts] == [
        ("contradiction", "cursor", "gemini"),
        ("supersession", "claude-code", "codex"),
    ]
    assert cli.json("demo")["messages_added"] == 0
    assert cli.json("conversations") == []


@pytest.mark.parametrize("arguments", [["mcp"], ["hook", "start"], ["setup", "--dry-run", "--no-service"]])
def test_demo_refuses_commands_that_serve_agents(cli, arguments):
    assert "without --demo" in cli.error("--demo", *arguments)


def test_demo_refuses_to_ingest_real_history(home, cli, monkeypatch):
    home.create_claude_transcript(home.create_repository("payroll")).prompt("Salaries are paid on the 25th")
    monkeypatch.setattr("throughline.paths.get_demo_directory", lambda _: cli.workspace.home)

    assert "without --demo" in cli.error("ingest")
    assert cli.json("conversations") == []


def test_demo_diagnostics_ignore_real_history_and_agents(home):
    home.create_claude_transcript(home.create_repository("payroll")).prompt("Salaries are paid on the 25th")

    diagnosis = run_diagnostics(Workspace(get_demo_directory(get_workspace_directory())))

    assert diagnosis.ok
    assert [note.check for note in diagnosis.notes] == ["database", "service"]
