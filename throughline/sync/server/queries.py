"""Answers a connected client's `recall` and task commands, in the scope that they have on the client."""

from dataclasses import replace

from throughline.continuity.schemas import Task
from throughline.db.caller import Caller
from throughline.db.workspace import Workspace
from throughline.inference.embeddings.factory import load_embedder
from throughline.memory.retrieval import RecallResult, recall_context
from throughline.projects.scope import scope_to_project
from throughline.sync.protocol import RecallRequest, TaskRequest
from throughline.sync.server.projects import find_pushed_project
from throughline.sync.tasks import execute_task_request


def handle_remote_recall(workspace: Workspace, caller: Caller, request: RecallRequest) -> RecallResult:
    """Recall in `request.project`."""
    embedder = load_embedder(workspace.settings, is_background=False)
    with (
        workspace.transaction(caller) as db,
        db.act_as(scope_to_project(caller, find_pushed_project(db, request.project))),
    ):
        return recall_context(
            db, request.question, embedder, request.limit, as_of=request.as_of, known_at=request.known_at
        )


def handle_remote_tasks(workspace: Workspace, caller: Caller, request: TaskRequest) -> list[Task]:
    """Execute `request`, as an agent if either it or the token is an agent's."""
    caller = replace(caller, agent=caller.agent or request.is_agent)
    with workspace.transaction(caller) as db:
        if request.project:
            caller = scope_to_project(caller, find_pushed_project(db, request.project))
        with db.act_as(caller):
            return execute_task_request(db, request)
