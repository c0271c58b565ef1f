import json
import os

import pytest

from tests.support import find_tables_containing
from throughline_adapters.claude_code.adapter import ClaudeCode
from throughline_adapters.contract import Message


def test_ingest_reports_invalid_lines_by_number(home, cli):
    session = home.create_claude_transcript().prompt("before")
    with session.path.open("ab") as file:
        file.write(b'{"type": "user", oops\n' + b"[" * 100_000 + b"\n")
    session.reply("after")

    report = cli.json("ingest")

    assert report["messages_added"] == 2
    assert [(problem["path"], problem["reason"][:7]) for problem in report["problems"]] == [
        (str(session.path), "line 2:"),
        (str(session.path), "line 3:"),
    ]


def test_ingest_sanitizes_invalid_unicode(home, cli):
    session = home.create_claude_transcript(cwd="/srv/le\0dger\ud83d").prompt("a\0b \ud83d 🚀 BYTES")
    session.call("Odd\0", {"k\0ey": float("nan"), "file_path": "/a\0\ud83d"}, "\0")
    session.append({"type": "custom-title", "customTitle": "t\0\ud83d"}).append({"type": "new\0kind"})
    session.path.write_bytes(session.path.read_bytes().replace(b"BYTES", b"\xff\xfe"))

    assert cli.json("ingest")["problems"] == []

    conversation = cli.json("show", session.native_id)
    assert (conversation["title"], conversation["messages"][0]["text"]) == ("t\ufffd", "ab \ufffd 🚀 \ufffd\ufffd")
    assert len(cli.json("search", "a\0b \ud83d")["hits"]) == 1


def test_ingest_skips_special_files(home, cli):
    session = home.create_claude_transcript().prompt("fine")
    os.mkfifo(session.path.with_name("x.jsonl"))
    session.path.with_name("loop").symlink_to(session.path.parent)

    for report in (cli.json("ingest"), cli.json("ingest", home.path)):
        assert [problem["path"] for problem in report["problems"]] == [str(session.path.with_name("x.jsonl"))]
    assert len(cli.json("conversations")) == 1


def test_ingest_reports_source_with_only_unknown_records(home, cli):
    session = home.create_claude_transcript().append({"type": "hologram"}).append({"type": "hologram"})

    report = cli.json("ingest")

    assert report["unknown_records"] == {"claude-code: hologram": 2}
    assert report["problems"][0]["path"] == str(session.path)
    assert "gave no messages" in report["problems"][0]["reason"]


def test_read_error_rolls_back_only_its_source(home, cli, monkeypatch):
    failing_session = home.create_claude_transcript().prompt("good copy")
    cli.json("ingest")
    failing_session.reply("half read").reply("boom")
    home.create_claude_transcript().prompt("another file")
    read = ClaudeCode.read

    def read_with_error(self, source, after):
        for record in read(self, source, after):
            if isinstance(record, Message) and record.text == "boom":
                raise OSError(5, "Input/output error")
            yield record

    with monkeypatch.context() as patch:
        patch.setattr(ClaudeCode, "read", read_with_error)
        report = cli.json("ingest")

    assert report["messages_added"] == 1
    assert report["problems"] == [
        {
            "path": str(failing_session.path),
            "reason": "could not be read: Input/output error",
            "code": "unreadable",
            "tool": "claude-code",
        }
    ]
    assert cli.json("ingest")["messages_added"] == 2


def test_ingest_indexes_large_message_with_long_keys(home, cli):
    session = home.create_claude_transcript(cwd="/srv/" + os.urandom(2000).hex()).prompt(
        " ".join(f"w{n}x" for n in range(200_000))
    )
    session.path.write_text(json.dumps(json.loads(session.path.read_text()) | {"uuid": os.urandom(3000).hex()}) + "\n")

    assert cli.json("ingest")["problems"] == []
    assert "w199999x" in cli.json("search", "w199999x")["hits"][0]["snippet"]


def test_ingest_truncates_only_oversized_messages(home, cli, sql):
    home.create_claude_transcript().run("cat big", "HEAD " + "x" * 10_000_000 + " TAIL").run(
        "cat huge", "HEAD " + "y" * 34_000_000 + " TAIL"
    )

    report = cli.json("ingest")

    assert ["32 MB" in problem["reason"] for problem in report["problems"]] == [True]
    query = (
        "SELECT left(text, 4), right(text, 4), length(text) FROM messages WHERE kind = 'tool_result' ORDER BY position"
    )
    complete, truncated = sql.execute(query).fetchall()
    assert complete == ("HEAD", "TAIL", 10_000_010)
    assert truncated[:2] == ("HEAD", "TAIL") and truncated[2] < 34_000_000


def test_ingest_omits_exit_code_outside_integer_range(home, cli, sql):
    home.create_codex_transcript().run("make", "no", 1 << 63).run("make", "no", 2)

    assert cli.json("ingest")["problems"] == []
    results = sql.execute("SELECT exit_code FROM messages WHERE kind = 'tool_result' ORDER BY position")
    assert results.fetchall() == [(None,), (2,)]


def test_ingest_omits_image_data(home, cli, sql):
    pixels = "iVBORw0KGgo" * 1000
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": pixels}}
    content = [{"type": "text", "text": "What is wrong here?"}, image]
    home.create_claude_transcript().prompt("Hello").append(
        {"type": "user", "uuid": "1", "message": {"role": "user", "content": content}}
    )

    cli.json("ingest")

    assert find_tables_containing(sql, "What is wrong here?") and not find_tables_containing(sql, pixels[:44])


def test_ingest_handles_more_values_than_parameter_limit(home, cli):
    session = home.create_claude_transcript().prompt("Hello")
    row = json.loads(session.path.read_text())
    session.path.write_text("".join(json.dumps(row | {"uuid": str(n)}) + "\n" for n in range(7000)))

    assert cli.json("ingest")["messages_added"] == 7000


def test_ingest_explains_unusable_arguments(home, cli, tmp_path):
    (tmp_path / "notes.txt").write_text("shopping list")

    assert "does not exist" in cli.error("ingest", tmp_path / "absent")
    assert "claude-code" in cli.error("ingest", "--tool", "clod")
    assert "--tool" in cli("ingest", tmp_path / "notes.txt").out
    assert "demo" in cli("ingest").out


@pytest.mark.parametrize("depth", [600, 5_000, 20_000, 300_000])
def test_ingest_keeps_the_messages_around_a_deeply_nested_record(home, cli, sql, depth):
    session = home.create_claude_transcript().prompt("before").call("Bash", {"commands": "COMMANDS"}, "OUTPUT")
    session.call("Lookup", {"query": "ARRAYS"}, "none").reply("after")
    nested_values = {
        '"COMMANDS"': '[{"commands":' * depth + "[]" + "}]" * depth,
        '"OUTPUT"': '[{"content":' * depth + "[]" + "}]" * depth,
        '"ARRAYS"': "[" * depth + "]" * depth,
    }
    text = session.path.read_text()
    for placeholder, value in nested_values.items():
        text = text.replace(placeholder, value)
    session.path.write_text(text)

    cli.json("ingest")

    query = "SELECT text FROM messages WHERE kind IN ('prompt', 'reply') ORDER BY position"
    assert sql.execute(query).fetchall() == [("before",), ("after",)]
