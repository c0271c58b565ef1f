"""Erased text and extraction runs leave nothing in batches or memories."""

import json

from evals.scripted_model import parse_messages
from tests.fixtures.extractor import PROMPT, TEXT, build_memory
from tests.support import find_tables_containing
from throughline.db.caller import create_system_caller
from throughline.erasure.rewrite import rewrite_prose_columns


def test_prose_rewrite_removes_matching_question(home, cli, workspace, sql, extractor):
    home.create_claude_transcript().prompt(PROMPT)
    extractor.submit_memories(build_memory(question="Where does zeppelin keep accounts?"))

    with workspace.transaction(create_system_caller("test")) as db:
        rewrite_prose_columns(db, lambda text: text.replace("zeppelin", "[forgotten]"), "%zeppelin%")

    assert find_tables_containing(sql, "zeppelin") == []
    assert TEXT not in cli("recall", "zeppelin", "--all").out


def test_forget_discards_open_batch(home, cli, extractor):
    home.create_claude_transcript().prompt(PROMPT)
    home.create_codex_transcript().prompt("an embarrassing prompt")
    batch = extractor.lease_batch()
    cli.json("forget", "conversation", cli.json("conversations", "--tool", "codex")[0]["id"], "--yes")

    assert "No batch" in extractor.send_response(batch, {"memories": []}).err
    assert parse_messages(extractor.lease_batch()["prompt"]) == {"U1": PROMPT}


def test_ingest_drops_extraction_run_inside_conversation(home, cli, sql, extractor):
    home.create_claude_transcript().prompt(f"{PROMPT} near the zeppelin")
    batch = extractor.lease_batch()
    response = json.dumps({"memories": [build_memory("The quokka ledger uses Postgres.")]}, indent=2)
    extractor.submit_memories(batch=batch)
    transcript = home.create_claude_transcript(at="2026-04-01T09:00Z").prompt("Update the memories")
    transcript.run("throughline extract next --json", json.dumps(batch))
    transcript.call("Write", {"file_path": "/tmp/response.json", "content": response}, "written")
    transcript.run(f"throughline extract submit 1 <<'EOF'\n{response}\nEOF")
    transcript.reply("I recorded that the ledger uses Postgres, because SQLite locks.").prompt("Now fix the build")

    messages = parse_messages(extractor.lease_batch()["prompt"])

    assert list(messages.values()) == ["Update the memories", "Now fix the build"]
    assert sql.execute("SELECT count(*) FROM messages WHERE text LIKE '%zeppelin%'").fetchone() == (1,)
    assert find_tables_containing(sql, "quokka") == []


def test_prose_rewrite_removes_matching_command(home, workspace, sql, history, extractor):
    home.create_claude_transcript().prompt(f"{PROMPT} under make zeppelin and make test")
    extractor.submit_memories(build_memory(commands=["make zeppelin", "make test"]))

    with workspace.transaction(create_system_caller("test")) as db:
        rewrite_prose_columns(db, lambda text: text.replace("zeppelin", "[forgotten]"), "%zeppelin%")

    assert history.list_memories()[0]["commands"] == ["make test"]
    assert not {"memory_chunks", "memory_versions"} & set(find_tables_containing(sql, "zeppelin"))
