"""Compiles SQLAlchemy Core statements for psycopg."""

from typing import Any

from sqlalchemy import ClauseElement
from sqlalchemy.dialects.postgresql import psycopg

_DIALECT = psycopg.dialect()  # type: ignore[no-untyped-call]


def compile_statement(statement: ClauseElement) -> tuple[str, dict[str, Any]]:
    """Return the SQL text of `statement` and its bound parameters, with `IN` lists expanded."""
    compiled = statement.compile(dialect=_DIALECT, compile_kwargs={"render_postcompile": True})
    return str(compiled), dict(compiled.params or {})
