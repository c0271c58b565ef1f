import re

import pytest


@pytest.fixture
def client(home, cli, agent):
    for day in range(1, 4):
        session = home.create_claude_transcript(at=f"2026-04-0{day}T09:00Z").prompt(
            f"Build report {day}. Never mock the database."
        )
        session.reply("Done.").run(f"git commit -m 'Add report {day}'", f"[main 1a2b3c{day}] Add report {day}")
    home.create_claude_transcript(cwd="/srv/code/payroll", at="2026-04-02T10:00Z").prompt("Raise the salaries.").reply(
        "Done."
    )
    cli.json("ingest")
    return agent("gemini")


def test_history_lists_project_conversations_by_date(client):
    reply = client.call_tool_text("history", since="2026-04-02")

    assert re.findall(r"(2026-\S+) claude-code: .* → (\w+)", reply) == [
        ("2026-04-03", "1a2b3c3"),
        ("2026-04-02", "1a2b3c2"),
    ]
    assert "salaries" not in reply
    assert "Build report 3" in client.call_tool_text("thread", id=re.findall(r"message (\w+)", reply)[0])


def test_history_reports_rows_beyond_limit(client):
    reply = client.call_tool_text("history", limit=2)

    assert "There are more" in reply
    assert "report 1" not in reply


def test_history_returns_friction(client):
    assert 'Typed in 3 conversations: "Never mock the database"' in client.call_tool_text("history", view="friction")


def test_history_returns_usage_by_key(client):
    assert client.call_tool_text("history", view="usage", by="day").count("tokens") == 3


def test_search_blames_commit(client):
    assert "Committed 1a2b3c2 Add report 2" in client.call_tool_text("search", mode="blame", query="1a2b3c2")
