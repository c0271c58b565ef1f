"""What a connected machine's interfaces read from the server, and whom they name as the author."""

import sys
from unittest import mock

import pytest

from throughline.cli.agent_context import AgentCLIContext
from throughline.cli.app import run_cli
from throughline.cli.terminal import Terminal
from throughline.sync.client import http

RULE, DECISION = "Never round ledger amounts before summing them", "We store ledger amounts as integer cents"


@pytest.fixture
def ben_laptop(laptop, team):
    """Ben's connected machine, with no history, in a project where Ana has stated a rule and a decision."""
    for text, category in ((RULE, "rule"), (DECISION, "decision")):
        team[0].request_json("POST /api/memories", text=text, category=category, project="ledger")
    machine = laptop()
    machine.connect("ben")
    machine.json("push")
    return machine


def send_task(member, **fields):
    return member.request_json("POST /api/tasks", project="ledger", text="Check the rounding.", **fields)["id"]


def test_brief_command_equals_hook_brief_naming_teammate(ben_laptop, team):
    send_task(team[0], to="ben")
    team[0].request_json("POST /api/handoffs", project="ledger", name="rounding", summary="Half done.")

    brief = ben_laptop.json("brief", "--tool", "codex")["text"]

    assert brief == ben_laptop.call_hook("start", "one")
    assert f"{RULE} (set by teammate ana" in brief and f"{DECISION} (by teammate ana" in brief
    assert "teammate ana wrote" in brief
    assert "recorded by teammate ana" in team[1].request_json("GET /api/brief?project=ledger")["text"]
    assert "teammate" not in team[0].request_json("GET /api/brief?project=ledger")["text"]


def test_brief_separates_teammate_rules_from_user_rules(ben_laptop, team):
    own_rule = "Always run the linter before a commit"
    assert "user's rules" not in ben_laptop.call_hook("start", "one")
    team[1].request_json("POST /api/memories", text=own_rule, category="rule", project="ledger")

    for brief in (ben_laptop.call_hook("start", "two"), team[1].request_json("GET /api/brief?project=ledger")["text"]):
        own_section, _, team_section = brief.partition("The user's rules.")[2].partition("Rules that teammates set")
        assert (own_rule in own_section, RULE in own_section, RULE in team_section) == (True, False, True)


def test_recall_command_reads_server_with_local_fallback(ben_laptop, live_server):
    (memory,) = ben_laptop.json("recall", "integer cents", "--limit", "1")["memories"]
    assert (memory["text"], memory["owner"], memory["is_own"]) == (DECISION, "ana", False)
    assert "by ana" in ben_laptop("memory", "show", memory["id"]).out

    live_server.paths.clear()
    assert ben_laptop.json("recall", "integer cents", cwd=ben_laptop.home.create_repository("other"))["memories"] == []
    assert live_server.paths == []

    live_server.stop()
    assert "this machine alone" in ben_laptop.json("recall", "integer cents")["notices"][0]


def test_task_list_merges_server_tasks_with_local_tasks(ben_laptop, team):
    remote_id = send_task(team[0], to="ben")
    local_id = ben_laptop.json("task", "send", "Update the changelog.")["id"]

    assert [task["id"] for task in ben_laptop.json("task", "list")] == [remote_id, local_id]
    assert [task["id"] for task in ben_laptop.json("task", "list", "--to", "ben")] == [remote_id]
    listing = ben_laptop.call_tool_text("tasks", action="list")
    assert remote_id[:8] in listing and local_id[:8] in listing and "No task" not in listing


def test_task_commands_complete_server_task(ben_laptop, team):
    remote_id = send_task(team[0], to="ben")

    assert "claimed by ben's codex" in ben_laptop("task", "claim", remote_id[:8], "--as", "codex").out
    ben_laptop.json("task", "done", remote_id, "--result", "It is correct.", "--as", "codex")
    assert team[0].request_json(f"GET /api/tasks/{remote_id}")["claim_owner"] == "ben"
    assert "Result from ben's codex" in ben_laptop.call_tool_text("tasks", action="history")


def test_agent_shell_cannot_claim_server_task_of_another_addressee(ben_laptop, team, capsys):
    task_id = send_task(team[0], to="ana")
    context = AgentCLIContext(Terminal(sys.stdout, sys.stderr), ben_laptop.cwd, ben_laptop.workspace, tool="codex")

    assert run_cli(["task", "claim", task_id], context) != 0
    assert "is for member:ana" in capsys.readouterr().err


def test_task_for_member_is_sent_to_server(ben_laptop, team):
    ben_laptop.json("task", "send", "Check the rounding.", "--to", "ana")
    ben_laptop.call_tool_text("tasks", action="send", text="Check the totals.", to="ana")

    tasks = team[0].request_json("GET /api/tasks?to=ana")

    assert [(task["owner"], task["author"]) for task in tasks] == [("ben", "person"), ("ben", "agent")]


def test_task_for_member_reports_unreachable_server(ben_laptop, live_server):
    live_server.stop()

    assert "cannot be reached" in ben_laptop("task", "send", "Check the rounding.", "--to", "ana").err


def test_requests_to_server_mask_secrets_in_every_argument(ben_laptop):
    key = "ghp_" + "a1b2c3d4e5f6" * 3
    with (
        mock.patch.object(http, "send_request", wraps=http.send_request) as send_request,
        mock.patch.object(http, "encode_request", wraps=http.encode_request) as encode_request,
    ):
        ben_laptop("memory", "list", "--tag", key)
        ben_laptop("task", "send", "Check it.", "--to", "ana", "--handoff", key, "--as", key)

    sent = [str(send_request.call_args_list[0]), str(encode_request.call_args_list)]
    assert [("[redacted:github-token]" in request, key in request) for request in sent] == [(True, False)] * 2


def test_task_from_server_cli_is_not_attributed_to_reader(ben_laptop, team, cli):
    cli.json("task", "send", "Check the rounding.", "--project", "ledger")

    assert "the server's operator wrote" in ben_laptop("task", "list").out
    assert "from you" not in team[1].get("/tasks").text


def test_conflict_between_members_can_be_resolved_from_laptop(ben_laptop, team, stub_classifier):
    contradiction = "We store ledger amounts as floats"
    stub_classifier.labels[DECISION, contradiction] = "conflict"
    ben_laptop.json("remember", contradiction, "--category", "decision")
    ben_laptop.json("push")
    team[0].request_json(
        "POST /api/memories", text="We deploy on Mondays", project="ledger"
    )  # reflects on the pushed memory
    (conflict,) = ben_laptop.json("conflicts", "list")

    ben_laptop.json("conflicts", "resolve", conflict["id"][:8], "--keep", "later")

    assert ben_laptop.json("conflicts", "show", conflict["id"])["state"] == "resolved"
    assert [memory["text"] for memory in ben_laptop.json("memory", "list", "--category", "decision")] == [contradiction]
    assert [memory["text"] for memory in ben_laptop.json("memory", "list", "--category", "rule")] == [RULE]
