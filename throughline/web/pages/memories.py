"""Memories: the list, one with its evidence and history, and changes to them."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Literal

from fastapi import APIRouter, Form, Query, Response

from throughline.db.session import Session
from throughline.memory import lifecycle
from throughline.memory import queries as memory_queries
from throughline.memory import service as memory_service
from throughline.memory.audit import read_audit
from throughline.memory.schemas import CATEGORIES, Memory
from throughline.memory.store import NewMemory
from throughline.projects.scope import get_writable_project
from throughline.web.pages.audit import describe_entries
from throughline.web.pages.dependencies import FormField, PageDependency, PageNumber, get_page_window
from throughline.web.pages.excerpts import build_evidence_excerpts

router = APIRouter()
_PAGE_SIZE, _MAX_EVIDENCE_COUNT, _MAX_AUDIT_ENTRY_COUNT = 50, 20, 50


def _accept_proposal(db: Session, memory: Memory) -> None:
    """Apply an agent's proposal: retract `memory` if that is what it proposed, and otherwise activate it."""
    (lifecycle.retract_memory if memory.retraction_proposed else lifecycle.approve_memory)(db, memory)


def _reject_proposal(db: Session, memory: Memory) -> None:
    """Decline an agent's proposal: keep `memory` if it proposed a retraction, and otherwise retract it."""
    (lifecycle.approve_memory if memory.retraction_proposed else lifecycle.retract_memory)(db, memory)


_CHANGES: dict[str, Callable[[Session, Memory], None]] = {
    "accept": _accept_proposal,
    "reject": _reject_proposal,
    "approve": lifecycle.approve_memory,
    "retract": lifecycle.retract_memory,
    "pin": lifecycle.pin_memory,
    "unpin": partial(lifecycle.pin_memory, pinned=False),
    "restore": lifecycle.restore_memory,
    "undo": lifecycle.undo_last_change,
}


@router.get("/memories")
def list_memories(
    page_context: PageDependency,
    status: str = "active",
    category: Annotated[list[str] | None, Query()] = None,
    tag: str = "",
    as_of: str = "",
    page: PageNumber = 1,
) -> Response:
    """Render a filtered page of memories."""
    # The filter form submits several categories as one option.
    selected_categories = [name for value in category or () for name in value.split(", ") if name]
    timestamp = page_context.parse_as_of(as_of)
    with page_context.open_project_transaction() as db:
        memories = memory_queries.list_memories(
            db, status, selected_categories, tag=tag or None, as_of=timestamp, **get_page_window(page, _PAGE_SIZE)
        )
        is_review = status in ("proposed", "flagged") and not timestamp
        evidence = [item for memory in memories for item in memory.evidence[:1]] if is_review else []
        values = {"is_review": is_review, "evidence_excerpts": build_evidence_excerpts(db, evidence)}
    params = {"status": status, "selected_categories": selected_categories, "tag": tag, "as_of": as_of, "page": page}
    return page_context.render(
        "memories.html", memories=memories, categories=CATEGORIES, page_size=_PAGE_SIZE, **params, **values
    )


@router.get("/memories/{id}")
def show_memory(page_context: PageDependency, id: str) -> Response:
    """Render a memory with its evidence, history and audit entries."""
    with page_context.context.open_transaction() as db:
        detail = memory_queries.get_memory_detail(db, id)
        values = {
            "evidence_excerpts": build_evidence_excerpts(db, detail.evidence[:_MAX_EVIDENCE_COUNT]),
            "history": memory_queries.list_memory_history(db, detail.id),
            "conflicting_memories": memory_queries.load_memories(db, detail.disputed_by),
            "audit": describe_entries(
                page_context, db, read_audit(db, detail.id, _MAX_AUDIT_ENTRY_COUNT)[::-1], detail.id
            ),
        }
    return page_context.render("memory.html", memory=detail, categories=CATEGORIES, **values)


@router.post("/memories")
def create_memory(
    page_context: PageDependency, text: FormField = "", category: FormField = "", belongs_to: FormField = ""
) -> Response:
    """Store a memory in the project `belongs_to`, or as personal if that is empty."""
    new_memory = NewMemory(text, category, page_context.context.author, personal=not belongs_to)
    with page_context.context.open_transaction() as db:
        new_memory.project_id = get_writable_project(db, belongs_to).id if belongs_to else None
        stored = memory_service.create_memory(db, page_context.context.workspace.settings, new_memory)
    return page_context.redirect_with_flash("remembered", to=page_context.build_url(f"/memories/{stored.id}"))


@router.post("/memories/edit")
def edit_memory(
    page_context: PageDependency,
    id: FormField,
    text: FormField = "",
    body: FormField = "",
    category: FormField = "",
    tags: FormField = "",
    personal: FormField = "",
) -> Response:
    """Update a memory from the edit form."""
    apply_edit = partial(
        lifecycle.edit_memory,
        text=text,
        body=body.replace("\r\n", "\n"),
        category=category,
        tags=[tag.strip() for tag in tags.split(",") if tag.strip()],
        personal=bool(personal),
    )
    with page_context.context.open_transaction() as db:
        changed_ids = memory_service.change_memories(db, page_context.context.workspace.settings, [id], apply_edit)
    return page_context.redirect_with_flash("edit", changed_ids)


@router.post("/memories/supersede")
def supersede_memory(page_context: PageDependency, id: FormField, text: FormField = "") -> Response:
    """Replace the memory `id` with a new one, and redirect to the successor."""
    context = page_context.context
    with context.open_transaction() as db:
        successor = memory_service.supersede_memory(
            db, context.workspace.settings, id, new=NewMemory(text, "", context.author)
        )
    return page_context.redirect_with_flash("superseded", to=page_context.build_url(f"/memories/{successor.id}"))


@router.post("/memories/{change}")
def change_memories(
    page_context: PageDependency,
    change: Literal["accept", "reject", "approve", "retract", "pin", "unpin", "restore", "undo"],
    id: Annotated[list[str] | None, Form(max_length=_PAGE_SIZE)] = None,
) -> Response:
    """Apply `change` to all selected memories atomically."""
    if not id:
        return page_context.redirect_with_flash("empty_selection")
    with page_context.context.open_transaction() as db:
        changed_ids = memory_service.change_memories(db, page_context.context.workspace.settings, id, _CHANGES[change])
    return page_context.redirect_with_flash(change, changed_ids)
