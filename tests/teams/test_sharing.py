"""Read and write permissions between members."""

import psycopg
import pytest

from throughline.db.caller import Caller

CELERY, RQ = "We use Celery for jobs.", "We use RQ for jobs."


def create_memory(member, text, **fields):
    return member.request_json("POST /api/memories", text=text, project="ledger", **fields)["id"]


def test_private_conversation_exposes_only_its_memories_until_shared(team_server):
    ana, bob = team_server.ana, team_server.bob
    private = team_server.ingest_as(
        "ana", team_server.create_transcript().prompt("My quokka is ill.").prompt(f"Remember this: {CELERY}")
    )
    team_server.root.request_json("POST /api/process")

    for other in (bob, team_server.root):
        (memory,) = other.request_json("GET /api/recall?q=celery")["memories"]
        assert (memory["owner"], memory["evidence"][0]["quote"]) == ("ana", CELERY)
        assert (
            other.request_json("GET /api/conversations") == other.request_json("GET /api/search?q=quokka")["hits"] == []
        )
        other.request_error(404, f"GET /api/conversations/{private}")
        other.request_error(404, f"GET /api/messages/{memory['evidence'][0]['message_id']}/thread")
        other.request_error(404, f"POST /api/conversations/{private}/share")

    ana.request_json(f"POST /api/conversations/{private}/share")
    assert [hit["conversation_id"] for hit in bob.request_json("GET /api/search?q=quokka")["hits"]] == [private]
    bob.request_error(403, f"POST /api/conversations/{private}/share?shared=false")
    bob.request_error(403, "POST /api/forget", kind="conversation", id=private, yes=True)
    bob.request_error(403, f"POST /api/conversations/{private}/reassign", project="/home/bob/mine")
    ana.request_json(f"POST /api/conversations/{private}/share?shared=false")
    bob.request_error(404, f"GET /api/conversations/{private}")

    ana.request_json(f"POST /api/conversations/{private}/share")
    ana.request_json(f"POST /api/conversations/{private}/reassign", project="/home/ana/notes")
    team_server.root.request_error(404, f"GET /api/conversations/{private}")


def test_export_of_shared_fork_omits_private_parent(team_server):
    parent = team_server.create_transcript().prompt("My quokka is ill.").reply("Call a vet.")
    fork = parent.fork().prompt("Now mend the rounding.")
    team_server.cli.json("ingest")
    private, shared = team_server.ingest_as("ana", parent), team_server.ingest_as("ana", fork)
    team_server.ana.request_json(f"POST /api/conversations/{shared}/share")
    exports = [f"/api/export?id={shared}&format={export_format}" for export_format in ("jsonl", "markdown")]

    for export in exports:
        assert "quokka" in team_server.ana.get(export).text
        assert "rounding" in team_server.bob.get(export).text and "quokka" not in team_server.bob.get(export).text
    team_server.ana.request_json(f"POST /api/conversations/{private}/share")
    assert "quokka" in team_server.bob.get(exports[0]).text


def test_personal_memory_is_isolated_from_all_other_members(team_server, stub_classifier, sql):
    stub_classifier.labels[CELERY, RQ] = "change"
    personal = create_memory(team_server.ana, CELERY, personal=True)
    create_memory(team_server.bob, RQ, personal=True)
    create_memory(team_server.bob, RQ + " ")
    assert [item["status"] for item in team_server.ana.request_json("GET /api/memories?status=any")] == ["active"] * 2
    for other in (team_server.bob, team_server.root):
        other.request_error(404, f"GET /api/memories/{personal}")
        for path in ("memories?status=any", "recall?q=celery", "conflicts?state=any", "audit"):
            assert personal not in other.get(f"/api/{path}").text

    create_memory(team_server.ana, RQ, personal=True)
    sql.execute("UPDATE memory_chunks SET reflected_in = NULL, status = 'active', superseded_by = NULL")
    preview = team_server.root.request_json("POST /api/reflect?dry_run=true")
    assert (preview["superseded"], preview["changes"]) == (1, [])


def test_access_level_limits_permitted_requests(team_server):
    root, ana, bob, vera = team_server.root, team_server.ana, team_server.bob, team_server.vera
    memory = create_memory(ana, CELERY)
    assert vera.request_json("GET /api/recall?q=celery")["memories"][0]["id"] == memory
    assert "viewer" in vera.request_error(403, "POST /api/memories", text=RQ, project="ledger")
    for request_line, body in [
        (f"PATCH /api/memories/{memory}", {"text": RQ}),
        (f"POST /api/memories/{memory}/pin", {}),
        (f"POST /api/memories/{memory}/retract", {}),
        (f"POST /api/memories/{memory}/supersede", {"text": RQ}),
        ("POST /api/forget", {"kind": "memory", "id": memory, "yes": True}),
    ]:
        assert "viewer" in vera.request_error(403, request_line, **body)
        assert "another member's" in bob.request_error(403, request_line, **body)
    for request_line, body in [
        ("GET /api/accounts", {}),
        ("PATCH /api/accounts/ana", {"level": "admin"}),
        ("PUT /api/teams/ana/projects?project=github.com/acme/vault", {}),
        ("POST /api/projects/exclude", {"project": "ledger"}),
        ("POST /api/forget", {"kind": "project", "id": "ledger", "yes": True}),
        ("POST /api/ingest", {}),
        ("GET /api/status", {}),
    ]:
        assert "needs an admin" in ana.request_error(403, request_line, **body)
    assert team_server.list_statuses() == [("ana", CELERY, "active")]

    ana.headers["x-actor"] = "root"
    ana.request_json(f"POST /api/memories/{memory}/pin?actor=root")
    root.request_json(f"POST /api/memories/{memory}/retract")
    assert [item["actor"] for item in vera.request_json(f"GET /api/audit?memory={memory}")] == [
        "api:ana",
        "api:ana",
        "api:root",
    ]

    root.request_json("PATCH /api/accounts/bob", level="admin")
    assert "server's local user" in bob.request_error(403, "POST /api/ingest", paths=[str(team_server.home.path)])


def test_contradicting_another_member_opens_conflict_without_superseding(team_server, stub_classifier):
    stub_classifier.labels[CELERY, RQ] = "change"
    team_server.ingest_as("ana", team_server.create_transcript().prompt(f"Remember this: {CELERY}"))
    team_server.ingest_as(
        "bob", team_server.create_transcript(day="03-09", tool="codex").prompt(f"Remember this: {RQ}")
    )
    team_server.root.request_json("POST /api/process")
    assert team_server.list_statuses() == [("ana", CELERY, "active"), ("bob", RQ, "active")]

    (conflict,) = team_server.vera.request_json("GET /api/conflicts")
    assert (conflict["kind"], conflict["state"]) == ("contradiction", "open")
    resolve = f"POST /api/conflicts/{conflict['id']}/resolve"
    team_server.vera.request_error(403, resolve, keep="later")
    team_server.server.add_member("carl", projects=["ledger"]).request_error(403, resolve, keep="later")
    assert team_server.ana.request_json(resolve, keep="later")["verdict"]["actor"] == "api:ana"
    assert team_server.list_statuses() == [("ana", CELERY, "superseded"), ("bob", RQ, "active")]


@pytest.mark.parametrize("first", ["ana", "bob"])
def test_supersede_leaves_duplicate_of_another_member_active(team_server, first):
    for name in sorted(["ana", "bob"], key=lambda item: item != first):
        memory_id = create_memory(getattr(team_server, name), CELERY)
        if name == "bob":
            bob_memory_id = memory_id
    team_server.bob.request_json(f"POST /api/memories/{bob_memory_id}/pin")
    assert ("ana", CELERY, "merged") in team_server.list_statuses()

    team_server.bob.request_json(f"POST /api/memories/{bob_memory_id}/supersede", text=RQ)
    expected = [("ana", CELERY, "active"), ("bob", CELERY, "superseded"), ("bob", RQ, "active")]
    assert sorted(team_server.list_statuses()) == expected
    (conflict,) = team_server.ana.request_json("GET /api/conflicts")
    assert (conflict["earlier"]["owner"], conflict["state"]) == ("ana", "open")
    team_server.ana.request_json(f"POST /api/conflicts/{conflict['id']}/resolve", keep="later")
    assert sorted(team_server.list_statuses()) == [("ana", CELERY, "superseded"), *expected[1:]]


def test_retraction_applies_only_to_duplicates_of_same_owner(team_server):
    ana_memory_id, _, bob_memory_id = (
        create_memory(member, CELERY) for member in (team_server.ana, team_server.ana, team_server.bob)
    )
    team_server.ana.request_json(f"POST /api/memories/{ana_memory_id}/retract")
    assert [status for *_, status in team_server.list_statuses()] == ["retracted", "retracted", "active"]
    team_server.bob.request_json(f"POST /api/memories/{bob_memory_id}/retract")
    assert [status for *_, status in team_server.list_statuses()] == ["retracted"] * 3


def test_scoped_role_is_read_only_under_row_security(team_server, workspace, sql):
    team_server.ingest_as("ana", team_server.create_transcript().prompt("My quokka is ill."))
    create_memory(team_server.ana, "My quokka likes figs.", personal=True)
    team_server.root.request_json("POST /api/memories", text="The quokka holds the keys.", project="/srv/vault")
    role_attributes_query = (
        "SELECT rolsuper, rolbypassrls, rolcanlogin FROM pg_roles WHERE rolname = 'throughline_scoped'"
    )
    assert sql.execute(role_attributes_query).fetchone() == (False, False, False)
    relations = sql.execute(
        "SELECT relname, relkind = 'v' OR relrowsecurity,"
        " has_table_privilege('throughline_scoped', oid, 'INSERT, UPDATE, DELETE, TRUNCATE, TRIGGER')"
        " FROM pg_class WHERE relnamespace = 'public'::regnamespace AND relkind IN ('r', 'v')"
        " AND has_table_privilege('throughline_scoped', oid, 'SELECT, INSERT, UPDATE, DELETE, TRUNCATE, TRIGGER')"
    ).fetchall()
    assert not [name for name, _, writable in relations if writable]
    assert {name for name, guarded, _ in relations if not guarded} == set()

    def find_readable_relations(owner):
        with workspace.transaction(Caller("test", owner)) as db:
            assert db.fetch_value("SELECT current_user") == "throughline_scoped"
            return {n for n, *_ in relations if db.fetch_value(f"SELECT true FROM {n} t WHERE t::text ~ 'quokka'")}

    assert find_readable_relations("bob") == set() and find_readable_relations("ana") >= {"messages", "memory_chunks"}

    forged = "INSERT INTO audit (actor, action, entity, entity_id, changes) VALUES ('ana', 'insert', 'a', 'b', '{}')"
    rewrites = ["UPDATE audit SET actor = 'ana'", "DELETE FROM audit", "TRUNCATE audit"]
    for statement in [
        *rewrites,
        forged,
        "ALTER TABLE audit DISABLE TRIGGER append_only",
        "SET LOCAL row_security = off; SELECT FROM messages",
        "SELECT password_hash FROM accounts",
    ]:
        with pytest.raises(psycopg.errors.InsufficientPrivilege), workspace.transaction(Caller("test")) as db:
            db.execute(statement)
    for statement in rewrites:
        with pytest.raises(psycopg.errors.InsufficientPrivilege, match="append-only"):
            sql.execute(statement)


def test_forget_preview_counts_but_does_not_list_private_conversation_of_another_member(team_server):
    transcript = team_server.create_transcript().prompt("My quokka is ill.")
    team_server.cli.json("ingest")
    team_server.ingest_as("ana", transcript)

    preview = team_server.root.request_json("POST /api/forget", kind="project", id="ledger")

    assert preview["conversations"] == 1
    assert "quokka" not in str(preview)


def test_own_conversation_stays_accessible_after_grant_is_revoked(team_server):
    ana, root = team_server.ana, team_server.root
    own = team_server.ingest_as("ana", team_server.create_transcript().prompt("My quokka is ill."))
    shared = team_server.ingest_as("bob", team_server.create_transcript().prompt("My quokka is well."))
    team_server.bob.request_json(f"POST /api/conversations/{shared}/share")

    root.request_json("DELETE /api/teams/ana/projects?project=ledger")

    assert [conversation["id"] for conversation in ana.request_json("GET /api/conversations")] == [own]
    assert [hit["conversation_id"] for hit in ana.request_json("GET /api/search?q=quokka")["hits"]] == [own]
    assert "is ill" in ana.get(f"/conversations/{own}").text and "is ill" in ana.get(f"/api/export?id={own}").text
    assert (
        team_server.server.create_client(team_server.server.issue_token("ana", "agent")).request_json(
            "GET /api/conversations"
        )
        == []
    )
    ana.request_json(f"POST /api/conversations/{own}/share?shared=false")
    ana.request_json("POST /api/forget", kind="conversation", id=own, yes=True)


def test_task_for_member_without_grant_is_rejected(team_server):
    team_server.server.add_member("otto")

    error = team_server.ana.request_error(
        409, "POST /api/tasks", project="ledger", text="Check the rounding.", to="otto"
    )

    assert "not granted to otto" in error and team_server.ana.request_json("GET /api/tasks") == []


def test_pages_name_the_member_who_wrote_each_item(team_server):
    team_server.ana.request_json("POST /api/tasks", project="ledger", text="Check the rounding.", to="bob")
    team_server.ana.request_json("POST /api/handoffs", project="ledger", name="rounding", summary="Half done.")
    create_memory(team_server.ana, CELERY)

    for path, expected in (("/tasks", "from ana"), ("/handoffs", "saved by ana"), ("/memories", "stated by ana")):
        assert expected in team_server.bob.get(path).text
