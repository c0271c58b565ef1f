import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from psycopg.conninfo import make_conninfo

from throughline.db.binaries import get_postgres_program
from throughline.db.caller import Caller
from throughline.db.migrations import upgrade_schema
from throughline.db.workspace import Workspace
from throughline.errors import ConflictError, InvalidInputError, UnavailableError


@pytest.fixture
def empty_database(postgres):
    name = f"empty_{os.urandom(4).hex()}"
    with psycopg.connect(postgres, autocommit=True) as admin:
        admin.execute(f"CREATE DATABASE {name}")
        yield make_conninfo(postgres, dbname=name)
        admin.execute(f"DROP DATABASE {name} (FORCE)")


def dump_schema(conninfo):
    command = [get_postgres_program("pg_dump"), "--schema-only", "--exclude-table=alembic_version", conninfo]
    return re.sub(r"(?m)^\\(un)?restrict .*", "", subprocess.check_output(command, text=True))


def test_migrations_match_schema_file(workspace, empty_database):
    """The workspace was made from schema.sql."""
    upgrade_schema(empty_database)

    assert dump_schema(workspace.conninfo) == dump_schema(empty_database)


def test_concurrent_connections_migrate_once(home, empty_database):
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda _: Workspace(home.path, empty_database).connect().close(), range(3)))

    with psycopg.connect(empty_database) as connection:
        assert connection.execute("SELECT count(*) FROM alembic_version").fetchone() == (1,)


def test_non_superuser_owner_connects_after_reported_setup(home, empty_database):
    with psycopg.connect(empty_database, autocommit=True) as admin:
        user = admin.info.dbname
        admin.execute(f"CREATE ROLE {user} LOGIN; ALTER DATABASE {user} OWNER TO {user}")
        workspace = Workspace(home.path, make_conninfo(empty_database, user=user))
        with pytest.raises(UnavailableError, match="CREATE EXTENSION vector"):
            workspace.connect()
        admin.execute("CREATE EXTENSION vector")
        if not admin.execute("SELECT to_regrole('throughline_scoped')").fetchone()[0]:
            admin.execute("CREATE ROLE throughline_scoped")
        admin.execute(f"GRANT throughline_scoped TO {user}")

    with workspace.transaction(Caller("test")) as db:
        assert db.fetch_value("SELECT count(*) FROM messages") == 0
    workspace.close()


def test_connect_rejects_newer_schema(workspace, sql):
    sql.execute("UPDATE alembic_version SET version_num = '9999'")

    with pytest.raises(ConflictError, match="newer"):
        workspace.connect()


def test_database_url_errors_omit_password(home):
    with pytest.raises(InvalidInputError) as invalid:
        Workspace(home.path, "mysql://me:hunter2@localhost/db")
    with pytest.raises(UnavailableError, match="cannot be reached") as unreachable:
        Workspace(home.path, f"postgresql://me:hunter2@/db?host={home.path}").connect()

    assert "hunter2" not in f"{invalid.value} {unreachable.value}"


def test_unknown_setting_error_names_the_key(home, workspace):
    home.write_settings("database_ulr = 'x'")

    with pytest.raises(InvalidInputError, match=r"config\.toml.*database_ulr"):
        _ = workspace.settings
