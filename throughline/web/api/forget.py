"""Erasure and audit log routes."""

from typing import Annotated, Literal

from fastapi import Query

from throughline.erasure import service as erasure_service
from throughline.erasure.report import ErasureResult
from throughline.memory.audit import AuditEntry, read_audit
from throughline.web.api.routing import PaginationDependency, ProjectQuery, RequestBody, create_router
from throughline.web.dependencies import RequestDependency

router = create_router("forget and audit")


class ForgetRequest(RequestBody):
    """The item to erase. Without `yes`, only previews what would be erased and restored."""

    kind: Literal["conversation", "memory", "project"]
    id: str
    yes: bool = False


@router.post("/forget", operation_id="forget")
def forget_item(context: RequestDependency, request_body: ForgetRequest) -> ErasureResult:
    """Permanently erase a conversation, memory or project. Ingest never restores it."""
    return erasure_service.forget_item(
        context.workspace, context.caller, request_body.kind, request_body.id, preview=not request_body.yes
    )


@router.get("/audit", operation_id="audit")
def list_audit_entries(
    context: RequestDependency,
    page: PaginationDependency,
    memory: Annotated[str | None, Query(description="Only this memory's entries.")] = None,
    project: ProjectQuery = None,
) -> list[AuditEntry]:
    """List audit entries. The first page has the newest entries, in chronological order."""
    with context.open_project_transaction(project) as db:
        return read_audit(db, memory or None, page.limit, page.offset)
