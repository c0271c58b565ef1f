import json
import re

import pytest
from markdown_it import MarkdownIt

from tests.adapters.stores import aider, claude_ai, gemini
from tests.support import clear_archive, snapshot_archive


def test_jsonl_export_round_trips_through_ingest(home, cli, sql):
    transcript = (
        home.create_claude_transcript().prompt("Why?\u2028🚀").run("make", "error: no", 2).edit("a.py", "x", "y")
    )
    transcript.fork().prompt("And now?")
    transcript.fork(names_parent=False).prompt("Or this?")
    deleted = home.create_claude_transcript().prompt("Start").reply("Done")
    deleted.fork().prompt("Go on")
    deleted.path.unlink()
    rewound = (
        home.create_codex_transcript(cwd="/srv/code/api", remote="git@example.com:acme/api.git")
        .prompt("One")
        .reply("Two")
    )
    for store in (aider, claude_ai, gemini):
        store.write_sample_store(home.path)
    cli.json("ingest", home.path)
    rewound.path.write_text("".join(rewound.path.read_text().splitlines(keepends=True)[:-1]))
    cli.json("ingest")
    sql.execute(
        "UPDATE conversations SET project_id = (SELECT id FROM projects WHERE identity = '/srv/code/ledger')"
        " WHERE tool = 'claude-ai'"
    )
    assert sql.execute("SELECT bool_or(gone), bool_or(at_guessed) FROM messages").fetchone() == (True, True)
    before = snapshot_archive(sql)

    cli.json("export", "--all", "--output", "all.jsonl")
    clear_archive(sql)

    assert cli.json("ingest", "all.jsonl")["problems"] == []
    assert snapshot_archive(sql) == before
    assert "--force" in cli.error("export", "--all", "--output", "all.jsonl")


def test_markdown_export_escapes_stored_text(home, cli):
    hostile = "../../<script>[a](b) " + "注" * 200 + "\n````\n# Heading\n<img src=x>"
    home.create_claude_transcript().prompt(hostile).run("cat", "```")
    home.create_claude_transcript(cwd="/srv/code/other").prompt("Another client's work")
    cli.json("ingest")

    cli.json("export", "--project", "ledger", "--output", "out")

    [file] = (home.path / "out").iterdir()
    tokens = MarkdownIt().parse(file.read_text())
    assert [token.content for token in tokens if token.type == "fence"][::2] == [hostile + "\n", "```\n"]
    assert {child.type for token in tokens for child in token.children or ()} == {"text"}
    assert file.stat().st_mode & 0o077 == 0


def test_api_export_matches_cli_within_caller_scope(home, cli, server):
    home.create_claude_transcript().prompt("Why does the importer skip rows?")
    cli.json("ingest")
    [conversation] = cli.json("conversations")

    for export_format in ("jsonl", "markdown", "html"):
        assert (
            server.create_local_client().get(f"/api/export?format={export_format}").text
            == cli("export", "--format", export_format).out
        )
    server.add_member("ada", heir_of="local")
    outsider = server.add_member("bo", "editor")
    assert outsider.get("/api/export").text == ""
    outsider.request_error(404, f"GET /api/export?id={conversation['id']}")


def test_doctor_routes_require_admin(server):
    admin, outsider = server.add_member("ada", heir_of="local"), server.add_member("bo", "editor")

    assert admin.request_json("GET /api/doctor")["notes"]
    outsider.request_error(403, "GET /api/doctor")
    outsider.request_error(403, "POST /api/doctor/repair")


def test_export_without_matches_is_an_error(home, cli):
    home.create_claude_transcript().prompt("Why does the importer skip rows?")
    cli.json("ingest")

    assert "nothing was written" in cli.error("export", "--tool", "zed")


@pytest.fixture
def parent_id(home, cli):
    """The id of a conversation with a tool call and a sub-agent."""
    messages = [
        ("main", "prompt", "Why does the importer skip rows?"),
        ("main", "tool_call", "make check"),
        ("main", "reply", "It drops blank lines."),
        ("child", "reply", "The parser trims input."),
    ]
    records = [
        {"type": "conversation", "conversation": "main", "tool": "qwen"},
        {"type": "conversation", "conversation": "child", "tool": "qwen", "relation": "subagent", "parent": "main"},
        *(
            {"type": "message", "conversation": name, "kind": kind, "text": text, "at": "2026-03-02T09:00:07Z"}
            for name, kind, text in messages
        ),
    ]
    (home.path / "input.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    cli.json("ingest", "input.jsonl")
    return "main"


def test_markdown_file_includes_subagents(home, cli, parent_id):
    assert cli.json("export", parent_id, "-o", "out.md")["conversations"] == 2

    text = (home.path / "out.md").read_text()
    assert text.index("- Sub-agent: ") < text.index("make check") < text.rindex("The parser trims input.")


def test_markdown_headings_have_message_times(cli, parent_id):
    assert "## Prompt · 2026-03-02 09:00:07 UTC" in cli("export", parent_id).out


def test_speech_only_export_omits_tool_calls(cli, parent_id):
    text = cli("export", parent_id, "--speech-only").out

    assert re.findall(r"^## (\w+)", text, re.MULTILINE) == ["Prompt", "Reply"]
    assert "- Sub-agent: " in text


def test_speech_only_jsonl_is_rejected(home, cli, parent_id):
    assert "markdown or html" in cli.error("export", parent_id, "--speech-only", "-o", "out.jsonl")
    assert not (home.path / "out.jsonl").exists()


def test_html_export_loads_nothing_from_stored_text(home, cli):
    hostile = "</title></pre><script>alert(1)</script> ![x](https://example.com/x.png) [y](javascript:alert(1))"
    home.create_claude_transcript().prompt(hostile).run(hostile, hostile).reply(f"**Done** {hostile}")
    cli.json("ingest")

    cli.json("export", "--all", "-o", "out.html")

    page = (home.path / "out.html").read_text()
    assert "<strong>Done</strong>" in page
    assert not re.search(r'<script|<img|<link|href="javascript', page)
