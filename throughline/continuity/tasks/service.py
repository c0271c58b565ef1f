"""A task queue between agents. Throughline stores tasks and results, and never executes a task."""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from string.templatelib import Template

from throughline.continuity.agents.addressees import (
    is_task_addressed_to,
    normalize_tool_name,
    require_project_access,
    resolve_addressee,
)
from throughline.continuity.handoffs.service import find_handoff
from throughline.continuity.schemas import (
    ANY_ADDRESSEE,
    FINISHED_TASK_STATUSES,
    LEASE_MINUTES,
    TASK_STATUSES,
    UNFINISHED_TASK_STATUSES,
    USER_ACTOR,
    Task,
)
from throughline.db.ids import compute_public_id
from throughline.db.session import Session
from throughline.errors import ConflictError, InvalidInputError, NotFoundError, validate_choice
from throughline.privacy.sanitize import sanitize_unicode
from throughline.text.authors import describe_author
from throughline.text.formatting import format_date, truncate_sentences
from throughline.text.validation import MAX_TEXT_LENGTH, validate_items, validate_text

MAX_LEASE_MINUTES = 7 * 24 * 60
_MAX_NAME_LENGTH = 100

_IS_WAITING = t"(t.status = 'waiting' OR t.status = 'claimed' AND t.lease_until <= statement_timestamp())"
_SELECT_TASKS = rt"""
    SELECT * FROM (
        SELECT t.id, p.name AS project, addressee, t.author, sender, t.text, handoff_id, h.name AS handoff,
               CASE WHEN {_IS_WAITING:q} THEN 'waiting' ELSE t.status END AS status,
               CASE WHEN NOT {_IS_WAITING:q} THEN claimed_by END AS claimed_by,
               CASE WHEN NOT {_IS_WAITING:q} THEN lease_until END AS lease_until, claims,
               result, string_to_array(attachments, E'\n') AS attachments,
               string_to_array(result_attachments, E'\n') AS result_attachments, sent_at, finished_at,
               (SELECT name FROM owners WHERE id = t.owner_id) AS owner, t.owner_id = current_owner() AS is_own,
               (SELECT name FROM owners WHERE id = claim_owner_id AND NOT {_IS_WAITING:q}) AS claim_owner,
               (claim_owner_id = current_owner() AND NOT {_IS_WAITING:q}) IS TRUE AS is_own_claim
        FROM tasks t JOIN projects p ON p.id = t.project_id LEFT JOIN handoffs h ON h.id = t.handoff_id
    ) selected
"""


@dataclass(frozen=True)
class NewTask:
    """The input of `send_task`."""

    text: str
    addressee: str
    sender: str = USER_ACTOR
    # The name or id of a saved handoff.
    handoff: str | None = None
    # Paths or URLs. They are passed on as text, and never opened.
    attachments: Sequence[str] = ()


def send_task(db: Session, project_id: str, new_task: NewTask) -> Task:
    """Validate and store a task in the project."""
    task_id = compute_public_id("task", uuid.uuid4().hex)
    addressee = resolve_addressee(db, new_task.addressee)
    require_project_access(db, addressee, project_id)
    row = [task_id, project_id, addressee, "agent" if db.caller.agent else "person"]
    row += [
        _validate_actor_name(db, new_task.sender),
        validate_text(new_task.text, "A task"),
        validate_items(new_task.attachments, "attachments"),
    ]
    handoff = find_handoff(db, new_task.handoff) if new_task.handoff else None
    if handoff and handoff.project_id != project_id:
        raise InvalidInputError(f"That handoff belongs to {handoff.project}. Send the task there, or save one here.")
    with db.bypass_scope():
        db.execute(
            "INSERT INTO tasks (id, project_id, addressee, author, sender, text, attachments, handoff_id)"
            " VALUES (%s, %s, %s, %s, %s, %s, %s, %s)",
            [*row, handoff and handoff.id],
        )
        return find_task(db, task_id)


def find_task(db: Session, reference: str) -> Task:
    """Return the task whose id starts with `reference`."""
    task_id = db.resolve_id_prefix("tasks", reference, "task")
    return db.fetch_rows(Task, t"{_SELECT_TASKS:q} WHERE id = {task_id}")[0]


def list_tasks(
    db: Session,
    statuses: Sequence[str] = UNFINISHED_TASK_STATUSES,
    addressee: str | None = None,
    limit: int | None = None,
) -> list[Task]:
    """Return unfinished tasks, oldest first, then finished tasks, newest first.

    If `addressee` is a tool, tasks for its roles and its member are included.
    """
    statuses = [validate_choice(status, TASK_STATUSES, "task's status") for status in statuses]
    addressee = addressee and sanitize_unicode(addressee)
    query = t"""
        {_SELECT_TASKS:q} WHERE status = ANY ({statuses}) AND ({addressee}::text IS NULL
            OR id IN (SELECT id FROM tasks WHERE addressee = ANY (list_agent_addressees(project_id, {addressee}))))
        ORDER BY finished_at DESC NULLS FIRST, sent_at LIMIT {limit}
    """
    return db.fetch_rows(Task, query)


def list_waiting_tasks(db: Session, tool: str) -> list[Task]:
    """Return the tasks that `tool` can claim, oldest first."""
    return list_tasks(db, ["waiting"], tool or ANY_ADDRESSEE)


def claim_task(db: Session, reference: str | None, claimant: str = USER_ACTOR, minutes: int = LEASE_MINUTES) -> Task:
    """Lease the task `reference`, else the oldest waiting for `claimant`. Only one concurrent claim succeeds."""
    if not 0 < minutes <= MAX_LEASE_MINUTES:
        raise InvalidInputError(f"A lease lasts from 1 to {MAX_LEASE_MINUTES:,} minutes.")
    claimant = _validate_actor_name(db, claimant)
    waiting_tasks = list_tasks(db, ["waiting"], None if claimant == USER_ACTOR else claimant)
    change = t"""status = 'claimed', claimed_by = {claimant}, claim_owner_id = current_owner(),
        lease_until = clock_timestamp() + {timedelta(minutes=minutes)}, claims = claims + 1"""
    for task in [find_task(db, reference)] if reference else waiting_tasks:
        if db.caller.agent and not is_task_addressed_to(db, task.id, claimant):
            raise _build_addressee_error(task, claimant)
        if _update_task(db, task, change, _IS_WAITING):
            return find_task(db, task.id)
        if reference:
            raise _build_state_error(find_task(db, task.id))
    raise NotFoundError(f"No task is waiting{'' if claimant == USER_ACTOR else f' for {claimant}'}.")


def finish_task(
    db: Session,
    reference: str,
    status: str = "done",
    result: str | None = None,
    attachments: Sequence[str] = (),
    claimant: str = USER_ACTOR,
) -> Task:
    """Mark a task done, failed or cancelled. An expired lease is accepted unless the task was claimed again."""
    validate_choice(status, FINISHED_TASK_STATUSES, "way to finish a task")
    claimant = _validate_actor_name(db, claimant)
    result = validate_text(result, "A result") if result else None
    change = t"""status = {status}, result = {result}, lease_until = NULL, finished_at = clock_timestamp(),
        result_attachments = {validate_items(attachments, "attachments")},
        claimed_by = coalesce({None if claimant == USER_ACTOR else claimant}, claimed_by),
        claim_owner_id = CASE WHEN {claimant == USER_ACTOR} AND claimed_by IS NOT NULL THEN claim_owner_id
                              ELSE current_owner() END"""
    return _update_own_task(db, reference, claimant, change)


def release_task(db: Session, reference: str, claimant: str = USER_ACTOR) -> Task:
    """Return a claimed task to the queue before its lease expires."""
    change = t"status = 'waiting', claimed_by = NULL, lease_until = NULL"
    return _update_own_task(db, reference, _validate_actor_name(db, claimant), change)


def format_task(task: Task, max_length: int = MAX_TEXT_LENGTH) -> str:
    """Format `task` with its sender and result. Pass the text through `wrap_context` before sending it to an agent."""
    author = describe_author(task.owner, task.sender if task.author == "agent" else None, is_own=task.is_own)
    claimant = task.claimant_name or "the user"
    state = f"claimed by {claimant} until {task.lease_until:%m-%d %H:%M} UTC" if task.status == "claimed" else ""
    lines = [
        f"Task {task.id[:8]} for {task.addressee} ({state or task.status}). On {format_date(task.sent_at)}"
        f" {author} wrote: “{truncate_sentences(task.text, max_length)}”"
    ]
    details = {
        "Handoff": task.handoff and f"{task.handoff} ({str(task.handoff_id)[:8]})",
        "Attachments": ", ".join(task.attachments),
        f"Result from {claimant}": task.result,
        "Returned": ", ".join(task.result_attachments),
    }
    return "\n".join(
        lines + [f"  {label}: {truncate_sentences(text, max_length)}" for label, text in details.items() if text]
    )


def _update_own_task(db: Session, reference: str, claimant: str, change: Template) -> Task:
    """Apply `change` to an unfinished task.

    The user may override any claim. An agent must be the sender or an addressee, and cannot override another's
    claim.
    """
    task = find_task(db, reference)
    is_sender = task.is_own and task.sender == claimant
    if db.caller.agent and not (is_sender or is_task_addressed_to(db, task.id, claimant)):
        raise _build_addressee_error(task, claimant)
    condition = t"""finished_at IS NULL AND (
        {_IS_WAITING:q} OR {claimant == USER_ACTOR} OR (claimed_by, claim_owner_id) = ({claimant}, current_owner()))"""
    if not _update_task(db, task, change, condition):
        raise _build_state_error(find_task(db, task.id))
    return find_task(db, task.id)


def _update_task(db: Session, task: Task, change: Template, condition: Template) -> bool:
    with db.bypass_scope():
        return bool(db.execute(t"UPDATE tasks t SET {change:q} WHERE {condition:q} AND id = {task.id}").rowcount)


def _build_addressee_error(task: Task, claimant: str) -> ConflictError:
    return ConflictError(f"Task {task.id} is for {task.addressee}, not for {claimant}. Leave it, or ask the user.")


def _build_state_error(task: Task) -> ConflictError:
    if task.finished_at:
        return ConflictError(
            f"Task {task.id} is already {task.status}, and stays as it is. `task history` shows its result."
        )
    if not task.lease_until:
        return ConflictError(f"Task {task.id} was claimed and released concurrently. Try again.")
    return ConflictError(
        f"Task {task.id} is already claimed by {task.claimant_name or 'the user'},"
        f" until {task.lease_until:%Y-%m-%d %H:%M} UTC."
        " Claim another, or wait for the lease to expire."
    )


def _validate_actor_name(db: Session, name: str) -> str:
    """Normalize a sender or claimant. An agent cannot use the user's name, which would let it end their claims."""
    name = normalize_tool_name(" ".join(validate_text(name, "A tool's name", _MAX_NAME_LENGTH).split()))
    return "agent" if name == USER_ACTOR and db.caller.agent else name
