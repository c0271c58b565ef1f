"""Ingests the history that Entire and SpecStory keep in a repository."""

from itertools import permutations

import pytest

from tests.adapters.json_files import PROMPT, REPLY
from tests.adapters.stores.entire import BRANCH, SESSION, build_transcript, commit_checkpoints
from tests.adapters.stores.specstory import write_history
from throughline.ingest.tombstones import compute_span_digest


@pytest.fixture
def repository(home):
    return home.create_repository("shop")


def write_original(home, *texts):
    path = home.path / f".claude/projects/shop/{SESSION}.jsonl"
    path.parent.mkdir(parents=True)
    path.write_text(build_transcript(*texts))
    return path


def list_texts(sql):
    return [text for (text,) in sql.execute("SELECT text FROM messages ORDER BY position")]


@pytest.mark.parametrize("ref", [BRANCH, "refs/remotes/origin/entire/checkpoints/v1", "refs/entire/checkpoints/ab/cd"])
def test_ingest_reads_longest_checkpoint_into_repository_project(cli, sql, repository, ref):
    chunks = build_transcript(PROMPT, REPLY).splitlines()
    commit_checkpoints(repository, chunks, chunks[:1], ref=ref)

    assert cli.json("ingest", repository)["problems"] == []

    assert list_texts(sql) == [PROMPT, REPLY]
    projects = sql.execute("SELECT tool, name FROM conversations JOIN projects p ON p.id = project_id")
    assert projects.fetchall() == [("claude-code", "shop")]


def test_ingest_reads_new_checkpoint(cli, repository):
    commit_checkpoints(repository, [build_transcript(PROMPT)])
    cli.json("ingest", repository)
    commit_checkpoints(repository, [build_transcript(PROMPT, REPLY)])

    assert cli.json("ingest", repository)["messages_added"] == 1


def test_ingest_reports_checkpoint_of_unknown_format(cli, repository):
    commit_checkpoints(repository, ['{"steps": []}'])

    assert [problem["code"] for problem in cli.json("ingest", repository)["problems"]] == ["unknown_format"]


@pytest.mark.parametrize("order", list(permutations(["claude-code", "entire", "specstory"])))
def test_ingest_prefers_original_to_copies(home, cli, sql, repository, order):
    original = write_original(home, PROMPT, REPLY, "Thanks.")
    commit_checkpoints(repository, [build_transcript(PROMPT, "REDACTED")])
    write_history(repository, SESSION)

    for tool in order:
        cli.json("ingest", original if tool == "claude-code" else repository, "--tool", tool)

    assert list_texts(sql) == [PROMPT, REPLY, "Thanks."]


def test_original_does_not_restore_text_forgotten_in_copy(home, cli, sql, repository):
    cli.json("ingest", write_history(repository, SESSION))
    (message_id,) = sql.execute("UPDATE messages SET text = '[forgotten]' WHERE kind = 'reply' RETURNING id").fetchone()
    sql.execute(
        "INSERT INTO tombstones (owner_id, kind, id, span_length, span_digest)"
        " SELECT owner_id, 'span', %s, %s, %s FROM conversations",
        [message_id, len(REPLY.encode()), compute_span_digest(message_id, REPLY.encode())],
    )

    cli.json("ingest", write_original(home, PROMPT, REPLY))

    assert list_texts(sql) == [PROMPT, "[forgotten]"]
