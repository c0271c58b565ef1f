import json

from tests.adapters.stores import aider, gemini


def test_simultaneous_aider_sessions_keep_distinct_ids_after_move(home, cli):
    for name in ("api", "web"):
        aider.write_sample_store(home.path / "code" / name)
    cli.json("ingest", "code")
    (home.path / "code").rename(home.path / "moved")

    assert cli.json("ingest", "moved")["messages_added"] == 0
    assert sorted(
        (conversation["project"], conversation["native_id"]) for conversation in cli.json("conversations")
    ) == [
        ("api", "2026-03-02 09:00:00"),
        ("web", "2026-03-02 09:00:00"),
    ]


def test_gemini_rewind_marks_turns_gone(home, cli, sql):
    gemini.write_sample_store(home.path)
    log = next(home.path.glob(".gemini/tmp/*/chats/*.jsonl"))
    turns = [{"id": text, "type": "user", "content": text} for text in ("Kept", "Wrong", "Worse", "Right")]

    for rows in (turns[:2], [turns[2], {"$rewindTo": "Wrong"}], turns[3:]):
        with log.open("a") as file:
            file.writelines(json.dumps(row) + "\n" for row in rows)
        cli.json("ingest")

    assert sql.execute("SELECT text FROM messages WHERE gone ORDER BY position").fetchall() == [("Wrong",), ("Worse",)]
    assert sql.execute("SELECT text FROM messages ORDER BY position DESC LIMIT 1").fetchone() == ("Right",)
