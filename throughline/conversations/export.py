"""Conversations as plain JSON Lines, which ingest back to the same rows, or as documents to read."""

import re
import unicodedata
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from datetime import datetime
from functools import partial
from typing import Any

from psycopg.rows import dict_row

from throughline.conversations.documents import SPEECH_KINDS, ExportedConversation, render_html, render_markdown
from throughline.conversations.queries import (
    ConversationSummary,
    find_conversation,
    list_child_conversations,
    list_conversations,
)
from throughline.db.session import Session, UnscopedSession
from throughline.errors import InvalidInputError
from throughline.search.retrieval.query import Filters
from throughline_adapters.contract import Conversation, Message, Usage
from throughline_adapters.plain import encode

_FETCH_BATCH_SIZE = 100
_MAX_FILE_TITLE_BYTES = 80
_HEADER = """
    SELECT c.native_id, c.within, c.tool, c.cwd, c.branch, c.tool_title AS title, c.started_at,
           c.declared_relation AS relation, parent.native_id AS parent,
           CASE WHEN parent.id IS NULL THEN c.declared_parent_id END AS parent_id,
           CASE WHEN p.has_remote THEN 'https://' || p.identity END AS remote,
           CASE WHEN NOT p.has_remote THEN nullif(p.identity, c.cwd) END AS project_folder
    FROM conversations c LEFT JOIN projects p ON p.id = c.project_id
    LEFT JOIN conversations parent ON parent.id = c.declared_parent_id AND parent.within IS NULL
    WHERE c.id = %(id)s
"""
# A fork's copies are written out too: they link it to its parent, and let it be read alone.
# Another member gets them only if the conversation that keeps them is shared as well.
_MESSAGES = """
    SELECT entry.position, m.key, m.kind, m.text, entry.at, m.shared, m.tool_name, m.call_id, m.action,
           coalesce(m.files, '{}') AS files, m.exit_code, m.failed, m.at_guessed, m.gone,
           m.gone AND NOT m.rewound AS pruned, m.origin
    FROM (SELECT position, at, conversation_id AS canonical_conversation_id, position AS stored_position
          FROM messages WHERE conversation_id = %(id)s AND position >= %(first)s
          UNION ALL
          SELECT c.position, c.at, c.canonical_conversation_id, m.position FROM copies c
          JOIN messages m ON (m.conversation_id, m.id) = (c.canonical_conversation_id, c.message_id)
          WHERE c.conversation_id = %(id)s AND c.position >= %(first)s AND EXISTS (
              SELECT FROM conversations canonical WHERE canonical.id = c.canonical_conversation_id
              AND (canonical.owner_id = current_owner()
                  OR EXISTS (SELECT FROM visible_conversations v WHERE v.id = canonical.id)))
          ORDER BY 1) entry,
    LATERAL (SELECT * FROM messages WHERE conversation_id = entry.canonical_conversation_id
    AND position = entry.stored_position OFFSET 0) m
    ORDER BY entry.position
"""
_USAGE = """
    SELECT key, model, at, input_tokens, cached_tokens, cache_write_tokens, output_tokens, shared,
           cache_write_1h_tokens, service_tier
    FROM usage WHERE conversation_id = %(id)s ORDER BY at, key
"""


def select_conversations(
    db: Session, ids: Sequence[str], filters: Filters, limit: int | None, *, speech_only: bool = False
) -> list[ConversationSummary]:
    """Return the conversations in `ids` or, if it is empty, all in scope that match `filters`.

    Each is followed by its sub-agents. With `speech_only`, a sub-agent is returned only if `ids` names it.
    """
    requested = {conversation.id: conversation for conversation in map(partial(find_conversation, db), ids)}
    pending = (list(requested.values())[:limit] or list_conversations(db, filters, limit))[::-1]
    selected: dict[str, ConversationSummary] = {}
    while pending:
        conversation = pending.pop()
        if not speech_only and conversation.id not in selected:
            pending += reversed(_list_subagents(db, conversation))
        if ids or not (speech_only and conversation.relation == "subagent"):
            selected[conversation.id] = conversation
    return list(selected.values())


def serialize_conversations(
    db: Session, conversations: Sequence[ConversationSummary], export_format: str, *, speech_only: bool = False
) -> Iterator[str]:
    """Return the chunks of one file in `export_format`: "jsonl", "markdown" or "html".

    `speech_only` keeps only prompts and replies.
    """
    if export_format == "jsonl":
        if speech_only:
            raise InvalidInputError(
                "A speech-only export needs the format markdown or html: ingesting partial jsonl would lose messages."
            )
        return (line.decode() for summary in conversations for line in encode(_iterate_records(db, summary)))
    exported = (
        ExportedConversation(
            summary,
            _list_subagents(db, summary),
            (
                record
                for record in _iterate_records(db, summary)
                if isinstance(record, Message) and (record.kind in SPEECH_KINDS or not speech_only)
            ),
        )
        for summary in conversations
    )
    if export_format == "html":
        return render_html(conversations[0].title if conversations else "No conversations", exported)
    return render_markdown(exported)


def build_file_name(conversation: ConversationSummary, suffix: str) -> str:
    """Return a unique file name that is valid on every operating system."""
    words = re.findall(r"[^\W_]+", unicodedata.normalize("NFKC", conversation.title).lower())
    title = "-".join(words).encode()[:_MAX_FILE_TITLE_BYTES].decode(errors="ignore").rstrip("-")
    return f"{conversation.started_at:%Y-%m-%d}-{title or 'untitled'}-{conversation.id}{suffix}"


def load_header(db: UnscopedSession, conversation_id: str) -> Conversation:
    """Return a conversation's metadata record."""
    [fields] = _stream_rows(db, _HEADER, {"id": conversation_id})
    return Conversation(**fields)


def iterate_messages(db: UnscopedSession, conversation_id: str, first: int = 0) -> Generator[tuple[int, Message]]:
    """Yield each message from position `first` on, with its position."""
    with closing(_stream_rows(db, _MESSAGES, {"id": conversation_id, "first": first})) as rows:
        for fields in rows:
            yield fields.pop("position"), Message(**fields)


def load_usage(db: UnscopedSession, conversation_id: str) -> list[Usage]:
    """Return a conversation's token usage records."""
    return [Usage(**fields) for fields in _stream_rows(db, _USAGE, {"id": conversation_id})]


def _list_subagents(db: Session, conversation: ConversationSummary) -> list[ConversationSummary]:
    return [child for child in list_child_conversations(db, conversation.id) if child.relation == "subagent"]


def _iterate_records(db: Session, conversation: ConversationSummary) -> Iterator[Conversation | Message | Usage]:
    conversation_id = find_conversation(db, conversation.id).id
    # It is in scope. Its copies, and the usage that repeats its parent's, are hidden from any scoped caller.
    with db.bypass_scope() as unscoped_db:
        yield load_header(unscoped_db, conversation_id)
        yield from (message for _, message in iterate_messages(unscoped_db, conversation_id))
        yield from load_usage(unscoped_db, conversation_id)


def _stream_rows(db: Session, query: str, params: dict[str, Any]) -> Generator[dict[str, Any]]:
    with db.connection.cursor("export", row_factory=dict_row) as cursor:
        cursor.itersize = _FETCH_BATCH_SIZE
        for row in cursor.execute(query, params):
            yield {name: _to_contract_value(value) for name, value in row.items()}


def _to_contract_value(value: Any) -> Any:
    return value.timestamp() if isinstance(value, datetime) else tuple(value) if isinstance(value, list) else value
