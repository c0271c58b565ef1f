"""Memory changes made on a client are applied on the server."""

import json

import pytest

from tests.support import find_tables_containing
from throughline.inference.classifier.service import Finding
from throughline.sync.client import push as sync_push

WRONG, MINE = "The ledger rounds every amount down", "Replies should be in British English"
SECRET = "The client is about to be bought by Initech"
MYSQL, SQLITE = "The ledger is kept in MySQL", "The ledger is kept in SQLite"


def write_claims(stub_classifier, laptop, *claims):
    """Write one conversation in which the classifier finds each of `claims`."""
    transcript = laptop.write_prompt("Good morning")
    for claim in claims:
        stub_classifier.findings[claim] = [Finding(claim, claim, "decision", 0.9)]
        transcript.prompt(claim)
    return transcript


def list_memory_texts(member):
    return {memory["text"] for memory in member.request_json("GET /api/memories")}


def test_memory_changes_apply_before_server_extracts_different_quotes(
    laptop, team, cli, stub_classifier, sql, monkeypatch
):
    (ana, ben), ana_laptop = team, laptop()
    stub_classifier.labels[MYSQL, SQLITE] = "conflict"
    write_claims(stub_classifier, ana_laptop, WRONG, MINE, SECRET, MYSQL)
    stub_classifier.findings[SQLITE] = [Finding(SQLITE, SQLITE, "decision", 0.9)]
    ana_laptop.write_prompt(SQLITE, "03-09", "codex")
    ids = ana_laptop.process_sources()
    ana_laptop.json("memory", "retract", ids[WRONG])
    ana_laptop.json("memory", "edit", ids[MINE], "--personal")
    ana_laptop.json("forget", "memory", ids[SECRET], "--yes")
    [conflict] = ana_laptop.json("conflicts", "list")
    ana_laptop.json("conflicts", "resolve", conflict["id"], "--keep", "earlier")
    ana_laptop.json("remember", "Deploys happen on Tuesdays")
    ana_laptop.connect("ana")
    for claim in (WRONG, MINE):
        stub_classifier.findings[claim] = [Finding(claim[4:], claim[4:], "decision", 0.9)]
    post, seen = sync_push.post_request, set()

    def post_then_process(*request):
        receipt = post(*request)
        assert cli.json("process")["problems"] == []
        seen.update(list_memory_texts(ben))
        return receipt

    monkeypatch.setattr(sync_push, "_UPLOAD_BYTES", 1)
    monkeypatch.setattr(sync_push, "post_request", post_then_process)
    ana_laptop.json("push")

    assert seen == {MYSQL, SQLITE, "Deploys happen on Tuesdays"}
    assert list_memory_texts(ben) == {MYSQL, "Deploys happen on Tuesdays"}
    assert list_memory_texts(ana) == list_memory_texts(ben) | {MINE}
    assert ben.request_json("GET /api/conflicts") == find_tables_containing(sql, "Initech") == []
    assert ana_laptop("push").out.startswith("Nothing to push")


def test_push_of_later_changes_preserves_server_edits(laptop, team, cli, stub_classifier):
    (ana, ben), ana_laptop = team, laptop()
    stub_classifier.labels[MYSQL, SQLITE] = "conflict"
    write_claims(stub_classifier, ana_laptop, WRONG, MINE, MYSQL)
    stub_classifier.findings[SQLITE] = [Finding(SQLITE, SQLITE, "decision", 0.9)]
    ana_laptop.write_prompt(SQLITE, "03-09", "codex")
    ids = ana_laptop.process_sources()
    ana_laptop.connect("ana")
    ana_laptop.json("push")
    cli.json("process")
    assert list_memory_texts(ben) == {WRONG, MINE, MYSQL, SQLITE}

    [conflict] = ana_laptop.json("conflicts", "list")
    ana_laptop.json("conflicts", "resolve", conflict["id"], "--keep", "later")
    ana_laptop.json("memory", "retract", ids[WRONG])
    ana.request_json(f"POST /api/memories/{ids[MINE]}/retract")
    ana_laptop.json("memory", "pin", ids[MINE])
    ana_laptop.json("push")
    assert list_memory_texts(ben) == {SQLITE}
    assert ana.request_json(f"GET /api/memories/{ids[MINE]}")["pinned"]

    ana_laptop.json("conflicts", "undo", conflict["id"])
    ana_laptop.json("memory", "undo", ids[WRONG])
    ana_laptop.json("memory", "edit", ids[WRONG], "--text", "The ledger rounds half to even")
    ana_laptop.json("push")
    assert list_memory_texts(ben) == {MYSQL, SQLITE, "The ledger rounds half to even"}


def test_forgotten_data_stays_erased_after_push_from_another_client(laptop, team, cli, stub_classifier, sql):
    (ana, _), first, second = team, laptop(), laptop()
    retained, dropped = write_claims(stub_classifier, first, SECRET), write_claims(stub_classifier, first, MYSQL)
    dropped.fork().prompt("Carry on in a fork")
    first.json("remember", "Deploys happen on Tuesdays")
    ids = first.process_sources()
    first.connect("ana")
    first.json("push")
    stub_classifier.findings[SECRET] = [Finding(SECRET[4:], SECRET[4:], "fact", 0.9)]
    cli.json("process")
    assert list_memory_texts(ana) == {SECRET[4:], MYSQL, "Deploys happen on Tuesdays"}

    first.json("forget", "memory", ids[SECRET], "--yes")
    first.json("forget", "conversation", dropped.native_id, "--yes")
    first.json("push")
    second.json("ingest", retained.path.parent)
    second.connect("ana", "--project", first.cwd)
    assert second.json("push")["conversations"] == 3
    cli.json("process")

    assert find_tables_containing(sql, "Initech") == find_tables_containing(sql, "MySQL") == []
    assert len(ana.request_json("GET /api/conversations")) == 2

    first.json("forget", "project", "ledger", "--yes")
    first.json("push")
    assert ana.request_json("GET /api/conversations") == find_tables_containing(sql, "Tuesdays") == []


def test_personal_memory_of_unselected_project_is_pushed_without_conversation(laptop, team, sql):
    (ana, ben), ana_laptop = team, laptop()
    other = ana_laptop.home.create_repository("other", "https://example.com/other/app")
    ana_laptop.write_prompt(f"Remember this for all projects: {MINE}", cwd=other).prompt(f"Remember this: {SECRET}")
    ana_laptop.process_sources()
    ana_laptop.connect("ana")

    ana_laptop.json("push")

    [memory] = ana.request_json("GET /api/memories")
    assert (memory["text"], memory["personal"], memory["project"], memory["evidence"]) == (MINE, True, None, [])
    assert list_memory_texts(ben) == set()
    assert find_tables_containing(sql, "Initech") == find_tables_containing(sql, "other/app") == []


@pytest.fixture
def personal_laptop(laptop, team):
    """Ana's machine, which has pushed the personal memory `MINE` from the unselected project `app`."""
    machine = laptop()
    other = machine.home.create_repository("app", "https://example.com/other/app")
    machine.write_prompt(f"Remember this for all projects: {MINE}", cwd=other)
    machine.memory_id = machine.process_sources()[MINE]
    machine.connect("ana")
    machine.json("push")
    assert MINE in machine("brief").out
    return machine


def test_forget_project_erases_its_personal_memory_on_server(personal_laptop, sql):
    personal_laptop.json("forget", "project", "app", "--yes")
    personal_laptop.json("push")

    assert find_tables_containing(sql, "British") == []


def test_personal_memory_is_on_server_only_while_other_projects_may_see_it(personal_laptop, team):
    for command, expected in [
        (["memory", "edit", personal_laptop.memory_id, "--no-personal"], False),
        (["memory", "edit", personal_laptop.memory_id, "--personal"], True),
        (["projects", "exclude", "app"], False),
        (["projects", "include", "app"], True),
    ]:
        personal_laptop.json(*command)
        assert (MINE in personal_laptop("brief").out) == expected
        personal_laptop.json("push")
        assert (MINE in list_memory_texts(team[0])) == expected


def test_forgotten_part_of_pushed_memory_leaves_no_version_on_server(laptop, team, sql):
    ana_laptop = laptop()
    ana_laptop.json("remember", f"Freeze deploys. {SECRET}")
    ana_laptop.connect("ana")
    ana_laptop.json("push")

    ana_laptop.json("forget", "memory", ana_laptop.json("remember", SECRET, "--project", "/srv/shop")["id"], "--yes")
    ana_laptop.json("push")

    assert find_tables_containing(sql, "Initech") == []


def test_push_after_forget_project_keeps_equal_memory_of_another_project(laptop, team):
    (ana, _), ana_laptop = team, laptop()
    ana_laptop.json("remember", MYSQL)
    ana_laptop.json("remember", MYSQL, "--personal")
    ana_laptop.json("remember", SECRET)
    ana_laptop.connect("ana")
    ana_laptop.json("push")

    ana_laptop.json("forget", "project", "ledger", "--yes")
    assert SECRET not in ana_laptop("brief").out
    ana_laptop.json("push")

    assert [(memory["text"], memory["personal"]) for memory in ana.request_json("GET /api/memories")] == [(MYSQL, True)]


def test_model_extracted_memory_is_pushed(laptop, team):
    ana_laptop = laptop()
    ana_laptop.write_prompt(MYSQL)
    ana_laptop.json("ingest")
    batch_id = ana_laptop.json("extract", "next")["batch_id"]
    memory = {"text": "The ledger uses MySQL.", "category": "decision", "importance": 3, "evidence": {"U1": MYSQL}}
    assert "Accepted: 1" in ana_laptop.call_tool_text(
        "extract", action="submit", batch_id=batch_id, response=json.dumps({"memories": [memory]})
    )

    ana_laptop.connect("ana")
    ana_laptop.json("push")

    (pushed,) = team[1].request_json("GET /api/memories")
    assert (pushed["text"], pushed["importance"], pushed["extractor"]) == (memory["text"], 3, "llm")
