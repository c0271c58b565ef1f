from itertools import permutations

import pytest

from tests.support import clear_archive, snapshot_archive


def get_message_texts(cli, session):
    return [message["text"] for message in cli.json("show", session.native_id)["messages"]]


@pytest.mark.parametrize("names_parent", [True, False])
def test_deduplication_is_independent_of_ingest_order(home, cli, sql, names_parent):
    parent = home.create_claude_transcript().prompt("shared question").reply("shared answer")
    child = parent.fork(names_parent=names_parent).prompt("child question").reply("child answer")
    grandchild = child.fork(names_parent=names_parent).prompt("shared question").reply("last answer")

    results = []
    for order in permutations([parent, child, grandchild]):
        clear_archive(sql)
        for session in order:
            cli.json("ingest", session.path)
        results.append(snapshot_archive(sql))

    assert all(result == results[0] for result in results)
    assert get_message_texts(cli, child) == ["child question", "child answer"]
    assert get_message_texts(cli, grandchild) == ["shared question", "last answer"]
    conversation = cli.json("show", child.native_id)
    assert (conversation["parent_id"], conversation["title"]) == (
        cli.json("show", parent.native_id)["id"],
        "child question",
    )
    assert sql.execute("SELECT sum(output_tokens) FROM usage WHERE NOT repeated").fetchone() == (30,)


def test_declared_parent_retains_shared_messages(home, cli):
    parent = home.create_claude_transcript().prompt("shared question").reply("shared answer")
    child = parent.fork().prompt("child question").reply("child answer")
    parent.clock = child.clock
    parent.prompt("later question")

    assert cli.json("ingest")["messages_added"] == 5
    assert get_message_texts(cli, parent) == ["shared question", "shared answer", "later question"]


def test_incremental_fork_ingest_matches_full_ingest(home, cli, sql):
    parent = home.create_claude_transcript().prompt("shared question").reply("shared answer")
    child = parent.fork(names_parent=False).prompt("child question")
    cli.json("ingest")
    parent.clock = child.clock
    parent.prompt("later question")
    cli.json("ingest")
    incremental_snapshot = snapshot_archive(sql)

    clear_archive(sql)
    cli.json("ingest")

    assert snapshot_archive(sql) == incremental_snapshot


def test_rereading_fork_does_not_restore_duplicates(home, cli):
    child = (
        home.create_claude_transcript().prompt("shared question").reply("shared answer").fork().prompt("child question")
    )
    cli.json("ingest")
    child.path.write_text("\n" + child.path.read_text())

    assert cli.json("ingest")["messages_added"] == 0
    assert get_message_texts(cli, child) == ["child question"]
