"""Reading conversations."""

from datetime import UTC
from typing import Annotated

from fastapi import Query

from throughline.conversations import queries as conversation_queries
from throughline.history.transcripts import ConversationDetail, load_conversation_detail
from throughline.search.retrieval.query import parse_filters
from throughline.web.api.routing import (
    MAX_PAGE_SIZE,
    Limit,
    Offset,
    PaginationDependency,
    ProjectQuery,
    Since,
    Tools,
    Until,
    create_router,
)
from throughline.web.dependencies import RequestDependency

router = create_router("conversations")
NeighborCount = Annotated[int, Query(ge=0, le=MAX_PAGE_SIZE)]


@router.get("/conversations")
def list_conversations(
    context: RequestDependency,
    page: PaginationDependency,
    project: ProjectQuery = None,
    tool: Tools = None,
    since: Since = None,
    until: Until = None,
    subagents: Annotated[bool, Query(description="False folds sub-agents into `subagent_count`.")] = True,
) -> list[conversation_queries.ConversationSummary]:
    """List conversations, most recently active first."""
    with context.open_project_transaction(project) as db:
        return conversation_queries.list_conversations(
            db, parse_filters(tool, None, since, until, UTC), page.limit, page.offset, subagents=subagents
        )


@router.get("/conversations/{id}")
def show_conversation(
    context: RequestDependency, id: str, limit: Limit = 1000, offset: Offset = 0
) -> ConversationDetail:
    """Return a conversation with one page of messages. `message_count` is the total."""
    with context.open_transaction() as db:
        return load_conversation_detail(db, id, limit, offset)


@router.get("/messages/{id}/thread", operation_id="thread")
def get_thread(
    context: RequestDependency, id: str, before: NeighborCount = 3, after: NeighborCount = 5
) -> conversation_queries.Thread:
    """Return the messages around a message."""
    with context.open_transaction() as db:
        return conversation_queries.load_thread(db, id, before, after)
