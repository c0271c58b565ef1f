"""Search, with memories above conversations."""

from typing import Any

from fastapi import APIRouter, Response

from throughline.db.session import Session
from throughline.inference.embeddings.factory import load_embedder
from throughline.memory.recall import recall_memories
from throughline.memory.retrieval import get_candidate_count, matches_filters
from throughline.search.retrieval.query import KINDS, Filters, parse_query
from throughline.search.retrieval.service import search_conversations
from throughline.search.retrieval.snippets import find_highlights
from throughline.web.pages.dependencies import PageContext, PageDependency, PageNumber
from throughline.web.pages.excerpts import parse_search_excerpt

router = APIRouter()
_PAGE_SIZE, _MAX_MEMORY_COUNT = 15, 3
_EXCERPT_LENGTH = 600
# Higher than recall's threshold, so that weakly related memories do not displace the hits.
_MIN_RELEVANCE = 0.35


@router.get("/search")
def show_search_results(
    page_context: PageDependency,
    q: str = "",
    tool: str = "",
    kind: str = "",
    since: str = "",
    until: str = "",
    page: PageNumber = 1,
) -> Response:
    """Render the memories and messages that match `q`."""
    filters = page_context.parse_filters(tool, since, until, kind)
    with page_context.open_project_transaction() as db:
        results = _run_search(page_context, db, q, filters, page) if q.strip() else None
    params = {"q": q, "tool": tool, "kind": kind, "since": since, "until": until, "page": page}
    return page_context.render("search.html", results=results, kinds=KINDS, page_size=_PAGE_SIZE, **params)


def _run_search(page_context: PageContext, db: Session, text: str, filters: Filters, page: int) -> dict[str, Any]:
    embedder, query = load_embedder(page_context.context.workspace.settings, is_background=False), parse_query(text)
    results = search_conversations(
        db, text, filters, page * _PAGE_SIZE + 1, embedder=embedder, excerpt_length=_EXCERPT_LENGTH
    )
    recalled = []
    if page == 1 and not filters.kinds:
        candidate_count = get_candidate_count(_MAX_MEMORY_COUNT, filters)
        recalled = recall_memories(db, text, embedder, candidate_count, least_relevance=_MIN_RELEVANCE).memories
    memories = [memory for memory in recalled if matches_filters(memory, filters)][:_MAX_MEMORY_COUNT]
    return {
        "memories": [(memory, find_highlights(memory.text, query)) for memory in memories],
        "hits": [(hit, parse_search_excerpt(hit.excerpt, query)) for hit in results.hits[(page - 1) * _PAGE_SIZE :]],
        "highlighted_terms": {
            hit.message_id: sorted({hit.snippet[start:end] for start, end in hit.highlights}) for hit in results.hits
        },
        "notices": results.notices,
    }
