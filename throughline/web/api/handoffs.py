"""Saving, finding and resuming handoffs."""

from typing import Annotated, Literal

from fastapi import Query

from throughline.continuity.handoffs import service as handoff_service
from throughline.continuity.handoffs.launch import LaunchCommand, build_launch_command
from throughline.continuity.handoffs.search import search_handoffs
from throughline.continuity.schemas import Handoff
from throughline.projects.scope import get_writable_project
from throughline.web.api.routing import PaginationDependency, ProjectQuery, RequestBody, create_router
from throughline.web.dependencies import RequestDependency

router = create_router("handoffs")
NameQuery = Annotated[str | None, Query(description="A name or an id. Default: the latest open one, else one rebuilt.")]
ConversationQuery = Annotated[str | None, Query(description="Rebuild it from this conversation: an id, or `latest`.")]


class SaveHandoffRequest(RequestBody):
    """A new handoff. Without `summary`, it is reconstructed from the project's latest conversation."""

    project: str
    name: str
    summary: str | None = None
    decisions: tuple[str, ...] = ()
    open_items: tuple[str, ...] = ()
    files: tuple[str, ...] = ()


class HandoffOutcomeRequest(RequestBody):
    """A handoff's outcome, with an optional note."""

    outcome: Literal["done", "partial", "failed", "abandoned", "open"]
    note: str | None = None


@router.get("/handoffs")
def list_handoffs(
    context: RequestDependency,
    page: PaginationDependency,
    project: ProjectQuery = None,
    q: Annotated[str, Query(description="Words to search for. Default: all, the latest first.")] = "",
    status: Annotated[str, Query(description="open, done, partial, failed, abandoned, replaced or any.")] = "any",
) -> list[Handoff]:
    """List or search handoffs."""
    with context.open_project_transaction(project) as db:
        return page.slice_items(search_handoffs(db, q, status, page.offset + page.limit))


@router.post("/handoffs")
def save_handoff(context: RequestDependency, request_body: SaveHandoffRequest) -> Handoff:
    """Save a handoff. An open handoff with the same name is marked as replaced."""
    new_handoff = handoff_service.NewHandoff(**request_body.model_dump(exclude={"project"}))
    with context.open_transaction() as db:
        return handoff_service.save_handoff(db, get_writable_project(db, request_body.project).id, new_handoff)


@router.get("/handoffs/resume")
def resume_handoff(
    context: RequestDependency,
    name: NameQuery = None,
    conversation: ConversationQuery = None,
    project: ProjectQuery = None,
) -> Handoff:
    """Return a handoff with the current state of its files."""
    with context.open_project_transaction(project) as db:
        return handoff_service.resume_handoff(db, name, conversation=conversation)


@router.get("/handoffs/to/{tool}")
def hand_off_to(
    context: RequestDependency,
    tool: str,
    name: NameQuery = None,
    conversation: ConversationQuery = None,
    project: ProjectQuery = None,
) -> LaunchCommand:
    """Return the shell command that starts `tool` with a handoff, without running it."""
    with context.open_project_transaction(project) as db:
        return build_launch_command(db, handoff_service.resume_handoff(db, name, conversation=conversation), tool)


@router.post("/handoffs/{id}/outcome")
def mark_handoff(
    context: RequestDependency, id: str, request_body: HandoffOutcomeRequest, project: ProjectQuery = None
) -> Handoff:
    """Set a handoff's outcome. `id` may also be its name."""
    with context.open_project_transaction(project) as db:
        return handoff_service.set_handoff_outcome(db, id, request_body.outcome, request_body.note)
