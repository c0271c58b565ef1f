"""Logs the context injected into agents, and counts hook invocations."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

import msgspec

from throughline.continuity.agents.context import AgentSession
from throughline.db.brief_cache import HOOK_ACTOR_PREFIX, take_deliveries
from throughline.db.caller import create_system_caller
from throughline.db.ids import compute_public_id
from throughline.db.session import Session
from throughline.db.workspace import Workspace
from throughline.text.validation import CHARACTERS_PER_TOKEN, estimate_tokens

_RETENTION_PERIOD = "90 days"
# The project or the conversation may have been forgotten since the delivery.
_INSERT_DELIVERY = """
    WITH delivery AS (
        SELECT WHERE (%(project_id)s::text IS NULL OR EXISTS (SELECT FROM projects WHERE id = %(project_id)s))
          AND NOT EXISTS (SELECT FROM tombstones WHERE id = %(conversation_id)s AND kind = 'conversation')
    ), context AS (
        INSERT INTO contexts (conversation_id, project_id, tool, cause, begun_at, seen_at, briefed)
        SELECT %(conversation_id)s, %(project_id)s, %(tool)s, 'startup', %(at)s, %(at)s, true FROM delivery
        WHERE %(conversation_id)s::text IS NOT NULL
        ON CONFLICT (conversation_id, owner_id) DO UPDATE
            SET (cause, begun_at, seen_at, briefed) = (excluded.cause, excluded.begun_at, excluded.seen_at, true))
    INSERT INTO injections (project_id, conversation_id, tool, event, at, tokens)
    SELECT %(project_id)s, %(conversation_id)s, %(tool)s, 'start', %(at)s, %(tokens)s FROM delivery
    WHERE %(tokens)s > 0 RETURNING id
"""
# The wording comes from the memory's version history, so the log stores no text that `forget` could miss.
_SELECT_INJECTIONS = """
    SELECT json_agg(injection)::text FROM (
        SELECT i.id, i.at, i.tool, i.event, p.name AS project, i.conversation_id, i.tokens, ARRAY(
            SELECT json_build_object('part', part, 'entity', entity, 'entity_id', entity_id, 'text', coalesce((
                SELECT was ->> 'text' FROM memory_versions v
                WHERE v.memory_id = m.id AND v.replaced_at > i.at AND was ? 'text' ORDER BY v.id LIMIT 1), m.text))
            FROM injected LEFT JOIN memory_chunks m ON entity = 'memory' AND m.id = entity_id
            WHERE injection_id = i.id AND entity <> 'reminder' ORDER BY place) AS items
        FROM injections i LEFT JOIN projects p ON p.id = i.project_id ORDER BY i.id DESC LIMIT %s OFFSET %s
    ) injection
"""


@dataclass(frozen=True)
class ContextItem:
    """A unit of context for an agent, injected in full or not at all."""

    text: str
    # (entity, id) pairs such as ("memory", id). The log stores these, never `text`.
    sources: tuple[tuple[str, str], ...] = ()
    part: str = ""

    @property
    def ids(self) -> set[str]:
        """The ids in `sources`."""
        return {source_id for _, source_id in self.sources}


@dataclass(frozen=True)
class InjectedItem:
    """One logged source of an injection."""

    part: str
    # "memory", "conflict", "handoff", "task", "conversation", "message", "edit" or "warning".
    entity: str
    entity_id: str
    # The memory's text when it was injected. None for other entities and for a forgotten memory.
    text: str | None


@dataclass(frozen=True)
class Injection:
    """One logged delivery of context to an agent."""

    id: int
    at: datetime
    tool: str
    event: str
    project: str | None
    conversation_id: str | None
    tokens: int
    items: list[InjectedItem]


@dataclass(frozen=True)
class HookInvocation:
    """How often, and when last, a tool invoked one hook."""

    tool: str
    # A hook's event, or "mcp".
    event: str
    count: int
    last_at: datetime


def log_injection(
    db: Session, agent_session: AgentSession, event: str, text: str, items: Sequence[ContextItem]
) -> None:
    """Log the token count of `text` and the sources of `items`."""
    with db.bypass_scope():
        injection_id = db.fetch_value(
            "INSERT INTO injections (project_id, conversation_id, tool, event, tokens) VALUES (%s, %s, %s, %s, %s)"
            " RETURNING id",
            [
                agent_session.stored_project_id,
                agent_session.conversation_id,
                agent_session.tool,
                event,
                estimate_tokens(text),
            ],
        )
        _insert_sources(db, injection_id, list_logged_sources(event, items))


def list_logged_sources(event: str, items: Sequence[ContextItem]) -> list[tuple[str, str, str]]:
    """Return the (part, entity, id) rows that the log stores for `items`."""
    return [(item.part or event, *source) for item in items for source in item.sources]


def log_cached_deliveries(workspace: Workspace) -> int:
    """Log the briefs that hooks served without a database connection, and return their number."""
    deliveries = take_deliveries(workspace.home)
    for delivery in deliveries:
        tool, session = delivery["tool"], delivery["session"]
        params = {
            "tool": tool,
            "project_id": delivery["project_id"],
            "conversation_id": compute_public_id(tool, session) if session else None,
            "at": datetime.fromtimestamp(delivery["at"], UTC),
            "tokens": math.ceil(delivery["length"] / CHARACTERS_PER_TOKEN),
        }
        with workspace.transaction(create_system_caller(HOOK_ACTOR_PREFIX + tool)) as db:
            if not delivery["is_excluded"] and (injection_id := db.fetch_value(_INSERT_DELIVERY, params)):
                _insert_sources(db, injection_id, delivery["sources"])
            trim_injection_log(db)
            record_hook_invocation(db, tool, "start")
    return len(deliveries)


def trim_injection_log(db: Session) -> None:
    """Delete injections and context windows older than `_RETENTION_PERIOD`."""
    with db.bypass_scope():
        if db.try_acquire_lock("trim injections"):
            db.execute("DELETE FROM injections WHERE at < now() - %s::interval", [_RETENTION_PERIOD])
            db.execute("DELETE FROM contexts WHERE seen_at < now() - %s::interval", [_RETENTION_PERIOD])


def list_injections(db: Session, limit: int = 20, offset: int = 0) -> list[Injection]:
    """Return logged injections, newest first."""
    rows = db.fetch_value(_SELECT_INJECTIONS, [limit, offset])
    return msgspec.json.decode(rows or "[]", type=list[Injection])


def record_hook_invocation(db: Session, tool: str, event: str) -> None:
    """Count one invocation. Use a separate transaction: all conversations of `tool` update the same row."""
    with db.bypass_scope():
        db.execute("SET LOCAL synchronous_commit = off")
        db.execute(
            "INSERT INTO hook_invocations AS f (tool, event) VALUES (%s, %s)"
            " ON CONFLICT (owner_id, tool, event) DO UPDATE SET count = f.count + 1, last_at = now()",
            [tool, event],
        )


def list_hook_invocations(db: Session) -> list[HookInvocation]:
    """Return the caller's invocation counts by tool and event."""
    return db.fetch_rows(
        HookInvocation,
        "SELECT tool, event, count, last_at FROM hook_invocations WHERE"
        " owner_id = current_owner() ORDER BY tool, event",
    )


def _insert_sources(db: Session, injection_id: int, sources: Sequence[tuple[str, str, str]]) -> None:
    db.connection.cursor().executemany(
        "INSERT INTO injected VALUES (%s, %s, %s, %s, %s)",
        [(injection_id, index, *source) for index, source in enumerate(sources)],
    )
