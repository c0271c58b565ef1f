"""Routes that list and resolve conflicts."""

from typing import Annotated, Literal

from fastapi import Query

from throughline.memory.conflicts import queries as conflict_queries
from throughline.memory.conflicts import service as conflict_service
from throughline.memory_files.corrections import apply_file_edits
from throughline.web.api.routing import PaginationDependency, ProjectQuery, RequestBody, create_router
from throughline.web.dependencies import RequestDependency

router = create_router("conflicts")


class ResolveConflictRequest(RequestBody):
    """Which memory to keep, with an optional note."""

    keep: Literal["later", "earlier", "both"]
    note: str | None = None


@router.get("/conflicts")
def list_conflicts(
    context: RequestDependency,
    page: PaginationDependency,
    project: ProjectQuery = None,
    state: Annotated[str | None, Query(description="open, noted, resolved or any. Default: open and noted.")] = None,
    kind: Annotated[str | None, Query(description="contradiction, supersession or drift.")] = None,
) -> list[conflict_queries.Conflict]:
    """List conflicts, open ones first."""
    with context.open_project_transaction(project) as db:
        return conflict_queries.list_conflicts(db, state, kind or None, page.limit, page.offset)


@router.get("/conflicts/{id}")
def show_conflict(context: RequestDependency, id: str) -> conflict_queries.Conflict:
    """Return one conflict."""
    with context.open_transaction() as db:
        return conflict_queries.find_conflict(db, id)


@router.post("/conflicts/{id}/resolve")
def resolve_conflict(
    context: RequestDependency, id: str, request_body: ResolveConflictRequest
) -> conflict_queries.Conflict:
    """Record a verdict and apply it immediately."""
    with context.open_transaction() as db:
        return conflict_service.resolve_conflict(db, id, request_body.keep, request_body.note)


@router.post("/conflicts/{id}/fix")
def fix_conflict(context: RequestDependency, id: str) -> conflict_queries.Conflict:
    """Write the conflict's `edits` to the files on this machine, and resolve it. Local user only."""
    with context.open_transaction() as db:
        return apply_file_edits(db, id)


@router.post("/conflicts/{id}/undo")
def undo_verdict(context: RequestDependency, id: str) -> conflict_queries.Conflict | None:
    """Withdraw a verdict. Returns null if later changes have ended the conflict."""
    with context.open_transaction() as db:
        return conflict_service.undo_verdict(db, id)
