from sqlalchemy import select
from sqlalchemy.dialects import postgresql

from throughline.db.caller import Caller
from throughline.db.tables import archive, continuity, memory, memory_files, metadata, team  # noqa: F401

COLUMN_TYPES = """
    SELECT relname, attname, format_type(coalesce(nullif(typbasetype, 0), atttypid), NULL)
    FROM pg_attribute JOIN pg_class ON pg_class.oid = attrelid JOIN pg_type ON pg_type.oid = atttypid
    WHERE relnamespace = 'public'::regnamespace AND relkind IN ('r', 'v') AND attnum > 0 AND NOT attisdropped
      AND relname <> 'alembic_version'
"""


def test_table_definitions_match_schema(sql):
    defined_columns = {
        (table.name, column.name, column.type.compile(postgresql.dialect()).lower())
        for table in metadata.tables.values()
        for column in table.columns
    }
    stored_columns = {
        (table, column, column_type.replace("public_id", "text").replace("prose", "text"))
        for table, column, column_type in sql.execute(COLUMN_TYPES)
    }

    assert defined_columns == stored_columns


def test_session_executes_core_statement(workspace):
    statement = select(archive.owners.c.name).where(archive.owners.c.id.in_(["local", "100%"]))

    with workspace.transaction(Caller("test")) as db:
        assert db.fetch_column(statement) == ["local"]
