import faulthandler
import subprocess
import sys
import time

import psutil
import pytest

from tests.support import clear_archive, snapshot_archive


@pytest.fixture
def expected_snapshot(home, cli, sql):
    """Enough files for several batches and workers, with forks that cross batches."""
    sessions = [
        home.create_claude_transcript(cwd=f"/srv/app{n % 7}").prompt(f"question {n}").reply(f"answer {n}")
        for n in range(450)
    ]
    for session in sessions[::30]:
        session.fork().prompt("a fork").reply("its answer")
    cli.json("ingest")
    rows = snapshot_archive(sql)
    clear_archive(sql)
    return rows


def start_ingest():
    return psutil.Popen(["throughline", "ingest"], stdout=subprocess.DEVNULL)


def test_killed_ingest_resumes_cleanly(expected_snapshot, cli, sql):
    # The lock blocks the ingest after it writes its batches and before deduplication.
    sql.execute("SELECT pg_advisory_lock(hashtextextended('copies', 0))")
    ingest = start_ingest()
    while not sql.execute("SELECT count(*) FROM messages").fetchone()[0]:
        time.sleep(0.005)
    workers = ingest.children()
    ingest.kill()
    ingest.wait()
    sql.execute("SELECT pg_advisory_unlock_all()")

    _, alive = psutil.wait_procs(workers, timeout=3)
    assert [worker for worker in alive if worker.status() != psutil.STATUS_ZOMBIE] == []
    assert "partial" in cli("search", "question").err
    assert cli.json("ingest")["problems"] == []
    assert snapshot_archive(sql) == expected_snapshot
    assert "ingest is running" not in cli("search", "question").err


def test_concurrent_ingests_match_single_ingest(expected_snapshot, sql):
    assert [ingest.wait() for ingest in [start_ingest(), start_ingest()]] == [0, 0]
    assert snapshot_archive(sql) == expected_snapshot


def test_ingest_does_not_fork_while_a_native_thread_runs(home, cli, recwarn):
    for index in range(450):
        home.create_claude_transcript().prompt(f"question {index}")
    # This starts a thread that the threading module does not count, as BLAS and ONNX Runtime do.
    faulthandler.dump_traceback_later(3600, file=sys.__stderr__)
    try:
        assert cli.json("ingest")["messages_added"] == 450
    finally:
        faulthandler.cancel_dump_traceback_later()

    assert [str(warning.message) for warning in recwarn if "fork()" in str(warning.message)] == []
