"""Keeps the stored memories in step with the memory and instruction files on this machine."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from throughline.continuity.codebase.checkouts import list_checkouts
from throughline.continuity.codebase.files import decode_and_redact, read_bytes
from throughline.db.caller import create_system_caller
from throughline.db.ids import compute_public_id
from throughline.db.session import UnscopedSession
from throughline.db.workspace import Workspace
from throughline.memory_files.discovery import MAX_FILE_BYTES, MemoryStore, discover_stores
from throughline.memory_files.formats import Entry
from throughline.memory_files.markdown import Document, parse_document
from throughline.memory_files.scopes import ProjectScopes
from throughline.memory_files.writer import ScopedEntry, write_entries
from throughline.paths import is_demo
from throughline.privacy.sanitize import sanitize_unicode
from throughline_adapters.contract import Machine

_CALLER = create_system_caller("memory files")
# Increment it when parsing changes: every store is then read again.
_PARSER_VERSION = "1"
_MAX_ENTRY_COUNT = 2000
_SAVE_STAMP = "INSERT INTO memory_stores VALUES (%s, %s) ON CONFLICT (id) DO UPDATE SET stamp = excluded.stamp"


@dataclass
class FileSyncResult:
    """The number of new memories, and the files that were skipped."""

    added_count: int = 0
    problems: list[str] = field(default_factory=list)


def sync_memory_files(
    workspace: Workspace, progress: Callable[[int, int], None], should_stop: Callable[[], bool]
) -> FileSyncResult:
    """Read each store whose files changed. No file is written."""
    result = FileSyncResult()
    if is_demo(workspace.home):
        return result
    with workspace.transaction(_CALLER) as db:
        scopes = ProjectScopes(db)
        stores = list(discover_stores(Machine.current(), scopes, list_checkouts(db)))
        stamps = dict(db.execute("SELECT id, stamp FROM memory_stores").fetchall())
    changed_stores = [
        (store, stamp)
        for store in stores
        if (store.files or store.id in stamps) and (stamp := _compute_stamp(store, scopes)) != stamps.get(store.id)
    ]
    for completed_count, (store, stamp) in enumerate(changed_stores, 1):
        if should_stop():
            break
        with workspace.transaction(_CALLER) as db:
            _sync_store(db, store, scopes, result)
            db.execute(_SAVE_STAMP, [store.id, stamp])
        progress(completed_count, len(changed_stores))
    return result


def _compute_stamp(store: MemoryStore, scopes: ProjectScopes) -> str:
    parts = [_PARSER_VERSION, store.project_id or scopes.digest]
    for path, tools in store.files.items():
        try:
            status = path.stat()
        except OSError:
            continue
        parts.append(ascii((str(path), tools, status.st_size, status.st_mtime_ns, status.st_ctime_ns)))
    return compute_public_id(*parts)


def _sync_store(db: UnscopedSession, store: MemoryStore, scopes: ProjectScopes, result: FileSyncResult) -> None:
    db.acquire_lock("memory files")
    documents: dict[Path, Document] = {}
    modification_times: dict[Path, datetime] = {}
    for path in store.files:
        try:
            modification_times[path] = datetime.fromtimestamp(path.stat().st_mtime, UTC)
            documents[path] = _read_document(path)
        except (OSError, ValueError) as error:
            reason = error.strerror if isinstance(error, OSError) else error
            result.problems.append(sanitize_unicode(f"{path} was not read for memories: {reason}."))
    entries = [
        scoped_entry
        for path in documents
        for entry in store.parse_entries(path, documents)
        for scoped_entry in _apply_scope(store, scopes, entry, path, modification_times[path])
    ]
    result.added_count += write_entries(db, store, entries, unread_paths=store.files.keys() - documents.keys())


def _read_document(path: Path) -> Document:
    if (data := read_bytes(path.resolve(), MAX_FILE_BYTES)) is None:
        raise ValueError(f"it is binary or over {MAX_FILE_BYTES >> 10} KB")
    document = parse_document(decode_and_redact(data))
    if len(document.statements) > _MAX_ENTRY_COUNT:
        raise ValueError(f"it has {len(document.statements):,} statements; the maximum is {_MAX_ENTRY_COUNT:,}")
    return document


def _apply_scope(
    store: MemoryStore, scopes: ProjectScopes, entry: Entry, path: Path, modified_at: datetime
) -> Iterator[ScopedEntry]:
    """Yield `entry` with its project, or with none if it names none. Yield nothing for an excluded or unknown one."""
    project_id = store.project_id
    if not project_id and entry.directory is not None:
        if not (project_id := scopes.find_by_directory(entry.directory)):
            return
    elif not project_id:
        mentioned_ids = scopes.find_mentioned(f"{entry.span.line_text}\n{entry.body or ''}")
        if mentioned_ids & scopes.excluded_ids:
            return
        project_id = mentioned_ids.pop() if len(mentioned_ids) == 1 else None
    yield ScopedEntry(entry, path, project_id, min(entry.modified_at or modified_at, datetime.now(UTC)))
