"""Lets the CLI, the API and the dashboard of a connected machine see what its hooks see on the server."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec.structs import asdict

from throughline.continuity.agents.addressees import UnknownAddresseeError, validate_tool_name
from throughline.continuity.agents.context import AgentSession, ContextWindow, scope_to_agent
from throughline.continuity.briefs.service import Brief, compose_brief
from throughline.continuity.schemas import Task
from throughline.db.session import ID_PREFIX_PATTERN, Session
from throughline.db.workspace import Workspace
from throughline.errors import NotFoundError
from throughline.memory.conflicts.queries import Conflict, find_conflict
from throughline.memory.conflicts.service import resolve_conflict
from throughline.memory.queries import MemoryDetail, get_memory_detail
from throughline.memory.schemas import Memory
from throughline.privacy.sanitize import sanitize_text
from throughline.projects.scope import Project, find_project_at, require_included
from throughline.sync.client.queries import (
    QueryParams,
    ServerConnection,
    get_remote_server,
    get_server_connection,
    redact_fields,
    suppress_server_errors,
)
from throughline.sync.protocol import RecallRequest, TaskRequest
from throughline.sync.tasks import execute_task_request

if TYPE_CHECKING:
    from throughline.memory.retrieval import RecallResult

_TIMEOUT_SECONDS = 15
# The limit of the list routes.
_MAX_PAGE_SIZE = 10_000
_TASKS_PATH = "/api/push/tasks"


@dataclass(frozen=True)
class TaskResult:
    """The tasks that a request listed or changed, with a notice if the server's are missing."""

    tasks: list[Task]
    notices: list[str]


def preview_brief(db: Session, workspace: Workspace, project: Project | None, tool: str) -> Brief:
    """Return the brief that a new conversation in `tool` would get, without logging an injection."""
    require_included(project)
    agent_session = AgentSession(
        validate_tool_name(tool), project, max_moment_count=workspace.settings.moments.in_brief
    )
    context = ContextWindow()
    with scope_to_agent(db, agent_session):
        if not (server := get_remote_server(db, workspace.home, agent_session)):
            return compose_brief(db, agent_session, context)
        brief = compose_brief(db, agent_session, context, remote_items=server.fetch_brief_sections(context))
    return replace(brief, notices=server.notices)


def recall_from_server(
    db: Session,
    home: Path,
    question: str,
    limit: int,
    as_of: datetime | None,
    known_at: datetime | None,
    cwd: Path | None,
) -> tuple[RecallResult | None, list[str]]:
    """Return the server's result if `db` is scoped to one pushed project. Otherwise return None, with notices."""
    from throughline.memory.retrieval import RecallResult

    if not (server := get_server_connection(db, home)):
        return None, []
    if not (project := _find_scoped_project(db, cwd)):
        return None, [f"This is from this machine alone. In one pushed project, recall asks {server.config.url}."]
    if not server.includes_project(project):
        return None, []
    request = RecallRequest(project.identity, sanitize_text(question), limit, as_of, known_at)
    return server.try_request("/api/push/recall", request, RecallResult, synced_project=project), server.notices


def add_server_items[T: (Memory, Conflict)](
    db: Session, home: Path, cwd: Path, local_items: list[T], item_type: type[T], params: QueryParams
) -> tuple[list[T], list[str]]:
    """Append the server's other memories or conflicts if `db` is scoped to one pushed project. Also return notices.

    `params` are those of the list route.
    """
    server = get_server_connection(db, home)
    if not (server and (project := _find_scoped_project(db, cwd)) and server.includes_project(project)):
        return local_items, []
    limit = min(params["limit"] or _MAX_PAGE_SIZE, _MAX_PAGE_SIZE)
    params = redact_fields(params) | {"project": project.identity, "limit": limit}
    path = "/api/memories" if item_type is Memory else "/api/conflicts"
    remote_items: list[T] | None = server.try_request(path, params, list[item_type], synced_project=project)  # type: ignore[valid-type]
    items_by_id = {item.id: item for item in local_items}
    for item in remote_items or ():
        items_by_id.setdefault(item.id, item)
    return list(items_by_id.values()), server.notices


def find_memory_detail(db: Session, home: Path, reference: str) -> MemoryDetail:
    """Return a local memory, or else one on the server."""
    return _fall_back_to_server(db, home, reference, get_memory_detail, MemoryDetail, "GET /api/memories/{}")


def find_any_conflict(db: Session, home: Path, reference: str) -> Conflict:
    """Return a local conflict, or else one on the server."""
    return _fall_back_to_server(db, home, reference, find_conflict, Conflict, "GET /api/conflicts/{}")


def resolve_any_conflict(db: Session, home: Path, reference: str, keep: str, note: str | None) -> Conflict:
    """Resolve a local conflict, or else one on the server."""
    resolve_locally = partial(resolve_conflict, keep=keep, note=note)
    body = {"keep": keep, "note": note and sanitize_text(note)}
    return _fall_back_to_server(db, home, reference, resolve_locally, Conflict, "POST /api/conflicts/{}/resolve", body)


def run_task_request(db: Session, home: Path, request: TaskRequest, cwd: Path | None = None) -> TaskResult:
    """List the tasks of this machine and of the server, or show or change one wherever it is stored.

    A new task is stored on the server if only the server knows its addressee.
    """
    server = get_server_connection(db, home)
    if not (server and (remote_request := _build_remote_request(server, request, cwd))):
        return TaskResult(execute_task_request(db, request), [])
    if request.action == "list":
        return TaskResult(_list_combined_tasks(server, request, remote_request), server.notices)
    try:
        return TaskResult(execute_task_request(db, request), [])
    except (NotFoundError, UnknownAddresseeError) as error:
        with suppress_server_errors(error):
            return TaskResult(server.send_request(_TASKS_PATH, remote_request, list[Task]), [])
        raise


def _fall_back_to_server[T](
    db: Session,
    home: Path,
    reference: str,
    run_locally: Callable[[Session, str], T],
    response_type: type[T],
    route: str,
    body: dict[str, str | None] | None = None,
) -> T:
    """Call `route` if `run_locally` does not find the id `reference`. Never for an agent: the token is a user's."""
    try:
        return run_locally(db, reference)
    except NotFoundError as error:
        if (
            (server := get_server_connection(db, home))
            and not db.caller.agent
            and ID_PREFIX_PATTERN.fullmatch(reference)
        ):
            from throughline.sync.client.http import send_request

            method, path = route.format(reference).split()
            with suppress_server_errors(error):
                return send_request(server.config, method, path, response_type, _TIMEOUT_SECONDS, json=body)
        raise


def _list_combined_tasks(server: ServerConnection, request: TaskRequest, remote_request: TaskRequest) -> list[Task]:
    """Return both lists in the order of `list_tasks`."""
    remote_tasks = server.try_request(_TASKS_PATH, remote_request, list[Task])
    try:
        tasks = execute_task_request(server.db, request) + (remote_tasks or [])
    except UnknownAddresseeError:  # the server may have that member or role
        if remote_tasks is None:
            raise
        return remote_tasks
    tasks.sort(
        key=lambda task: (1, -task.finished_at.timestamp()) if task.finished_at else (0, task.sent_at.timestamp())
    )
    return tasks[: request.limit]


def _build_remote_request(server: ServerConnection, request: TaskRequest, cwd: Path | None) -> TaskRequest | None:
    """Return `request` redacted and with the caller's scope, or None if that scope is not on the server."""
    caller, project = server.db.caller, _find_scoped_project(server.db, cwd)
    if caller.projects is not None and not server.includes_project(project):
        return None
    scope: dict[str, Any] = {"project": project and project.identity, "is_agent": caller.agent}
    return TaskRequest(**redact_fields(asdict(request)) | scope)


def _find_scoped_project(db: Session, cwd: Path | None) -> Project | None:
    """Return the only project in the scope of `db`. A repository with no local history is found through `cwd`."""
    if len(db.caller.projects or ()) != 1:
        return None
    stored = db.fetch_rows(Project, "SELECT id, name, identity, excluded FROM projects")
    project = stored[0] if stored else cwd and find_project_at(db, cwd)
    return project if project and (project.id,) == db.caller.projects else None
