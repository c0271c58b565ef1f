"""Applies a client's tombstones on the server. Runs as the system caller, with the pushing member as owner."""

from throughline.db.locks import ARCHIVE_LOCK
from throughline.db.session import UnscopedSession
from throughline.erasure.memories import MIN_DISTINCTIVE_LENGTH, blank_prose
from throughline.erasure.report import ErasureResult
from throughline.erasure.rewrite import rewrite_messages
from throughline.erasure.service import erase_item
from throughline.ingest.deduplication import deduplicate_messages
from throughline.ingest.tombstones import FORGOTTEN_PLACEHOLDER, find_forgotten_span
from throughline.memory.phrases import Phrase
from throughline.memory.reflection.statuses import STATUS_LOCK
from throughline.sync.protocol import Tombstone

_PLACEHOLDER = FORGOTTEN_PLACEHOLDER.decode()
_TABLES = {"conversation": "conversations", "own_call": "conversations", "title": "conversations"}
_MESSAGE_ROWS = """
    SELECT m.conversation_id, m.position, m.text FROM messages m JOIN conversations c ON c.id = m.conversation_id
    WHERE m.id = %s AND c.owner_id = current_owner() FOR UPDATE OF c
"""
_DELETE_UNSUPPORTED_MEMORIES = """
    DELETE FROM memory_chunks WHERE id IN (
        SELECT memory_id FROM evidence e WHERE (conversation_id, message_id) = (%(conversation)s, %(message)s)
        AND NOT EXISTS (SELECT FROM messages m WHERE (m.conversation_id, m.id) = (e.conversation_id, e.message_id)
                        AND strpos(m.text, e.quote) > 0))
"""


def apply_tombstones(db: UnscopedSession, tombstones: list[Tombstone]) -> bool:
    """Store `tombstones` and erase the data that they refer to. Return whether any stored data was erased."""
    if not tombstones:
        return False
    db.acquire_lock(ARCHIVE_LOCK)
    deduplicate_messages(db)
    db.acquire_lock(STATUS_LOCK)
    return sum(_apply_tombstone(db, tombstone) for tombstone in tombstones) > 0


def _apply_tombstone(db: UnscopedSession, tombstone: Tombstone) -> bool:
    kind = "memory" if tombstone.kind == "memory_row" else tombstone.kind
    table = "memory_chunks" if kind == "memory" else _TABLES.get(kind)
    stored_id = db.resolve_pushed_id(table, tombstone.id) if table else tombstone.id
    db.execute(
        "INSERT INTO tombstones (kind, id, span_length, span_digest, at) VALUES (%s, %s, %s, %s, clock_timestamp())"
        " ON CONFLICT DO NOTHING",
        [kind, stored_id, tombstone.span_length, tombstone.span_digest],
    )
    if not table:
        rows = db.fetch_named(_MESSAGE_ROWS, [stored_id])
        return sum(_erase_from_message(db, tombstone, row.conversation_id, row.position, row.text) for row in rows) > 0
    if not db.fetch_value(t"SELECT true FROM {table:i} WHERE id = {stored_id} AND owner_id = current_owner()"):
        return False
    if tombstone.kind == "title":
        db.execute("UPDATE conversations SET tool_title = NULL WHERE id = %s", [stored_id])
    elif tombstone.kind == "memory_row":
        db.execute("DELETE FROM memory_chunks WHERE id = %s", [stored_id])
    else:
        erase_item(db, ErasureResult("memory" if tombstone.kind == "memory" else "conversation", stored_id, ""))
    return True


def _erase_from_message(
    db: UnscopedSession, tombstone: Tombstone, conversation_id: str, position: int, text: str
) -> bool:
    """Delete a message or replace a span of it, and erase the data that the server derived from that text."""
    span_text = ""
    if tombstone.kind == "message":
        db.execute("DELETE FROM messages WHERE conversation_id = %s AND position = %s", [conversation_id, position])
        db.execute(
            "DELETE FROM copies WHERE canonical_conversation_id = %s AND message_id = %s",
            [conversation_id, tombstone.id],
        )
    elif span := find_forgotten_span(tombstone.id, text.encode(), tombstone.span_length, tombstone.span_digest):
        span_text = span.decode(errors="ignore")
        rewrite_messages(db, [(conversation_id, position, text.replace(span_text, _PLACEHOLDER))])
    else:
        return False
    db.execute(_DELETE_UNSUPPORTED_MEMORIES, {"conversation": conversation_id, "message": tombstone.id})
    db.execute("SELECT refresh_conversations(%s)", [[conversation_id]])
    if len(span_text) >= MIN_DISTINCTIVE_LENGTH:
        blank_prose(db, Phrase(span_text))
    return True
