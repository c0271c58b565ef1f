"""The tables and views of `sql/schema.sql` in SQLAlchemy Core, for building composed queries.

Constraints, triggers and policies are defined only in SQL. Importing SQLAlchemy takes about 0.15 s, so modules that
hooks, `search` and `recall` import use static SQL instead.
"""

from typing import Any

from sqlalchemy import TIMESTAMP, Column, MetaData, Table

metadata = MetaData()
TIMESTAMPTZ = TIMESTAMP(timezone=True)


def define_table(name: str, /, **column_types: Any) -> Table:
    """Register a table in `metadata`, with a column for each keyword."""
    return Table(name, metadata, *(Column(column, column_type) for column, column_type in column_types.items()))
