"""Roles, templates and assignments, and their effect on briefs and tasks."""

import pytest

from tests.support import LEDGER
from throughline.continuity.briefs.service import BRIEF_TOKENS
from throughline.continuity.tasks.service import claim_task, finish_task
from throughline.db.caller import Caller
from throughline.errors import ConflictError

REVIEW = "Read the diff, and report only defects."
PROJECT_OPTION = ("--project", LEDGER)


def summarize_assignments(assignments):
    return [(item["project"], item["role"], item["tool"] or item["member"]) for item in assignments]


def test_role_applies_only_to_its_assignee_in_that_project(cli, workspace, home, stub_classifier):
    home.write_settings('[embedding]\nprovider = "none"')
    instructions = (REVIEW + " ") * 15
    cli.json("roles", "save", "reviewer", instructions)
    assert summarize_assignments(cli.json("roles", "assign", "reviewer", "codex", *PROJECT_OPTION)) == [
        ("ledger", "reviewer", "codex")
    ]
    task = cli.json("task", "send", "Check the rounding.", "--to", "reviewer", *PROJECT_OPTION)
    assert task["addressee"] == "role:reviewer"
    cli.json("remember", "We use tabs.", "--project", "/srv/code/garden")

    def get_brief(tool, project="ledger"):
        return cli.json("brief", "--tool", tool, "--project", project)

    assert REVIEW in get_brief("codex")["text"] and "Check the rounding." in get_brief("codex")["text"]
    assert get_brief("gemini")["text"] == "" and REVIEW not in get_brief("codex", "garden")["text"]

    for number, category in enumerate(["rule", "decision"] * 4):
        cli.json("remember", f"Point {number}: " + "keep it plain " * 15, "--category", category, *PROJECT_OPTION)
    assert instructions.strip() in get_brief("codex")["text"] and get_brief("codex")["tokens"] <= BRIEF_TOKENS

    with workspace.transaction(Caller("mcp", agent=True)) as db:
        with pytest.raises(ConflictError, match="is for role:reviewer"):
            claim_task(db, task["id"], "gemini")
        assert claim_task(db, None, "codex").id == task["id"]
    assert "unfinished tasks" in cli.error("roles", "remove", "reviewer")
    with workspace.transaction(Caller("mcp", agent=True)) as db:
        finish_task(db, task["id"], claimant="codex")

    cli.json("roles", "unassign", "reviewer", "codex", *PROJECT_OPTION)
    assert REVIEW not in get_brief("codex")["text"]
    cli.json("roles", "remove", "reviewer")
    assert "not a tool, a role or a member" in cli.error("task", "send", "Again.", "--to", "reviewer", *PROJECT_OPTION)


def test_save_role_rejects_invalid_input(cli):
    assert "fit in a brief" in cli.error("roles", "save", "planner", "x" * 601)
    assert "means a tool" in cli.error("roles", "save", "codex", REVIEW)


def test_apply_template_assigns_all_roles_atomically(cli):
    for role in ("planner", "reviewer"):
        cli.json("roles", "save", role, REVIEW)
    assert "Role tester does not exist" in cli.error("templates", "save", "pair", "tester")
    cli.json("templates", "save", "pair", "planner=claude", "reviewer")
    assert cli("templates").out == "pair: planner=claude-code reviewer\n"

    assert "leaves reviewer open" in cli.error("templates", "apply", "pair", *PROJECT_OPTION)
    assert "has no role tester" in cli.error("templates", "apply", "pair", "tester=codex", *PROJECT_OPTION)
    assert cli.json("roles", "assignments") == []
    cli.json("templates", "apply", "pair", "reviewer=codex", *PROJECT_OPTION)
    cli.json("templates", "apply", "pair", "reviewer=gemini", "--project", "/srv/code/garden")

    cli.json("projects", "merge", "garden", "ledger")
    expected = [("planner", "claude-code"), ("reviewer", "codex"), ("reviewer", "gemini")]
    assert summarize_assignments(cli.json("roles", "assignments")) == [("ledger", *item) for item in expected]


def test_role_management_enforces_access_levels(team_server):
    root, ana = team_server.root, team_server.ana
    team_server.server.add_member("oscar")
    ana.request_error(403, "PUT /api/roles/reviewer", instructions=REVIEW)
    root.request_json("PUT /api/roles/reviewer", instructions=REVIEW)
    root.request_json("PUT /api/templates/solo", roles={"reviewer": None})
    assign = "PUT /api/assignments/reviewer/{}?project=ledger".format
    team_server.vera.request_error(403, assign("bob"))
    team_server.server.create_client(team_server.server.issue_token("ana", "agent")).request_error(403, assign("bob"))
    assert "not granted" in ana.request_error(409, assign("oscar"))
    applied = ana.request_json("POST /api/templates/solo/apply", project="ledger", assignees={"reviewer": "bob"})
    assert summarize_assignments(applied) == [
        ("ledger", "reviewer", "bob")
    ] and applied == team_server.vera.request_json("GET /api/assignments")

    for addressee in ("reviewer", "ana"):
        root.request_json("POST /api/tasks", project="ledger", text="Check the rounding.", to=addressee)
    waiting = [
        [task["addressee"] for task in item.request_json("GET /api/tasks?to=codex")] for item in (ana, team_server.bob)
    ]
    assert waiting == [["member:ana"], ["role:reviewer"]]
    assert ("assignment", "api:ana") in [(item["entity"], item["actor"]) for item in ana.request_json("GET /api/audit")]


def test_agent_cannot_finish_task_of_another_members_agent_in_same_tool(team_server):
    ana_agent, bob_agent = (
        team_server.server.create_client(team_server.server.issue_token(name, "agent")) for name in ("ana", "bob")
    )
    task_fields = {"project": "ledger", "text": "Check the rounding.", "sender": "codex"}
    claimed, sent = (
        ana_agent.request_json("POST /api/tasks", **task_fields, to=tool)["id"] for tool in ("codex", "gemini")
    )
    ana_agent.request_json("POST /api/tasks/claim", id=claimed, claimant="codex")

    assert "already claimed" in bob_agent.request_error(409, f"POST /api/tasks/{claimed}/done", claimant="codex")
    assert "already claimed" in bob_agent.request_error(409, f"POST /api/tasks/{claimed}/release?claimant=codex")
    assert "is for gemini" in bob_agent.request_error(
        409, f"POST /api/tasks/{sent}/done", claimant="codex", status="cancelled"
    )
    for task in (claimed, sent):
        assert ana_agent.request_json(f"POST /api/tasks/{task}/done", claimant="codex")["status"] == "done"
