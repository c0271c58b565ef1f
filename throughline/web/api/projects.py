"""Listing and administering projects. A name may hold slashes, so it is given in the body."""

from dataclasses import dataclass

from throughline.memory import reassignment
from throughline.projects import service as project_service
from throughline.projects.scope import find_project
from throughline.web.api.routing import PaginationDependency, RequestBody, create_router
from throughline.web.dependencies import RequestDependency

router = create_router("projects")


class ProjectRequest(RequestBody):
    """A project's name or id."""

    project: str


class RenameProjectRequest(ProjectRequest):
    """A project and its new name."""

    name: str


class MergeProjectRequest(ProjectRequest):
    """The source `project` and the target `into`."""

    into: str


@dataclass(frozen=True)
class RenameResponse:
    """The renamed project."""

    id: str
    name: str


@dataclass(frozen=True)
class MergeResponse:
    """The ids of the source and target projects."""

    merged: str
    into: str


@dataclass(frozen=True)
class ExcludeResponse:
    """The excluded projects."""

    excluded: list[str]


@dataclass(frozen=True)
class IncludeResponse:
    """The included projects."""

    included: list[str]


@dataclass(frozen=True)
class AssignResponse:
    """The number of conversations moved, and their new project."""

    moved: int
    project: str


@router.get("/projects")
def list_projects(context: RequestDependency, page: PaginationDependency) -> list[project_service.ProjectSummary]:
    """List projects, newest first. Admins also see excluded projects."""
    with context.open_admin_transaction() if context.is_admin else context.open_transaction() as db:
        return page.slice_items(project_service.list_projects(db))


@router.post("/projects/rename")
def rename_project(context: RequestDependency, request_body: RenameProjectRequest) -> RenameResponse:
    """Rename a project. Admins only."""
    with context.open_admin_transaction() as db:
        project = find_project(db, request_body.project, create=True)
        return RenameResponse(project.id, project_service.rename_project(db, project, request_body.name))


@router.post("/projects/merge")
def merge_projects(context: RequestDependency, request_body: MergeProjectRequest) -> MergeResponse:
    """Make one project part of another. Admins only."""
    with context.open_admin_transaction() as db:
        merged, target = (find_project(db, name, create=True) for name in (request_body.project, request_body.into))
        reassignment.merge_projects(db, context.workspace.settings, merged, target)
    return MergeResponse(merged.id, target.id)


@router.post("/projects/exclude")
def exclude_project(context: RequestDependency, request_body: ProjectRequest) -> ExcludeResponse:
    """Stop ingesting a project and hide its stored data. Admins only."""
    with context.open_admin_transaction() as db:
        return ExcludeResponse(
            project_service.set_excluded(db, find_project(db, request_body.project, create=True), True)
        )


@router.post("/projects/include")
def include_project(context: RequestDependency, request_body: ProjectRequest) -> IncludeResponse:
    """Remove a project's exclusion. Admins only."""
    with context.open_admin_transaction() as db:
        return IncludeResponse(
            project_service.set_excluded(db, find_project(db, request_body.project, create=True), False)
        )


@router.post("/conversations/{id}/reassign")
def reassign_conversation(context: RequestDependency, id: str, request_body: ProjectRequest) -> AssignResponse:
    """Move a conversation of your own, with its sub-agents, to a project."""
    with context.open_transaction() as db:
        target = find_project(db, request_body.project, create=True)
        return AssignResponse(
            reassignment.reassign_conversation(db, context.workspace.settings, id, target), target.name
        )
