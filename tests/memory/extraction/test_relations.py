"""Relations between submitted and existing memories, and judgements of pairs."""

import pytest

from tests.fixtures.extractor import PROMPT, TEXT, build_memory

GROUNDS = {"subject": "the ledger", "old": "stored in SQLite", "new": "uses Postgres"}


@pytest.mark.parametrize(
    ("relation", "expected_statuses", "expected_conflict_count"),
    [
        ({"contradicts": {"M1": GROUNDS | {"replaces": True}}}, {"superseded", "active"}, 0),
        ({"duplicates": ["M1"]}, {"active", "merged"}, 0),
        ({"contradicts": {"M1": GROUNDS}}, {"active"}, 1),
    ],
)
def test_relation_to_existing_memory_is_applied(
    home, history, extractor, relation, expected_statuses, expected_conflict_count
):
    home.create_claude_transcript(at="2026-03-01T09:00Z").prompt("the ledger is stored in SQLite")
    extractor.submit_memories(build_memory("The ledger is stored in SQLite.", {"U1": "ledger is stored in SQLite"}))
    home.create_claude_transcript(at="2026-03-09T09:00Z").prompt(PROMPT)
    batch = extractor.lease_batch()
    assert "M1: The ledger is stored in SQLite." in batch["prompt"]

    extractor.submit_memories(build_memory(**relation), batch=batch)
    history.process_sources()

    assert {status for _, status in history.list_statuses()} == expected_statuses
    assert len(history.list_conflicts()) == expected_conflict_count


def test_invalid_contradiction_can_be_corrected(home, history, extractor):
    home.create_claude_transcript(at="2026-03-01T09:00Z").prompt("the ledger is stored in SQLite")
    extractor.submit_memories(build_memory("The ledger is stored in SQLite.", {"U1": "ledger is stored in SQLite"}))
    home.create_claude_transcript(at="2026-03-09T09:00Z").prompt(PROMPT)
    batch = extractor.lease_batch()

    result = extractor.send_response(
        batch, {"memories": [build_memory(contradicts={"M1": GROUNDS | {"subject": "queue"}})]}
    )

    assert "both texts" in result.err and len(history.list_memories()) == 1
    assert extractor.submit_memories(build_memory(contradicts={"M1": GROUNDS}), batch=batch)["accepted_count"] == 1


@pytest.fixture
def pair_batch(history, extractor, stub_classifier):
    earlier, later = "The ledger is stored in SQLite.", TEXT
    stub_classifier.labels[earlier, later] = "conflict"
    history.write_statement(earlier, "03-01")
    history.write_statement(later, "03-02")
    history.process_sources()
    extractor.submit_memories()
    batch = extractor.lease_batch()
    assert history.list_conflicts() and f"J1: earlier: {earlier} | later: {later}" in batch["prompt"]
    return batch


@pytest.mark.parametrize(
    ("judgement", "expected_statuses"),
    [("compatible", {"active"}), (GROUNDS | {"replaces": True}, {"active", "superseded"})],
)
def test_judgement_resolves_doubtful_pair(history, extractor, pair_batch, judgement, expected_statuses):
    extractor.submit_memories(batch=pair_batch, judgements={"J1": judgement})

    assert ({status for _, status in history.list_statuses()}, history.list_conflicts()) == (expected_statuses, [])
    assert extractor.lease_batch()["batch_id"] is None


def test_pair_batch_requires_every_judgement(extractor, pair_batch):
    assert "no judgement for J1" in extractor.send_response(pair_batch, {"memories": []}).err


def test_leased_pairs_are_not_leased_again(extractor, pair_batch):
    assert extractor.lease_batch()["batch_id"] is None


def test_repeated_order_becomes_preference(home, history, extractor):
    order = build_memory("Open the pull request as a draft.", {"U1": "as a draft"}, category="preference")
    home.create_claude_transcript(at="2026-03-01T09:00Z").prompt("open this pull request as a draft")
    extractor.submit_memories(order | {"once": True})
    assert history.list_statuses() == [(order["text"], "proposed")]
    home.create_claude_transcript(at="2026-03-09T09:00Z").prompt("pull request please, as a draft")

    extractor.submit_memories(order | {"duplicates": ["M1"]})

    (memory,) = history.list_memories()
    assert (memory["status"], len({evidence["conversation_id"] for evidence in memory["evidence"]})) == ("active", 2)
