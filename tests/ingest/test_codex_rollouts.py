"""A Codex thread continues in a new rollout file after a revert or a resume."""

import pytest

from tests.adapters.stores.codex import THREAD, build_event, build_meta, write_rollout

SECOND, THIRD = "019cadc0-3000-7000-8000-5e1f00000003", "019cadc0-4000-7000-8000-5e1f00000004"


def write_prompt_rollout(home, rollout_id, prompts, base=None):
    first_ordinal = base[1] if base else 0
    history_base = base and {"thread_id": base[0], "end_ordinal_exclusive": base[1]}
    lines = [
        build_meta(history_base=history_base),
        *(build_event("user_message", message=prompt) for prompt in prompts),
    ]
    lines = [line | {"ordinal": ordinal} for ordinal, line in enumerate(lines, first_ordinal)]
    return write_rollout(home.path, lines, THREAD if rollout_id == THREAD else f"{THREAD}_{rollout_id}")


def list_messages(sql):
    return sql.execute("SELECT text, gone FROM messages ORDER BY position").fetchall()


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 1, 0), (1, 2, 0)])
def test_ingest_marks_only_reverted_turns_as_gone(home, cli, sql, order):
    paths = [
        write_prompt_rollout(home, THREAD, ["one", "two", "three"]),
        write_prompt_rollout(home, SECOND, ["four", "five"], base=(THREAD, 3)),
        write_prompt_rollout(home, THIRD, ["six"], base=(SECOND, 5)),
    ]

    for index in order:
        cli.json("ingest", paths[index])

    assert list_messages(sql) == [
        (text, text in ("three", "five")) for text in ("one", "two", "three", "four", "five", "six")
    ]


def test_ingest_keeps_turns_of_deleted_base_rollout(home, cli, sql):
    first_path = write_prompt_rollout(home, THREAD, ["one"])
    cli.json("ingest")
    first_path.unlink()
    write_prompt_rollout(home, SECOND, ["two"], base=(THREAD, 2))

    cli.json("ingest")

    assert list_messages(sql) == [("one", False), ("two", False)]
