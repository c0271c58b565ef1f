"""Tests an ingest that overlaps another transaction. The first pauses until the second waits for a lock or ends."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import find_tables_containing, wait_until
from throughline.db.caller import Caller
from throughline.erasure import service as erasure
from throughline.errors import DeadlockError
from throughline.ingest import reconciliation, writer
from throughline.ingest.batches import INGEST_CALLER
from throughline.ingest.service import run_ingest

SECRET = "the merger with Okapi closes in May"
RAISE_DEADLOCK = "DO $$ BEGIN RAISE deadlock_detected; END $$"
BLOCKED_SESSIONS = "SELECT FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"


@pytest.fixture
def start_after_call(sql, monkeypatch):
    """Return a function that starts `operation` in a thread after the next call of the function `name` of `module`."""
    with ThreadPoolExecutor(1) as executor:

        def schedule_operation(module, name, operation):
            original, futures = getattr(module, name), []

            def call_and_start(*args):
                monkeypatch.setattr(module, name, original)
                result = original(*args)
                futures.append(executor.submit(operation))
                wait_until(lambda: futures[0].done() or sql.execute(BLOCKED_SESSIONS).rowcount)
                return result

            monkeypatch.setattr(module, name, call_and_start)
            return futures

        yield schedule_operation


@pytest.fixture(autouse=True)
def skip_vacuum(monkeypatch):
    monkeypatch.setattr(erasure, "reclaim_storage", lambda *_: None)


def test_ingest_during_forget_does_not_restore_conversation(home, workspace, sql, start_after_call):
    session = home.create_claude_transcript().prompt(SECRET)
    run_ingest(workspace)
    session.reply("Okapi noted")
    ingests = start_after_call(erasure, "erase_item", lambda: run_ingest(workspace))

    erasure.forget_item(workspace, Caller("cli"), "conversation", session.native_id, preview=False)

    assert ingests[0].result().problems == []
    assert find_tables_containing(sql, "okapi") == []


def test_forget_during_ingest_blanks_uncommitted_messages(home, workspace, cli, sql, start_after_call):
    memory_id = cli.json("remember", SECRET, "--personal")["id"]
    home.create_claude_transcript().prompt(SECRET)
    erasures = start_after_call(
        writer,
        "store_passages",
        lambda: erasure.forget_item(workspace, Caller("cli"), "memory", memory_id, preview=False),
    )

    run_ingest(workspace)

    assert erasures[0].result().messages_blanked == 1
    assert sql.execute("SELECT text FROM messages").fetchall() == [("[forgotten]",)]


def test_reconciliation_moves_conversation_stored_under_merged_project(home, workspace, cli, sql):
    for cwd in ("/srv/api", "/srv/web"):
        home.create_claude_transcript(cwd).prompt("first")
    run_ingest(workspace)
    sql.execute("UPDATE projects SET merged_into = (SELECT id FROM projects WHERE name = 'web') WHERE name = 'api'")

    reconciliation.reconcile_archive(workspace, INGEST_CALLER)

    assert [(project["name"], project["conversations"]) for project in cli.json("projects")] == [("web", 2)]


@pytest.mark.parametrize(("module", "name"), [(writer, "store_passages"), (reconciliation, "reconcile_projects")])
def test_ingest_retries_after_deadlock(home, workspace, monkeypatch, module, name):
    original = getattr(module, name)

    def raise_deadlock_once(db, *_):
        monkeypatch.setattr(module, name, original)
        db.execute(RAISE_DEADLOCK)

    monkeypatch.setattr(module, name, raise_deadlock_once)
    home.create_claude_transcript().prompt("first")

    report = run_ingest(workspace)

    assert (report.messages_added, report.problems) == (1, [])


def test_transaction_translates_deadlock(workspace):
    with pytest.raises(DeadlockError, match="rolled back"), workspace.transaction(INGEST_CALLER) as db:
        db.execute(RAISE_DEADLOCK)


def test_deduplication_locks_conversations_in_id_order(home, workspace, sql):
    home.create_claude_transcript().prompt("shared").fork().prompt("own")
    for index in range(8):
        home.create_claude_transcript().prompt(f"unrelated {index}")
    run_ingest(workspace)
    sql.execute("UPDATE conversations SET deduplicated_position = 0")
    [(first_id,)] = sql.execute("SELECT min(id::text) FROM conversations WHERE title LIKE 'unrelated%'")

    with ThreadPoolExecutor(1) as executor, workspace.transaction(INGEST_CALLER) as db:
        db.execute(t"SELECT FROM conversations WHERE id = {first_id} FOR UPDATE")
        executor.submit(reconciliation.reconcile_archive, workspace, INGEST_CALLER)
        wait_until(lambda: sql.execute(BLOCKED_SESSIONS).rowcount)
        later_rows = t"SELECT id FROM conversations WHERE id > {first_id} ORDER BY id"

        assert db.fetch_column(t"{later_rows:q} FOR UPDATE SKIP LOCKED") == db.fetch_column(later_rows)
