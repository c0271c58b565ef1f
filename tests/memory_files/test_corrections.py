import pytest

CELERY = "Background jobs run on Celery."
DRAMATIQ = "Background jobs run on Dramatiq."


@pytest.fixture(autouse=True)
def labels(stub_classifier):
    stub_classifier.labels |= {(CELERY, DRAMATIQ): "change", (DRAMATIQ, CELERY): "change"}


def open_conflict(project, path, content):
    project.write(path, content)
    project.write_statement(DRAMATIQ)
    project.process_sources()
    (conflict,) = project.list_open_conflicts()
    return conflict


def test_conflict_reason_names_file(project):
    path = project.claude_memory / "MEMORY.md"

    conflict = open_conflict(project, path, f"# Notes\n- {CELERY}\n")

    assert conflict["reason"] == (
        f"Claude Code's memory says “{CELERY}” ({path}:2); you told Codex “{DRAMATIQ}” on 2026-03-20."
    )


def test_conflict_shows_edit_without_applying_it(project, cli):
    path = project.claude_memory / "MEMORY.md"

    conflict = open_conflict(project, path, f"# Notes\n- {CELERY}\n")

    assert conflict["edits"] == [{"path": str(path), "line": 2, "old_text": f"- {CELERY}", "new_text": f"- {DRAMATIQ}"}]
    assert f"+- {DRAMATIQ}" in cli("conflicts").out
    assert path.read_text() == f"# Notes\n- {CELERY}\n"


def test_copy_of_superseded_user_memory_opens_conflict(project):
    project.write_statement(CELERY, "03-01", "claude")

    conflict = open_conflict(project, project.claude_memory / "MEMORY.md", CELERY)

    assert (conflict["earlier"]["extractor"], conflict["later"]["text"]) == ("file", DRAMATIQ)
    assert conflict["later"]["disputed_by"] == []


def test_newer_file_does_not_supersede_user_decision(project):
    project.write_statement(DRAMATIQ, "03-01")
    project.write(project.root / "AGENTS.md", CELERY, "04-01")

    project.process_sources()

    assert DRAMATIQ in project.list_texts()
    assert [edit["new_text"] for edit in project.list_open_conflicts()[0]["edits"]] == [DRAMATIQ]


@pytest.mark.parametrize("day", ["03-05", "04-01"])
def test_deleting_line_ends_conflict(project, day):
    path = project.write(project.claude_memory / "MEMORY.md", CELERY, day)
    project.write_statement(DRAMATIQ)
    project.process_sources()
    path.unlink()

    project.process_sources()

    assert (project.list_open_conflicts(), project.list_texts()) == ([], [DRAMATIQ])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_fix_changes_only_outdated_sentence(project, cli, encoding):
    template = "Notes für all. {} Tests use pytest.\r\n\r\n\ttrailing  \nno final newline"
    path = project.root / "AGENTS.md"
    conflict = open_conflict(project, path, template.format(CELERY).encode(encoding))

    result = cli.json("conflicts", "fix", conflict["id"], "--yes")

    assert path.read_bytes() == template.format(DRAMATIQ).encode(encoding)
    assert result["state"] == "resolved"
    project.process_sources()
    assert project.list_open_conflicts() == []


def test_fix_corrects_every_summary_of_memory_file(project, cli):
    index = project.write(project.claude_memory / "MEMORY.md", "- [Queue](queue.md) — Celery runs jobs\n")
    path = project.claude_memory / "queue.md"
    conflict = open_conflict(project, path, f"---\ndescription: Uses Celery\n---\n{CELERY}\n")

    cli.json("conflicts", "fix", conflict["id"], "--yes")

    assert path.read_text() == f'---\ndescription: "{DRAMATIQ}"\n---\n{DRAMATIQ}\n'
    assert index.read_text() == f"- [Queue](queue.md) — {DRAMATIQ}\n"


def test_fix_without_confirmation_changes_nothing(project, cli):
    path = project.root / "AGENTS.md"
    conflict = open_conflict(project, path, CELERY)

    assert "--yes" in cli.error("conflicts", "fix", conflict["id"])
    assert path.read_text() == CELERY


def test_fix_refuses_changed_line(project, cli):
    path = project.root / "AGENTS.md"
    conflict = open_conflict(project, path, f"- {CELERY}\n")
    path.write_text(f"- {CELERY} Except reports.\n")

    assert "has changed" in cli.error("conflicts", "fix", conflict["id"], "--yes")
    assert path.read_text() == f"- {CELERY} Except reports.\n"
    assert len(project.list_open_conflicts()) == 1


def test_fix_refuses_file_that_verdict_kept(project, cli):
    conflict = open_conflict(project, project.root / "AGENTS.md", CELERY)
    cli.json("conflicts", "resolve", conflict["id"], "--keep", "earlier")

    assert "no file to correct" in cli.error("conflicts", "fix", conflict["id"], "--yes")
    assert project.list_texts() == [CELERY]


def test_api_refuses_edit_by_team_member(project, server):
    path = project.root / "AGENTS.md"
    route = f"POST /api/conflicts/{open_conflict(project, path, CELERY)['id']}/fix"

    server.add_member("ada", "admin").request_error(403, route)
    assert path.read_text() == CELERY


def test_api_applies_edit_for_local_user(project, server):
    path = project.root / "AGENTS.md"
    conflict = open_conflict(project, path, CELERY)

    server.create_local_client().request_json(f"POST /api/conflicts/{conflict['id']}/fix")

    assert path.read_text() == DRAMATIQ


@pytest.mark.parametrize("day", ["03-05", "04-01"])
def test_outdated_line_is_reported_only_to_tool_that_loads_it(project, day):
    project.write(project.root / "CLAUDE.md", CELERY, day)
    project.write_statement(DRAMATIQ)

    project.process_sources()

    claude_brief, gemini_brief = project.get_brief("claude-code"), project.get_brief("gemini")
    assert "Outdated lines" in claude_brief
    assert f"- {DRAMATIQ}" in gemini_brief
    assert [word for word in ("Conflict", "Disputed", "CLAUDE.md") if word in gemini_brief] == []


def test_rule_check_ignores_memories_read_from_the_file(project, cli):
    project.write_statement(DRAMATIQ, "03-01")
    project.write(project.root / "AGENTS.md", CELERY, "04-01")
    project.process_sources()

    assert "conflicts with" in cli("rule", "check", cwd=project.root).out


def test_dashboard_form_applies_displayed_edit(project, server):
    path = project.claude_memory / "MEMORY.md"
    conflict = open_conflict(project, path, f"- {CELERY}\n")
    assert f"+- {DRAMATIQ}" in server.create_local_client().get("/conflicts").text

    server.create_local_client().post("/conflicts/fix", data={"id": conflict["id"]})

    assert path.read_text() == f"- {DRAMATIQ}\n"
