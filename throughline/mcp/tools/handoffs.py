"""Handlers for the `handoff` and `tasks` tools."""

from throughline.continuity.agents.injections import ContextItem
from throughline.continuity.briefs.formatting import shorten_id
from throughline.continuity.handoffs.formatting import RESUME_TOKENS, format_handoff, format_handoff_headline
from throughline.continuity.handoffs.search import search_handoffs
from throughline.continuity.handoffs.service import NewHandoff, resume_handoff, save_handoff, set_handoff_outcome
from throughline.continuity.schemas import (
    ANY_ADDRESSEE,
    FINISHED_TASK_STATUSES,
    UNFINISHED_TASK_STATUSES,
    Handoff,
    Task,
)
from throughline.continuity.tasks.service import (
    NewTask,
    claim_task,
    find_task,
    finish_task,
    format_task,
    list_tasks,
    release_task,
    send_task,
)
from throughline.errors import InvalidInputError
from throughline.mcp.dispatch import ToolContext
from throughline.mcp.schemas import HandoffArguments, TasksArguments

_MAX_LISTED_COUNT = 8
_MAX_LIST_ENTRY_LENGTH = 200


def handle_handoff(call: ToolContext, arguments: HandoffArguments) -> list[ContextItem]:
    """Resume, list or save a handoff, or set its outcome, according to `arguments.action`."""
    db, agent_session = call.db, call.agent_session
    if arguments.action == "resume":
        resumed = resume_handoff(db, arguments.name, call.cwd, excluded_conversation_id=agent_session.conversation_id)
        return [_build_handoff_item(resumed, format_handoff(resumed, None if arguments.full else RESUME_TOKENS))]
    if arguments.action == "list":
        matches = search_handoffs(db, arguments.name, limit=_MAX_LISTED_COUNT)
        items = [_build_handoff_item(match, f"- {format_handoff_headline(match)}") for match in matches]
        return items or [ContextItem("No handoff matches `name`." if arguments.name else "None is saved.")]
    if not arguments.name:
        raise InvalidInputError("Give the handoff's `name`.")
    if arguments.action != "save":
        marked = set_handoff_outcome(db, arguments.name, arguments.action, arguments.summary)
        return [_build_handoff_item(marked, f"Handoff “{marked.name}” is marked {marked.status}.")]
    draft = NewHandoff(
        arguments.name,
        arguments.summary,
        arguments.decisions,
        arguments.open_items,
        arguments.files,
        agent_session.tool,
        agent_session.conversation_id,
    )
    saved = save_handoff(db, call.get_writable_project().id, draft, call.cwd)
    missing_paths = [file.path for file in saved.files if file.state == "missing"]
    note = f" These files do not exist: {', '.join(missing_paths[:_MAX_LISTED_COUNT])}." if missing_paths else ""
    return [_build_handoff_item(saved, f"Saved handoff “{saved.name}”. The next agent here starts with it.{note}")]


def handle_tasks(call: ToolContext, arguments: TasksArguments) -> list[ContextItem]:
    """List, send, claim, show, release or finish a task, according to `arguments.action`."""
    db, tool = call.db, call.agent_session.tool
    match arguments.action:
        case "list":
            pending = list_tasks(db, UNFINISHED_TASK_STATUSES, tool, _MAX_LISTED_COUNT + 1)
            return _format_task_list(pending, f"No task is waiting for {tool}.")
        case "history":
            return _format_task_list(
                list_tasks(db, FINISHED_TASK_STATUSES, limit=_MAX_LISTED_COUNT + 1),
                "No task has been finished yet.",
            )
        case "send":
            draft = NewTask(
                arguments.text, arguments.to or ANY_ADDRESSEE, tool, arguments.handoff, arguments.attachments
            )
            sent = send_task(db, call.get_writable_project().id, draft)
            return [_build_task_item(sent, f"Left task {shorten_id(sent.id)} for {sent.addressee}.")]
        case "claim":
            claimed = claim_task(db, arguments.id, tool)
            items = [_build_task_item(claimed, format_task(claimed))]
            if claimed.handoff:
                attached = resume_handoff(db, claimed.handoff_id, call.cwd)
                items.append(_build_handoff_item(attached, format_handoff(attached)))
            return items
        case "show":
            task = find_task(db, arguments.id)
            return [_build_task_item(task, format_task(task))]
        case "release":
            task = release_task(db, arguments.id, tool)
        case _:
            task = finish_task(db, arguments.id, arguments.action, arguments.text, arguments.attachments, tool)
    return [_build_task_item(task, f"Task {shorten_id(task.id)} is now {task.status}.")]


def _format_task_list(task_list: list[Task], empty_message: str) -> list[ContextItem]:
    items = [
        _build_task_item(task, f"- {format_task(task, _MAX_LIST_ENTRY_LENGTH)}")
        for task in task_list[:_MAX_LISTED_COUNT]
    ]
    return (items or [ContextItem(empty_message)]) + (
        [ContextItem(f"Showing the first {_MAX_LISTED_COUNT} tasks.")] if task_list[_MAX_LISTED_COUNT:] else []
    )


def _build_handoff_item(record: Handoff, text: str) -> ContextItem:
    return ContextItem(text, (("handoff", record.id) if record.id else ("conversation", str(record.conversation_id)),))


def _build_task_item(task: Task, text: str) -> ContextItem:
    return ContextItem(text, (("task", task.id),))
