"""Pushes local data to the server: tombstones, then memory changes, then conversations, newest first.

Data is marked as pushed only after its receipt arrives. Uploads are idempotent.
"""

import secrets
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

import msgspec
from filelock import FileLock

from throughline.db.caller import create_system_caller
from throughline.db.session import Session, UnscopedSession
from throughline.db.state import read_state, write_state
from throughline.db.workspace import Workspace
from throughline.erasure.redaction import ensure_redacted
from throughline.errors import ConflictError, InvalidInputError
from throughline.sync.client import outbox
from throughline.sync.client.chunks import (
    PreparedChunk,
    count_unsent_messages,
    mark_chunk_sent,
    prepare_chunk,
    reset_push_progress,
    reset_unacknowledged_chunks,
)
from throughline.sync.client.config import (
    ServerConfig,
    get_outage_marker_path,
    load_server_config,
    require_server_config,
)
from throughline.sync.client.http import post_request
from throughline.sync.protocol import MAX_CHUNK_COUNT, HelloRequest, HelloResponse, Receipt, Upload

PUSH_CALLER = create_system_caller("push")
_UPLOAD_BYTES = 1 << 20
_CHANGE_BATCH_SIZE = 100
_STATE_KEY = "pushed to"

# Called with the number of messages sent so far and the total to send.
ProgressCallback = Callable[[int, int], None]


@dataclass
class PushResult:
    """Counts of the data that a push sent, or would send."""

    conversations: int = 0
    messages: int = 0
    # Messages that the server did not already have.
    messages_added: int = 0
    memories: int = 0
    verdicts: int = 0
    tombstones: int = 0
    # Why some data was not pushed. That data stays pending.
    problems: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class SelectedProject:
    """A project selected for pushing."""

    id: str
    name: str
    identity: str


class _PushState(msgspec.Struct):
    """Identifies the server and member that the `pushed_*` tables refer to."""

    server: str
    machine: str = msgspec.field(default_factory=lambda: secrets.token_hex(8))
    uploads: int = 0


def list_selected_projects(db: Session, config: ServerConfig) -> list[SelectedProject]:
    """Return the projects that `config` selects, except merged and excluded ones."""
    projects = db.fetch_rows(
        SelectedProject,
        "SELECT id, name, identity FROM projects WHERE merged_into IS NULL AND NOT excluded ORDER BY name",
    )
    return [project for project in projects if config.includes_project(project.id)]


def preview_push(workspace: Workspace, config: ServerConfig) -> PushResult:
    """Count the data that a push would send, without contacting the server."""
    with workspace.transaction(PUSH_CALLER) as db:
        _load_state(db, config)
        outbox.tombstone_missing_memories(db)
        project_ids = [project.id for project in list_selected_projects(db, config)]
        conversations = count_unsent_messages(db, project_ids)
        changes = outbox.list_unsent_memory_changes(db, project_ids)
        return PushResult(
            conversations=len(conversations) + len(outbox.list_reassigned_conversations(db, project_ids)),
            messages=sum(conversations.values()),
            memories=len(changes.memories) + len(outbox.list_withdrawn_memories(db, project_ids)),
            verdicts=len(changes.verdicts),
            tombstones=len(outbox.list_unsent_tombstones(db, project_ids, None)),
        )


def push_changes(workspace: Workspace, progress: ProgressCallback = lambda sent_count, total_count: None) -> PushResult:
    """Upload all pending data. A file lock serializes concurrent pushes."""
    require_server_config(workspace.home)
    ensure_redacted(workspace)
    with FileLock(workspace.home / "push.lock"):
        return _PushOperation(workspace, require_server_config(workspace.home)).run(progress)


class _PushOperation:
    def __init__(self, workspace: Workspace, config: ServerConfig) -> None:
        self._workspace, self._config = workspace, config
        self._result = PushResult()
        with workspace.transaction(PUSH_CALLER) as db:
            self._state = _load_state(db, config)
            selected = list_selected_projects(db, config)
            self._result.problems += _list_merge_warnings(db, config)
        response = post_request(
            config,
            "/api/push/hello",
            HelloRequest(self._state.machine, [project.identity for project in selected]),
            HelloResponse,
        )
        get_outage_marker_path(workspace.home).unlink(missing_ok=True)
        self._project_ids = [project.id for project in selected if project.identity not in response.refused]
        self._result.problems += [
            format_refusal(project) for project in selected if project.identity in response.refused
        ]
        with workspace.transaction(PUSH_CALLER) as db:
            outbox.tombstone_missing_memories(db)
            if response.uploads < self._state.uploads:  # the server's database was restored or recreated
                self._state = _reset_state(db, config)
            reset_unacknowledged_chunks(db)

    def run(self, progress: ProgressCallback) -> PushResult:
        """Send all pending changes, then all pending conversations."""
        while self._send_changes():
            pass
        with self._workspace.transaction(PUSH_CALLER) as db:
            unsent = count_unsent_messages(db, self._project_ids)
        queue = deque(unsent)
        while queue:
            chunks = self._prepare_chunks(queue, MAX_CHUNK_COUNT)
            try:
                self._send_chunks(chunks, queue)
            except InvalidInputError:
                self._send_individually(chunks, queue)
            progress(self._result.messages, max(self._result.messages, sum(unsent.values())))
        return self._result

    def _send_changes(self) -> bool:
        """Upload one batch of tombstones, reassignments and memory changes. Return False if none is pending."""
        with self._workspace.transaction(PUSH_CALLER) as db:
            tombstones = outbox.list_unsent_tombstones(db, self._project_ids)
            reassigned_ids = outbox.list_reassigned_conversations(db, self._project_ids)
            withdrawn_ids = outbox.list_withdrawn_memories(db, self._project_ids)
            changes = (
                outbox.MemoryChanges()
                if tombstones
                else outbox.list_unsent_memory_changes(db, self._project_ids, _CHANGE_BATCH_SIZE)
            )
        if not (tombstones or reassigned_ids or withdrawn_ids or changes):
            return False
        upload = Upload(self._state.machine, tombstones=tombstones, moved=reassigned_ids, withdrawn=withdrawn_ids)
        receipt = self._send_upload(upload, changes)
        with self._workspace.transaction(PUSH_CALLER) as db:
            outbox.mark_tombstones_sent(db, tombstones)
            outbox.mark_reassignments_sent(db, reassigned_ids)
            outbox.mark_withdrawals_sent(db, withdrawn_ids)
            self._record_receipt(db, receipt, changes)
        self._result.tombstones += len(tombstones)
        self._result.memories += len(withdrawn_ids)
        return True

    def _prepare_chunks(self, queue: deque[str], limit: int) -> list[PreparedChunk]:
        chunks: list[PreparedChunk] = []
        remaining_bytes = _UPLOAD_BYTES
        while queue and remaining_bytes > 0 and len(chunks) < limit and (not chunks or chunks[-1].is_last):
            with self._workspace.transaction(PUSH_CALLER) as db:
                db.execute("SET LOCAL synchronous_commit = off")
                if chunk := prepare_chunk(db, queue.popleft(), self._project_ids, remaining_bytes):
                    chunks.append(chunk)
                    remaining_bytes -= chunk.size
        return chunks

    def _send_chunks(self, chunks: list[PreparedChunk], queue: deque[str]) -> None:
        with self._workspace.transaction(PUSH_CALLER) as db:
            changes = outbox.list_unsent_memory_changes(db, self._project_ids)
        moved = [chunk.part.id for chunk in chunks if chunk.has_moved]
        receipt = self._send_upload(
            Upload(self._state.machine, moved=moved, parts=[chunk.part for chunk in chunks]), changes
        )
        stored = [chunk for chunk in chunks if chunk.part.id not in receipt.withheld]
        with self._workspace.transaction(PUSH_CALLER) as db:
            reset_push_progress(db, receipt.withheld)
            for chunk in stored:
                mark_chunk_sent(db, chunk)
            self._record_receipt(db, receipt, outbox.MemoryChanges() if receipt.withheld else changes)
        queue.extendleft(chunk.part.id for chunk in stored if not chunk.is_last)
        self._result.conversations += sum(chunk.is_last for chunk in stored)
        self._result.messages += sum(chunk.messages for chunk in stored)
        self._result.problems += [
            f"Conversation {conversation_id} was not pushed: on the server its project is excluded or not granted."
            for conversation_id in receipt.withheld
        ]

    def _send_individually(self, chunks: list[PreparedChunk], queue: deque[str]) -> None:
        """Retry `chunks` one per upload, so that a rejected conversation does not block the others."""
        for conversation_id in [chunk.part.id for chunk in chunks]:
            with self._workspace.transaction(PUSH_CALLER) as db:
                reset_unacknowledged_chunks(db)
            try:
                self._send_chunks(self._prepare_chunks(deque([conversation_id]), 1), queue)
            except InvalidInputError as error:
                self._result.problems.append(f"Conversation {conversation_id} was not pushed. {error}")
        with self._workspace.transaction(PUSH_CALLER) as db:
            reset_unacknowledged_chunks(db)

    def _send_upload(self, upload: Upload, changes: outbox.MemoryChanges) -> Receipt:
        # A first push can be long, and the user may change the configuration or disconnect while it runs.
        if load_server_config(self._workspace.home) != self._config:
            raise ConflictError("Push aborted: the server configuration was changed or removed during the push.")
        upload.memories, upload.verdicts = changes.memories, list(changes.verdicts.values())
        return post_request(self._config, "/api/push", upload, Receipt)

    def _record_receipt(self, db: UnscopedSession, receipt: Receipt, changes: outbox.MemoryChanges) -> None:
        outbox.mark_memory_changes_sent(db, changes)
        self._state.uploads = receipt.uploads
        _save_state(db, self._state)
        self._result.messages_added += receipt.messages_added
        self._result.memories += len(changes.memories)
        self._result.verdicts += len(changes.verdicts)
        if receipt.declined:
            self._result.problems.append(
                f"The server declined {receipt.declined:,} of the changes to memories: there they are in a project"
                " that is excluded, or not granted to you."
            )


def format_refusal(project: SelectedProject) -> str:
    """Return the error message for a project that the server refuses."""
    return (
        f"{project.name} is not pushed: on the server it is excluded, or not granted to you."
        f" An admin grants it with `throughline teams grant TEAM {project.identity}`."
    )


def _list_merge_warnings(db: Session, config: ServerConfig) -> list[str]:
    """Return a warning for each unselected project that a selected one was merged into.

    The selection does not follow a merge, which could add conversations that the user never selected.
    """
    names = db.fetch_column(
        "SELECT DISTINCT t.name FROM projects p JOIN projects t ON t.id = p.merged_into"
        " WHERE p.id = ANY (%(ids)s) AND t.id <> ALL (%(ids)s)",
        {"ids": list(config.projects or ())},
    )
    return [
        f"A project that you chose is now part of {name}, which is not pushed."
        f" `throughline connect --project {name}` adds it."
        for name in names
    ]


def _load_state(db: Session, config: ServerConfig) -> _PushState:
    db.acquire_lock(_STATE_KEY)
    stored = read_state(db, _STATE_KEY)
    if stored and stored["server"] == _format_server_key(config):
        return _PushState(**stored)
    return _reset_state(db, config)


def _reset_state(db: Session, config: ServerConfig) -> _PushState:
    db.execute("DELETE FROM pushed_conversations; DELETE FROM pushed_memories; DELETE FROM pushed_verdicts")
    db.execute("UPDATE tombstones SET pushed = false WHERE pushed")
    _save_state(db, state := _PushState(_format_server_key(config)))
    return state


def _format_server_key(config: ServerConfig) -> str:
    return f"{config.member} at {config.url}"


def _save_state(db: Session, state: _PushState) -> None:
    write_state(db, _STATE_KEY, msgspec.structs.asdict(state))
