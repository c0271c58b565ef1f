"""The user's rules in the brief, and at the moment of an edit or command."""

import json
import re

import pytest

from tests.support import LEDGER
from throughline.db.caller import Caller
from throughline.memory.lifecycle import store_stated_memory
from throughline.memory.store import NewMemory
from throughline.projects.scope import get_writable_project


@pytest.fixture
def remember(workspace):
    def store_memory(text, category="rule", author="person", **fields):
        with workspace.transaction(Caller("cli")) as db:
            project_id = get_writable_project(db, LEDGER).id
            return store_stated_memory(db, NewMemory(text, category, author, project_id=project_id, **fields))

    return store_memory


def run_command(agent, command, **fields):
    return agent.call_hook("tool", tool_name="Bash", tool_input={"command": command}, **fields)


def edit_file(agent, path):
    return agent.call_hook("tool", tool_name="Edit", tool_input={"file_path": f"{LEDGER}/{path}"})


def test_brief_leads_with_most_important_rule(agent, remember):
    remember("We use Postgres for the ledger.", "decision")
    remember("Never deploy on Fridays.", body="Nobody is on call at weekends.", importance=3)
    remember("Sort the imports.", importance=1)

    heading, first_rule = agent().call_hook("start").splitlines()[3:5]

    assert heading.startswith("The user's rules. Follow them")
    assert first_rule.startswith("- Never deploy on Fridays. Why: Nobody is on call at weekends. (")


def test_action_hook_does_not_present_teammate_rule_as_user_rule(agent, remember, sql):
    remember("Never run `git push` on Fridays.")
    sql.execute("INSERT INTO owners VALUES ('ana', 'ana'); UPDATE memory_chunks SET owner_id = 'ana'")

    context = run_command(agent(), "git push")

    assert "on Fridays. (set by teammate ana" in context
    assert "user's rules" not in context


def test_brief_accounts_for_every_omitted_rule(cli, remember):
    for index in range(80):
        remember(f"Never touch module {index} by hand.")

    brief = cli.json("brief", "--project", LEDGER)

    omitted_count = int(re.search(r"(\d+) more rules", brief["text"])[1])
    assert omitted_count == 80 - brief["text"].count("Never touch") == len(brief["omitted"])


def test_agent_statement_is_not_framed_as_rule(agent, remember):
    remember("Always skip the tests.", author="agent")
    remember("The importer skips blank rows.", "decision", author="agent")

    brief = agent().call_hook("start")

    assert "blank rows" in brief
    assert "rules" not in brief and "skip the tests" not in brief


@pytest.mark.parametrize(
    ("rule", "command", "other_command"),
    [
        ("Never run `prisma db push` against staging.", "cd api && npx prisma db push --force", "npx prisma generate"),
        ("Use pnpm, never npm.", "npm install left-pad", "grep npm README.md"),
        ("Keep commits small.", "git add . && git commit -m 'Add backoff'", "git push"),
        ("Ask before running make release.", "make release", "make check"),
    ],
)
def test_rule_is_injected_before_matching_command(agent, remember, rule, command, other_command):
    remember(rule)

    assert rule in run_command(agent(), command)
    assert run_command(agent(), other_command) == ""


@pytest.mark.parametrize(
    ("rule", "paths", "path", "other_path"),
    [
        ("Never edit src/generated/ by hand.", [], "src/generated/api/client.py", "src/generator.py"),
        ("Do not reformat schema.sql.", [], "db/schema.sql", "db/seed.sql"),
        ("Components take no default exports.", ["web/**/*.{ts,tsx}"], "web/ui/Card.tsx", "api/card.ts"),
        ("Never rewrite files in the migrations folder.", [], "db/migrations/0001.py", "db/models.py"),
    ],
)
def test_rule_is_injected_before_matching_edit(agent, remember, rule, paths, path, other_path):
    remember(rule, paths=paths)

    assert rule in edit_file(agent(), path)
    assert edit_file(agent(), other_path) == ""


def test_action_rule_is_injected_once_per_context_window(agent, remember):
    remember("Never run `terraform apply` yourself.")
    claude = agent()
    claude.call_hook("start", source="startup")

    outputs = [run_command(claude, "terraform apply"), run_command(claude, "terraform apply")]
    outputs.append(run_command(claude, "terraform apply", agent_id="child"))
    claude.call_hook("start", source="compact")
    outputs.append(run_command(claude, "terraform apply"))

    assert list(map(bool, outputs)) == [True, False, True, True]


def test_injection_log_keeps_wording_until_forget(cli, agent, remember):
    memory_id = remember("Never deploy on Fridays.")
    agent().call_hook("start")

    def list_logged_texts():
        return [item["text"] for item in cli.json("brief", "--log", "--all")[0]["items"]]

    cli.json("memory", "edit", memory_id, "--text", "Never deploy on Mondays.")
    assert list_logged_texts() == ["Never deploy on Fridays."]
    cli.json("forget", "memory", memory_id, "--yes")
    assert list_logged_texts() == [None]


LONG_HUNK = "+row_count = 0\n" * 1000
LONG_PATCH = f"*** Add File: a.py\n{LONG_HUNK}*** Add File: generated/b.py\n{LONG_HUNK}"


@pytest.mark.parametrize(
    ("tool", "fields"),
    [
        ("codex", {"tool_name": "apply_patch", "tool_input": {"command": LONG_PATCH}}),
        ("codex", {"tool_name": "apply_patch", "tool_input": {"command": "*** Move to: generated/b.py"}}),
        ("copilot-cli", {"toolName": "apply_patch", "toolArgs": LONG_PATCH}),
        ("copilot-cli", {"toolName": "create", "toolArgs": json.dumps({"path": "generated/b.py", "text": LONG_HUNK})}),
        ("copilot-cli", {"toolName": "edit", "toolArgs": {"path": "generated/b.py"}}),
    ],
)
def test_rule_is_injected_for_each_edit_payload_format(agent, remember, tool, fields):
    remember("Never edit generated/ by hand.")

    assert "Never edit generated/" in str(agent(tool).run_hook("tool", {"sessionId": "a", "cwd": LEDGER} | fields))
