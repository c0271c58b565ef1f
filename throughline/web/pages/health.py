"""The workspace's health."""

from fastapi import APIRouter, Response

from throughline.diagnostics.service import run_diagnostics
from throughline.diagnostics.status import get_workspace_status
from throughline.web.pages.dependencies import PageDependency

router = APIRouter()


@router.get("/health")
def show_health(page_context: PageDependency, deep: bool = False) -> Response:
    """Render the workspace's status and checks. `deep` adds the slow ones. Admins only."""
    workspace = page_context.context.workspace
    with page_context.context.open_admin_transaction() as db:
        diagnosis = run_diagnostics(workspace, deep=deep)
        status = get_workspace_status(workspace, db, diagnosis)
    return page_context.render("health.html", status=status, notes=diagnosis.notes, deep=deep)
