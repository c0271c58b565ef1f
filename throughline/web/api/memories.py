"""Recalling, listing and correcting memories."""

from datetime import UTC
from typing import Annotated

from fastapi import Query

from throughline.conversations.queries import find_conversation
from throughline.errors import InvalidInputError
from throughline.memory import lifecycle
from throughline.memory import queries as memory_queries
from throughline.memory import service as memory_service
from throughline.memory.retrieval import RecallResult
from throughline.memory.schemas import Memory
from throughline.memory.store import NewMemory
from throughline.projects.scope import get_writable_project
from throughline.search.retrieval.query import parse_as_of
from throughline.sync.client.recall import recall_in_scope
from throughline.web.api.routing import (
    Limit,
    PaginationDependency,
    ProjectQuery,
    ProjectsQuery,
    RequestBody,
    create_router,
)
from throughline.web.dependencies import RequestDependency

router = create_router("memories")
AsOf = Annotated[str | None, Query(description="What held at this time, or at the end of this day.")]


class CreateMemoryRequest(RequestBody):
    """A new memory. Set `project` or `personal`."""

    text: str
    project: str | None = None
    personal: bool = False
    category: str | None = None
    body: str | None = None
    tags: tuple[str, ...] = ()


class EditMemoryRequest(RequestBody):
    """The memory fields to update."""

    text: str | None = None
    body: str | None = None
    category: str | None = None
    tags: list[str] | None = None
    personal: bool | None = None


class SupersedeMemoryRequest(RequestBody):
    """Give the new text, or else the id of the memory that replaces it."""

    text: str | None = None
    by: str | None = None


@router.get("/recall", operation_id="recall")
def recall_memories(
    context: RequestDependency,
    q: str,
    project: ProjectsQuery = None,
    as_of: AsOf = None,
    known_at: Annotated[str | None, Query(description="What had been recorded by this time or day.")] = None,
    limit: Limit = 5,
) -> RecallResult:
    """Return the current memories matching `q`, with their authors and predecessors, then excerpts."""
    with context.open_project_transaction(project) as db:
        return recall_in_scope(
            db, context.workspace, q, limit, as_of=parse_as_of(as_of, UTC), known_at=parse_as_of(known_at, UTC)
        )


@router.get("/memories")
def list_memories(
    context: RequestDependency,
    page: PaginationDependency,
    project: ProjectQuery = None,
    status: Annotated[str, Query(description="A status, or any.")] = "active",
    category: Annotated[list[str] | None, Query()] = None,
    tag: str | None = None,
    conversation: Annotated[str | None, Query(description="Only those drawn from this conversation.")] = None,
    as_of: AsOf = None,
) -> list[Memory]:
    """List memories: pinned first, then newest first."""
    with context.open_project_transaction(project) as db:
        return memory_queries.list_memories(
            db,
            status,
            category or (),
            tag=tag,
            conversation_id=find_conversation(db, conversation).id if conversation else None,
            as_of=parse_as_of(as_of, UTC),
            limit=page.limit,
            offset=page.offset,
        )


@router.post("/memories", operation_id="remember")
def create_memory(context: RequestDependency, request_body: CreateMemoryRequest) -> Memory:
    """Store a memory."""
    if not request_body.project and not request_body.personal:
        raise InvalidInputError("Name a project, or make the memory personal.")
    new_memory = NewMemory(
        request_body.text,
        request_body.category or "",
        context.author,
        body=request_body.body,
        tags=[*request_body.tags],
        personal=request_body.personal,
    )
    with context.open_transaction() as db:
        new_memory.project_id = get_writable_project(db, request_body.project).id if request_body.project else None
        return memory_service.create_memory(db, context.workspace.settings, new_memory)


@router.get("/memories/{id}")
def show_memory(context: RequestDependency, id: str) -> memory_queries.MemoryDetail:
    """Return a memory with its evidence and earlier versions."""
    with context.open_transaction() as db:
        return memory_queries.get_memory_detail(db, id)


@router.get("/memories/{id}/history", operation_id="memory_history")
def get_memory_history(context: RequestDependency, id: str, page: PaginationDependency) -> list[Memory]:
    """List a memory's predecessors and successors, ordered by `said_at`."""
    with context.open_transaction() as db:
        return page.slice_items(memory_queries.list_memory_history(db, id))


@router.patch("/memories/{id}")
def edit_memory(context: RequestDependency, id: str, request_body: EditMemoryRequest) -> Memory:
    """Change a memory. Its earlier wording is kept."""
    with context.open_transaction() as db:
        return memory_service.change_memory(
            db, context.workspace.settings, id, lifecycle.edit_memory, **request_body.model_dump()
        )


@router.post("/memories/{id}/approve")
def approve_memory(context: RequestDependency, id: str) -> Memory:
    """Make a proposed memory active."""
    with context.open_transaction() as db:
        return memory_service.change_memory(db, context.workspace.settings, id, lifecycle.approve_memory)


@router.post("/memories/{id}/pin")
def pin_memory(context: RequestDependency, id: str, pinned: bool = True) -> Memory:
    """Pin a memory, so that it comes first in briefs and does not decay."""
    with context.open_transaction() as db:
        return memory_service.change_memory(db, context.workspace.settings, id, lifecycle.pin_memory, pinned=pinned)


@router.post("/memories/{id}/supersede")
def supersede_memory(context: RequestDependency, id: str, request_body: SupersedeMemoryRequest) -> Memory:
    """Replace a memory, and return its successor."""
    new_memory = NewMemory(request_body.text, "", context.author) if request_body.text else None
    with context.open_transaction() as db:
        return memory_service.supersede_memory(db, context.workspace.settings, id, by=request_body.by, new=new_memory)


@router.post("/memories/{id}/retract")
def retract_memory(context: RequestDependency, id: str) -> Memory:
    """Withdraw a memory as wrong. The record stays."""
    with context.open_transaction() as db:
        return memory_service.change_memory(db, context.workspace.settings, id, lifecycle.retract_memory)


@router.post("/memories/{id}/restore")
def restore_memory(context: RequestDependency, id: str) -> Memory:
    """Bring back a superseded, merged, stale or retracted memory, keeping its edits."""
    with context.open_transaction() as db:
        return memory_service.change_memory(db, context.workspace.settings, id, lifecycle.restore_memory)


@router.post("/memories/{id}/undo")
def undo_memory(context: RequestDependency, id: str) -> Memory:
    """Undo the latest change to a memory."""
    with context.open_transaction() as db:
        return memory_service.change_memory(db, context.workspace.settings, id, lifecycle.undo_last_change)
