"""Data written by release 0.1.0 stays readable. release_0_1_0/generate.py describes the fixtures."""

import json
import os
import subprocess
from pathlib import Path

import psycopg
import pytest
from psycopg.conninfo import make_conninfo

from tests.serving import PASSWORD, Server
from tests.support import LEDGER, CLIRunner, find_tables_containing
from throughline.db.binaries import get_postgres_program
from throughline.db.migrations import list_known_revisions
from throughline.db.workspace import Workspace
from throughline.paths import get_workspace_directory

FIXTURES = Path(__file__).parent / "release_0_1_0"
BACKUP = FIXTURES / "workspace.backup"
EXPECTED = json.loads((FIXTURES / "expected.json").read_text(encoding="utf-8"))


def assert_contains(actual, expected, path):
    """Assert that `actual` equals `expected`, except that its objects may have additional fields."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert key in actual, f"{path}.{key} is missing"
            assert_contains(actual[key], value, f"{path}.{key}")
    elif isinstance(expected, list):
        assert len(actual) == len(expected), path
        for index, value in enumerate(expected):
            assert_contains(actual[index], value, f"{path}[{index}]")
    else:
        assert actual == expected, path


@pytest.fixture
def released_database(postgres, sql):
    """The conninfo of a database in schema 0001. `sql` has created the cluster's role that the archive names."""
    name = f"released_{os.urandom(4).hex()}"
    with psycopg.connect(postgres, autocommit=True) as admin:
        admin.execute(f"CREATE DATABASE {name}")
        conninfo = make_conninfo(postgres, dbname=name)
        subprocess.run(
            [get_postgres_program("pg_restore"), "--no-owner", "--single-transaction", "-d", conninfo, BACKUP],
            check=True,
        )
        yield conninfo
        admin.execute(f"DROP DATABASE {name} (FORCE)")


@pytest.fixture
def migrated_cli(home, released_database):
    workspace = Workspace(get_workspace_directory(), released_database)
    yield CLIRunner(home.path, workspace)
    workspace.close()


@pytest.fixture
def restored_cli(cli):
    cli.json("restore", BACKUP)
    return cli


@pytest.mark.parametrize("fixture_name", ["migrated_cli", "restored_cli"])
def test_upgrade_preserves_the_output_of_every_listing(fixture_name, request):
    cli = request.getfixturevalue(fixture_name)

    assert cli.json("db", "migrate") == {"schema": list_known_revisions()[-1]}
    for command, expected in EXPECTED["outputs"].items():
        actual = cli.json(*command.split())
        # A migration may add audit entries, which are listed first.
        assert_contains(actual[-len(expected) :] if command.startswith("audit") else actual, expected, command)


def test_upgrade_preserves_archive(migrated_cli):
    with migrated_cli.workspace.connect() as connection:
        for table in ("messages", "copies", "usage", "evidence", "verdicts", "tombstones"):
            assert connection.execute(f"TABLE {table}").rowcount == EXPECTED["row_counts"][table] > 0, table
        assert find_tables_containing(connection, "Reports are built nightly.") != []
    assert migrated_cli.json("search", '"СПАСИБО"', "--project", LEDGER)["hits"]


def test_upgrade_preserves_passwords(migrated_cli):
    server = Server(migrated_cli.workspace)

    server.create_client().request_json("POST /api/sign-in", name="ada", password=PASSWORD)


def test_upgrade_preserves_token_grants(migrated_cli):
    server = Server(migrated_cli.workspace)

    assert [
        project["name"] for project in server.create_client(EXPECTED["token"]).request_json("GET /api/projects")
    ] == ["ledger"]


def test_upgrade_keeps_a_forgotten_conversation_out_of_ingest(home, migrated_cli):
    home.create_claude_transcript(at="2026-03-13T09:00:00Z", native_id="forgotten-conversation").prompt(
        "Explain the walrus migration."
    )
    home.create_claude_transcript().prompt("Explain the ocelot migration.")

    migrated_cli.json("ingest")

    with migrated_cli.workspace.connect() as connection:
        assert find_tables_containing(connection, "walrus") == []
        assert "messages" in find_tables_containing(connection, "ocelot")


def test_ingest_reads_a_released_export(cli):
    def summarize_conversations(conversations):
        return sorted((it["id"], it["tool"], it["title"], it["message_count"]) for it in conversations)

    cli.json("ingest", FIXTURES / "export.jsonl")

    expected = EXPECTED["outputs"]["conversations --all"]
    assert summarize_conversations(cli.json("conversations", "--all")) == summarize_conversations(expected)


def test_upgrade_assigns_codes_to_stored_source_problems(released_database, migrated_cli):
    problems = ["line 3: not valid JSON", "could not be read: Permission denied", "thread 7: unexpected shape"]
    with psycopg.connect(released_database) as connection:
        connection.execute("UPDATE sources SET problems = %s", [problems])

    with migrated_cli.workspace.connect() as connection:
        codes = connection.execute("SELECT DISTINCT problem_codes FROM sources").fetchall()

    assert codes == [(["damaged_line", "permission_denied", "unreadable"],)]


def test_upgrade_preserves_failed_work_items(released_database, migrated_cli):
    with psycopg.connect(released_database) as connection:
        connection.execute("INSERT INTO extraction_failures SELECT min(id), 2, now(), 'timeout' FROM conversations")
        connection.execute("INSERT INTO model_failures SELECT 'judge', min(id), 6, now() FROM memory_chunks")

    with migrated_cli.workspace.connect() as connection:
        failures = connection.execute("SELECT job, attempts, reason FROM job_failures ORDER BY job").fetchall()

    assert failures == [("extract", 2, "timeout"), ("judge", 6, None)]


def test_upgrade_infers_extractor_of_stored_memories(migrated_cli):
    memories = migrated_cli.json("memory", "list", "--all", "--status", "any")

    extractors = {memory["text"][:14]: memory["extractor"] for memory in memories}
    expected = {"We decided to ": "classifier", "`pytest` faile": "fix", "Always run the": "manual"}
    assert extractors.items() >= expected.items()
