from concurrent.futures import ThreadPoolExecutor
from itertools import permutations

import pytest

from tests.support import clear_archive
from throughline.inference.classifier.service import Finding
from throughline.jobs.reflection import reflect_pending
from throughline.memory.recall import compute_freshness

CELERY = "background jobs run on Celery"
CELERY_AGAIN = "Celery is our queue for background jobs"
DRAMATIQ = "drop Celery, background jobs move to Dramatiq"
BACK = "background jobs go back to Celery"
RQ = "background jobs run on RQ"


@pytest.fixture(autouse=True)
def labels(stub_classifier):
    stub_classifier.labels = {
        (CELERY, CELERY_AGAIN): "duplicate",
        (CELERY_AGAIN, CELERY): "duplicate",
        (CELERY, DRAMATIQ): "change",
        (CELERY_AGAIN, DRAMATIQ): "change",
        (CELERY, BACK): "duplicate",
        (CELERY_AGAIN, BACK): "duplicate",
        (DRAMATIQ, BACK): "change",
        (CELERY, RQ): "conflict",
        (CELERY_AGAIN, RQ): "conflict",
        (RQ, CELERY_AGAIN): "conflict",
    }


def test_change_in_another_tool_supersedes_memory(history, cli):
    history.write_statement(CELERY, "03-01")
    history.write_statement(DRAMATIQ, "03-22", "codex")

    history.process_sources()

    assert history.list_statuses() == [(CELERY, "superseded"), (DRAMATIQ, "active")]
    assert history.list_conflicts() == [("supersession", "noted", CELERY, DRAMATIQ)]
    [recalled] = cli.json("recall", CELERY)["memories"]
    assert (recalled["text"], recalled["note"]) == (DRAMATIQ, f"replaced “{CELERY}” on 2026-03-22 in codex")
    assert [memory["text"] for memory in cli.json("memory", "history", history.get_memory_id(CELERY))] == [
        CELERY,
        DRAMATIQ,
    ]


def test_recall_as_of_is_independent_of_known_at(history, sql):
    history.write_statement(CELERY, "03-01")
    history.process_sources()
    between = sql.execute("SELECT clock_timestamp()").fetchone()[0].isoformat()
    history.write_statement(DRAMATIQ, "03-22")
    history.process_sources()

    assert history.recall_texts("job queue", "--as-of", "2026-02-01") == []
    assert history.recall_texts("background jobs", "--as-of", "2026-03-01") == [CELERY]
    assert history.recall_texts("background jobs", "--as-of", "2026-03-22") == [DRAMATIQ]
    assert history.recall_texts("background jobs", "--known-at", between) == [CELERY]
    assert history.recall_texts("background jobs", "--known-at", "2026-04-01") == []


def test_duplicates_merge_with_all_evidence(history):
    for day in range(10, 20):
        history.write_statement(CELERY if day % 2 else CELERY_AGAIN, f"03-{day}")

    history.process_sources()

    [memory] = history.list_memories("active")
    assert (memory["said_at"][:10], memory["last_said_at"][:10], len(memory["evidence"])) == (
        "2026-03-10",
        "2026-03-19",
        10,
    )


def test_negation_is_not_merged_despite_duplicate_label(history, stub_classifier):
    stub_classifier.labels["use the cache", "do not use the cache"] = "duplicate"
    history.write_statement("use the cache", "03-01")
    history.write_statement("do not use the cache", "03-02")

    history.process_sources()

    assert history.list_conflicts() == [("contradiction", "open", "use the cache", "do not use the cache")]


def test_reverted_decision_is_independent_of_ingest_order(history, sql):
    sessions = [
        history.write_statement(CELERY, "03-01"),
        history.write_statement(DRAMATIQ, "03-10", "codex"),
        history.write_statement(BACK, "03-20"),
    ]
    for order in permutations(sessions):
        clear_archive(sql)
        for session in order:
            history.process_sources(session.path)

        assert history.list_statuses() == [(CELERY, "superseded"), (DRAMATIQ, "superseded"), (BACK, "active")]
        assert [kind for kind, *_ in history.list_conflicts()] == ["supersession"] * 2


def test_recall_returns_contradicting_memories_newest_first(history):
    history.write_statement(CELERY, "03-01")
    history.write_statement(RQ, "03-10", "codex")

    assert history.process_sources()["conflicts_opened"] == 1

    earlier, later = history.list_memories("active")
    assert (earlier["disputed_by"], later["disputed_by"]) == ([later["id"]], [earlier["id"]])
    assert history.recall_texts("Celery") == [RQ, CELERY]


def test_agent_memory_does_not_supersede_user_memory(history, home, stub_classifier):
    history.write_statement(CELERY, "03-01")
    home.create_claude_transcript(at="2026-03-10T09:00Z").reply(DRAMATIQ)
    stub_classifier.findings[DRAMATIQ] = [Finding(DRAMATIQ, DRAMATIQ, "decision", 0.99)]

    history.process_sources()

    assert history.list_conflicts() == [("contradiction", "open", CELERY, DRAMATIQ)]
    assert history.recall_texts("background jobs") == [CELERY, DRAMATIQ]


def test_reflection_does_not_compare_across_projects(history, stub_classifier):
    history.write_statement(CELERY, "03-01", cwd="/srv/north/api")
    history.write_statement(DRAMATIQ, "03-10", cwd="/srv/south/api")

    history.process_sources()

    assert (stub_classifier.judged, len(history.list_memories("active"))) == ([], 2)


def test_project_change_recomputes_statuses(history, cli):
    history.write_statement(CELERY, "03-01")
    change = history.write_statement(DRAMATIQ, "03-10", "codex")
    history.write_statement("the logo is teal", "03-11", cwd="/srv/other")
    history.process_sources()

    cli.json("projects", "reassign", change.native_id, "other")
    assert (len(history.list_memories("active")), history.list_conflicts()) == (3, [])

    cli.json("projects", "merge", "other", "ledger")
    assert history.list_statuses()[:2] == [(CELERY, "superseded"), (DRAMATIQ, "active")]


@pytest.mark.parametrize(("keep", "active"), [("later", [RQ]), ("earlier", [CELERY]), ("both", [CELERY, RQ])])
def test_verdict_resolves_conflict_until_undone(history, cli, keep, active):
    history.write_statement(CELERY, "03-05")
    history.write_statement(RQ, "03-10", "codex")
    history.process_sources()
    [conflict] = cli.json("conflicts", "list")

    resolved = cli.json("conflicts", "resolve", conflict["id"], "--keep", keep, "--note", "checked")

    assert (resolved["state"], resolved["verdict"]["actor"], resolved["verdict"]["note"]) == (
        "resolved",
        "cli",
        "checked",
    )
    assert "verdict already" in cli.error("conflicts", "resolve", conflict["id"], "--keep", "both")
    assert [entry["actor"] for entry in cli.json("audit") if entry["entity"] == "verdict"] == ["cli"]
    history.write_statement(CELERY, "03-01")
    history.write_statement(RQ, "03-12")
    history.process_sources()
    assert ([memory["text"] for memory in history.list_memories("active")], history.list_conflicts()) == (active, [])

    cli.json("conflicts", "undo", conflict["id"])
    assert history.list_conflicts() == [("contradiction", "open", CELERY, RQ)]


def test_user_can_override_reflection(history, cli):
    history.write_statement(CELERY, "03-01")
    history.write_statement(DRAMATIQ, "03-10", "codex")
    history.process_sources()
    cli.json("conflicts", "resolve", cli.json("conflicts", "list")[0]["id"], "--keep", "earlier")
    assert history.list_statuses() == [(CELERY, "active"), (DRAMATIQ, "superseded")]

    history.write_statement(CELERY_AGAIN, "03-02")
    history.process_sources()
    assert cli.json("memory", "undo", history.get_memory_id(CELERY_AGAIN))["status"] != "merged"


def test_drift_is_detected_for_memory_from_unused_tool(history):
    beat = "Celery beat schedules the nightly background jobs"
    history.write_statement(CELERY, "03-01")
    history.write_statement(beat, "03-02")
    history.write_statement(DRAMATIQ, "05-01", "codex")

    history.process_sources()

    assert ("drift", "noted", beat, DRAMATIQ) in history.list_conflicts()
    history.write_statement("the logo is teal", "05-02")
    history.process_sources()
    assert [kind for kind, *_ in history.list_conflicts()] == ["supersession"]


def test_expiry_reactivates_superseded_memory(history, stub_classifier):
    stopgap = "background jobs move to cron until Friday"
    stub_classifier.labels[CELERY, stopgap] = "change"
    history.write_statement(CELERY, "01-01")
    history.write_statement(stopgap, "03-02")

    history.process_sources()

    assert history.list_statuses() == [(CELERY, "active"), (stopgap, "stale")]
    assert stopgap in history.recall_texts("cron jobs", "--as-of", "2026-03-04")
    assert compute_freshness(0) == 1 and compute_freshness(90) - compute_freshness(10_000) == pytest.approx(
        (1 - compute_freshness(10_000)) / 2
    )


def test_two_passes_label_linear_number_of_pairs_once(history, stub_classifier, workspace, sql):
    for number in range(40):
        history.write_statement(f"worker {number} of the background jobs has its own queue", "03-01")
    history.process_sources()
    assert 40 < len(stub_classifier.judged) <= 6 * 40
    sql.execute("DELETE FROM judgements")
    stub_classifier.judged.clear()

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(reflect_pending, [workspace] * 2))
    history.process_sources()

    assert len(stub_classifier.judged) == len(set(stub_classifier.judged)) > 40


def test_dry_run_reports_changes_without_storing_them(history, cli, sql):
    history.write_statement(CELERY, "03-01")
    history.write_statement(DRAMATIQ, "03-10")
    history.process_sources()
    sql.execute("DELETE FROM judgements")
    sql.execute("UPDATE memory_chunks SET status = 'active', superseded_by = NULL, ended_at = NULL")
    audited = len(cli.json("audit"))

    [change] = cli.json("reflect", "--dry-run")["changes"]

    assert (change["text"], change["becomes"]) == (CELERY, "superseded")
    assert (len(history.list_memories("active")), len(cli.json("audit"))) == (2, audited)
    assert cli.json("reflect")["superseded"] == 1


def test_reflection_without_embedder_matches_by_terms(history, home):
    home.write_settings('[embedding]\nprovider = "none"')
    history.write_statement(CELERY, "03-01")
    history.write_statement(DRAMATIQ, "03-10")

    history.process_sources()

    assert history.recall_texts("what runs background jobs?") == [DRAMATIQ]
