import os
import re
import shutil
import subprocess

import psycopg
import pytest
from psycopg.conninfo import make_conninfo

from tests.support import LEDGER, CLIRunner, run_throughline
from throughline.db import migrations
from throughline.db.binaries import get_postgres_program
from throughline.db.workspace import Workspace
from throughline.paths import get_snapshot_directory, get_workspace_directory

REWRITE_MIGRATION = """
from alembic import op
revision, down_revision = "9000", "{}"
def upgrade():
    op.execute("UPDATE conversations SET tool_title = 'migrated'")
"""


@pytest.fixture
def source_cli(home, cli):
    home.write_settings('embedding.provider = "none"')
    home.create_claude_transcript().prompt("the zebra\tcrosses\n\\.\nСПАСИБО 🦓").run("pytest", "1 failed", 1)
    cli.json("ingest")
    cli.json("remember", "The ledger uses Postgres.", "--project", LEDGER)
    return cli


@pytest.fixture
def target_cli(home, postgres):
    """A command line on an empty database, whose owner is another user, and no superuser."""
    name = f"other_{os.urandom(4).hex()}"
    with psycopg.connect(postgres, autocommit=True) as admin:
        admin.execute(f"CREATE ROLE {name} LOGIN IN ROLE throughline_scoped")
        admin.execute(f"CREATE DATABASE {name} OWNER {name}")
        with psycopg.connect(make_conninfo(postgres, dbname=name)) as connection:
            connection.execute("CREATE EXTENSION vector")
        other = Workspace(get_workspace_directory(), make_conninfo(postgres, dbname=name, user=name))
        yield CLIRunner(home.path, other)
        other.close()
        admin.execute(f"DROP DATABASE {name} (FORCE)")


def dump_database(workspace):
    """Return definitions, privileges, policies, triggers and rows, without parentheses, which Postgres rewrites."""
    dump = subprocess.check_output(
        [get_postgres_program("pg_dump"), "--no-owner", "-T", "unrelated", workspace.conninfo], text=True
    )
    return re.sub(r"(?m)^\\(un)?restrict .*|[()]", "", dump)


def test_restore_copies_backup_atomically_to_another_database(source_cli, target_cli, home, server):
    server.add_member("ada", heir_of="local")
    server.add_member("bob", projects=["ledger"])
    file, truncated = home.path / "all.backup", home.path / "cut.backup"
    with target_cli.workspace.connect() as connection:
        connection.execute("CREATE TABLE unrelated AS SELECT 1")

    source_cli.json("backup", "all.backup")

    truncated.write_bytes(file.read_bytes()[:-20])
    assert "Nothing was restored" in target_cli.error("restore", truncated)
    assert target_cli.json("conversations") == []

    with file.open("rb") as stream:
        environment = os.environ | {"THROUGHLINE_DATABASE_URL": target_cli.workspace.url}
        result = run_throughline("restore", "-", stdin=stream, env=environment)
    assert result.out == "Restored 1 conversation and 1 memory.\n", result.err
    assert dump_database(target_cli.workspace) == dump_database(source_cli.workspace)
    with target_cli.workspace.connect() as connection:
        assert connection.execute("TABLE unrelated").fetchall() == [(1,)]
        with pytest.raises(psycopg.Error, match="append-only"):
            connection.execute("DELETE FROM audit")
    assert "holds data" in target_cli.error("restore", file)


def test_backup_file_is_owner_only(cli, home):
    cli.json("backup", "all.backup")

    assert (home.path / "all.backup").stat().st_mode & 0o777 == 0o600


def test_invalid_backup_paths_report_the_cause(cli, home):
    notes = home.path / "notes.txt"
    notes.write_text("mine")

    assert "exists already" in cli.error("backup", notes)
    assert "a directory that exists" in cli.error("backup", "missing/all.backup")
    assert "not a file" in cli.error("restore", "missing.backup")
    assert "not a whole backup" in cli.error("restore", notes)
    assert notes.read_text() == "mine"


def test_restore_rejects_newer_schema(cli, home, sql):
    file = home.path / "all.backup"
    cli.json("backup", file)
    sql.execute("UPDATE alembic_version SET version_num = '9999'")
    cli.json("backup", file, "--force")
    assert "This backup has schema 9999, which is newer" in cli.error("restore", file)


def test_migration_requires_restorable_snapshot_kept_until_forget(source_cli, target_cli, sql, tmp_path, monkeypatch):
    revisions = migrations.list_known_revisions()
    newer = shutil.copytree(migrations.get_sql_directory(), tmp_path / "sql")
    (newer / "migrations/versions/9000_rewrite.py").write_text(REWRITE_MIGRATION.format(revisions[-1]))
    target_cli.json("db", "migrate")
    monkeypatch.setattr(migrations, "get_sql_directory", lambda: newer)
    monkeypatch.setattr(migrations, "list_known_revisions", lambda: [*revisions, "9000"])
    snapshots = get_snapshot_directory(get_workspace_directory())

    snapshots.write_text("in the way")
    assert "waits for a snapshot" in source_cli.error("db", "migrate")
    assert sql.execute("TABLE alembic_version").fetchone() == (revisions[-1],)

    snapshots.unlink()
    assert source_cli.json("db", "migrate") == {"schema": "9000"}
    (snapshot,) = snapshots.iterdir()
    target_cli.json("restore", shutil.copy(snapshot, tmp_path))
    (conversation,) = target_cli.json("conversations")
    assert conversation["title"] == "migrated"

    source_cli.json("forget", "conversation", conversation["id"], "--yes")
    assert list(snapshots.iterdir()) == []
