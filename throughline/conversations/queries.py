"""Queries that list conversations and load their messages."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from throughline.db.ids import MAX_POSITION
from throughline.db.session import Session
from throughline.errors import NotFoundError
from throughline.privacy.sanitize import sanitize_unicode
from throughline.search.retrieval.query import Filters

_CONVERSATIONS_SQL = """
    SELECT c.id, c.tool, c.native_id, p.name AS project, c.title, c.started_at, c.ended_at, c.parent_id, c.relation,
           c.cwd, c.branch, c.message_count, c.tone, coalesce(s.count, 0) AS subagent_count
    FROM conversations c LEFT JOIN projects p ON p.id = c.project_id
    LEFT JOIN (SELECT parent_id, count(*) FROM conversations WHERE relation = 'subagent' GROUP BY 1) s
        ON s.parent_id = c.id
"""
# A call reports its result's exit code. Some tools reuse call ids, so the next result with the id is used.
_MESSAGES_SQL = """
    SELECT * FROM (
        SELECT id, kind, coalesce(left(text, %(max_length)s), text) AS text, at, position, at_guessed, gone, tool_name,
               call_id, action, coalesce(files, '{}') AS files, origin,
               CASE WHEN kind = 'tool_call' AND action = 'run' THEN text END AS command,
               CASE WHEN kind = 'tool_call' AND call_id IS NOT NULL THEN lead(exit_code) OVER call
                    ELSE exit_code END AS exit_code,
               failed OR kind = 'tool_call' AND call_id IS NOT NULL AND coalesce(lead(failed) OVER call, false)
                   AS failed
        FROM messages
        WHERE conversation_id = %(id)s AND position >= %(first)s AND position <= %(last)s::bigint + %(slack)s
        WINDOW call AS (PARTITION BY call_id ORDER BY position)) m
    WHERE position <= %(last)s ORDER BY position
"""
# Number of messages after `last` that are searched for a call's result.
_RESULT_LOOKAHEAD = 40


@dataclass(frozen=True)
class ConversationSummary:
    """A conversation's metadata, without its messages."""

    id: str
    tool: str
    native_id: str
    project: str | None
    title: str
    started_at: datetime
    ended_at: datetime
    parent_id: str | None
    relation: str | None
    cwd: str | None
    branch: str | None
    message_count: int
    # A short description of the outcome, if a language model is configured for titles.
    tone: str | None
    subagent_count: int


@dataclass(frozen=True)
class StoredMessage:
    """A message as returned by the API. A tool call carries its result's `exit_code` and `failed`."""

    id: str
    kind: str
    text: str
    at: datetime
    position: int
    at_guessed: bool
    gone: bool
    tool_name: str | None
    call_id: str | None
    action: str | None
    files: list[str]
    command: str | None
    exit_code: int | None
    failed: bool
    # Who wrote a prompt: "user", "answer" (the user, answering the agent's question) or "program".
    origin: str


@dataclass(frozen=True)
class Transcript(ConversationSummary):
    """A conversation with a range of its messages."""

    messages: list[StoredMessage]


@dataclass(frozen=True)
class Thread(Transcript):
    """A conversation with the messages around one message."""

    # The requested message.
    message_id: str


def list_conversations(
    db: Session, filters: Filters | None = None, limit: int | None = None, offset: int = 0, *, subagents: bool = True
) -> list[ConversationSummary]:
    """List the conversations that match `filters`, most recently active first.

    Without `subagents`, a sub-agent appears only in its parent's `subagent_count`, unless the parent is not stored.
    """
    filters = filters or Filters()
    return db.fetch_rows(
        ConversationSummary,
        _CONVERSATIONS_SQL
        + """
        WHERE (%(tools)s::text[] IS NULL OR c.tool = ANY (%(tools)s))
          AND (%(since)s::timestamptz IS NULL OR c.ended_at >= %(since)s)
          AND (%(until)s::timestamptz IS NULL OR c.started_at < %(until)s)
          AND (%(subagents)s OR c.relation IS DISTINCT FROM 'subagent'
               OR NOT EXISTS (SELECT FROM conversations parent WHERE parent.id = c.parent_id))
        ORDER BY c.ended_at DESC, c.id LIMIT %(limit)s OFFSET %(offset)s
        """,
        {
            "tools": list(filters.tools) or None,
            "since": filters.since,
            "until": filters.until,
            "limit": limit,
            "offset": offset,
            "subagents": subagents,
        },
    )


def list_tools(db: Session) -> list[str]:
    """List the tools that have a conversation in scope, by name."""
    return db.fetch_column("SELECT DISTINCT tool FROM conversations ORDER BY tool")


def find_conversation(db: Session, reference: str) -> ConversationSummary:
    """Find a conversation by id, id prefix or native id. Raises NotFoundError if none matches."""
    matches = db.fetch_rows(
        ConversationSummary, _CONVERSATIONS_SQL + "WHERE c.native_id = %s", [sanitize_unicode(reference)]
    )
    if len(matches) != 1:
        conversation_id = db.resolve_id_prefix("conversations", reference, "conversation")
        matches = db.fetch_rows(ConversationSummary, _CONVERSATIONS_SQL + "WHERE c.id = %s", [conversation_id])
    return matches[0]


def find_conversation_by_any_id(db: Session, reference: str) -> ConversationSummary:
    """Like `find_conversation`, but also accept the id of one of its messages, as shown in a hit."""
    try:
        return find_conversation(db, reference)
    except NotFoundError:
        message_id = db.resolve_id_prefix("messages", reference, "conversation or message")
        return find_conversation(db, db.fetch_value("SELECT conversation_id FROM messages WHERE id = %s", [message_id]))


def list_child_conversations(db: Session, conversation_id: str) -> list[ConversationSummary]:
    """List a conversation's forks, resumptions and sub-agents, oldest first."""
    query = _CONVERSATIONS_SQL + "WHERE c.parent_id = %s ORDER BY c.started_at, c.id"
    return db.fetch_rows(ConversationSummary, query, [conversation_id])


def list_subagents(db: Session, parent_ids: Sequence[str]) -> dict[str, list[ConversationSummary]]:
    """List the sub-agents of each of `parent_ids` that has any, oldest first."""
    query = _CONVERSATIONS_SQL + "WHERE c.parent_id = ANY (%s) AND c.relation = 'subagent' ORDER BY c.started_at, c.id"
    subagents = defaultdict(list)
    for subagent in db.fetch_rows(ConversationSummary, query, [list(parent_ids)]):
        subagents[str(subagent.parent_id)].append(subagent)
    return dict(subagents)


def read_messages(
    db: Session, conversation_id: str, first: int = 0, last: int = MAX_POSITION, max_length: int | None = None
) -> list[StoredMessage]:
    """Load the messages from position `first` to `last`, inclusive, truncating each text to `max_length` characters."""
    return db.fetch_rows(
        StoredMessage,
        _MESSAGES_SQL,
        {"id": conversation_id, "first": first, "last": last, "slack": _RESULT_LOOKAHEAD, "max_length": max_length},
    )


def load_transcript(db: Session, reference: str, limit: int | None = None, offset: int = 0) -> Transcript:
    """Load a conversation with one page of its messages. A fork excludes the messages that it inherited."""
    summary = find_conversation(db, reference)
    [page] = db.fetch_named(
        "SELECT min(position) AS first_position, max(position) AS last_position FROM"
        " (SELECT position FROM messages WHERE conversation_id = %s ORDER BY position LIMIT %s OFFSET %s) page",
        [summary.id, limit, offset],
    )
    if page.first_position is None:
        return Transcript(**vars(summary), messages=[])
    return Transcript(**vars(summary), messages=read_messages(db, summary.id, page.first_position, page.last_position))


def load_thread(db: Session, message_reference: str, before: int = 3, after: int = 5) -> Thread:
    """Load a message with `before` preceding and `after` following messages."""
    message_id = db.resolve_id_prefix("messages", message_reference, "message")
    [row] = db.fetch_named(
        "SELECT conversation_id, position FROM messages WHERE id = %s ORDER BY at LIMIT 1", [message_id]
    )
    first, last = max(row.position - before, 0), min(row.position + after, MAX_POSITION)
    messages = read_messages(db, row.conversation_id, first, last)
    return Thread(**vars(find_conversation(db, row.conversation_id)), messages=messages, message_id=message_id)
