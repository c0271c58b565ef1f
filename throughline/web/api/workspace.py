"""Workspace-wide health, status and job routes."""

from dataclasses import dataclass, replace
from pathlib import Path

from fastapi import Request

from throughline.db.caller import LOCAL_OWNER
from throughline.diagnostics.service import run_diagnostics
from throughline.diagnostics.status import WorkspaceStatus, get_workspace_status
from throughline.errors import ForbiddenError, InvalidInputError
from throughline.inference.llm.circuit_breaker import reset_backoff
from throughline.ingest.report import IngestReport
from throughline.ingest.service import run_ingest
from throughline.jobs.reflection import ReflectionResult, preview_reflection, reflect_pending
from throughline.jobs.runner import ProcessResult, process_pending
from throughline.memory.queries import load_memories
from throughline.privacy.sanitize import sanitize_unicode
from throughline.web.api.routing import RequestBody, create_router
from throughline.web.authentication import open_anonymous_transaction
from throughline.web.dependencies import RequestDependency

router = create_router("workspace")


class IngestRequest(RequestBody):
    """Absolute `paths` on the server. The default is every tool's history directory."""

    paths: tuple[str, ...] = ()
    tool: str | None = None


@dataclass(frozen=True)
class HealthResponse:
    """The result of a health check."""

    status: str


@router.get("/health", openapi_extra={"security": []}, operation_id="health")
def check_health(request: Request) -> HealthResponse:
    """Check that the service and database respond. No token is required."""
    with open_anonymous_transaction(request.app.state.workspace):
        return HealthResponse("ok")


@router.get("/status", operation_id="status")
def get_status(context: RequestDependency) -> WorkspaceStatus:
    """Return stored and pending counts, and the findings of the health checks. Admins only."""
    with context.open_admin_transaction() as db:
        return get_workspace_status(context.workspace, db, run_diagnostics(context.workspace, deep=False))


@router.post("/ingest", operation_id="ingest")
def ingest_sources(context: RequestDependency, request_body: IngestRequest | None = None) -> IngestReport:
    """Ingest new transcripts from the server's file system. Admins only."""
    context.require_admin()
    request_body = request_body or IngestRequest()
    paths = [Path(sanitize_unicode(path)) for path in request_body.paths]
    if paths and context.caller.owner != LOCAL_OWNER:
        raise ForbiddenError("Only the server's local user can set `paths`. `throughline push` sends yours.")
    if not all(path.is_absolute() for path in paths):
        raise InvalidInputError("`paths` must be absolute: the server does not know your working directory.")
    return run_ingest(context.workspace, paths, request_body.tool)


@router.post("/process", operation_id="process")
def run_pending_jobs(context: RequestDependency, retry: bool = False) -> ProcessResult:
    """Extract, reflect, find conflicts and embed, until nothing is pending. `retry` ends pauses first. Admins only."""
    with context.open_admin_transaction() as db:
        if retry:
            reset_backoff(db)
    return process_pending(context.workspace)


@router.post("/reflect", operation_id="reflect")
def run_reflection(context: RequestDependency, dry_run: bool = False) -> ReflectionResult:
    """Compare new memories with earlier ones. A dry run lists the changes to those that you may see. Admins only."""
    context.require_admin()
    if not dry_run:
        return reflect_pending(context.workspace)
    preview = preview_reflection(context.workspace)
    with context.open_transaction() as db:
        visible_ids = {memory.id for memory in load_memories(db, [change.memory_id for change in preview.changes])}
    return replace(preview, changes=[change for change in preview.changes if change.memory_id in visible_ids])
