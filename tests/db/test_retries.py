import pytest

from throughline.db.caller import create_system_caller
from throughline.db.retries import compute_backoff, schedule_retry, summarize_failures


@pytest.mark.parametrize(("failure_count", "expected"), [(1, 30), (2, 60), (6, 960), (7, 1800), (100_000, 1800)])
def test_compute_backoff_doubles_up_to_the_maximum(failure_count, expected):
    assert compute_backoff(failure_count, initial_seconds=30, max_seconds=1800) == expected


@pytest.fixture
def conversation_id(home, cli, sql):
    home.create_claude_transcript().prompt("Why is the import slow?")
    cli.json("ingest")
    return sql.execute("SELECT id FROM conversations").fetchone()[0]


def test_schedule_retry_parks_an_item_after_five_delays(workspace, conversation_id):
    delay_minutes = []
    with workspace.transaction(create_system_caller("test")) as db:
        for _ in range(6):
            schedule_retry(db, "extract", [conversation_id])
            delay_minutes.append(db.fetch_value("SELECT retry_at - now() FROM job_failures").total_seconds() / 60)

        assert delay_minutes[:5] == [1, 4, 16, 64, 256]
        assert summarize_failures(db, "extract").parked_count == 1


def test_forget_deletes_the_failure_reason(cli, workspace, sql, conversation_id):
    with workspace.transaction(create_system_caller("test")) as db:
        schedule_retry(db, "extract", [conversation_id], "cannot parse 'import slow'")

    cli.json("forget", "conversation", conversation_id, "--yes")

    assert sql.execute("TABLE job_failures").fetchall() == []
