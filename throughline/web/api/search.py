"""Searching conversations."""

from datetime import UTC
from typing import Annotated

from fastapi import Query

from throughline.conversations import related
from throughline.inference.embeddings.factory import load_embedder
from throughline.inference.reranker import load_reranker
from throughline.search.retrieval import service as retrieval_service
from throughline.search.retrieval.hits import SearchResults
from throughline.search.retrieval.query import parse_filters
from throughline.search.retrieval.regex import search_regex
from throughline.web.api.routing import Limit, ProjectsQuery, Since, Tools, Until, create_router
from throughline.web.dependencies import RequestDependency

router = create_router("search")


@router.get("/search", operation_id="search")
def search_conversations(
    context: RequestDependency,
    q: Annotated[str, Query(description='A question or words. "Quoted phrases" must occur.')],
    project: ProjectsQuery = None,
    tool: Tools = None,
    kind: Annotated[list[str] | None, Query(description="Only this kind of message, such as prompt.")] = None,
    since: Since = None,
    until: Until = None,
    regex: Annotated[bool, Query(description="Scan all stored text for `q` as a regular expression.")] = False,
    deep: Annotated[bool, Query(description="Rerank the top hits with a slower model.")] = False,
    explain: Annotated[bool, Query(description="Give the parts of each score.")] = False,
    limit: Limit = 10,
    per_conversation: Annotated[int, Query(ge=1, le=100, description="Maximum hits from one conversation.")] = 1,
) -> SearchResults:
    """Search conversations from all tools, by keyword and semantic similarity."""
    filters = parse_filters(tool, kind, since, until, UTC)
    with context.open_project_transaction(project) as db:
        if regex:
            return search_regex(db, q, filters, limit)
        embedder = load_embedder(context.workspace.settings, is_background=False)
        reranker = load_reranker(context.workspace.settings, may_download=False) if deep else None
        return retrieval_service.search_conversations(
            db,
            q,
            filters,
            limit,
            embedder=embedder,
            reranker=reranker,
            explain=explain,
            hits_per_conversation=per_conversation,
        )


@router.get("/conversations/{id}/related", operation_id="related_conversations")
def list_related_conversations(context: RequestDependency, id: str, limit: Limit = 10) -> SearchResults:
    """List the most similar conversations across all projects."""
    with context.open_transaction() as db:
        return related.find_related_conversations(db, id, limit)
