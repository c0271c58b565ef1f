"""Projects and their exclusions, and moving a conversation between them."""

from fastapi import APIRouter, Response

from throughline.memory import reassignment
from throughline.projects import service as project_service
from throughline.projects.scope import find_project
from throughline.teams.grants import list_teams
from throughline.web.pages.dependencies import FormField, PageDependency

router = APIRouter()


@router.get("/projects")
def list_projects(page_context: PageDependency) -> Response:
    """Render the project list."""
    with (
        page_context.context.open_admin_transaction()
        if page_context.context.is_admin
        else page_context.context.open_transaction() as db
    ):
        summaries = project_service.list_projects(db)
    return page_context.render("projects.html", project_summaries=summaries)


# These redirects drop the `project` parameter, because that name may no longer exist.
@router.post("/projects/rename")
def rename_project(page_context: PageDependency, id: FormField, name: FormField = "") -> Response:
    """Rename a project."""
    with page_context.context.open_admin_transaction() as db:
        project_service.rename_project(db, find_project(db, id, create=True), name)
    return page_context.redirect_with_flash("saved", to="/projects")


@router.get("/projects/merge")
def show_merge_form(page_context: PageDependency, id: str) -> Response:
    """Render the merge targets of project `id`, with the teams whose access each would change."""
    with page_context.context.open_admin_transaction() as db:
        source, teams = find_project(db, id), list_teams(db)
    return page_context.render("project_merge.html", source=source, teams=teams)


@router.post("/projects/merge")
def merge_projects(page_context: PageDependency, id: FormField, into: FormField) -> Response:
    """Merge project `id` into `into`."""
    with page_context.context.open_admin_transaction() as db:
        merged, target = find_project(db, id), find_project(db, into)
        reassignment.merge_projects(db, page_context.context.workspace.settings, merged, target)
    return page_context.redirect_with_flash("saved", to="/projects")


@router.post("/projects/exclude")
def exclude_project(page_context: PageDependency, id: FormField) -> Response:
    """Exclude a project."""
    with page_context.context.open_admin_transaction() as db:
        project_service.set_excluded(db, find_project(db, id, create=True), True)
    return page_context.redirect_with_flash("saved", to="/projects")


@router.post("/projects/include")
def include_project(page_context: PageDependency, id: FormField) -> Response:
    """Remove a project's exclusion."""
    with page_context.context.open_admin_transaction() as db:
        project_service.set_excluded(db, find_project(db, id, create=True), False)
    return page_context.redirect_with_flash("saved", to="/projects")


@router.post("/conversations/reassign")
def reassign_conversation(page_context: PageDependency, id: FormField, to: FormField) -> Response:
    """Move a conversation to the project `to`."""
    with page_context.context.open_transaction() as db:
        reassignment.reassign_conversation(
            db, page_context.context.workspace.settings, id, find_project(db, to, create=True)
        )
    return page_context.redirect_with_flash("saved")
