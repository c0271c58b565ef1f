"""Forgetting, merging and excluding apply to handoffs, tasks, the read cache and the code index."""

import pytest

from tests.support import find_tables_containing

TABLES = ("handoffs", "tasks", "file_reads", "code_files")
MEMORY_TEXT = "The staging database lives on okapi-7"


@pytest.fixture
def populated_client(cli, repo, agent):
    (repo / "okapi.py").write_text("okapi = 1\n")
    cli.json("handoff", "save", "work", "--summary", "Feed the okapi")
    cli.json("task", "send", "Count the okapi", "--handoff", "work")
    reader = agent("mcp", with_files=True)
    reader("read_file", path="okapi.py")
    reader("search_code", query="okapi")
    return reader


def test_forget_project_erases_continuity_rows(cli, populated_client, sql):
    assert find_tables_containing(sql, "okapi") == sorted(TABLES)

    cli.json("forget", "project", "ledger", "--yes")

    assert find_tables_containing(sql, "okapi") == []


def test_merge_project_moves_continuity_rows(cli, populated_client, home, sql):
    shop = cli.json("handoff", "save", "other", "--summary", "Shop", cwd=home.create_repository("shop"))["project_id"]

    cli.json("projects", "merge", "ledger", "shop")

    assert {row for table in TABLES for row in sql.execute(f"SELECT project_id FROM {table}")} == {(shop,)}
    assert cli.json("task", "list", "--project", "shop")[0]["handoff"] == "work"
    assert "okapi.py" in populated_client("search_code", query="okapi")


def test_exclude_project_hides_continuity_rows(cli, populated_client):
    cli.json("projects", "exclude", "ledger")

    assert cli.json("handoff", "list", "--all") == cli.json("task", "list", "--all") == []
    assert "excluded" in populated_client.get_error("read_file", path="okapi.py")
    assert "excluded" in cli.error("task", "send", "More")


def test_forget_conversation_erases_derived_handoffs(cli, repo, home, agent, sql):
    first = home.create_claude_transcript(repo).prompt("Move the okapi to a new database").reply("Moving.")
    first.fork().prompt("And index the new tables").reply("Indexing.")
    agent("claude-code", session=first.native_id)("handoff", action="save", name="own", summary="The okapi moves")
    cli.json("ingest")
    assert "okapi" in cli.json("handoff", "save", "rebuilt")["summary"]
    cli.json("handoff", "save", "typed", "--summary", "Unrelated")
    cli.json("task", "send", "Go on", "--handoff", "rebuilt")
    [conversation] = [item["id"] for item in cli.json("conversations") if item["native_id"] == first.native_id]

    cli.json("forget", "conversation", conversation, "--yes")

    assert find_tables_containing(sql, "okapi") == []
    assert [item["name"] for item in cli.json("handoff", "list")] == ["typed"]
    assert [item["handoff"] for item in cli.json("task", "list")] == [None]


def test_forget_memory_erases_its_text_from_continuity_rows(cli, repo, agent, sql, stub_classifier):
    memory = cli.json("remember", MEMORY_TEXT)["id"]
    (repo / "notes.md").write_text(MEMORY_TEXT)
    agent("mcp", with_files=True)("read_file", path="notes.md")
    cli.json("handoff", "save", "work", "--summary", f"Note: {MEMORY_TEXT}", "--decision", MEMORY_TEXT)
    cli.json("task", "done", cli.json("task", "send", MEMORY_TEXT)["id"], "--result", MEMORY_TEXT)

    cli.json("forget", "memory", memory, "--yes")

    assert find_tables_containing(sql, "okapi") == []
    assert cli.json("handoff", "resume")["summary"].startswith("Note: ")


def test_forget_conversation_erases_what_its_agent_wrote_over_mcp(cli, repo, home, agent, sql):
    forgotten, retained = (
        home.create_claude_transcript(repo).prompt("First job"),
        home.create_claude_transcript(repo).prompt("Second job"),
    )
    cli.json("ingest")
    user_task_id = cli.json("task", "send", "Count the animals")["id"]
    cli.json("handoff", "save", "typed", "--summary", "Unrelated")
    writer, other_writer = (agent("claude-code", session=item.native_id) for item in (forgotten, retained))
    writer("remember", text=MEMORY_TEXT, category="fact")
    writer("remember", text="Always feed the okapi", category="rule", personal=True)
    writer.send_task(text="Move the okapi")
    writer("tasks", action="done", id=user_task_id, text="One okapi")
    writer("handoff", action="done", name="typed", summary="The okapi is fed")
    other_writer("remember", text="The logo is teal", category="fact")
    other_writer.send_task(text="Paint the logo")

    report = cli.json("forget", "conversation", forgotten.native_id, "--yes")

    assert (report["memories"], report["tasks"], find_tables_containing(sql, "okapi")) == (2, 1, [])
    assert sql.execute("SELECT text FROM memory_chunks").fetchall() == [("The logo is teal",)]
    assert sql.execute("SELECT text FROM tasks ORDER BY 1").fetchall() == [("Count the animals",), ("Paint the logo",)]


def test_forget_conversation_finds_writes_of_unidentified_client_by_tool_calls(cli, repo, home, agent, sql):
    writer, transcript = agent("claude-code"), home.create_claude_transcript(repo).prompt("First job")
    for tool, arguments in [
        ("remember", {"text": f'{MEMORY_TEXT}.\nIt is called "blue". ' + "More detail. " * 40, "category": "fact"}),
        ("tasks", {"action": "send", "text": "Move the okapi"}),
        ("handoff", {"action": "save", "name": "work", "summary": "The okapi moves"}),
    ]:
        transcript.call(f"mcp__throughline__{tool}", arguments, writer(tool, **arguments))
    writer.send_task(text='Weigh the "okapi"')
    transcript.run(r'throughline task send "Weigh the \"okapi\""')
    writer("remember", text="More detail", category="fact")
    cli.json("ingest")

    cli.json("forget", "conversation", transcript.native_id, "--yes")

    assert find_tables_containing(sql, "okapi") == []
    assert sql.execute("SELECT text FROM memory_chunks").fetchall() == [("More detail",)]


def test_forget_conversation_keeps_equal_memory_written_by_another(cli, repo, home, agent):
    arguments = {"text": MEMORY_TEXT, "category": "fact"}
    transcripts = [home.create_claude_transcript(repo).prompt("A job") for _ in range(2)]
    for transcript in transcripts:
        reply = agent("claude-code", session=transcript.native_id)("remember", **arguments)
        transcript.call("mcp__throughline__remember", arguments, reply)
    cli.json("ingest")

    cli.json("forget", "conversation", transcripts[0].native_id, "--yes")

    assert [memory["text"] for memory in cli.json("memory", "list")] == [MEMORY_TEXT]
