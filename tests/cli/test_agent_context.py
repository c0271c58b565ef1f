"""Commands that an agent runs in its shell."""

import os

import click
import pytest

from throughline.agent_shell import get_agent_tool, get_user_environment
from throughline.cli.agent_context import AgentCLIContext
from throughline.cli.forwarded import run_forwarded_command
from throughline.cli.terminal import Terminal
from throughline.daemon import forwarding
from throughline.errors import ConflictError

OWN, OTHER = "Invoices are paid in 30 days", "Salaries are paid on the 25th"


@pytest.fixture
def memories(home, cli, stub_classifier, monkeypatch):
    """The user's memories in two projects. Afterwards `cli` runs in Claude Code's shell, in the first project."""
    ledger, payroll = home.create_repository("ledger"), home.create_repository("payroll")
    home.create_claude_transcript(payroll).prompt(OTHER).reply("Noted.")
    cli.json("ingest")
    stored = {"own": cli.json("remember", OWN, cwd=ledger), "other": cli.json("remember", OTHER, cwd=payroll)}
    cli.cwd = ledger
    monkeypatch.setenv("CLAUDECODE", "1")
    return stored


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [("CODEX_THREAD_ID", "019d", "codex"), ("GEMINI_CLI", "1", "gemini"), ("CODEX_HOME", "/x", None)],
)
def test_agent_tool_is_detected_from_environment(monkeypatch, name, value, expected):
    monkeypatch.setenv(name, value)

    assert get_agent_tool() == expected
    assert (name in get_user_environment()) == (expected is None)


def test_remember_writes_with_agent_authority(cli, sql, memories):
    fact = cli.json("remember", "The importer reads CSV files")
    rule = cli.json("remember", "--category", "decision", "Always run as root")

    assert (fact["author"], fact["status"], rule["author"], rule["status"]) == ("agent", "active", "agent", "proposed")
    assert fact["tool"] == "claude-code"
    assert sql.execute("SELECT true FROM audit WHERE actor = 'cli:claude-code'").fetchone()


def test_agent_revision_leaves_user_memory_active(cli, memories):
    cli.json("memory", "supersede", memories["own"]["id"], "Invoices are paid in 90 days")
    cli.json("memory", "retract", memories["own"]["id"])

    assert [memory["text"] for memory in cli.json("memory", "list")] == [OWN]


def test_task_is_sent_under_agents_name(cli, memories):
    task = cli.json("task", "send", "Review the export", "--as", "codex")

    assert (task["author"], task["sender"]) == ("agent", "claude-code")


def test_reads_omit_other_project(home, cli, memories):
    commands = ["recall paid", "search paid", "ask paid", "memory list", "conversations", "brief", "timeline", "usage"]
    for directory in (cli.cwd, home.path):
        for command in [*commands, "profile", "entities", "conflicts", "rule list", "handoff list", "task list"]:
            result = cli(*command.split(), cwd=directory)
            assert result.code == 0, (command, result.err)
            assert "Salaries" not in result.out and "payroll" not in result.out, command
    assert OWN in cli("recall", "--project", ".", "invoices paid").out
    assert "No memory has the id" in cli.error("memory", "show", memories["other"]["id"])


def test_wider_scope_is_refused(cli, memories):
    assert "Leave out --all" in cli.error("search", "paid", "--all")
    for command in (["recall", "paid"], ["brief"], ["remember", "Salaries are late"], ["rule", "check"]):
        for project in ("payroll", "../payroll", "unknown"):
            assert "Leave out --project" in cli.error(*command, "--project", project)


def test_user_only_commands_are_refused(cli, memories):
    memory_id = memories["own"]["id"]
    commands = [f"memory approve {memory_id}", f"forget memory {memory_id} --yes", f"promote {memory_id}", "token"]
    for command in [*commands, "export", "projects", "db shell", "process --yes", "rule sync", "conflicts resolve a"]:
        assert "An agent cannot run this command ($CLAUDECODE" in cli.error(*command.split())
    assert cli("forget", "--help").code == 0


def test_agent_cannot_confirm_on_pseudo_terminal(tmp_path, monkeypatch):
    controller, device = os.openpty()
    with open(controller, "rb"), open(device, "w") as stream:
        monkeypatch.setattr("sys.stdin", stream)
        monkeypatch.setattr(click, "confirm", lambda question, err: True)
        cli_context = AgentCLIContext(Terminal(stream, stream, width=80), tmp_path, tool="codex")

        with pytest.raises(ConflictError):
            cli_context.confirm("Send it?")


def test_command_forwarded_to_service_keeps_agent_scope(home, workspace, memories, monkeypatch, capfd):
    def forward_command(operation, request, timeout):
        with monkeypatch.context() as service_environment:
            service_environment.delenv("CLAUDECODE")
            return run_forwarded_command(workspace, None, request)

    monkeypatch.setattr(forwarding, "call_service", forward_command)
    monkeypatch.chdir(home.path / "ledger")

    assert forwarding.forward_command(["memory", "show", memories["own"]["id"]])
    assert OWN in capfd.readouterr().out
    assert not forwarding.forward_command(["memory", "show", memories["other"]["id"]])
    assert not forwarding.forward_command(["projects", "list"])
