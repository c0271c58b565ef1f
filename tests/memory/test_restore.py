"""Undoing and restoring supersessions, inherited pins, and edited end dates."""

from datetime import UTC, datetime, timedelta

import pytest

from throughline.memory.expiry import parse_expiry

CELERY = "background jobs run on Celery"
DRAMATIQ = "background jobs move from Celery to Dramatiq"
HUEY = "background jobs move to Huey"


@pytest.fixture
def celery_id(history, stub_classifier):
    stub_classifier.labels = dict.fromkeys([(CELERY, DRAMATIQ), (CELERY, HUEY), (DRAMATIQ, HUEY)], "change")
    history.write_statement(CELERY, "03-01")
    history.process_sources()
    return history.get_memory_id(CELERY)


def add_memory(history, text, day):
    history.write_statement(text, day, "codex")
    history.process_sources()
    return history.get_memory_id(text)


def list_pinned_texts(history):
    return sorted(memory["text"] for memory in history.list_memories("active") if memory["pinned"])


@pytest.mark.parametrize("command", ["undo", "restore"])
def test_undone_supersession_is_open_conflict(history, cli, celery_id, command):
    successor_id = add_memory(history, DRAMATIQ, "03-10")

    restored = cli.json("memory", command, celery_id)

    assert (restored["status"], restored["disputed_by"]) == ("active", [successor_id])
    assert [(row["state"], row["verdict"]) for row in cli.json("conflicts", "list")] == [("open", None)]


def test_undone_manual_supersession_is_open_conflict(cli, celery_id):
    successor = cli.json("memory", "supersede", celery_id, "cron does the work")

    assert cli.json("memory", "undo", celery_id)["disputed_by"] == [successor["id"]]


def test_undone_supersession_reopens_when_verdict_is_withdrawn(history, cli, celery_id):
    add_memory(history, DRAMATIQ, "03-10")
    cli.json("memory", "undo", celery_id)
    [conflict] = cli.json("conflicts", "list")
    cli.json("conflicts", "resolve", conflict["id"], "--keep", "later")

    cli.json("conflicts", "undo", conflict["id"])

    assert history.list_conflicts() == [("contradiction", "open", CELERY, DRAMATIQ)]


def test_restored_memory_conflicts_with_final_successor(history, cli, celery_id):
    add_memory(history, DRAMATIQ, "03-10")
    add_memory(history, HUEY, "03-20")

    cli.json("memory", "restore", celery_id)

    assert history.list_conflicts() == [("contradiction", "open", CELERY, HUEY)]


def test_restore_keeps_edit_of_superseded_memory(cli, celery_id):
    cli.json("memory", "supersede", celery_id, HUEY)
    cli.json("memory", "edit", celery_id, "nightly jobs run on Celery")

    restored = cli.json("memory", "restore", celery_id)

    assert (restored["status"], restored["text"]) == ("active", "nightly jobs run on Celery")


def test_restore_keeps_edit_of_retracted_memory(cli, celery_id):
    cli.json("memory", "retract", celery_id)
    cli.json("memory", "edit", celery_id, "nightly jobs run on Celery")

    restored = cli.json("memory", "restore", celery_id)

    assert (restored["status"], restored["text"]) == ("active", "nightly jobs run on Celery")


def test_restore_rejects_active_memory(cli, celery_id):
    assert "nothing to restore" in cli.error("memory", "restore", celery_id)


def test_recall_dates_replacement_by_verdict_that_kept_earlier(history, cli, celery_id):
    add_memory(history, DRAMATIQ, "03-10")
    [conflict] = cli.json("conflicts", "list")

    verdict = cli.json("conflicts", "resolve", conflict["id"], "--keep", "earlier")["verdict"]

    [memory] = cli.json("recall", CELERY)["memories"]
    assert memory["note"] == f"kept over “{DRAMATIQ}” on {verdict['at'][:10]}"


@pytest.mark.parametrize("offset", [timedelta(hours=8), timedelta(hours=5.5), timedelta(minutes=3)])
def test_memory_with_future_timestamp_is_superseded(home, history, stub_classifier, offset):
    stub_classifier.labels[CELERY, DRAMATIQ] = "change"
    home.create_claude_transcript(at=datetime.now(UTC) + offset).prompt(f"Remember this: {CELERY}")
    history.process_sources()

    history.cli.json("remember", DRAMATIQ, "--project", "ledger")

    assert history.list_statuses() == [(CELERY, "superseded"), (DRAMATIQ, "active")]


def test_final_successor_inherits_pin(history, cli, celery_id):
    cli.json("memory", "pin", celery_id)
    history.write_statement(DRAMATIQ, "03-10")

    add_memory(history, HUEY, "03-20")

    assert list_pinned_texts(history) == [HUEY]


def test_manual_successor_inherits_pin(cli, celery_id):
    cli.json("memory", "pin", celery_id)

    assert cli.json("memory", "supersede", celery_id, "cron does the work")["pinned"]


def test_undone_supersession_withdraws_inherited_pin(history, cli, celery_id):
    cli.json("memory", "pin", celery_id)
    add_memory(history, DRAMATIQ, "03-10")

    cli.json("memory", "undo", celery_id)

    assert list_pinned_texts(history) == [CELERY]


def test_unpinned_successor_stays_unpinned(history, cli, celery_id):
    cli.json("memory", "pin", celery_id)
    cli.json("memory", "pin", add_memory(history, DRAMATIQ, "03-10"), "--off")

    add_memory(history, HUEY, "03-20")

    assert list_pinned_texts(history) == []


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("deploys are frozen until 2099-05-04", ("active", "2099-05-05")),
        ("deploys are frozen", ("active", "")),
        ("all deploys are frozen until Friday", ("stale", "2026-03-07")),
    ],
)
def test_edit_recomputes_changed_end_date(history, cli, stub_classifier, text, expected):
    memory_id = add_memory(history, "deploys are frozen until Friday", "03-02")

    edited = cli.json("memory", "edit", memory_id, text)

    assert (edited["status"], (edited["expires_at"] or "")[:10]) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Never release until Jan has signed off", None),
        ("Hold the merge until April approves it", None),
        ("Wait until May and Tom agree", None),
        ("Wait until June's review", None),
        ("Do not deploy until Friday's build passes", None),
        ("Stay on v1 until the March release is out", None),
        ("Frozen until May.", "2026-06-01"),
        ("Frozen until June because of the audit", "2026-07-01"),
        ("Until the end of May we are frozen", "2026-06-01"),
        ("Until May 4 we are frozen", "2026-05-05"),
    ],
)
def test_parse_expiry_ignores_conditions(text, expected):
    expiry = parse_expiry(text, datetime(2026, 3, 2, 9, tzinfo=UTC))

    assert (expiry and expiry.date().isoformat()) == expected
