"""Bulk loading with binary COPY."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from psycopg import sql

from throughline.db.session import Session

_POSTGRES_EPOCH = 946_684_800


def to_postgres_timestamp(seconds: float) -> int:
    """Convert Unix `seconds` to a binary timestamptz: microseconds since the year 2000."""
    return round((seconds - _POSTGRES_EPOCH) * 1_000_000)


def copy_rows(db: Session, table: str, columns: Mapping[str, str], rows: Iterable[Sequence[Any]]) -> None:
    """Load `rows` into `table`.

    `columns` maps each name to its wire type; `bytea` passes encoded bytes to any column.
    """
    names = sql.SQL(", ").join(map(sql.Identifier, columns))
    statement = sql.SQL("COPY {} ({}) FROM STDIN (FORMAT binary)").format(sql.Identifier(table), names)
    with db.connection.cursor().copy(statement) as copy:
        copy.set_types(list(columns.values()))
        for row in rows:
            copy.write_row(row)
