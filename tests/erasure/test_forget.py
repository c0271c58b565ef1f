import json

import pytest

from tests.support import find_tables_containing
from throughline.erasure import redaction

SECRET = "the merger with Okapi closes in May"


def reingest_all_sources(history, sql):
    sql.execute("DELETE FROM sources; UPDATE conversations SET extracted_position = 0")
    history.process_sources()


def test_forget_without_confirmation_only_previews(history, cli):
    session = history.write_statement(SECRET, "03-01").reply("noted")
    history.process_sources()

    result = cli("forget", "conversation", session.native_id)

    assert "1 conversation with 2 messages and 1 memory" in result.out
    assert (result.code, "--yes" in result.err, len(history.list_memories())) == (1, True, 1)


def test_forgotten_conversation_is_not_reingested(history, cli, sql):
    session = history.write_statement(SECRET, "03-01").reply("Okapi noted")
    session.fork().prompt("an earlier fork")
    history.process_sources()

    counts = cli.json("forget", "conversation", session.native_id, "--yes")
    session.fork().prompt("a later fork")
    session.prompt("more on Okapi")
    reingest_all_sources(history, sql)

    assert (counts["conversations"], counts["messages"], counts["memories"]) == (1, 2, 1)
    assert find_tables_containing(sql, "okapi") == []
    assert cli.json("search", "Okapi merger")["hits"] == []
    assert sorted(conversation["title"] for conversation in cli.json("conversations")) == [
        "a later fork",
        "an earlier fork",
    ]


def test_forget_conversation_recomputes_memory_statuses(history, cli, stub_classifier):
    stub_classifier.labels["we use tabs", "we moved from tabs to spaces"] = "change"
    first, _ = history.write_statement("we use tabs", "03-01"), history.write_statement("we use tabs", "03-02")
    change = history.write_statement("we moved from tabs to spaces", "03-03", "codex")
    history.process_sources()

    for session in (first, change):
        cli.json("forget", "conversation", session.native_id, "--yes")

    assert (history.list_statuses(), history.list_conflicts()) == ([("we use tabs", "active")], [])


def test_forgotten_memory_stays_blanked_after_reingest(history, home, cli, sql):
    session = history.write_statement(SECRET, "03-01").reply(f"Noted: {SECRET}. Anything else?")
    session.append({"type": "custom-title", "customTitle": SECRET})
    history.write_statement(SECRET, "03-02", "codex")
    history.process_sources()
    memory_id = history.get_memory_id(SECRET)
    cli.json("memory", "edit", memory_id, "Okapi and we merge in May")
    cli.json("memory", "undo", memory_id)

    cli.json("forget", "memory", memory_id, "--yes")
    assert find_tables_containing(sql, "okapi") == []
    reingest_all_sources(history, sql)

    assert (find_tables_containing(sql, "okapi"), history.list_memories()) == ([], [])
    assert cli.json("search", "Okapi")["hits"] == []
    assert cli.json("show", session.native_id)["messages"][1]["text"] == "Noted: [forgotten]. Anything else?"
    assert cli.json("audit", "--memory", memory_id)[-1]["action"] == "delete"


def test_forget_project_erases_only_that_project(history, cli, sql):
    history.write_statement(SECRET, "03-01", cwd="/srv/okapi")
    history.write_statement("the logo is teal", "03-01")
    history.process_sources()
    cli.json("remember", "Okapi pays monthly", "--project", "okapi")

    counts = cli.json("forget", "project", "okapi", "--yes")
    reingest_all_sources(history, sql)

    assert (counts["conversations"], counts["memories"]) == (1, 2)
    assert find_tables_containing(sql, "okapi") == ["sources"]  # the path of the tool's own file
    assert history.list_statuses() == [("the logo is teal", "active")]


def test_forget_project_keeps_its_exclusion(history, cli):
    history.write_statement(SECRET, "03-01")
    history.process_sources()
    cli.json("projects", "exclude", "ledger")

    assert cli.json("forget", "project", "ledger", "--yes")["memories"] == 1
    history.write_statement(SECRET, "03-02")
    assert cli.json("ingest")["conversations_added"] == 0


def test_ingest_stores_no_secret_from_branch_or_remote(cli, sql, tmp_path):
    key = "ghp_" + "a1B2c3D4e5F6" * 3
    lines = [
        {"type": "conversation", "branch": f"fix/{key}", "remote": f"https://example.com/shop.git?token={key}"},
        {"type": "message", "kind": "prompt", "text": "Deploy it"},
    ]
    source = tmp_path / "history.jsonl"
    source.write_text("".join(json.dumps(line | {"conversation": "c1"}) + "\n" for line in lines))

    cli.json("ingest", str(source))

    assert find_tables_containing(sql, key) == []
    assert sql.execute("SELECT branch FROM conversations").fetchall() == [("fix/[redacted:github-token]",)]


def test_new_redaction_rules_apply_to_stored_text_before_first_read(history, cli, sql, monkeypatch):
    key = "ghp_" + "a1B2c3D4e5F6" * 3
    with monkeypatch.context() as older_rules:
        older_rules.setattr("throughline.privacy.sanitize.redact_secrets", lambda text: text)
        session = history.write_statement(f"deploy with {key}", "03-01")
        history.process_sources()
    sql.execute("UPDATE conversations SET branch = %s", [f"fix/{key}"])
    sql.execute("UPDATE memory_chunks SET tags = %s", [[key, "deploy"]])
    assert "evidence" in find_tables_containing(sql, key)
    monkeypatch.setattr(redaction, "RULES_VERSION", redaction.RULES_VERSION + 1)

    assert key not in cli("show", session.native_id).out
    assert find_tables_containing(sql, key) == []


@pytest.mark.parametrize("copy", [SECRET, f"{SECRET}.", SECRET.upper(), "The merger, with `Okapi`, closes in May!"])
def test_forget_memory_erases_copy_in_another_project(history, cli, sql, copy):
    history.write_statement(SECRET, "03-01")
    history.write_statement(copy, "03-02", cwd="/srv/shop")
    history.process_sources()
    cli.json("remember", copy, "--project", "/srv/blog")

    report = cli.json("forget", "memory", history.get_memory_id(SECRET), "--yes")
    assert (report["memories"], find_tables_containing(sql, "okapi")) == (3, [])
    assert "okapi" not in str(report).lower()
    reingest_all_sources(history, sql)

    assert (history.list_memories(), find_tables_containing(sql, "okapi")) == ([], [])


def test_forget_memory_erases_short_copy_only_in_same_project(history, cli):
    history.write_statement("use tabs", "03-01"), history.write_statement("Use tabs.", "03-02")
    history.write_statement("use tabs", "03-03", cwd="/srv/shop")
    history.process_sources()

    cli.json("forget", "memory", history.get_memory_id("use tabs"), "--yes")

    assert [(memory["project"], memory["text"]) for memory in history.list_memories()] == [("shop", "use tabs")]


def test_forget_memory_retracts_memory_that_contains_its_text(history, cli, sql):
    history.write_statement(SECRET, "03-01")
    history.write_statement(f"freeze deploys until {SECRET}", "03-02", cwd="/srv/shop")
    history.process_sources()
    sql.execute("UPDATE memory_chunks SET tags = %s", [[SECRET, "legal"]])

    report = cli.json("forget", "memory", history.get_memory_id(SECRET), "--yes")

    assert history.list_statuses() == [("freeze deploys until [forgotten]", "retracted")]
    assert (history.list_memories()[0]["tags"], find_tables_containing(sql, "okapi")) == (["legal"], [])
    assert [item["project"] for item in report["retracted_memories"]] == ["shop"]


@pytest.mark.parametrize("directory_exists", [False, True])
def test_forget_excluded_parent_erases_nested_projects(history, home, cli, sql, directory_exists):
    parent = home.path / "clients"
    nested = (
        home.create_repository("clients/first", "git@example.com:a/first.git") if directory_exists else parent / "first"
    )
    history.write_statement(SECRET, "03-01", cwd=nested)
    history.write_statement("the logo is teal", "03-01", cwd=home.path / "clients-old")
    history.process_sources()
    cli.json("projects", "exclude", parent)

    report = cli.json("forget", "project", parent, "--yes")
    history.write_statement(SECRET, "03-02", cwd=nested)
    reingest_all_sources(history, sql)

    assert (report["conversations"], find_tables_containing(sql, "okapi")) == (1, [])
    assert history.list_statuses() == [("the logo is teal", "active")]


def test_forget_project_keeps_nested_project_that_is_not_excluded(history, home, cli):
    history.write_statement(SECRET, "03-01", cwd=home.create_repository("outer"))
    history.write_statement("the logo is teal", "03-01", cwd=home.create_repository("outer/inner"))
    history.process_sources()

    cli.json("forget", "project", "outer", "--yes")

    assert history.list_statuses() == [("the logo is teal", "active")]


def test_forget_preview_lists_affected_items(history, cli, stub_classifier, server):
    old, new = "we use tabs", "we moved from tabs to spaces"
    stub_classifier.labels[old, new] = "change"
    history.write_statement(old, "03-01")
    session = history.write_statement(new, "03-03")
    history.process_sources()

    erased_text, restored_text = cli("forget", "conversation", session.native_id).out.split("Current again:")
    preview = server.create_local_client().request_json("POST /api/forget", kind="conversation", id=session.native_id)

    assert f"{history.get_memory_id(new)[:8]}  ledger  {new}" in erased_text
    assert restored_text.split(maxsplit=3)[3].strip() == old
    assert [item["text"] for item in preview["erased_items"]] == [f"Remember this: {new}", new]
    assert [item["text"] for item in preview["restored_memories"]] == [old]
    assert history.list_statuses() == [(old, "superseded"), (new, "active")]
