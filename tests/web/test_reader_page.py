"""Sub-agents, step labels and search in the conversation pages, without JavaScript."""

import html
import json
import re

import pytest

from tests.web.test_pages import DashboardClient


@pytest.fixture
def dashboard(server, home):
    home.write_settings('[embedding]\nprovider = "none"\n')
    return DashboardClient(server.create_local_client())


def write_subagent(home, parent, agent_id, task):
    subagent = home.create_claude_transcript(native_id=parent.native_id)
    subagent.path = parent.path.with_suffix("") / f"subagents/agent-{agent_id}.jsonl"
    subagent.prompt(task).reply(f"Report of {agent_id}.")
    rows = [json.loads(line) | {"isSidechain": True, "agentId": agent_id} for line in subagent.path.open()]
    subagent.path.write_text("".join(f"{json.dumps(row)}\n" for row in rows))


def get_reader_path(cli, session):
    return f"/conversations/{cli.json('show', session.native_id)['id']}"


def test_delegation_step_links_to_its_subagent(dashboard, home, cli):
    parent = home.create_claude_transcript().prompt("Audit the ledger.")
    parent.call("Task", {"prompt": "Check the taxes."}, "Done.")
    parent.call("Task", {"prompt": "Check the refunds."}, "Done. agentId: c3c3c3c3")
    parent.call("Task", {"prompt": "Check the refunds."}, "Done. agentId: b2b2b2b2")
    parent.call("Task", {"prompt": "Check what was never stored."}, "Done.")
    write_subagent(home, parent, "a1a1a1a1", "Check the taxes.")
    for agent_id in ("b2b2b2b2", "c3c3c3c3"):
        write_subagent(home, parent, agent_id, "Check the refunds.")
    cli.json("ingest")

    paths = re.findall(r'href="([^"]+)">Open sub-agent', dashboard.get_page(get_reader_path(cli, parent)))

    agent_ids = [re.search(r"Report of (\w+)", dashboard.get_page(path))[1] for path in paths]
    assert agent_ids == ["a1a1a1a1", "c3c3c3c3", "b2b2b2b2"]


def test_conversation_list_nests_subagents_under_parent(dashboard, home, cli):
    parent = home.create_claude_transcript().prompt("Audit the ledger.")
    write_subagent(home, parent, "a1a1a1a1", "Check the taxes.")
    cli.json("ingest")

    parent_html, nested_html = dashboard.get_page("/conversations").split('class="nested"')

    assert "Audit the ledger." in parent_html and "Check the taxes." in nested_html


def test_shell_patch_step_is_labelled_as_edit(dashboard, home, cli):
    session = home.create_codex_transcript().prompt("Round the totals.")
    arguments = {"command": ["apply_patch", "*** Begin Patch\n*** Update File: load.py\n-a\n+b\n*** End Patch"]}
    call = {"type": "function_call", "name": "shell", "call_id": "c1", "arguments": json.dumps(arguments)}
    session.path.write_text(session.path.read_text().replace("paginated", "legacy"))
    session.append({"type": "response_item", "payload": call})
    cli.json("ingest")

    assert '<b title="shell">Edit</b>' in dashboard.get_page(get_reader_path(cli, session))


def test_find_steps_through_matches_on_every_page(dashboard, home, cli):
    session = home.create_claude_transcript()
    for number in range(120):
        session.prompt(f"Question {number}.").reply("Words. " * 60 + ("100% NEEDLE" if number % 50 == 10 else "100"))
    session.think("100% needle")
    cli.json("ingest")

    url, positions = f"{get_reader_path(cli, session)}?find=0%25+needle", []
    for _ in range(4):
        page = dashboard.get_page(url)
        assert "NEEDLE" in page.split(' target"')[1].split("</article>")[0]
        positions.append(re.search(r'id="match-count">([^<]+)', page)[1])
        url = html.unescape(re.search(r'href="([^"]+)"[^>]*"Next match"', page)[1])

    assert positions == [f"{number} of 3 messages" for number in (1, 2, 3, 1)]


def test_search_hit_shows_prompt_with_matching_reply(dashboard, home, cli):
    home.create_claude_transcript().prompt("Why is the export slow?").reply(
        "It rebuilds the **manifest** for each row."
    )
    cli.json("ingest")

    page = dashboard.get_page("/search?q=manifest")

    assert re.findall(r"<dd[^>]*>(.*)</dd>", page) == [
        "Why is the export slow?",
        "It rebuilds the <strong><mark>manifest</mark></strong> for each row.",
    ]
