import json
import os
import random

import pytest

from tests.support import clear_archive, snapshot_archive


def get_message_texts(cli, transcript):
    return [message["text"] for message in cli.json("show", transcript.native_id)["messages"]]


def test_ingest_normalizes_tools_to_one_schema(home, cli):
    sessions = [
        start()
        .prompt("Fix the totals")
        .think("Run it first")
        .run("pytest", "1 failed", 1)
        .edit("a.py", "x", "y")
        .reply("Done")
        for start in (home.create_claude_transcript, home.create_codex_transcript)
    ]

    report = cli.json("ingest")

    assert (report["conversations_added"], report["messages_added"], report["problems"]) == (2, 14, [])
    for session in sessions:
        conversation = cli.json("show", session.native_id)
        kinds = "prompt thinking tool_call tool_result tool_call tool_result reply"
        assert [message["kind"] for message in conversation["messages"]] == kinds.split()
        assert (conversation["title"], conversation["project"]) == ("Fix the totals", "ledger")
        assert (conversation["messages"][2]["command"], conversation["messages"][2]["exit_code"]) == ("pytest", 1)
        assert conversation["messages"][4]["files"] == ["/srv/code/ledger/a.py"]


def test_ingest_skips_unchanged_sources(home, cli, sql):
    home.create_claude_transcript().prompt("one").reply("two")
    cli.json("ingest")
    versions = (
        "SELECT array_agg(x::text) FROM (SELECT xmin FROM messages UNION ALL SELECT xmin FROM conversations UNION ALL"
    )
    versions += " SELECT xmin FROM sources UNION ALL SELECT xmin FROM passages) AS rows (x)"
    before = sql.execute(versions).fetchone()

    assert cli.json("ingest")["sources_read"] == 0
    assert sql.execute(versions).fetchone() == before


def test_line_split_inside_character_is_stored_once(home, cli):
    session = home.create_claude_transcript().prompt("first").prompt("MARK")
    content = session.path.read_bytes().replace(b"MARK", "café \u2028 ok".encode())
    session.path.write_bytes(content[: content.index("é".encode()) + 1])
    assert cli.json("ingest")["problems"] == []

    session.path.write_bytes(content)

    assert cli.json("ingest")["messages_added"] == 1
    assert get_message_texts(cli, session) == ["first", "café \u2028 ok"]


def test_incremental_ingest_matches_full_ingest(home, cli, sql):
    sessions = [home.create_claude_transcript(), home.create_codex_transcript()]
    for session in sessions:
        for turn in range(4):
            session.prompt("again").think(f"thought {turn}").run("make", "broken", turn % 2).reply(f"reply {turn}")
    cli.json("ingest")
    expected = snapshot_archive(sql)
    contents = {session.path: session.path.read_bytes() for session in sessions}

    for seed in range(3):
        clear_archive(sql)
        for permille in [*sorted(random.Random(seed).sample(range(1000), 6)), 1000]:
            for path, content in contents.items():
                path.write_bytes(content[: len(content) * permille // 1000])
            cli.json("ingest")
        assert snapshot_archive(sql) == expected


def test_messages_remain_after_source_is_deleted(home, cli):
    session = home.create_claude_transcript().prompt("the quokka migration")
    cli.json("ingest")
    session.path.unlink()

    cli.json("ingest")

    assert len(cli.json("search", "quokka")["hits"]) == 1


def test_messages_removed_from_source_are_marked_gone(home, cli):
    session = home.create_claude_transcript().prompt("one").reply("two").prompt("three")
    cli.json("ingest")
    session.path.write_text(session.path.read_text().splitlines(keepends=True)[0])
    session.reply("four").prompt("five").reply("six")

    assert cli.json("ingest")["messages_added"] == 3

    messages = cli.json("show", session.native_id)["messages"]
    assert [(m["text"], m["gone"]) for m in messages] == [
        ("one", False),
        ("two", True),
        ("three", True),
        ("four", False),
        ("five", False),
        ("six", False),
    ]


def test_messages_return_when_half_rewritten_source_is_completed(home, cli, sql):
    session = home.create_claude_transcript().prompt("one").reply("two").prompt("three").reply("four")
    content = session.path.read_bytes()
    cli.json("ingest")
    expected = snapshot_archive(sql)
    session.path.write_bytes(content[: len(content) // 2])
    cli.json("ingest")
    assert snapshot_archive(sql) != expected

    session.path.write_bytes(content)
    cli.json("ingest")

    assert snapshot_archive(sql) == expected


def test_ingest_detects_same_size_edit_with_same_mtime(home, cli):
    session = home.create_claude_transcript().prompt("use apples").reply("fine")
    cli.json("ingest")
    status = session.path.stat()
    session.path.write_text(session.path.read_text().replace("apples", "lemons"))
    os.utime(session.path, ns=(status.st_atime_ns, status.st_mtime_ns))

    cli.json("ingest")

    assert get_message_texts(cli, session) == ["use lemons", "fine"]
    assert (len(cli.json("search", "lemons")["hits"]), cli.json("search", "apples")["hits"]) == (1, [])


def test_restored_message_gets_source_position(home, cli):
    session = home.create_claude_transcript().prompt("one").reply("walrus").prompt("three")
    lines = session.path.read_text().splitlines(keepends=True)
    session.path.write_text(lines[0] + lines[2])
    cli.json("ingest")
    session.path.write_text("".join(lines))

    cli.json("ingest")

    assert get_message_texts(cli, session) == ["one", "walrus", "three"]
    assert cli.json("search", "three")["hits"][0]["snippet"] == "three"


def test_new_adapter_version_rereads_without_duplicates(home, cli, monkeypatch):
    home.create_claude_transcript().prompt("one").reply("two")
    cli.json("ingest")
    monkeypatch.setattr("throughline_adapters.claude_code.adapter.ClaudeCode.version", 1000)

    report = cli.json("ingest")

    assert (report["sources_read"], report["messages_added"], report["messages_changed"]) == (1, 0, 0)


def test_outdated_copy_of_source_changes_nothing(home, cli, tmp_path):
    session = home.create_claude_transcript().prompt("one")
    old_copy = tmp_path / session.path.name
    old_copy.write_bytes(session.path.read_bytes())
    session.reply("two")
    cli.json("ingest")

    assert cli.json("ingest", old_copy)["messages_added"] == 0
    assert not any(message["gone"] for message in cli.json("show", session.native_id)["messages"])


def test_copy_without_saved_tool_output_changes_nothing(home, cli, sql, tmp_path):
    session = home.create_claude_transcript().prompt("one")
    output_path = session.path.with_suffix("") / "tool-results/out.txt"
    output_path.parent.mkdir(parents=True)
    output_path.write_text("a line of the whole output\n" * 100)
    session.run("make", f"<persisted-output>\nFull output saved to: {output_path}\n\nPreview: a line")
    old_copy = tmp_path / session.path.name
    old_copy.write_bytes(session.path.read_bytes())
    session.reply("two")
    cli.json("ingest")
    expected = snapshot_archive(sql)

    cli.json("ingest", old_copy)

    assert snapshot_archive(sql) == expected


@pytest.mark.parametrize(("has_native_source", "expected_kind"), [(True, "prompt"), (False, "injected")])
def test_export_corrects_only_messages_stored_from_an_export(home, cli, sql, has_native_source, expected_kind):
    home.create_claude_transcript().prompt("one")
    cli.json("ingest")
    cli.json("export", "--all", "--output", "first.jsonl")
    (home.path / "second.jsonl").write_text((home.path / "first.jsonl").read_text().replace('"prompt"', '"injected"'))
    if not has_native_source:
        clear_archive(sql)
        cli.json("ingest", "first.jsonl")

    cli.json("ingest", "second.jsonl")

    assert sql.execute("SELECT kind FROM messages").fetchall() == [(expected_kind,)]


def test_invalid_timestamps_are_guessed_from_adjacent_messages(home, cli):
    session = home.create_claude_transcript().prompt("one").reply("two").prompt("three").reply("four")
    rows = [json.loads(line) for line in session.path.read_text().splitlines()]
    del rows[0]["timestamp"]
    rows[1]["timestamp"] = 1772442010000
    rows[2]["timestamp"] = "2999-01-01T00:00:00Z"
    rows[3]["timestamp"] = "2026-03-02T09:00:30"
    session.path.write_text("".join(json.dumps(row) + "\n" for row in rows))

    cli.json("ingest")

    assert [(m["at"][11:], m["at_guessed"]) for m in cli.json("show", session.native_id)["messages"]] == [
        ("09:00:10Z", True),
        ("09:00:10Z", False),
        ("09:00:10Z", True),
        ("09:00:30Z", False),
    ]
