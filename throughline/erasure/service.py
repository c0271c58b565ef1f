"""Erases a conversation, a memory or a project from every table, and leaves tombstones without content."""

import shutil
from pathlib import Path

from psycopg import sql

from throughline.continuity.agents.writes import erase_agent_writes
from throughline.conversations.queries import find_conversation
from throughline.db.caller import Caller, create_system_caller
from throughline.db.locks import ARCHIVE_LOCK, retry_on_deadlock
from throughline.db.session import Session, UnscopedSession
from throughline.db.workspace import Workspace
from throughline.erasure.memories import erase_memory
from throughline.erasure.report import ErasureResult, Inventory
from throughline.errors import validate_choice
from throughline.ingest.deduplication import deduplicate_messages
from throughline.memory.conflicts.detection import recompute_statuses
from throughline.memory.queries import find_memory
from throughline.memory.reflection.statuses import STATUS_LOCK
from throughline.memory_files.tombstones import erase_file_memories
from throughline.paths import get_snapshot_directory
from throughline.projects.exclusion import list_nested_project_ids
from throughline.projects.paths import is_subpath
from throughline.projects.resolver import assign_project_names
from throughline.projects.scope import find_project
from throughline.search.indexing.maintenance import maintain_index

KINDS = ("conversation", "memory", "project")

_WITH_SUBAGENTS = """
    WITH RECURSIVE family AS (
        SELECT %s::public_id AS id
        UNION SELECT c.id FROM conversations c JOIN family f ON c.parent_id = f.id
        WHERE c.relation = 'subagent' AND c.owner_id = current_owner())
    SELECT id FROM family
"""
_INSERT_CONVERSATION_TOMBSTONES = """
    INSERT INTO tombstones (owner_id, kind, id)
    SELECT owner_id, 'conversation', id FROM conversations WHERE id = ANY (%(ids)s)
    UNION SELECT c.owner_id, 'message', m.id FROM messages m JOIN conversations c ON c.id = m.conversation_id
    WHERE c.id = ANY (%(ids)s) AND m.shared
    ON CONFLICT DO NOTHING
"""
_EXCLUDED_DIRECTORIES = """
    SELECT target.id, f.path FROM project_directories f JOIN projects p ON p.id = f.project_id
    JOIN projects target ON target.id = coalesce(p.merged_into, p.id)
    WHERE f.owner_id = current_owner() AND target.excluded
"""
_UNASSIGNED_CONVERSATIONS = """
    SELECT id, cwd FROM conversations WHERE project_id IS NULL AND cwd IS NOT NULL AND owner_id = current_owner()
"""
_PROJECT_DEPENDENT_TABLES = """
    SELECT relname FROM pg_constraint JOIN pg_class c ON c.oid = conrelid
    WHERE confrelid = 'projects'::regclass AND confdeltype = 'c' AND relname <> 'project_directories'
"""


def forget_item(
    workspace: Workspace, caller: Caller, kind: str, reference: str, *, preview: bool, cwd: Path | None = None
) -> ErasureResult:
    """Erase a conversation, memory or project. A preview does the same work and rolls it back, so it is exact."""
    result = _run_erasure(workspace, caller, kind, reference, preview=preview, cwd=cwd)
    if not preview:
        result.mark_erased()
        reclaim_storage(workspace, caller)
    return result


@retry_on_deadlock
def _run_erasure(
    workspace: Workspace, caller: Caller, kind: str, reference: str, *, preview: bool, cwd: Path | None
) -> ErasureResult:
    with workspace.transaction(caller) as db, db.connection.transaction(force_rollback=preview):
        db.require_user("have something forgotten")
        result = _find_target(db, validate_choice(kind, KINDS, "thing to forget"), reference, cwd)
        with db.act_as(create_system_caller(caller.actor, _authorize_erasure(db, result))) as unscoped_db:
            db.acquire_lock(ARCHIVE_LOCK)
            deduplicate_messages(unscoped_db)
            db.acquire_lock(STATUS_LOCK)
            recompute_statuses(db)
            inventory = Inventory(db, caller)
            erase_item(unscoped_db, result)
            recompute_statuses(db)
            inventory.report_changes(db, result)
    return result


def erase_item(db: UnscopedSession, result: ErasureResult) -> None:
    """Erase the item that `result` identifies, and update its counts.

    `db` must be a system caller for the item's owner, with copies deduplicated and the archive and status locks held.
    """
    erasers = {"conversation": _erase_conversation, "memory": _erase_memory, "project": _erase_project}
    erasers[result.kind](db, result)


def _find_target(db: Session, kind: str, reference: str, cwd: Path | None) -> ErasureResult:
    if kind == "conversation":
        conversation = find_conversation(db, reference)
        return ErasureResult(kind, conversation.id, conversation.title)
    if kind == "memory":
        memory = find_memory(db, reference)
        return ErasureResult(kind, memory.id, memory.text)
    project = find_project(db, reference, cwd)
    return ErasureResult(kind, project.id, project.name)


def _authorize_erasure(db: Session, result: ErasureResult) -> str:
    """Check the caller's permission, and return the item's owner.

    Erasure runs as that owner, so it affects no other.
    """
    if result.kind == "project":
        db.require_admin()
        return db.caller.owner
    table = "conversations" if result.kind == "conversation" else "memory_chunks"
    owner: str = db.fetch_value(t"SELECT owner_id FROM {table:i} WHERE id = {result.id}")
    db.require_editor(owner)
    return owner


def _erase_conversation(db: Session, result: ErasureResult) -> None:
    _erase_conversations(db, db.fetch_column(_WITH_SUBAGENTS, [result.id]), result)


def _erase_conversations(db: Session, ids: list[str], result: ErasureResult) -> None:
    params = {"ids": ids}
    # Waits for an extraction that is writing to them.
    counts = db.fetch_column(
        "SELECT message_count FROM conversations WHERE id = ANY (%(ids)s) ORDER BY id FOR UPDATE", params
    )
    result.conversations += len(counts)
    result.messages += sum(counts)
    erase_agent_writes(db, ids)
    erase_file_memories(db, conversation_ids=ids)
    db.execute(_INSERT_CONVERSATION_TOMBSTONES, params)
    # A memory that a fork made by accepting a proposal is in the proposal's words.
    db.execute(
        "DELETE FROM memory_chunks WHERE id IN (SELECT memory_id FROM evidence WHERE conversation_id = ANY (%(ids)s))",
        params,
    )
    db.execute("DELETE FROM conversations WHERE id = ANY (%(ids)s)", params)
    db.execute("UPDATE conversations SET copied_from_id = NULL WHERE copied_from_id = ANY (%(ids)s)", params)


def _erase_project(db: UnscopedSession, result: ErasureResult) -> None:
    """Erase a project and, if it is excluded, everything excluded inside its directories."""
    directories = db.fetch_named(_EXCLUDED_DIRECTORIES)
    roots = [row.path for row in directories if row.id == result.id]
    nested_ids = {row.id for row in directories if roots}.intersection(list_nested_project_ids(db, result.id))
    unassigned_ids = [
        row.id for row in db.fetch_named(_UNASSIGNED_CONVERSATIONS) if any(is_subpath(row.cwd, root) for root in roots)
    ]
    _erase_conversations(db, unassigned_ids, result)
    for project_id in sorted(nested_ids | {result.id}):
        _erase_project_rows(db, project_id, result)
    assign_project_names(db)


def _erase_project_rows(db: Session, project_id: str, result: ErasureResult) -> None:
    """Erase one project. An excluded project's row stays, because it records the exclusion."""
    params = [project_id]
    erase_file_memories(db, project_id=project_id)
    _erase_conversations(db, db.fetch_column("SELECT id FROM conversations WHERE project_id = %s", params), result)
    # A personal memory that was given directly has nothing of the project in it.
    db.execute("UPDATE memory_chunks SET project_id = NULL WHERE project_id = %s AND personal", params)
    for table in db.fetch_column(_PROJECT_DEPENDENT_TABLES):
        db.execute(sql.SQL("DELETE FROM {} WHERE project_id = %s").format(sql.Identifier(table)), params)
    db.execute(
        "DELETE FROM projects WHERE %(id)s IN (id, merged_into)"
        " AND NOT (SELECT excluded FROM projects WHERE id = %(id)s)",
        {"id": project_id},
    )


def _erase_memory(db: UnscopedSession, result: ErasureResult) -> None:
    result.messages_blanked = erase_memory(db, result.id)


def reclaim_storage(workspace: Workspace, caller: Caller) -> None:
    """Vacuum the database and delete the migration snapshots, both of which still contain deleted rows."""
    for snapshot in get_snapshot_directory(workspace.home).glob("*"):
        # Version 0.1.0 left a directory here when it was killed during a snapshot.
        if snapshot.is_dir():
            shutil.rmtree(snapshot)
        else:
            snapshot.unlink(missing_ok=True)
    with workspace.transaction(create_system_caller(caller.actor)) as db:
        maintain_index(db, force=True)
    with workspace.connect() as connection:
        connection.execute("VACUUM (SKIP_LOCKED)")
