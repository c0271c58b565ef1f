"""Brief preview and injection log routes."""

from typing import Annotated

from fastapi import Query

from throughline.continuity.agents import injections
from throughline.continuity.briefs.service import Brief
from throughline.projects.scope import find_project
from throughline.sync.client import reads
from throughline.web.api.routing import PaginationDependency, ProjectQuery, create_router
from throughline.web.dependencies import RequestDependency

router = create_router("briefs")


@router.get("/brief", operation_id="brief")
def preview_brief(
    context: RequestDependency,
    project: Annotated[str | None, Query(description="Default: none, so personal memories only.")] = None,
    tool: Annotated[str, Query(description="The agent that would get it.")] = "claude-code",
) -> Brief:
    """Return the brief that an agent would receive at session start."""
    with context.open_transaction() as db:
        selected_project = find_project(db, project) if project else None
        return reads.preview_brief(db, context.workspace, selected_project, tool)


@router.get("/injections")
def list_injections(
    context: RequestDependency, page: PaginationDependency, project: ProjectQuery = None
) -> list[injections.Injection]:
    """List the context injected into your agents, newest first."""
    with context.open_project_transaction(project) as db:
        return injections.list_injections(db, page.limit, page.offset)
