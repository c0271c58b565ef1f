"""Other database roles cannot read Throughline's data. The tests enumerate the catalog, so they cover new objects."""

import os
import subprocess

import psycopg
import pytest
from psycopg.conninfo import make_conninfo

from tests.db.test_upgrade import BACKUP
from tests.support import LEDGER, CLIRunner
from throughline.db.binaries import get_postgres_program
from throughline.db.workspace import Workspace
from throughline.errors import UnavailableError
from throughline.paths import get_workspace_directory

RELATIONS = "(SELECT * FROM pg_class WHERE relnamespace = 'public'::regnamespace AND relname <> 'unrelated') c"
FUNCTIONS = """(SELECT * FROM pg_proc WHERE pronamespace = 'public'::regnamespace
    AND oid NOT IN (SELECT objid FROM pg_depend WHERE deptype = 'e')) f"""


class SharedDatabase:
    """A database whose default privileges grant every new object to the role `anonymous`, as Supabase's do."""

    def __init__(self, admin, name, cwd):
        self.admin, self.owner, self.anonymous = admin, name, f"{name}_anonymous"
        self.workspace = Workspace(get_workspace_directory(), make_conninfo(admin.info.dsn, user=name))
        self.cli = CLIRunner(cwd, self.workspace)
        admin.execute(f"CREATE ROLE {self.anonymous} LOGIN")
        for kind in ("TABLES", "SEQUENCES", "FUNCTIONS"):
            admin.execute(f"ALTER DEFAULT PRIVILEGES FOR ROLE {name} GRANT ALL ON {kind} TO {self.anonymous}")
        admin.execute(f"SET ROLE {name}; CREATE TABLE unrelated AS SELECT 1; RESET ROLE")

    def install_pgvector_in_extensions(self):
        self.admin.execute("CREATE SCHEMA extensions; CREATE EXTENSION vector SCHEMA extensions")
        self.admin.execute(f"ALTER DATABASE {self.owner} SET search_path = public, extensions")

    def select_column(self, query, parameters=None):
        return [row[0] for row in self.admin.execute(query, parameters)]


@pytest.fixture
def database(postgres, sql, home):
    name = f"shared_{os.urandom(4).hex()}"
    with psycopg.connect(postgres, autocommit=True) as cluster:
        cluster.execute(f"CREATE ROLE {name} LOGIN IN ROLE throughline_scoped")
        cluster.execute(f"CREATE DATABASE {name} OWNER {name}")
        with psycopg.connect(make_conninfo(postgres, dbname=name), autocommit=True) as admin:
            shared = SharedDatabase(admin, name, home.path)
            yield shared
            shared.workspace.close()
        cluster.execute(f"DROP DATABASE {name} (FORCE)")


def create_schema(database):
    database.cli.json("db", "migrate")


def migrate_released_schema(database):
    command = [
        get_postgres_program("pg_restore"),
        "--no-owner",
        "--no-comments",
        "-d",
        database.workspace.conninfo,
        BACKUP,
    ]
    subprocess.run(command, check=True)
    database.cli.json("db", "migrate")


def restore_current_backup(database):
    database.cli.json("backup", "current.backup")
    database.admin.execute("DROP TABLE unrelated")
    database.cli.json("restore", "current.backup")


@pytest.mark.parametrize("install_schema", [create_schema, migrate_released_schema, restore_current_backup])
def test_other_roles_have_no_privilege_on_any_object(database, install_schema):
    database.admin.execute("CREATE EXTENSION vector")

    install_schema(database)

    accessible_objects = f"""
        SELECT relname FROM {RELATIONS} WHERE CASE WHEN relkind IN ('i', 'c') THEN false
            WHEN relkind = 'S' THEN has_sequence_privilege(%(role)s, oid, 'USAGE, SELECT, UPDATE')
            ELSE has_table_privilege(%(role)s, oid, 'SELECT, INSERT, UPDATE, DELETE, TRUNCATE, REFERENCES, TRIGGER') END
        UNION ALL SELECT proname FROM {FUNCTIONS} WHERE has_function_privilege(%(role)s, oid, 'EXECUTE')"""
    assert database.select_column(accessible_objects, {"role": database.anonymous}) == []
    assert database.select_column(f"SELECT relname FROM {RELATIONS} WHERE relkind = 'r' AND NOT relrowsecurity") == []
    assert database.select_column("SELECT DISTINCT roles::text FROM pg_policies") == ["{throughline_scoped}"]


def test_migration_leaves_an_unrelated_table_accessible(database):
    database.admin.execute("CREATE EXTENSION vector")

    create_schema(database)

    with psycopg.connect(make_conninfo(database.workspace.conninfo, user=database.anonymous)) as connection:
        assert connection.execute("TABLE unrelated").fetchall() == [(1,)]


def test_every_table_granted_to_the_scoped_role_has_a_conditional_policy(sql):
    query = f"""SELECT relname FROM {RELATIONS} WHERE relkind = 'r'
        AND has_table_privilege('throughline_scoped', oid, 'SELECT')
        AND NOT EXISTS (SELECT FROM pg_policies WHERE tablename = relname AND qual <> 'true')"""

    assert sql.execute(query).fetchall() == []


def test_the_owner_of_another_workspace_in_the_cluster_reads_no_rows(database):
    database.admin.execute(f"CREATE EXTENSION vector; GRANT throughline_scoped TO {database.anonymous}")
    migrate_released_schema(database)
    relations = database.select_column(
        f"SELECT relname FROM {RELATIONS} WHERE relkind IN ('r', 'v')"
        " AND has_table_privilege('throughline_scoped', oid, 'SELECT')"
    )

    def list_readable_relations(user):
        with psycopg.connect(make_conninfo(database.workspace.conninfo, user=user)) as connection:
            connection.execute("SET ROLE throughline_scoped; SET throughline.owner = 'local'")
            return [name for name in relations if connection.execute(f"TABLE {name}").rowcount]

    assert "messages" in list_readable_relations(database.owner)
    assert list_readable_relations(database.anonymous) == []


def test_temporary_tables_do_not_give_another_workspace_owner_access(database):
    database.admin.execute(f"CREATE EXTENSION vector; GRANT throughline_scoped TO {database.anonymous}")
    migrate_released_schema(database)

    with psycopg.connect(make_conninfo(database.workspace.conninfo, user=database.anonymous)) as connection:
        connection.execute(
            "CREATE TEMPORARY TABLE owners (); CREATE TEMPORARY TABLE projects AS SELECT 'a' AS id, false AS excluded;"
            " GRANT SELECT ON projects TO PUBLIC; SET ROLE throughline_scoped"
        )

        assert connection.execute("SELECT current_owner()").fetchone() == (None,)
        assert connection.execute("TABLE visible_projects").fetchall() == []


def test_vector_search_works_with_pgvector_in_another_schema(database, home):
    database.install_pgvector_in_extensions()
    database.admin.execute(f"GRANT USAGE ON SCHEMA extensions TO {database.owner} WITH GRANT OPTION")
    home.create_claude_transcript().prompt("Users get signed out after an hour.").reply(
        "The session cookie expired too early."
    )
    database.cli.json("ingest")
    database.cli.json("remember", "Sessions last one day.", "--project", LEDGER)
    database.cli.json("process")

    assert database.select_column("SELECT count(*) > 0 FROM passage_vectors") == [True]
    assert database.cli.json("search", "session cookie", "--all")["hits"]
    assert "one day" in database.cli("recall", "how long do sessions last?", "--all").out


def test_migration_names_the_missing_grant_on_the_extension_schema(database):
    database.install_pgvector_in_extensions()

    with pytest.raises(UnavailableError, match="Add extensions to the database's search_path"):
        database.workspace.connect()
    database.admin.execute(f"GRANT USAGE ON SCHEMA extensions TO {database.owner}")
    with pytest.raises(UnavailableError, match="GRANT USAGE ON SCHEMA extensions TO throughline_scoped"):
        database.workspace.connect()
