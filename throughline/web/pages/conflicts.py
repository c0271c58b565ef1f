"""Conflicts: both claims side by side, and the verdict."""

from fastapi import APIRouter, Response

from throughline.db.session import Session
from throughline.memory.conflicts import queries as conflict_queries
from throughline.memory.conflicts import service as conflict_service
from throughline.memory.schemas import Evidence
from throughline.memory_files.corrections import apply_file_edits
from throughline.web.pages.dependencies import FormField, PageDependency, PageNumber, get_page_window
from throughline.web.pages.excerpts import Excerpt, build_evidence_excerpts

router = APIRouter()
_PAGE_SIZE = 10


@router.get("/conflicts")
def list_conflicts(page_context: PageDependency, state: str = "open", page: PageNumber = 1) -> Response:
    """Render a page of conflicts in `state`."""
    with page_context.open_project_transaction() as db:
        conflicts = conflict_queries.list_conflicts(db, state, **get_page_window(page, _PAGE_SIZE))
        evidence_excerpts = _load_excerpts(db, conflicts)
    return page_context.render(
        "conflicts.html",
        conflicts=conflicts,
        evidence_excerpts=evidence_excerpts,
        state=state,
        page=page,
        page_size=_PAGE_SIZE,
    )


@router.get("/conflicts/{id}")
def show_conflict(page_context: PageDependency, id: str) -> Response:
    """Render one conflict."""
    with page_context.context.open_transaction() as db:
        conflicts = [conflict_queries.find_conflict(db, id)]
        evidence_excerpts = _load_excerpts(db, conflicts)
    return page_context.render(
        "conflicts.html", conflicts=conflicts, evidence_excerpts=evidence_excerpts, state=None, page=1, page_size=1
    )


@router.post("/conflicts/resolve")
def resolve_conflict(page_context: PageDependency, id: FormField, keep: FormField) -> Response:
    """Record the verdict `keep`."""
    with page_context.context.open_transaction() as db:
        resolved = conflict_service.resolve_conflict(db, id, keep)
    return page_context.redirect_with_flash(keep, [resolved.id])


@router.post("/conflicts/fix")
def correct_files(page_context: PageDependency, id: FormField) -> Response:
    """Write a conflict's edits to the memory files on this machine."""
    with page_context.context.open_transaction() as db:
        apply_file_edits(db, id)
    return page_context.redirect_with_flash("corrected")


@router.post("/conflicts/undo")
def undo_verdict(page_context: PageDependency, id: FormField) -> Response:
    """Withdraw a conflict's verdict."""
    with page_context.context.open_transaction() as db:
        conflict_service.undo_verdict(db, id)
    return page_context.redirect_with_flash("undo")


def _load_excerpts(db: Session, conflicts: list[conflict_queries.Conflict]) -> dict[Evidence, list[Excerpt]]:
    memories = (memory for conflict in conflicts for memory in (conflict.earlier, conflict.later))
    return build_evidence_excerpts(db, (evidence for memory in memories for evidence in memory.evidence[:1]))
