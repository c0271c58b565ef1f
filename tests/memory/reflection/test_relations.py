import pytest

from throughline.db.caller import create_system_caller
from throughline.inference.classifier.service import Finding
from throughline.memory.reflection.relations import list_doubtful_pairs, record_model_relations

CELERY = "background jobs run on Celery"
RQ = "background jobs run on RQ"
LOGO = "the logo is teal"


@pytest.fixture
def relate(history, workspace):
    def record_relation(first, second, label):
        relation = (history.get_memory_id(first), history.get_memory_id(second), label)
        with workspace.transaction(create_system_caller("test")) as db:
            record_model_relations(db, "model stub", [relation])
        history.process_sources()

    return record_relation


@pytest.fixture
def conflict(history, stub_classifier):
    stub_classifier.labels[CELERY, RQ] = "conflict"
    history.write_statement(CELERY, "03-01")
    history.write_statement(RQ, "03-10")
    history.process_sources()


def list_doubtful_texts(workspace):
    with workspace.transaction(create_system_caller("test")) as db:
        return [(pair.earlier_text, pair.later_text) for pair in list_doubtful_pairs(db)]


def test_model_relation_overrides_local_label(history, conflict, relate):
    relate(RQ, CELERY, "compatible")

    assert history.list_conflicts() == []


def test_model_relation_between_dissimilar_memories_survives_reflection(history, relate, sql):
    history.write_statement(CELERY, "03-01")
    history.write_statement(LOGO, "03-10")
    history.process_sources()
    relate(CELERY, LOGO, "change")
    sql.execute("UPDATE memory_chunks SET reflected_in = NULL")

    history.process_sources()

    assert history.list_statuses() == [(CELERY, "superseded"), (LOGO, "active")]


def test_model_change_against_chronological_order_is_conflict(history, conflict, relate):
    relate(RQ, CELERY, "change")

    assert history.list_conflicts() == [("contradiction", "open", CELERY, RQ)]


def test_compatible_does_not_overwrite_stated_relation(history, conflict, relate):
    relate(CELERY, RQ, "change")
    relate(CELERY, RQ, "compatible")

    assert history.list_statuses() == [(CELERY, "superseded"), (RQ, "active")]


def test_verdict_overrides_model_relation(history, cli, conflict, relate):
    cli.json("conflicts", "resolve", cli.json("conflicts", "list")[0]["id"], "--keep", "both")

    relate(CELERY, RQ, "change")

    assert history.list_statuses() == [(CELERY, "active"), (RQ, "active")]


def test_model_relation_does_not_let_agent_retire_user_memory(home, history, stub_classifier, relate):
    history.write_statement(CELERY, "03-01")
    home.create_claude_transcript(at="2026-03-10T09:00Z").reply(RQ)
    stub_classifier.findings[RQ] = [Finding(RQ, RQ, "decision", 0.99)]
    history.process_sources()

    relate(CELERY, RQ, "change")

    assert history.list_conflicts() == [("contradiction", "open", CELERY, RQ)]


def test_flagged_pair_is_doubtful_until_model_labels_it(workspace, conflict, relate):
    assert list_doubtful_texts(workspace) == [(CELERY, RQ)]

    relate(CELERY, RQ, "conflict")

    assert list_doubtful_texts(workspace) == []
