"""An open transaction, with methods to query it and to change its scope."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from string.templatelib import Template
from typing import TYPE_CHECKING, Any, NewType, TypeVar, cast, overload

import psycopg
from psycopg import sql
from psycopg.rows import class_row, namedtuple_row

from throughline.db.caller import Caller, SystemCaller
from throughline.db.ids import compute_public_id
from throughline.errors import ForbiddenError, InvalidInputError, NotFoundError

T = TypeVar("T")
if TYPE_CHECKING:
    from sqlalchemy import ClauseElement

type Query = str | sql.Composed | Template | ClauseElement
Params = Sequence[Any] | Mapping[str, Any] | None

ID_PREFIX_PATTERN = re.compile(r"[0-9a-f]{4,16}")
# Every setting is local to the transaction, because a pooler may run the next one in a different server session.
_ACT_AS = """
    SELECT set_config('throughline.actor', %s, true), set_config('throughline.owner', %s, true),
           set_config('throughline.projects', %s, true), set_config('throughline.agent', %s, true),
           set_config('throughline.checked', %s, true), set_config('role', %s, true),
           set_config('timezone', 'UTC', true), set_config('jit', 'off', true)
"""
_OWN_ID = """
    SELECT coalesce(
        (SELECT id FROM {table} WHERE id IN (%(plain)s, %(other)s) AND owner_id = current_owner()
         UNION SELECT id FROM tombstones WHERE id IN (%(plain)s, %(other)s) AND owner_id = current_owner()
             AND kind <> 'title' LIMIT 1),
        (SELECT %(other)s FROM {table} WHERE id = %(plain)s), %(plain)s)
"""


class Session:
    """One open transaction. Functions take a session, and their caller commits or rolls back."""

    caller: Caller

    def __init__(self, connection: psycopg.Connection[Any], caller: Caller) -> None:
        self.connection = connection
        self._act_as(caller)

    def execute(self, query: Query, params: Params = None) -> psycopg.Cursor[Any]:
        """Run `query`, and return its cursor."""
        return self.connection.execute(*_prepare_query(query, params))

    def fetch_rows(self, row_type: type[T], query: Query, params: Params = None) -> list[T]:
        """Return each row as an instance of the given dataclass, whose fields are the query's columns."""
        return (
            self.connection.cursor(row_factory=class_row(row_type)).execute(*_prepare_query(query, params)).fetchall()
        )

    def fetch_named(self, query: Query, params: Params = None, *, binary: bool = False) -> list[Any]:
        """Return each row as a named tuple of the query's columns, for rows that stay in the calling function."""
        cursor = self.connection.cursor(row_factory=namedtuple_row, binary=binary)
        return cursor.execute(*_prepare_query(query, params)).fetchall()

    def fetch_column(self, query: Query, params: Params = None) -> list[Any]:
        """Return the first column of every row."""
        return [row[0] for row in self.execute(query, params)]

    def fetch_value(self, query: Query, params: Params = None) -> Any:
        """Return the first column of the first row, or None."""
        row = self.execute(query, params).fetchone()
        return row[0] if row else None

    def fetch_with_generic_plan(
        self, row_type: type[T], query: Query, params: Params = None, *, binary: bool = False
    ) -> list[T]:
        """Like `fetch_rows`, but cache the plan: under row security, planning dominates a lookup by id."""
        cursor = self.connection.cursor(row_factory=class_row(row_type), binary=binary)
        with self.connection.pipeline():
            self.execute("SET LOCAL plan_cache_mode = force_generic_plan")
            cursor.execute(*_prepare_query(query, params), prepare=True)
            self.execute("SET LOCAL plan_cache_mode = auto")
        return cursor.fetchall()

    def acquire_lock(self, name: str) -> None:
        """Acquire the advisory lock `name`, which is held until the transaction ends."""
        self.execute("SELECT pg_advisory_xact_lock(hashtextextended(%s, 0))", [name])

    def acquire_shared_lock(self, name: str) -> None:
        """Acquire the advisory lock `name` in shared mode, which conflicts only with `acquire_lock`."""
        self.execute("SELECT pg_advisory_xact_lock_shared(hashtextextended(%s, 0))", [name])

    def try_acquire_lock(self, name: str) -> bool:
        """Acquire the advisory lock `name` without waiting. Return False if another transaction holds it."""
        return bool(self.fetch_value("SELECT pg_try_advisory_xact_lock(hashtextextended(%s, 0))", [name]))

    def resolve_id_prefix(self, table: str, prefix: str, noun: str, column: str = "id") -> str:
        """Return the only visible id in `table` that starts with `prefix`. `noun` names the row in errors."""
        prefix = prefix.strip().lower()
        query = sql.SQL("SELECT DISTINCT {id} FROM {table} WHERE {id} >= %s AND {id} < %s LIMIT 2").format(
            id=sql.Identifier(column), table=sql.Identifier(table)
        )
        matching_ids = self.fetch_column(query, [prefix, prefix + "g"]) if ID_PREFIX_PATTERN.fullmatch(prefix) else []
        if not matching_ids:
            raise NotFoundError(
                f"No {noun} has the id {prefix[:80]!r}. Give an id, or its first four or more characters."
            )
        if len(matching_ids) > 1:
            raise InvalidInputError(f"Several {noun} ids start with {prefix}. Give more characters.")
        return str(matching_ids[0])

    @overload
    def act_as(self, caller: SystemCaller) -> AbstractContextManager[UnscopedSession]: ...
    @overload
    def act_as(self, caller: Caller) -> AbstractContextManager[Session]: ...
    @contextmanager
    def act_as(self, caller: Caller) -> Iterator[Any]:
        """Switch to the actor and scope of `caller` for the duration of the block."""
        if caller == (previous_caller := self.caller):
            yield self
            return
        self._act_as(caller)
        try:
            yield self
        finally:
            if self.connection.info.transaction_status == psycopg.pq.TransactionStatus.INTRANS:
                self._act_as(previous_caller)
            self.caller = previous_caller

    def bypass_scope(self) -> AbstractContextManager[UnscopedSession]:
        """Bypass row security in the block. Scoped callers are read-only: find a row in scope, then update it here."""
        return cast(AbstractContextManager[UnscopedSession], self.act_as(replace(self.caller, scoped=False)))

    def require_editor(self, owner: str | None = None, project_id: str | None = None) -> None:
        """Raise `ForbiddenError` unless the caller may write. Triggers check this too, except for a system caller."""
        self.execute("SELECT check_write(%s, %s)", [owner or self.caller.owner, project_id])

    def require_user(self, action: str) -> None:
        """Raise `ForbiddenError` if the caller is an agent."""
        if self.caller.agent:
            raise ForbiddenError(f"Only a user can {action}.")

    def require_admin(self) -> None:
        """Raise `ForbiddenError` unless the caller is an admin."""
        self.execute("SELECT check_write(NULL, NULL)")

    def bypass_scope_as_admin(self) -> AbstractContextManager[UnscopedSession]:
        """Require an admin, then bypass row security in the block."""
        self.require_admin()
        return self.bypass_scope()

    def resolve_pushed_id(self, table: str, client_id: str) -> str:
        """Return the server's id for a pushed row: `client_id`, unless another owner already uses it.

        For an erased row, it returns the id of the tombstone.
        """
        ids = {"plain": client_id, "other": compute_public_id("own", client_id, self.caller.owner)}
        return str(self.fetch_value(sql.SQL(_OWN_ID).format(table=sql.Identifier(table)), ids))

    def _act_as(self, caller: Caller) -> None:
        projects = "*" if caller.projects is None else ",".join(caller.projects)
        role = "throughline_scoped" if caller.scoped else "none"
        checked = "false" if caller.trusted else "true"
        self.execute(_ACT_AS, [caller.actor, caller.owner, projects, str(caller.agent), checked, role])
        self.caller = caller


# A session that bypasses row security. Only a `SystemCaller` or `Session.bypass_scope` produces one.
UnscopedSession = NewType("UnscopedSession", Session)


def _prepare_query(query: Query, params: Params) -> tuple[Any, Params]:
    """Compile a SQLAlchemy statement, importing SQLAlchemy only then. Other queries pass through."""
    if isinstance(query, str | sql.Composed | Template):
        return query, params
    from throughline.db.statements import compile_statement

    return compile_statement(query)
