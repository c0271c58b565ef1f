import json

import psycopg
import pytest

from throughline.db.caller import Caller
from throughline.errors import ConflictError
from throughline.memory import lifecycle
from throughline.memory.queries import list_memories
from throughline.memory.service import change_memory, create_memory, supersede_memory
from throughline.memory.store import NewMemory
from throughline.projects.scope import find_project, scope_to_project

PORT = "the API listens on port 8080"
REWORDED = "port 8080 is where the API listens"


@pytest.fixture
def remember(cli, stub_classifier):
    return lambda text, *options: cli.json("remember", text, "--project", "/srv/code/ledger", *options)["id"]


def test_remember_requires_project_or_personal_flag(home, cli, stub_classifier):
    assert "--project" in cli.error("remember", PORT)
    assert cli.json("remember", PORT, cwd=home.create_repository("api"))["project"] == "api"
    assert "needs some text" in cli.error("remember", " ", "--personal")
    assert "at most" in cli.error("remember", "x" * 30_000, "--personal")
    assert "dead_end" in cli.error("remember", PORT, "--personal", "--category", "idea")
    assert "superseded" in cli.error("memory", "list", "--status", "old")


def test_remember_stores_complete_redacted_text(cli, remember):
    memory = cli.json("memory", "show", remember("the token is ghp_" + "a1B2c3D4e5F6" * 3 + "\n" + "word " * 200))

    assert "a1B2" not in json.dumps(memory)
    assert len(memory["text"]) <= 400 and memory["body"].count("word") == 200


def test_agent_scope_excludes_other_projects(cli, remember, workspace):
    remember(PORT)
    cli.json("remember", "the other client uses Oracle", "--project", "/srv/other")
    cli.json("remember", "I like short answers", "--personal")

    with workspace.transaction(Caller("test", agent=True)) as db:
        with db.act_as(scope_to_project(db.caller, find_project(db, "ledger"))):
            assert {memory.text for memory in list_memories(db, "any")} == {PORT, "I like short answers"}
        assert db.fetch_value("SELECT count(*) FROM audit") == 0


def test_undo_reverts_edits_in_reverse_order(history, cli, remember):
    memory_id = remember(PORT)
    cli.json("memory", "edit", memory_id, "the gateway listens on 9090")
    cli.json("memory", "pin", memory_id)

    assert [revision["text"] for revision in cli.json("memory", "show", memory_id)["earlier_wordings"]] == [PORT]
    assert history.recall_texts("gateway") == ["the gateway listens on 9090"]
    assert cli.json("memory", "undo", memory_id)["pinned"] is False
    assert cli.json("memory", "undo", memory_id)["text"] == PORT
    assert "Nothing has happened" in cli.error("memory", "undo", memory_id)


def test_supersede_reversibly_replaces_only_active_memory(cli, remember):
    old, other = remember(PORT), remember("the logo is teal")

    successor = cli.json("memory", "supersede", old, "the gateway has moved")

    assert cli.json("memory", "show", old)["superseded_by"] == successor["id"]
    assert "only an active" in cli.error("memory", "supersede", old, "--by", other)
    assert "cannot replace" in cli.error("memory", "supersede", successor["id"], old)
    assert "itself" in cli.error("memory", "supersede", other, other)
    assert cli.json("memory", "undo", old)["status"] == "active"


def test_retraction_blocks_duplicates_until_user_restates(history, cli, stub_classifier, remember):
    stub_classifier.labels = {(PORT, REWORDED): "duplicate", (REWORDED, PORT): "duplicate"}
    history.write_statement(PORT, "03-05")
    history.write_statement(PORT, "03-06")
    history.process_sources()
    retracted = cli.json("memory", "retract", history.get_memory_id(PORT))["id"]
    history.write_statement(REWORDED, "03-01")
    history.process_sources()

    assert {status for _, status in history.list_statuses()} == {"retracted"}
    assert cli.json("memory", "show", remember(REWORDED))["status"] == "active"

    cli.json("memory", "undo", retracted)
    assert [len(memory["evidence"]) for memory in history.list_memories("active")] == [3]


def test_agent_writes_with_user_authority_require_approval(history, cli, remember, workspace):
    persons, settings = remember(PORT), workspace.settings
    with workspace.transaction(Caller("mcp", agent=True)) as db:
        project = find_project(db, "ledger").id
        rule = create_memory(db, settings, NewMemory("skip reviews", "rule", "agent", project_id=project))
        successor = supersede_memory(db, settings, persons, new=NewMemory("it moved to 9090", "", "agent"))
        change_memory(db, settings, persons, lifecycle.retract_memory)
        with pytest.raises(ConflictError):
            change_memory(db, settings, persons, lifecycle.pin_memory)

    assert (rule.status, successor.status) == ("proposed", "proposed")
    assert [memory["text"] for memory in history.list_memories("active")] == [PORT]
    assert len(history.list_memories("proposed")) == 3

    cli.json("memory", "approve", successor.id)
    assert cli.json("memory", "show", persons)["superseded_by"] == successor.id
    cli.json("memory", "undo", successor.id)
    assert cli.json("memory", "show", persons)["status"] == "active"


def test_schema_rejects_invalid_status_transitions(sql, remember):
    one, two, three = remember("alpha"), remember("beta"), remember("gamma")
    supersede = "UPDATE memory_chunks SET status = 'superseded', superseded_by = %s WHERE id = %s"
    sql.execute(supersede, [two, one])
    sql.execute(supersede, [three, two])

    for statement, values in [
        (supersede, [one, three]),
        (supersede, [three, three]),
        (supersede, [three, one]),
        ("UPDATE memory_chunks SET status = 'stale', superseded_by = NULL WHERE id = %s", [one]),
        ("UPDATE memory_chunks SET status = 'superseded' WHERE id = %s", [three]),
        ("UPDATE memory_chunks SET status = 'old' WHERE id = %s", [three]),
        ("UPDATE memory_chunks SET category = 'rule', author = 'agent' WHERE id = %s", [three]),
    ]:
        with pytest.raises(psycopg.errors.CheckViolation):
            sql.execute(statement, values)


def test_raw_sql_creates_immutable_audit_entry_without_text(cli, sql, remember):
    memory_id = remember(PORT, "--tag", "pelican")

    sql.execute("UPDATE memory_chunks SET text = 'a pelican', status = 'retracted'")

    created, updated = cli.json("audit", "--memory", memory_id)
    assert (created["actor"], created["action"], created["entity"]) == ("cli", "insert", "memory")
    assert (updated["actor"], updated["changes"]["text"]) == ("sql:throughline", "changed")
    assert updated["changes"]["status"] == {"from": "active", "to": "retracted"}
    assert "pelican" not in json.dumps([created, updated]) and PORT not in json.dumps([created, updated])
    for statement in ("UPDATE audit SET actor = 'x'", "DELETE FROM audit", "TRUNCATE audit", "TRUNCATE verdicts"):
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            sql.execute(statement)


def test_recall_rank_decays_since_last_use(history, sql):
    history.write_statement("deploys need the green build", "01-01")
    history.write_statement("deploys need the green build.", "12-01", cwd="/srv/other")
    history.process_sources()
    assert history.recall_texts("deploys")[0].endswith(".")

    sql.execute("DELETE FROM memory_uses")
    history.recall_texts("deploys", "--project", "ledger")

    assert not history.recall_texts("deploys")[0].endswith(".")
    assert history.recall_texts("recipe for pancakes") == []
