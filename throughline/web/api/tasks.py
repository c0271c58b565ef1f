"""The inbox between agents."""

from typing import Annotated, Literal

from fastapi import Query

from throughline.continuity.schemas import (
    ANY_ADDRESSEE,
    FINISHED_TASK_STATUSES,
    LEASE_MINUTES,
    UNFINISHED_TASK_STATUSES,
    USER_ACTOR,
    Task,
)
from throughline.continuity.tasks import service as task_service
from throughline.projects.scope import get_writable_project
from throughline.sync.client.reads import run_task_request
from throughline.sync.protocol import TaskRequest
from throughline.web.api.routing import PaginationDependency, ProjectQuery, RequestBody, create_router
from throughline.web.dependencies import RequestContext, RequestDependency

router = create_router("tasks")


class SendTaskRequest(RequestBody):
    """A new task."""

    project: str
    text: str
    to: str = ANY_ADDRESSEE
    sender: str = USER_ACTOR
    handoff: str | None = None
    attachments: tuple[str, ...] = ()


class ClaimTaskRequest(RequestBody):
    """A lease request. Without `id`, claims the claimant's oldest waiting task."""

    id: str | None = None
    claimant: str = USER_ACTOR
    minutes: int = LEASE_MINUTES


class FinishTaskRequest(RequestBody):
    """A task's final status and result."""

    status: Literal["done", "failed", "cancelled"] = "done"
    result: str | None = None
    attachments: tuple[str, ...] = ()
    claimant: str = USER_ACTOR


@router.get("/tasks")
def list_tasks(
    context: RequestDependency,
    page: PaginationDependency,
    project: ProjectQuery = None,
    to: Annotated[str | None, Query(description="Only those that this addressee may take.")] = None,
    status: Annotated[list[str] | None, Query(description="Default: waiting and claimed.")] = None,
) -> list[Task]:
    """List tasks: unfinished first, then oldest first."""
    request = TaskRequest(
        "list", statuses=status or UNFINISHED_TASK_STATUSES, addressee=to, limit=page.offset + page.limit
    )
    return page.slice_items(_run_request(context, request, project))


@router.get("/tasks/history", operation_id="task_history")
def list_finished_tasks(
    context: RequestDependency, page: PaginationDependency, project: ProjectQuery = None
) -> list[Task]:
    """List finished tasks with their results, newest first."""
    request = TaskRequest("list", statuses=FINISHED_TASK_STATUSES, limit=page.offset + page.limit)
    return page.slice_items(_run_request(context, request, project))


@router.post("/tasks")
def send_task(context: RequestDependency, request_body: SendTaskRequest) -> Task:
    """Queue a task. Throughline never executes tasks."""
    new_task = task_service.NewTask(
        request_body.text, request_body.to, request_body.sender, request_body.handoff, request_body.attachments
    )
    with context.open_transaction() as db:
        return task_service.send_task(db, get_writable_project(db, request_body.project).id, new_task)


@router.post("/tasks/claim")
def claim_task(
    context: RequestDependency, request_body: ClaimTaskRequest | None = None, project: ProjectQuery = None
) -> Task:
    """Lease a task. Exactly one of several concurrent claims succeeds."""
    request_body = request_body or ClaimTaskRequest()
    request = TaskRequest("claim", request_body.id, request_body.claimant, minutes=request_body.minutes)
    return _run_request(context, request, project)[0]


@router.get("/tasks/{id}")
def show_task(context: RequestDependency, id: str) -> Task:
    """Return one task."""
    return _run_request(context, TaskRequest("show", id))[0]


@router.post("/tasks/{id}/done")
def finish_task(context: RequestDependency, id: str, request_body: FinishTaskRequest | None = None) -> Task:
    """Finish a task, and send its result back."""
    request_body = request_body or FinishTaskRequest()
    request = TaskRequest(
        "finish",
        id,
        request_body.claimant,
        status=request_body.status,
        text=request_body.result,
        attachments=request_body.attachments,
    )
    return _run_request(context, request)[0]


@router.post("/tasks/{id}/release")
def release_task(context: RequestDependency, id: str, claimant: str = USER_ACTOR) -> Task:
    """End a claim early, so that the task waits again."""
    return _run_request(context, TaskRequest("release", id, claimant))[0]


def _run_request(context: RequestContext, request: TaskRequest, project: str | None = None) -> list[Task]:
    with context.open_project_transaction(project) as db:
        return run_task_request(db, context.workspace.home, request).tasks
