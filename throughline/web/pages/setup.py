"""The first-run page: the history that was found, the progress of processing, and connecting agents."""

from pathlib import Path
from typing import Literal

from fastapi import APIRouter, Response

from throughline.daemon.instance import ServiceInstance
from throughline.diagnostics import setup_status
from throughline.errors import ConflictError, ForbiddenError
from throughline.integrations.service import Setup
from throughline.memory.extraction.llm.backlog import estimate_extraction
from throughline.web.pages.dependencies import FormField, PageContext, PageDependency
from throughline_adapters.contract import Machine

router = APIRouter()


@router.get("/setup")
def show_setup(page_context: PageDependency) -> Response:
    """Render the steps of a first run. They concern this machine, so a member is redirected to their tokens."""
    if page_context.context.token_id:
        return page_context.redirect_to_url("/account")
    workspace = _require_local_user(page_context).context.workspace
    with page_context.context.open_admin_transaction() as db:
        tools, findings = setup_status.survey_tools(workspace, db)
        values = {
            "agents": setup_status.list_agent_connections(workspace.home, db),
            "extraction": estimate_extraction(db),
        }
    return _render_with_progress(page_context, "setup.html", tools=tools, findings=findings, **values)


@router.get("/setup/progress")
def show_setup_progress(page_context: PageDependency) -> Response:
    """Render the progress alone, which the setup page polls."""
    return _render_with_progress(_require_local_user(page_context), "setup_progress.html")


@router.post("/setup/agents/{action}")
def change_agent(page_context: PageDependency, action: Literal["connect", "disconnect"], tool: FormField) -> Response:
    """Add Throughline to the settings of `tool`, or remove it, as `setup --tool` and `uninstall --tool` do."""
    installer = Setup(_require_local_user(page_context).context.workspace.home, Machine.current(), dry_run=False)
    (installer.install_agents if action == "connect" else installer.uninstall_agents)([tool])
    for change in installer.outcome.changes:
        if change.action == "decline":
            raise ConflictError(f"{change.path} was not changed, because {change.reason}")
    return page_context.redirect_with_flash("saved")


@router.post("/setup/finish")
def finish_setup(page_context: PageDependency) -> Response:
    """Stop opening the setup page, and redirect to the home page."""
    with _require_local_user(page_context).context.open_admin_transaction() as db:
        setup_status.mark_setup_finished(db)
    return page_context.redirect_to_url("/")


def _require_local_user(page_context: PageContext) -> PageContext:
    if not page_context.can_set_up:
        raise ForbiddenError("A team server and the demo have no agents to connect. Run `throughline setup` instead.")
    return page_context


def _render_with_progress(page_context: PageContext, template: str, **values: object) -> Response:
    workspace = page_context.context.workspace
    with page_context.context.open_admin_transaction() as db:
        steps = setup_status.list_step_progress(workspace, db)
    is_paused = ServiceInstance(workspace.home).is_paused
    return page_context.render(template, steps=steps, is_paused=is_paused, home_directory=Path.home(), **values)
