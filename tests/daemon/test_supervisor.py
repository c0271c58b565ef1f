"""The watcher and the scheduler, run in the test process."""

import subprocess
import threading
from contextlib import contextmanager
from datetime import UTC, datetime

import psutil
import pytest

from tests.support import LEDGER, wait_until
from throughline.daemon import sources, watcher
from throughline.daemon import supervisor as daemon_supervisor
from throughline.daemon.file_events import FileEventListener
from throughline.daemon.scheduler import Scheduler
from throughline.daemon.subprocesses import JobSubprocess
from throughline.daemon.supervisor import Supervisor
from throughline.hooks.handlers import handle_hook
from throughline.inference.classifier.service import Finding
from throughline.ingest.batches import INGEST_CALLER
from throughline.ingest.discovery import discover_sources, filter_changed_sources
from throughline.jobs.runner import JobRunner
from throughline_adapters.contract import Machine

KEYWORDS_ONLY = '[embedding]\nprovider = "none"\n'


@contextmanager
def run_in_thread(loop):
    stop_event = threading.Event()
    thread = threading.Thread(target=loop.run, args=[stop_event])
    thread.start()
    try:
        yield
    finally:
        stop_event.set()
        thread.join()


def test_start_hook_extracts_before_quiet_period_ends(home, cli, workspace, stub_classifier, monkeypatch):
    home.write_settings(f"{KEYWORDS_ONLY}[service]\nquiet_seconds = 3600")
    monkeypatch.setattr(daemon_supervisor, "_FLUSH_TIMEOUT_SECONDS", 60)
    text = "Background jobs move to Huey."
    stub_classifier.findings[text] = [Finding(text, text, "decision", 0.99)]
    home.create_codex_transcript(at=datetime.now(UTC)).prompt(text)
    supervisor = Supervisor(workspace)

    with supervisor.run_in_background():
        wait_until(lambda: supervisor.is_up_to_date)
        JobRunner(workspace).run_round(60)
        assert stub_classifier.turns == []
        request = {"event": "start", "tool": "claude-code", "payload": {"cwd": LEDGER}}

        assert f"- {text} (codex" in handle_hook(workspace, request, supervisor=supervisor)["text"]


def test_source_index_detects_change_without_rescan(home, monkeypatch):
    transcript, other = home.create_claude_transcript().prompt("Hello"), home.create_claude_transcript().prompt("Hello")
    unrelated_file = transcript.path.with_name("notes.txt")
    unrelated_file.touch()
    source_index = sources.SourceIndex(Machine.current())
    source_index.rescan_all()
    assert source_index.find_changes([str(unrelated_file)]) == []
    monkeypatch.setattr(sources, "discover_sources", lambda *_, **__: pytest.fail("It searched for sources."))

    transcript.reply("Hello")

    assert [
        discovered.source.path
        for discovered, _ in source_index.find_changes(map(str, (transcript.path, other.path, unrelated_file)))
    ] == [transcript.path]
    assert source_index.find_changes([str(transcript.path)]) == []


def test_file_events_ignore_sqlite_shm_file(home):
    reported, watching = [], threading.Event()
    with run_in_thread(FileEventListener(lambda: [home.path], reported.extend, watching.set)):
        watching.wait()

        for name in ("state.db-shm", "state.db-wal"):
            (home.path / name).write_text("x")

        assert set(wait_until(lambda: reported)) == {str(home.path / "state.db-wal")}


def test_failing_step_does_not_block_other_steps(home, cli, workspace, stub_classifier):
    home.write_settings('[embedding]\nfolder = "/nowhere"\n[service]\nquiet_seconds = 0')
    home.create_claude_transcript().prompt("Remember this: we use Huey.")
    cli.json("ingest")
    work = JobRunner(workspace)

    assert not work.run_round(60)

    steps = {step["step"]: step for step in cli.json("status")["work"]}
    assert steps["extraction"]["last_success_at"] and not steps["extraction"]["pending"]
    assert "/nowhere needs tokenizer.json" in steps["embedding"]["failure"]
    home.write_settings("")
    work.run_round(60)
    assert [(step["pending"], step["failure"]) for step in cli.json("status")["work"]] == [(0, None)] * 3


def test_worker_command_runs_jobs_at_low_priority(home, cli):
    home.write_settings(KEYWORDS_ONLY)
    home.create_claude_transcript().prompt("Remember this: we use Huey.")
    cli.json("ingest")

    with psutil.Popen(["throughline", "worker"], stderr=subprocess.DEVNULL) as process:
        try:
            wait_until(lambda: cli.json("memory", "list"))
            assert process.nice() >= 10
        finally:
            process.kill()


def test_watcher_ingests_backlog_in_subprocess(home, cli, workspace, monkeypatch):
    monkeypatch.setattr(watcher, "_MAX_INLINE_SOURCE_COUNT", 1)
    transcripts = [home.create_claude_transcript().prompt("Hello") for _ in range(3)]
    transcripts[0].path.with_name("rollout.jsonl").write_bytes(b"\xff not a transcript\n")
    watching = watcher.Watcher(workspace, Machine.current(), lambda made_memory: None)

    with run_in_thread(watching):
        wait_until(lambda: watching.is_up_to_date and len(cli.json("conversations")) == 3)


def test_failing_source_is_skipped_during_backoff(home, cli, workspace, sql):
    home.create_claude_transcript().prompt("Hello")
    cli.json("ingest")
    sql.execute("UPDATE sources SET failures = 9, read_at = now()")

    with workspace.transaction(INGEST_CALLER) as db:
        assert len(filter_changed_sources(db, discover_sources()[0], back_off=False)) == 1
        assert filter_changed_sources(db, discover_sources()[0], back_off=True) == []


def test_job_subprocess_exits_on_pause_or_parent_exit(cli, workspace, sql):
    scheduler, orphan = Scheduler(workspace), JobSubprocess("work", workspace)
    cli.json("service", "pause")
    with sql.transaction():
        sql.execute("LOCK conversations")
        scheduler.subprocess.start()
        orphan.start()

        with run_in_thread(scheduler):
            wait_until(lambda: not scheduler.subprocess.is_running)
        # As when the service is killed.
        orphan._process.stdin.close()

        wait_until(lambda: not orphan.is_running)


def test_watcher_follows_directory_added_to_configuration(home, cli, workspace):
    home.create_claude_transcript().prompt("Hello")
    (home.path / ".claude").rename(home.path / "work")
    watching = watcher.Watcher(workspace, Machine.current(), lambda made_memory: None)

    with run_in_thread(watching):
        wait_until(lambda: watching.is_up_to_date)
        workspace.home.mkdir(parents=True, exist_ok=True)
        with (workspace.home / "config.toml").open("a") as file:
            file.write('\n[history.directories]\nclaude-code = ["~/work"]\n')
        wait_until(lambda: len(cli.json("conversations")) == 1)
