"""The conversation list and transcript pages."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from datetime import tzinfo
from typing import Annotated, Literal

from fastapi import APIRouter, Path, Query, Response
from starlette.responses import RedirectResponse

from throughline.conversations import export
from throughline.conversations import queries as conversation_queries
from throughline.conversations.outline import find_messages_containing, load_outline
from throughline.conversations.resume import ResumeCommand, build_resume_command
from throughline.conversations.subagents import find_delegated_conversations
from throughline.db.session import Session
from throughline.errors import ConflictError, NotFoundError
from throughline.history.tool_calls import load_calls_between
from throughline.memory.queries import list_memories
from throughline.search.retrieval.query import Filters
from throughline.teams.sharing import is_shared
from throughline.web.pages import transcript
from throughline.web.pages.dependencies import PageDependency, PageNumber, get_page_window
from throughline.web.pages.work import load_shipped_by_conversation

router = APIRouter()
_PAGE_SIZE, _MAX_MEMORY_COUNT = 50, 30


@router.get("/conversations")
def list_conversations(
    page_context: PageDependency, tool: str = "", since: str = "", until: str = "", page: PageNumber = 1
) -> Response:
    """Render a page of conversations."""
    filters = page_context.parse_filters(tool, since, until)
    with page_context.open_project_transaction() as db:
        summaries = conversation_queries.list_conversations(
            db, filters, **get_page_window(page, _PAGE_SIZE), subagents=False
        )
        subagents = conversation_queries.list_subagents(db, [summary.id for summary in summaries])
    rows = _group_orphaned_subagents(summaries[:_PAGE_SIZE], page_context.time_zone)
    params = {"tool": tool, "since": since, "until": until, "page": page}
    return page_context.render(
        "conversations.html", rows=rows, subagents=subagents, has_more=len(summaries) > _PAGE_SIZE, **params
    )


@router.get("/conversations/{id}")
def show_conversation(
    page_context: PageDependency,
    id: str,
    page: PageNumber = 1,
    message: str = "",
    show: Annotated[list[str] | None, Query()] = None,
    mark: Annotated[list[str] | None, Query()] = None,
    find: str = "",
) -> Response:
    """Render one page of a transcript: the page containing `message`, if given, with the terms in `mark` visible.

    `find` is text to search for in the conversation. Without `message`, it redirects to the first match.
    """
    mark = [find] if find else mark
    with page_context.context.open_transaction() as db:
        conversation = conversation_queries.find_conversation(db, id)
        hidden_kinds = [kind for kind in transcript.OPTIONAL_KINDS if kind not in (show or ())]
        match_ids = find_messages_containing(db, conversation.id, find, hidden_kinds) if find else []
        if match_ids and not message and "page" not in page_context.request.query_params:
            return RedirectResponse(page_context.build_current_url(message=match_ids[0]) + f"#m-{match_ids[0]}", 303)
        pages = transcript.paginate_outline(load_outline(db, conversation.id))
        matching_pages = (
            number for number, entries in enumerate(pages, 1) if any(entry.id == message for entry in entries)
        )
        page = next(matching_pages, min(page, len(pages)))
        entries = pages[page - 1]
        first, last = entries[0].position, entries[-1].position
        messages = conversation_queries.read_messages(db, conversation.id, first, last, transcript.MAX_REPLY_LENGTH + 1)
        for index, stored in enumerate(messages):
            if stored.id == message and mark and len(stored.text) > transcript.MAX_REPLY_LENGTH:
                [full] = conversation_queries.read_messages(db, conversation.id, stored.position, stored.position)
                messages[index] = replace(stored, text=transcript.crop_to_match(full.text, mark))
        calls = load_calls_between(db, conversation.id, first, last)
        values = {
            "shipped": load_shipped_by_conversation(db, [conversation]),
            "delegations": find_delegated_conversations(db, conversation.id) if conversation.subagent_count else {},
            "is_shared": is_shared(db, conversation.id),
            "parent": _find_parent(db, conversation),
            "children": conversation_queries.list_child_conversations(db, conversation.id),
            "memories": list_memories(db, "any", conversation_id=conversation.id, limit=_MAX_MEMORY_COUNT),
            "resume_command": _find_resume_command(db, conversation),
        }
    return page_context.render(
        "reader.html",
        conversation=conversation,
        blocks=transcript.group_messages(messages, show or (), message, calls),
        prompts=transcript.build_table_of_contents(pages, page),
        pages=pages,
        page=page,
        target_id=message,
        show=show or [],
        find=find,
        match_ids=match_ids,
        transcript=transcript,
        **values,
    )


@router.get("/conversations/{id}/export")
def export_conversation(
    page_context: PageDependency, id: str, format: Literal["markdown", "html"] = "markdown"
) -> Response:
    """Download a conversation with its sub-agents."""
    with page_context.context.open_transaction() as db:
        conversations = export.select_conversations(db, [id], Filters(), None)
        content = "".join(export.serialize_conversations(db, conversations, format))
    file_name = f"conversation-{conversations[0].id}.{'md' if format == 'markdown' else format}"
    return Response(
        content, headers={"Content-Disposition": f'attachment; filename="{file_name}"'}, media_type=f"text/{format}"
    )


@router.get("/conversations/{id}/{position}")
def show_full_message(
    page_context: PageDependency, id: str, position: Annotated[int, Path(ge=0, lt=2**31)]
) -> Response:
    """Render the message at `position` without truncation."""
    with page_context.context.open_transaction() as db:
        conversation = conversation_queries.find_conversation(db, id)
        messages = conversation_queries.read_messages(db, conversation.id, position, position)
    if not messages:
        raise NotFoundError("This conversation has no such message. It may have been forgotten.")
    return page_context.render("message.html", conversation=conversation, message=messages[0])


@router.get("/messages/{id}")
def redirect_to_message(page_context: PageDependency, id: str) -> Response:
    """Redirect to the transcript page that contains a message."""
    with page_context.context.open_transaction() as db:
        thread = conversation_queries.load_thread(db, id, 0, 0)
    return RedirectResponse(
        page_context.build_url(f"/conversations/{thread.id}", message=thread.message_id) + f"#m-{thread.message_id}"
    )


def _group_orphaned_subagents(
    summaries: list[conversation_queries.ConversationSummary], time_zone: tzinfo
) -> list[list[conversation_queries.ConversationSummary]]:
    """Group the sub-agents that have no stored parent by day, project and title. Other groups have one item."""
    groups = defaultdict(list)
    for summary in summaries:
        day = summary.ended_at.astimezone(time_zone).date()
        groups[(day, summary.project, summary.title) if summary.relation == "subagent" else summary.id].append(summary)
    return list(groups.values())


def _find_parent(
    db: Session, conversation: conversation_queries.ConversationSummary
) -> conversation_queries.ConversationSummary | None:
    with suppress(NotFoundError):
        return conversation_queries.find_conversation(db, conversation.parent_id) if conversation.parent_id else None
    return None


def _find_resume_command(db: Session, conversation: conversation_queries.ConversationSummary) -> ResumeCommand | None:
    with suppress(ConflictError):
        return build_resume_command(db, conversation.id)
    return None
