"""The migration repairs what `forget` and `retract` left behind in release 0.1.0."""

import psycopg
import pytest

from tests.db.test_upgrade import migrated_cli, released_database  # noqa: F401

_INSERT_MEMORY = """
    INSERT INTO memory_chunks (id, project_id, category, author, text, said_at)
    SELECT %s, min(id), 'fact', %s, %s, now() FROM projects WHERE NOT excluded
"""


@pytest.fixture
def released_sql(released_database):  # noqa: F811
    with psycopg.connect(released_database, autocommit=True) as connection:
        yield connection


def test_forget_after_migration_leaves_only_recalled_memory(released_sql, migrated_cli):  # noqa: F811
    placeholder_id, written_id, recalled_id = "a" * 16, "b" * 16, "c" * 16
    released_sql.execute(_INSERT_MEMORY, [placeholder_id, "person", "[forgotten]."])
    (conversation_id,) = released_sql.execute("SELECT min(id) FROM visible_conversations").fetchone()
    for memory_id, event in [(written_id, "mcp:remember"), (recalled_id, "mcp:recall")]:
        released_sql.execute(_INSERT_MEMORY, [memory_id, "agent", f"Seen in {event}"])
        released_sql.execute(
            "WITH i AS (INSERT INTO injections (conversation_id, tool, event, tokens) VALUES (%s, 'codex', %s, 1)"
            " RETURNING id) INSERT INTO injected SELECT id, 0, '', 'memory', %s FROM i",
            [conversation_id, event, memory_id],
        )

    migrated_cli.json("forget", "conversation", conversation_id, "--yes")

    remaining = released_sql.execute(
        "SELECT id FROM memory_chunks WHERE id = ANY (%s)", [[placeholder_id, written_id, recalled_id]]
    )
    assert remaining.fetchall() == [(recalled_id,)]
