import pytest

from throughline.inference.classifier.service import Finding
from throughline.memory.extraction import reconciliation

NOISE = "Nothing left to do."
RULE = "Always indent Python files with tabs."


@pytest.fixture
def set_finding(stub_classifier):
    def set_confidence(text, confidence):
        stub_classifier.findings[text] = [Finding(text, text, "decision", confidence)] if confidence else []

    return set_confidence


@pytest.fixture
def upgrade_classifier(history, sql):
    def process_with_new_version():
        sql.execute("""UPDATE workspace_state SET value = '"local-0"' WHERE name = 'classifier version'""")
        history.process_sources()

    return process_with_new_version


def test_upgrade_records_demotion_of_memory_that_is_no_longer_found(
    history, home, sql, set_finding, upgrade_classifier
):
    home.create_claude_transcript().prompt(NOISE)
    set_finding(NOISE, 0.9)
    history.process_sources()
    set_finding(NOISE, 0)

    upgrade_classifier()

    [memory] = history.list_memories()
    assert (memory["status"], memory["confidence"]) == ("proposed", 0)
    query = "SELECT actor FROM audit WHERE entity_id = %s AND action = 'update' AND changes ? 'status'"
    assert sql.execute(query, [memory["id"]]).fetchall() == [("extraction",)]


def test_upgrade_deletes_proposal_that_is_no_longer_found(history, home, set_finding, upgrade_classifier):
    home.create_claude_transcript().prompt(NOISE)
    set_finding(NOISE, 0.3)
    history.process_sources()
    set_finding(NOISE, 0)

    upgrade_classifier()

    assert history.list_memories() == []


@pytest.mark.parametrize("old_confidence", [0, 0.3, 0.9])
def test_upgrade_activates_statement_that_new_classifier_finds(
    history, home, set_finding, upgrade_classifier, old_confidence
):
    home.create_claude_transcript().prompt(RULE)
    set_finding(RULE, old_confidence)
    history.process_sources()
    set_finding(RULE, 0.95)

    upgrade_classifier()

    assert history.list_statuses() == [(RULE, "active")]


@pytest.mark.parametrize(
    ("confidence", "action"), [(0.3, ["approve"]), (0.9, ["pin"]), (0.9, ["edit", "--text", "Nothing is left."])]
)
def test_upgrade_keeps_memory_that_user_touched(
    history, home, cli, set_finding, upgrade_classifier, confidence, action
):
    home.create_claude_transcript().prompt(NOISE)
    set_finding(NOISE, confidence)
    history.process_sources()
    cli.json("memory", action[0], history.get_memory_id(NOISE), *action[1:])
    set_finding(NOISE, 0)

    upgrade_classifier()

    assert [status for _, status in history.list_statuses()] == ["active"]


def test_upgrade_keeps_explicit_request(history, upgrade_classifier):
    history.write_statement(NOISE, "03-01")
    history.process_sources()

    upgrade_classifier()

    assert history.list_statuses() == [(NOISE, "active")]


def test_upgrade_does_not_restore_retracted_statement_with_other_boundaries(
    history, home, cli, stub_classifier, upgrade_classifier
):
    prompt = f"{RULE} Thanks."
    home.create_claude_transcript().prompt(prompt)
    stub_classifier.findings[prompt] = [Finding(prompt, prompt, "rule", 0.9)]
    history.process_sources()
    cli.json("memory", "retract", history.get_memory_id(prompt))
    stub_classifier.findings[prompt] = [Finding(RULE, RULE, "rule", 0.9)]

    upgrade_classifier()

    assert history.list_statuses() == [(prompt, "retracted")]


def test_review_queue_keeps_most_confident_proposals_in_order(history, home, cli, set_finding, monkeypatch):
    monkeypatch.setattr(reconciliation, "MAX_PROPOSAL_COUNT", 2)
    transcript = home.create_claude_transcript()
    for text, confidence in {"The first.": 0.45, "The second.": 0.3, "The third.": 0.4}.items():
        transcript.prompt(text)
        set_finding(text, confidence)

    history.process_sources()

    proposals = cli.json("memory", "list", "--status", "proposed")
    assert [memory["text"] for memory in proposals] == ["The first.", "The third."]
