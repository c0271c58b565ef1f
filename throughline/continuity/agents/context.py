"""Agent sessions: the calling tool, its project, and the contents of its context window."""

from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path

from throughline.db.session import Session
from throughline.memory.schemas import Memory
from throughline.projects.scope import Project, scope_to_project

# If a tool does not identify its conversation, assume the one whose hooks ran within this interval.
_ACTIVITY_WINDOW = "15 minutes"


@dataclass(frozen=True)
class AgentSession:
    """The tool, project and conversation of an agent that calls Throughline."""

    tool: str
    # None outside any project, where only personal memories are visible.
    project: Project | None
    conversation_id: str | None = None
    cwd: Path | None = None
    # The maximum number of moments in a brief.
    max_moment_count: int = 0

    @property
    def stored_project_id(self) -> str | None:
        """The project's id, or None if the project is not in the database."""
        return self.project.id if self.project and self.project.stored else None


@dataclass(frozen=True)
class ContextWindow:
    """The state of a model's context window. /clear and compaction each start a new one."""

    # "startup", "clear" or "compact".
    cause: str = "startup"
    begun_at: datetime | None = None
    briefed: bool = False
    # The ids of all entities injected into this window.
    injected_ids: frozenset[str] = frozenset()


def scope_to_agent(db: Session, agent_session: AgentSession) -> AbstractContextManager[Session]:
    """Restrict `db` to the agent's project and personal memories. Hooks, MCP and previews all use this scope."""
    return db.act_as(scope_to_project(replace(db.caller, agent=True), agent_session.project))


def enter_context_window(db: Session, agent_session: AgentSession, cause: str | None = None) -> ContextWindow:
    """Return the conversation's context window, starting a new one if `cause` is given.

    The row lock serializes the conversation's hooks until the transaction ends.
    """
    if not agent_session.conversation_id:
        return ContextWindow(cause or "startup")
    with db.bypass_scope():
        db.execute(
            """
            INSERT INTO contexts AS c (conversation_id, project_id, tool, cause)
            VALUES (%(id)s, %(project)s, %(tool)s, coalesce(%(cause)s, 'startup'))
            ON CONFLICT (conversation_id, owner_id) DO UPDATE SET
                project_id = excluded.project_id, seen_at = excluded.seen_at, cause = coalesce(%(cause)s, c.cause),
                begun_at = CASE WHEN %(cause)s IS NULL THEN c.begun_at ELSE excluded.begun_at END,
                briefed = c.briefed AND %(cause)s IS NULL
            """,
            {
                "id": agent_session.conversation_id,
                "project": agent_session.stored_project_id,
                "tool": agent_session.tool,
                "cause": cause,
            },
        )
    return get_context_window(db, agent_session)


def get_context_window(db: Session, agent_session: AgentSession) -> ContextWindow:
    """Return the conversation's current context window, or an empty one if none is stored."""
    with db.bypass_scope():
        rows = db.fetch_named(
            """
            SELECT cause, begun_at, briefed, ARRAY(
                SELECT entity_id::text FROM injections i JOIN injected ON injection_id = i.id
                WHERE (i.conversation_id, i.owner_id) = (c.conversation_id, c.owner_id) AND i.at >= c.begun_at
            ) AS injected_ids
            FROM contexts c WHERE conversation_id = %s AND owner_id = current_owner()
            """,
            [agent_session.conversation_id],
        )
    if not rows:
        return ContextWindow()
    [row] = rows
    return ContextWindow(row.cause, row.begun_at, row.briefed, frozenset(row.injected_ids))


def has_summary_since(db: Session, agent_session: AgentSession, context: ContextWindow) -> bool:
    """Return whether a summary was written since `context` began.

    This detects compaction in tools that have no compaction hook.
    """
    query = "SELECT true FROM messages WHERE conversation_id = %s AND kind = 'summary' AND at > %s AND at < now()"
    return bool(db.fetch_value(query, [agent_session.conversation_id, context.begun_at]))


def mark_briefed(db: Session, agent_session: AgentSession) -> None:
    """Record that the current context window has received its brief."""
    with db.bypass_scope():
        db.execute(
            "UPDATE contexts SET briefed = true WHERE conversation_id = %s AND owner_id = current_owner()",
            [agent_session.conversation_id],
        )


def find_live_conversation(db: Session, agent_session: AgentSession) -> str | None:
    """Return the id of the agent's current conversation, according to recent hook calls.

    An MCP server receives its conversation id at most once, and that id is stale after /clear.
    """
    with db.bypass_scope():
        latest_id: str | None = db.fetch_value(
            """
            WITH own AS (SELECT * FROM contexts WHERE owner_id = current_owner() AND tool = %(tool)s
                          AND project_id = %(project)s)
            SELECT conversation_id FROM own c
            WHERE seen_at > now() - %(window)s::interval AND (%(id)s::text IS NULL OR cause <> 'startup' AND EXISTS (
                SELECT FROM own named, own cleared
                WHERE named.conversation_id = %(id)s AND cleared.cause = 'clear' AND cleared.begun_at > named.seen_at))
            ORDER BY seen_at DESC LIMIT 1
            """,
            {
                "id": agent_session.conversation_id,
                "project": agent_session.stored_project_id,
                "tool": agent_session.tool,
                "window": _ACTIVITY_WINDOW,
            },
        )
    return latest_id or agent_session.conversation_id


def is_in_context_window(memory: Memory, agent_session: AgentSession, context: ContextWindow) -> bool:
    """Return whether any evidence of `memory` is still in the context window."""
    since = context.begun_at if context.cause != "startup" else None
    return any(
        evidence.conversation_id == agent_session.conversation_id and (not since or evidence.at >= since)
        for evidence in memory.evidence
    )
