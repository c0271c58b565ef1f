"""Doubtful pairs of memories, judged by the model under [models.judge]."""

import re

import pytest

from tests.support import LEDGER
from throughline.jobs.llm import judge_uncertain_pairs, list_unconsented_work

OLD, NEW, UNRELATED = "The ledger uses SQLite.", "The ledger uses Postgres.", "The ledger uses decimals."
PAIR_LINE = f"J1: earlier: {OLD} | later: {NEW}"
GROUNDS = {"subject": "the ledger", "old": "uses SQLite", "new": "uses Postgres", "replaces": True}
OPEN_CONFLICTS = [("contradiction", "open", OLD, NEW)]


def build_response(judgement):
    return {"memories": [], "judgements": {"J1": judgement}}


def list_sent_pairs(model):
    return [re.findall(r"^J\d+: .*", call.prompt, re.MULTILINE) for call in model.calls]


@pytest.fixture
def doubtful_pair(history, cli, stub_classifier, configure):
    configure("judge")
    for day, text in enumerate([OLD, NEW, UNRELATED], 1):
        history.write_statement(text, f"03-0{day}")
    stub_classifier.labels[OLD, NEW] = "conflict"
    cli.json("ingest")


def test_contradiction_with_grounds_supersedes(doubtful_pair, history, cli, model):
    model.answer = build_response(GROUNDS)

    result = cli.json("process", "--yes")

    assert (result["pairs_settled"], result["memories_superseded"]) == (1, 1)
    assert history.list_statuses() == [(OLD, "superseded"), (NEW, "active"), (UNRELATED, "active")]


@pytest.mark.parametrize(
    ("text", "expected_status"),
    [("The ledegr uses Postgres!", "superseded"), ("The cache uses Postgres.", "active")],
)
def test_edit_keeps_judged_supersession_only_for_respelling(doubtful_pair, history, cli, model, text, expected_status):
    model.answer = build_response(GROUNDS)
    cli.json("process", "--yes")
    [memory_id] = [memory["id"] for memory in history.list_memories() if memory["text"] == NEW]

    cli.json("memory", "edit", memory_id, text)

    assert history.list_statuses()[0] == (OLD, expected_status)


def test_contradiction_without_grounds_retires_nothing(doubtful_pair, history, cli, model):
    model.answer = build_response(GROUNDS | {"old": "uses Oracle"})

    assert cli.json("process", "--yes")["pairs_settled"] == 1
    assert {status for _, status in history.list_statuses()} == {"active"}


def test_contradiction_without_grounds_keeps_conflict_open(doubtful_pair, history, cli, model):
    model.answer = build_response(GROUNDS | {"old": "uses Oracle"})

    cli.json("process", "--yes")

    assert history.list_conflicts() == OPEN_CONFLICTS


def test_judge_is_charged_once_for_only_doubtful_pairs(doubtful_pair, cli, sql, model):
    model.answer = build_response("compatible")

    for _ in range(2):
        cli.json("process", "--yes")

    assert list_sent_pairs(model) == [[PAIR_LINE]]
    assert cli.json("status")["language_models"]["today"]["tokens"] == 1100


def test_pairs_await_consent_to_their_estimate(doubtful_pair, cli, workspace, model):
    model.answer = build_response("compatible")

    assert "Nothing is sent until you agree" in cli.json("process")["problems"][0]

    (estimate,) = list_unconsented_work(workspace)
    assert (estimate.purpose, estimate.calls, model.calls) == ("judge", 1, [])
    assert cli.json("process", "--yes")["pairs_settled"] == 1


def test_daily_cap_leaves_pairs_pending(doubtful_pair, cli, model, configure):
    configure("judge", extra_toml="models.daily_tokens = 10")
    model.answer = build_response("compatible")

    assert "`judge` is paused" in cli.json("process", "--yes")["problems"][0]
    assert model.calls == []

    configure("judge")
    assert cli.json("process")["pairs_settled"] == 1


def test_incomplete_response_is_retried_after_backoff(doubtful_pair, history, cli, model):
    assert "only a part" in cli.json("process", "--yes")["problems"][0]
    model.answer = build_response(GROUNDS)

    assert cli.json("process")["pairs_settled"] == 0
    assert cli.json("status")["language_models"]["models"][0]["retrying"] == 1
    assert history.list_conflicts() == OPEN_CONFLICTS
    assert cli.json("process", "--retry")["pairs_settled"] == 1


def test_failed_batch_is_retried_one_memory_at_a_time(doubtful_pair, cli, sql, stub_classifier, model):
    stub_classifier.labels[OLD, UNRELATED] = "conflict"
    cli.json("process", "--yes")
    sql.execute("UPDATE job_failures SET retry_at = now()")
    model.answer = build_response("compatible")

    cli.json("process")

    assert list(map(len, list_sent_pairs(model))) == [2, 1, 1]
    assert sql.execute("SELECT FROM job_failures").rowcount == 0


def test_leased_pairs_are_not_sent_by_second_worker(doubtful_pair, cli, workspace, model):
    def run_second_worker(_):
        model.answer = build_response("compatible")
        judge_uncertain_pairs(workspace)
        return model.answer

    model.answer = run_second_worker

    assert cli.json("process", "--yes")["pairs_settled"] == len(model.calls) == 1


def test_judgement_of_edited_memory_is_discarded(doubtful_pair, history, cli, sql, model):
    def edit_memory(_):
        model.answer = build_response("compatible")
        sql.execute("UPDATE memory_chunks SET text = %s WHERE text = %s", [f"{NEW} It is sharded.", NEW])
        return build_response("duplicates")

    model.answer = edit_memory

    cli.json("process", "--yes")

    assert {status for _, status in history.list_statuses()} == {"active"}


def test_personal_pairs_are_judged(cli, stub_classifier, model, configure):
    configure("judge")
    stub_classifier.labels[OLD, NEW] = "conflict"
    for text in (OLD, NEW):
        cli.json("remember", text, "--personal", "--project", LEDGER)
    model.answer = build_response(GROUNDS)

    assert cli.json("process", "--yes")["memories_superseded"] == 1
