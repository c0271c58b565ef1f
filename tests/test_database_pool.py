"""A test's database carries nothing over from the test that used it before."""

import psycopg
import pytest
from psycopg.conninfo import make_conninfo

from tests.support import CLIRunner
from throughline.db.workspace import Workspace


def dump_rows(conninfo):
    with psycopg.connect(conninfo) as connection:
        names = connection.execute("SELECT relname FROM pg_class WHERE relkind IN ('r', 'S') AND oid >= 16384")
        return {name: connection.execute(f"SELECT * FROM {name}").fetchall() for (name,) in names}


def test_reused_database_has_rows_of_template(database_pool, postgres, migrated_template, home):
    home.create_claude_transcript().prompt("Why does the importer skip rows?")
    with database_pool.borrow_database() as first_conninfo:
        workspace = Workspace(home.path / ".throughline", first_conninfo)
        assert CLIRunner(home.path, workspace).json("ingest") and dump_rows(first_conninfo)["messages"]
        workspace.close()

    with database_pool.borrow_database() as conninfo:
        assert conninfo == first_conninfo
        assert dump_rows(conninfo) == dump_rows(make_conninfo(postgres, dbname=migrated_template.template_dbname))


@pytest.mark.parametrize("statement", ["DROP INDEX passages_by_term", "ALTER TABLE messages ADD CHECK (position > 0)"])
def test_database_with_changed_schema_is_not_reused(database_pool, statement):
    with database_pool.borrow_database() as first_conninfo, psycopg.connect(first_conninfo) as connection:
        connection.execute(statement)

    with database_pool.borrow_database() as conninfo:
        assert conninfo != first_conninfo
