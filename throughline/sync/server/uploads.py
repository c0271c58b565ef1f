"""Handles pushes on the server. Conversations are stored by the same ingest writer as local files."""

import time

import psycopg

from throughline.db.caller import Caller, create_system_caller
from throughline.db.ids import compute_public_id
from throughline.db.locks import ARCHIVE_LOCK
from throughline.db.session import Session, UnscopedSession
from throughline.db.workspace import Workspace
from throughline.erasure.service import reclaim_storage
from throughline.errors import InvalidInputError
from throughline.ingest.buffers import SourceContext
from throughline.ingest.reconciliation import reconcile_archive
from throughline.ingest.report import IngestReport
from throughline.ingest.rewrites import reconcile_rewritten_source
from throughline.ingest.writer import RecordWriter
from throughline.memory.conflicts.detection import recompute_statuses
from throughline.privacy.sanitize import sanitize_unicode
from throughline.projects.resolver import ProjectResolver
from throughline.search.indexing.maintenance import maintain_index
from throughline.sync.protocol import ConversationChunk, HelloRequest, HelloResponse, Receipt, Upload
from throughline.sync.server.memories import apply_memory_changes, delete_withdrawn_memories
from throughline.sync.server.projects import identify_pushed_project, parse_pushed_identity, register_pushed_project
from throughline.sync.server.tombstones import apply_tombstones
from throughline_adapters.contract import Conversation
from throughline_adapters.plain import convert_to_record

_INCREMENT_UPLOAD_COUNT = """
    INSERT INTO received_uploads AS r (machine) VALUES (%s)
    ON CONFLICT (owner_id, machine) DO UPDATE SET uploads = r.uploads + 1, last_at = now() RETURNING uploads
"""


def handle_hello(db: Session, request: HelloRequest) -> HelloResponse:
    """Return the member's name, the machine's upload count and the refused projects.

    An unknown project is refused like an ungranted one, so the response does not reveal which projects exist.
    """
    _require_push_permission(db)
    with db.bypass_scope() as unscoped_db:
        resolver = ProjectResolver(unscoped_db)
        projects = {project: resolver.find_project(parse_pushed_identity(project)) for project in request.projects}
        upload_count = db.fetch_value(
            "SELECT uploads FROM received_uploads WHERE owner_id = current_owner() AND machine = %s", [request.machine]
        )
        member = db.fetch_value("SELECT name FROM owners WHERE id = current_owner()")
    return HelloResponse(
        member,
        upload_count or 0,
        [key for key, resolved in projects.items() if resolved.excluded or not resolved.granted],
    )


def receive_upload(workspace: Workspace, caller: Caller, upload: Upload) -> Receipt:
    """Store `upload` and return its receipt.

    Messages and memory changes commit in one transaction, so no worker sees one without the other.
    """
    system_caller = create_system_caller(caller.actor, caller.owner)
    report = IngestReport()
    try:
        with workspace.transaction(caller) as db, db.bypass_scope() as unscoped_db:
            _require_push_permission(db)
            db.acquire_lock(f"push {caller.owner}")
            with db.act_as(system_caller) as unscoped_db:
                erased = apply_tombstones(unscoped_db, upload.tombstones)
                db.acquire_shared_lock(ARCHIVE_LOCK)
                _unassign_conversations(db, upload.moved)
                delete_withdrawn_memories(unscoped_db, upload.withdrawn)
            withheld = _store_chunks(unscoped_db, upload, report)
            declined = apply_memory_changes(unscoped_db, upload.memories, upload.verdicts)
            upload_count = db.fetch_value(_INCREMENT_UPLOAD_COUNT, [upload.machine])
    except (psycopg.DataError, psycopg.IntegrityError, psycopg.errors.ProgramLimitExceeded, OverflowError) as error:
        raise InvalidInputError(f"The upload holds a value that cannot be stored ({type(error).__name__}).") from None
    # These steps take locks shared by all members, so each has its own short transaction. If one fails, the client gets
    # no receipt and retries the upload.
    duplicate_count = reconcile_archive(workspace, system_caller)
    if erased or upload.moved or upload.withdrawn or upload.memories or upload.verdicts:
        with workspace.transaction(system_caller) as db:
            recompute_statuses(db)
    if erased:
        reclaim_storage(workspace, caller)
    elif report.messages_added:
        with workspace.transaction(system_caller) as db:
            maintain_index(db)
    return Receipt(upload_count, max(0, report.messages_added - duplicate_count), withheld, declined)


def _require_push_permission(db: Session) -> None:
    """Require an editor and reject agent tokens, with which an agent could forge user messages."""
    db.require_user("push, so use a machine's token in place of an agent's")
    db.require_editor()


def _unassign_conversations(db: Session, client_ids: list[str]) -> None:
    """Remove conversations from their project, which makes them and their memories visible only to their owner."""
    for client_id in client_ids:
        db.execute(
            "UPDATE conversations SET project_id = NULL, team_may_read = false"
            " WHERE id = %s AND owner_id = current_owner()",
            [db.resolve_pushed_id("conversations", client_id)],
        )


def _store_chunks(db: UnscopedSession, upload: Upload, report: IngestReport) -> list[str]:
    """Store the chunks of `upload`, and return the IDs of those that the ingest filter withheld."""
    if not upload.parts:
        return []
    writer = RecordWriter(db, report, identify_pushed_project)
    sources = {
        chunk.id: SourceContext(compute_public_id(upload.machine, chunk.id), "plain", time.time())
        for chunk in upload.parts
    }
    for chunk in upload.parts:
        writer.begin_source(sources[chunk.id])
        writer.add_record(_parse_header(chunk))
        for line in chunk.lines[1:]:
            record = convert_to_record(line)
            if isinstance(record, Conversation) or not record.key:
                raise InvalidInputError("A part holds one conversation, and each of its later lines needs a `key`.")
            writer.add_record(record)
    writer.finish()
    for chunk in upload.parts:
        if chunk.message_projects:
            _store_message_projects(db, chunk)
        if chunk.order is not None and sources[chunk.id].id not in writer.filter.withheld:
            header = _parse_header(chunk)
            stored_id = writer.filter.get_conversation_id(
                sanitize_unicode(header.tool or ""), header.native_id, header.within
            )
            reconcile_rewritten_source(db, stored_id, chunk.order)
    return [chunk_id for chunk_id, source in sources.items() if source.id in writer.filter.withheld]


def _store_message_projects(db: UnscopedSession, chunk: ConversationChunk) -> None:
    """Record `chunk.message_projects`, so that the memories of those messages belong to those projects."""
    ids_by_identity = {key: register_pushed_project(db, key) for key in set(chunk.message_projects.values())}
    project_ids = [ids_by_identity[identity] for identity in chunk.message_projects.values()]
    conversation_id = db.resolve_pushed_id("conversations", chunk.id)
    db.execute(
        t"""
        INSERT INTO message_projects
        SELECT c.id, given.* FROM conversations c,
            unnest({list(chunk.message_projects)}::text[], {project_ids}::text[]) AS given (message_id, project_id)
        WHERE c.id = {conversation_id} AND c.owner_id = current_owner()
        ON CONFLICT DO NOTHING
        """
    )


def _parse_header(chunk: ConversationChunk) -> Conversation:
    header = convert_to_record(chunk.lines[0])
    if not isinstance(header, Conversation) or not header.tool or header.whole:
        raise InvalidInputError(
            "A part must open with a conversation's line that has a `tool`, and `whole` set to false."
        )
    return header
