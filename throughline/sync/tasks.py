"""Executes a `TaskRequest` against one database: a client's own, or the server's."""

from throughline.continuity.agents.addressees import resolve_addressee
from throughline.continuity.schemas import ANY_ADDRESSEE, Task
from throughline.continuity.tasks.service import (
    NewTask,
    claim_task,
    find_task,
    finish_task,
    list_tasks,
    release_task,
    send_task,
)
from throughline.db.session import Session
from throughline.errors import InvalidInputError
from throughline.sync.protocol import TaskRequest


def execute_task_request(db: Session, request: TaskRequest) -> list[Task]:
    """Return the listed tasks, or else the one task that `request` sends, shows or changes."""
    reference = request.id or ""
    match request.action:
        case "list":
            addressee = request.addressee and resolve_addressee(db, request.addressee)
            return list_tasks(db, request.statuses, addressee, request.limit)
        case "send":
            if not db.caller.projects or len(db.caller.projects) > 1:
                raise InvalidInputError("A task is sent in exactly one project. Set `project`.")
            new_task = NewTask(
                request.text or "",
                request.addressee or ANY_ADDRESSEE,
                request.actor,
                request.handoff,
                request.attachments,
            )
            return [send_task(db, db.caller.projects[0], new_task)]
        case "show":
            return [find_task(db, reference)]
        case "claim":
            return [claim_task(db, request.id, request.actor, request.minutes)]
        case "release":
            return [release_task(db, reference, request.actor)]
        case "finish":
            return [finish_task(db, reference, request.status, request.text, request.attachments, request.actor)]
