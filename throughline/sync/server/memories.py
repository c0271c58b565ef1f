"""Applies a client's memory changes and verdicts.

The session is unscoped but the member's, so the database authorizes each write.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import psycopg

from throughline.db.session import Session, UnscopedSession
from throughline.errors import ForbiddenError, validate_choice
from throughline.ingest.tombstones import FORGOTTEN_PLACEHOLDER
from throughline.memory import lifecycle
from throughline.memory.reflection.statuses import STATUS_LOCK
from throughline.memory.schemas import CATEGORIES
from throughline.memory.store import NewMemory, Quote, store_memory
from throughline.privacy.sanitize import sanitize_text
from throughline.sync.protocol import MemoryChange, Verdict
from throughline.sync.server.projects import register_pushed_project

_FORBIDDEN_SQLSTATE = "TL403"
# Fields that `store_memory` does not set.
_FIELDS_SET_AFTER_INSERT = ["category", "personal", "approved", "expires_at", "retraction_proposed", "standing"]
_SOURCE_CONVERSATION = """
    SELECT c.id, ARRAY(SELECT id::text FROM messages WHERE conversation_id = c.id AND id = ANY (%(all)s)) AS message_ids
    FROM messages m JOIN conversations c ON c.id = m.conversation_id
    WHERE m.id = %(first)s AND c.owner_id = current_owner() ORDER BY m.position < c.deduplicated_position DESC LIMIT 1
"""
_DELETE_DUPLICATE_MEMORIES = """
    DELETE FROM memory_chunks WHERE id IN (SELECT find_memories_quoting(%s, %s, %s))
    AND id NOT IN (SELECT memory_id FROM received_memories)
"""


def apply_memory_changes(db: UnscopedSession, memories: list[MemoryChange], verdicts: list[Verdict]) -> int:
    """Apply each change in its own savepoint, and return the number declined."""
    changes = [
        *(partial(_apply_memory_change, db, memory) for memory in memories),
        *(partial(_apply_verdict, db, verdict) for verdict in verdicts),
    ]
    return sum(not _apply_if_permitted(db, change) for change in changes)


def delete_withdrawn_memories(db: UnscopedSession, client_ids: list[str]) -> None:
    """Delete those of the member's memories in `client_ids` that are personal and have no source conversation."""
    for client_id in client_ids:
        db.acquire_lock(STATUS_LOCK)
        memory_id = _find_owned_memory_id(db, client_id)
        db.execute(t"DELETE FROM memory_chunks WHERE id = {memory_id} AND personal AND conversation_id IS NULL")


def _apply_if_permitted(db: Session, change: Callable[[], None]) -> bool:
    try:
        with db.connection.transaction():
            change()
    except ForbiddenError, psycopg.errors.CheckViolation:
        return False
    except psycopg.DatabaseError as error:
        if error.sqlstate != _FORBIDDEN_SQLSTATE:
            raise
        return False
    return True


def _apply_memory_change(db: UnscopedSession, memory: MemoryChange) -> None:
    validate_choice(memory.category, CATEGORIES, "category")
    is_new = not _find_owned_memory_id(db, memory.id) and bool(_insert_memory(db, memory))
    # The row is missing if the memory or its source message was forgotten on the server.
    if not (memory_id := _find_owned_memory_id(db, memory.id)):
        return
    db.execute("INSERT INTO received_memories VALUES (%s) ON CONFLICT DO NOTHING", [memory_id])
    field_names = set(_FIELDS_SET_AFTER_INSERT if is_new else memory.changed)
    changes: dict[str, Any] = {name: getattr(memory, name) for name in field_names - {"standing", "project"}}
    if "standing" in field_names:
        changes |= {"status": memory.standing, "retracted_at": memory.retracted_at}
    if "project" in field_names and db.fetch_value(
        t"SELECT conversation_id IS NULL FROM memory_chunks WHERE id = {memory_id}"
    ):
        changes["project_id"] = _resolve_project_id(db, memory)
    lifecycle.apply_field_changes(db, memory_id, changes)
    # The client forgot part of this memory. The server may never have had that text alone, to blank it in versions.
    if any(FORGOTTEN_PLACEHOLDER.decode() in (changes.get(name) or "") for name in ("text", "body")):
        db.execute(t"UPDATE memory_versions SET was = was - 'text' - 'body' - 'terms' WHERE memory_id = {memory_id}")
    if is_new and memory.quotes:
        [source] = db.fetch_named("SELECT conversation_id, message_id FROM memory_chunks WHERE id = %s", [memory_id])
        _, quote = memory.quotes[0]
        db.execute(_DELETE_DUPLICATE_MEMORIES, [source.conversation_id, source.message_id, quote])


def _insert_memory(db: UnscopedSession, memory: MemoryChange) -> str | None:
    # An agent's rule cannot be active until `approved` is set, which happens after the insert.
    status = "active" if memory.author == "person" and memory.standing != "proposed" else "proposed"
    new_memory = NewMemory(
        memory.text, memory.category, memory.author, status, memory.confidence, memory.body, memory.tags
    )
    new_memory.id, new_memory.personal, new_memory.pinned = memory.id, memory.personal, memory.pinned
    new_memory.importance, new_memory.paths, new_memory.commands = memory.importance, memory.paths, memory.commands
    new_memory.extractor = "llm" if memory.is_from_model else "manual"
    new_memory.question = memory.question if memory.is_from_model else None
    if memory.quotes:
        message_ids = [message_id for message_id, _ in memory.quotes]
        if not (sources := db.fetch_named(_SOURCE_CONVERSATION, {"first": message_ids[0], "all": message_ids})):
            return None
        new_memory.conversation_id, stored_ids = sources[0].id, sources[0].message_ids
        new_memory.quotes = [
            Quote(message_id, sanitize_text(quote)) for message_id, quote in memory.quotes if message_id in stored_ids
        ]
    else:
        new_memory.project_id, new_memory.said_at = _resolve_project_id(db, memory), memory.said_at
        new_memory.tool = memory.tool and sanitize_text(memory.tool)
    return store_memory(db, new_memory)


def _resolve_project_id(db: UnscopedSession, memory: MemoryChange) -> str | None:
    return register_pushed_project(db, memory.project) if memory.project else None


def _apply_verdict(db: Session, verdict: Verdict) -> None:
    """Apply `verdict` only if the member owns both memories, so a push cannot supersede another member's."""
    earlier_id, later_id = _find_owned_memory_id(db, verdict.earlier_id), _find_owned_memory_id(db, verdict.later_id)
    if not (earlier_id and later_id) or earlier_id == later_id:
        return
    params = [lifecycle.compute_pair_id(earlier_id, later_id), verdict.at]
    if not verdict.keep:
        db.execute("DELETE FROM verdicts WHERE id = %s AND at <= %s", params)
    elif not db.fetch_value("SELECT true FROM verdicts WHERE id = %s AND at >= %s", params):
        for project_id in db.fetch_column(
            "SELECT project_id FROM memory_chunks WHERE id = %s AND NOT personal", [later_id]
        ):
            db.require_editor(project_id=project_id)
        lifecycle.record_verdict(db, earlier_id, later_id, verdict.keep, verdict.note, proposed=verdict.proposed)
        db.execute("UPDATE verdicts SET at = least(%s, now()) WHERE id = %s", params[::-1])


def _find_owned_memory_id(db: Session, client_id: str) -> str | None:
    query = "SELECT id FROM memory_chunks WHERE id = %s AND owner_id = current_owner()"
    memory_id: str | None = db.fetch_value(query, [db.resolve_pushed_id("memory_chunks", client_id)])
    return memory_id
