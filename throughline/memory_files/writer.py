"""Stores a store's entries as memories, and records which lines have changed or been deleted."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from difflib import SequenceMatcher
from functools import cached_property
from pathlib import Path

from throughline.db.ids import compute_public_id
from throughline.db.session import UnscopedSession
from throughline.ingest.buffers import compute_conversation_id
from throughline.ingest.tombstones import find_tombstoned_conversations
from throughline.memory.extraction.explicit import guess_category
from throughline.memory.phrases import normalize_phrase
from throughline.memory.reflection.statuses import STATUS_LOCK
from throughline.memory.schemas import USER_ONLY_CATEGORIES
from throughline.memory.store import NewMemory, store_memory
from throughline.memory_files.discovery import MemoryStore
from throughline.memory_files.formats import Entry
from throughline.memory_files.tombstones import ForgottenPhrases
from throughline.privacy.sanitize import sanitize_unicode

# A file holds a model's paraphrase, or text that anyone may have committed.
_CONFIDENCE = 0.7

_STORED_LINES = """
    SELECT path, memory_id FROM file_evidence WHERE store_id = %s AND removed_at IS NULL AND NOT is_summary
    ORDER BY path, line
"""
_RESTORE_MEMORIES = """
    UPDATE memory_chunks SET expires_at = NULL
    WHERE id = ANY (%s) AND expires_at IN (SELECT removed_at FROM file_evidence WHERE memory_id = id)
"""
_DELETE_EVIDENCE = """
    DELETE FROM file_evidence WHERE store_id = %s AND memory_id = ANY (%s) AND path <> ALL (%s::text[])
"""
_MARK_REMOVED = """
    UPDATE file_evidence SET removed_at = now()
    WHERE store_id = %s AND removed_at IS NULL AND path <> ALL (%s::text[])
"""
_INSERT_EVIDENCE = """
    INSERT INTO file_evidence (
        memory_id, path, line, store_id, kind, tool, loaded_by, line_text, quote, is_summary, origin_conversation_id)
    VALUES (%s, %s, %s, %s, %s, %s, %s, %s, %s, %s, %s) ON CONFLICT DO NOTHING
"""
_EXPIRE_MEMORIES = """
    UPDATE memory_chunks m SET expires_at = (SELECT max(removed_at) FROM file_evidence WHERE memory_id = m.id)
    WHERE id = ANY (%s) AND id IN (TABLE removed_file_memories) AND coalesce(expires_at > now(), true)
"""
_MARK_POOLS_DIRTY = "INSERT INTO dirty_pools SELECT DISTINCT pool FROM memory_chunks WHERE id = ANY (%s)"
_DELETE_PROPOSALS = (
    "DELETE FROM memory_chunks WHERE status = 'proposed' AND id = ANY (%s) AND id IN (TABLE removed_file_memories)"
)


@dataclass(frozen=True)
class ScopedEntry:
    """An entry with its file, project and time. Without a project, it is proposed as a personal memory."""

    entry: Entry
    path: Path
    project_id: str | None
    said_at: datetime

    @cached_property
    def memory_id(self) -> str:
        """Independent of the file and line, so that moved or copied text remains one memory."""
        return compute_public_id("file memory", self.project_id or "", normalize_phrase(self.entry.text))


def write_entries(
    db: UnscopedSession, store: MemoryStore, entries: Sequence[ScopedEntry], unread_paths: Collection[Path]
) -> int:
    """Replace the evidence of `store` with `entries`, and return the number of new memories.

    A memory whose line was rewritten, or deleted from an instruction file, becomes stale. Clients prune their own
    memory for space, so a line that one deletes stays active. The evidence in `unread_paths` is left unchanged.
    """
    db.acquire_lock(STATUS_LOCK)
    previous_ids: dict[str, list[str]] = defaultdict(list)
    for row in db.fetch_named(_STORED_LINES, [store.id]):
        previous_ids[row.path].append(row.memory_id)
    entries = _drop_forgotten(db, store, entries)
    entry_ids = [entry.memory_id for entry in entries]
    stored_ids = set(db.fetch_column("SELECT id FROM memory_chunks WHERE id = ANY (%s)", [entry_ids]))
    added_count = 0
    for entry in entries:
        if entry.memory_id in stored_ids:
            _update_body(db, entry)
        elif store_memory(db, _to_new_memory(store, entry)):
            stored_ids.add(entry.memory_id)
            added_count += 1
    unread = list(map(_format_path, unread_paths))
    db.execute(_RESTORE_MEMORIES, [entry_ids])
    db.execute(_DELETE_EVIDENCE, [store.id, entry_ids, unread])
    db.execute(_MARK_REMOVED, [store.id, unread])
    db.connection.cursor().executemany(
        _INSERT_EVIDENCE,
        [row for entry in entries if entry.memory_id in stored_ids for row in _build_evidence_rows(store, entry)],
    )
    all_previous_ids = [memory_id for memory_ids in previous_ids.values() for memory_id in memory_ids]
    expired_ids = all_previous_ids if store.kind == "instructions" else list(_find_rewritten(previous_ids, entries))
    db.execute(_MARK_POOLS_DIRTY, [all_previous_ids + entry_ids])
    db.execute(_DELETE_PROPOSALS, [all_previous_ids])
    db.execute(_EXPIRE_MEMORIES, [expired_ids])
    return added_count


def _drop_forgotten(db: UnscopedSession, store: MemoryStore, entries: Sequence[ScopedEntry]) -> list[ScopedEntry]:
    """Omit entries from a forgotten conversation, and blank or omit the text of forgotten memories."""
    origin_ids = [origin_id for entry in entries if (origin_id := _compute_origin_id(store, entry))]
    forgotten_origin_ids = find_tombstoned_conversations(db, origin_ids)
    phrases = ForgottenPhrases(db)
    return [
        ScopedEntry(retained, entry.path, entry.project_id, entry.said_at)
        for entry in entries
        if _compute_origin_id(store, entry) not in forgotten_origin_ids and (retained := phrases.filter(entry.entry))
    ]


def _to_new_memory(store: MemoryStore, scoped_entry: ScopedEntry) -> NewMemory:
    entry, is_personal = scoped_entry.entry, scoped_entry.project_id is None
    category = entry.category or guess_category(entry.text)
    return NewMemory(
        entry.text,
        "pattern" if category in USER_ONLY_CATEGORIES and not is_personal else category,
        "agent",
        status="proposed" if is_personal else "active",
        confidence=_CONFIDENCE,
        body=entry.body,
        personal=is_personal,
        project_id=scoped_entry.project_id,
        tool=store.tool,
        said_at=scoped_entry.said_at,
        id=scoped_entry.memory_id,
        importance=entry.importance,
        extractor="file",
        paths=entry.path_patterns,
        # A client reconciles its own notes, so they count as one file.
        file_id=store.id if store.kind == "memory" else compute_public_id("file", _format_path(scoped_entry.path)),
    )


def _update_body(db: UnscopedSession, scoped_entry: ScopedEntry) -> None:
    if body := scoped_entry.entry.body:
        db.execute(
            "UPDATE memory_chunks SET body = %s WHERE id = %s AND NOT approved AND body IS DISTINCT FROM %s",
            [body, scoped_entry.memory_id, body],
        )


def _build_evidence_rows(store: MemoryStore, scoped_entry: ScopedEntry) -> Iterator[tuple[object, ...]]:
    entry, origin_id = scoped_entry.entry, _compute_origin_id(store, scoped_entry)
    for path, span in [(scoped_entry.path, entry.span), *entry.summaries]:
        position = scoped_entry.memory_id, _format_path(path), span.line
        source = store.id, store.kind, store.tool, sorted(set(store.files[path]))
        yield *position, *source, span.line_text, span.quote, span is not entry.span, origin_id


def _find_rewritten(previous_ids: dict[str, list[str]], entries: Sequence[ScopedEntry]) -> Iterator[str]:
    """Yield the ids of the memories whose position in their file now holds other text."""
    current_ids: dict[str, list[str]] = defaultdict(list)
    for entry in entries:
        current_ids[_format_path(entry.path)].append(entry.memory_id)
    for path, memory_ids in previous_ids.items():
        for operation, start, stop, _, _ in SequenceMatcher(None, memory_ids, current_ids[path]).get_opcodes():
            if operation == "replace":
                yield from memory_ids[start:stop]


def _compute_origin_id(store: MemoryStore, scoped_entry: ScopedEntry) -> str | None:
    native_id = scoped_entry.entry.origin_native_id
    return compute_conversation_id(store.tool, native_id) if store.tool and native_id else None


def _format_path(path: Path) -> str:
    return sanitize_unicode(str(path))
