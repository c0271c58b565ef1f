from pathlib import Path

import pytest

from throughline.db.caller import create_system_caller
from throughline.jobs import runner
from throughline.jobs.priority import prioritize_project
from throughline.jobs.runner import process_pending
from throughline.memory.reflection.comparison import count_pending_memories_by_pool


@pytest.fixture
def backlog(home, cli, stub_classifier):
    for day, project in enumerate(["ledger", "ledger", "atlas", "orbit"], 1):
        home.create_claude_transcript(cwd=f"/srv/code/{project}", at=f"2026-03-0{day}T09:00Z").prompt(
            f"{project} on day {day}"
        )
    cli.json("ingest")


def test_process_extracts_the_current_project_then_the_newest_conversations(backlog, workspace, stub_classifier):
    with workspace.transaction(create_system_caller("test")) as db:
        prioritize_project(db, Path("/srv/code/ledger"))

    process_pending(workspace)

    assert [turn.text[-1] for turn in stub_classifier.turns] == ["2", "1", "4", "3"]


def test_reflection_takes_the_current_project_first(home, cli, workspace, sql):
    for day, project in enumerate(["ledger", "atlas"], 1):
        transcript = home.create_claude_transcript(cwd=f"/srv/code/{project}", at=f"2026-03-0{day}T09:00Z")
        transcript.prompt(f"Remember this: {project} needs a migration first.")
    cli.json("ingest")
    cli.json("process")
    sql.execute("UPDATE memory_chunks SET reflected_in = NULL")

    with workspace.transaction(create_system_caller("test")) as db:
        prioritize_project(db, Path("/srv/code/ledger"))
        pools = list(count_pending_memories_by_pool(db))

    assert pools == [project_id for (project_id,) in sql.execute("SELECT id FROM projects ORDER BY name DESC")]


def test_process_embeds_before_extraction_is_complete(backlog, workspace, monkeypatch):
    monkeypatch.setattr(runner, "_INITIAL_SLICE_SECONDS", 0)
    events = []

    result = process_pending(workspace, lambda *event: events.append(event))

    assert events.index(("Embedding", 1, 4)) < events.index(("Extracting memories", 4, 4))
    assert result.passages_embedded == 4


def test_runner_extracts_the_current_project_before_it_embeds(backlog, workspace, monkeypatch):
    monkeypatch.setattr(runner, "_INITIAL_SLICE_SECONDS", 0)
    with workspace.transaction(create_system_caller("test")) as db:
        prioritize_project(db, Path("/srv/code/ledger"))
    events = []

    process_pending(workspace, lambda *event: events.append(event))

    assert events.index(("Extracting memories", 2, 4)) < events.index(("Embedding", 1, 4))


def test_status_estimates_the_remaining_time_of_a_backlog(backlog, workspace, cli):
    assert [step["remaining_seconds"] for step in cli.json("status")["work"]] == [None] * 3

    runner.JobRunner(workspace).run_round(0)

    assert cli("status").out.count(" left") == 2
