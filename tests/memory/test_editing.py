"""Edits that affect more than the edited field: a long text's body, and the pool of retired memories."""

import pytest

OLD, NEW = "background jobs run on Celery", "background jobs run on Dramatiq"
LONG_TEXT = "deploys go to Heroku\n\n" + "step " * 100 + "done"
NEW_LONG_TEXT = LONG_TEXT.replace("Heroku", "Fly")


@pytest.fixture
def remember(cli, stub_classifier):
    return lambda text, *options: cli.json("remember", text, "--project", "/srv/code/ledger", *options)["id"]


def list_scopes(history):
    return {memory["text"]: (memory["status"], memory["personal"]) for memory in history.list_memories()}


def test_personal_edit_keeps_predecessor_superseded(cli, history, remember):
    successor_id = cli.json("memory", "supersede", remember(OLD), NEW)["id"]

    cli.json("memory", "edit", successor_id, "--personal")

    assert list_scopes(history) == {OLD: ("superseded", True), NEW: ("active", True)}


def test_undone_personal_edit_returns_predecessor_to_project(cli, history, remember):
    successor_id = cli.json("memory", "supersede", remember(OLD), NEW)["id"]
    cli.json("memory", "edit", successor_id, "--personal")

    cli.json("memory", "undo", successor_id)

    assert list_scopes(history) == {OLD: ("superseded", False), NEW: ("active", False)}


@pytest.mark.parametrize(
    ("text", "arguments", "expected_body"),
    [
        (LONG_TEXT, ["deploys go to Fly"], "reason"),
        (LONG_TEXT, [NEW_LONG_TEXT], f"{NEW_LONG_TEXT}\n\nreason"),
        (LONG_TEXT, ["--tag", "ops"], f"{LONG_TEXT}\n\nreason"),
        (OLD, [NEW_LONG_TEXT, "--body", "new reason"], f"{NEW_LONG_TEXT}\n\nnew reason"),
    ],
    ids=["shortened", "reworded", "tagged", "lengthened"],
)
def test_edit_keeps_only_current_text_in_body(cli, remember, text, arguments, expected_body):
    memory_id = remember(text, "--body", "reason")

    assert cli.json("memory", "edit", memory_id, *arguments)["body"] == expected_body
