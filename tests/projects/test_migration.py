"""Projects and exclusions stored by release 0.1.0 keep their meaning."""

import psycopg

from tests.db.test_upgrade import migrated_cli, released_database  # noqa: F401
from tests.support import LEDGER, find_tables_containing


def test_migrated_exclusion_still_withholds_new_conversations(home, released_database, migrated_cli):  # noqa: F811
    with psycopg.connect(released_database, autocommit=True) as sql:
        sql.execute(
            "UPDATE projects SET excluded = true WHERE id IN (SELECT project_id FROM project_folders WHERE path = %s)",
            [LEDGER],
        )
        for directory in (LEDGER, f"{LEDGER}/docs"):
            home.create_claude_transcript(cwd=directory).prompt("pangolin")
            assert migrated_cli.json("ingest")["conversations_excluded"] == 1

        assert find_tables_containing(sql, "pangolin") == []


def test_windows_spellings_stored_as_two_projects_are_merged(home, released_database, migrated_cli):  # noqa: F811
    with psycopg.connect(released_database, autocommit=True) as sql:
        for project_id, path in [("a" * 16, "C:/Users/dev/Shop"), ("b" * 16, "/mnt/c/Users/dev/Shop")]:
            sql.execute("INSERT INTO projects VALUES (%s, %s, false, 'local', %s)", [project_id, path, path])
            sql.execute("INSERT INTO project_folders VALUES (%s, 'local', %s, %s, 0)", [project_id, project_id, path])
    home.create_claude_transcript(cwd="c:\\users\\dev\\shop").prompt("hello")

    migrated_cli.json("ingest")

    assert [
        project["conversations"] for project in migrated_cli.json("projects") if project["name"].endswith("Shop")
    ] == [1]
