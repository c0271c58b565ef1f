"""The `recall` use case, shared by every interface: current memories, then the exchanges that answer the question."""

from dataclasses import dataclass, replace
from datetime import datetime

from throughline.db.session import Session
from throughline.inference.embeddings.base import Embedder
from throughline.memory.recall import RecalledMemory, recall_memories, record_memory_use
from throughline.memory.schemas import Memory
from throughline.search.retrieval.excerpts import MAX_EXCERPT_LENGTH
from throughline.search.retrieval.hits import Hit, SearchResults
from throughline.search.retrieval.query import Filters
from throughline.search.retrieval.service import search_conversations

DEFAULT_EXCERPT_COUNT = 3
# Exchanges within this many points of the best one answer about equally well, so the newest of them comes first.
_SCORE_TOLERANCE = 1.0
# Filters apply to memories after ranking, so this many are ranked when there are any.
_FILTERED_CANDIDATE_COUNT = 50


@dataclass(frozen=True)
class Excerpt:
    """An abridged exchange. It is what was said at the time, which may no longer be current."""

    conversation_id: str
    message_id: str
    tool: str
    project: str | None
    at: datetime
    text: str


@dataclass(frozen=True)
class RecallResult:
    """Current memories and excerpts, each best first, with notices about degraded retrieval."""

    memories: list[RecalledMemory]
    excerpts: list[Excerpt]
    notices: list[str]


def recall_context(
    db: Session,
    question: str,
    embedder: Embedder | None,
    limit: int = 5,
    *,
    excerpt_count: int = DEFAULT_EXCERPT_COUNT,
    excerpt_length: int = MAX_EXCERPT_LENGTH,
    as_of: datetime | None = None,
    known_at: datetime | None = None,
    exclude_id: str | None = None,
    filters: Filters | None = None,
) -> RecallResult:
    """Return up to `limit` memories and `excerpt_count` excerpts on `question`, and record the best memory's use.

    `as_of` and `known_at` are as in `recall_memories`. With `known_at` there are no excerpts, because messages do not
    record when they were ingested. `exclude_id` is the caller's own conversation, which is never excerpted.
    `filters` restricts both memories and excerpts.
    """
    conversation_gaps: dict[str, float] = {}
    results = SearchResults([])
    if not known_at:
        results = search_conversations(
            db,
            question,
            replace(filters, until=filters.until or as_of) if filters else Filters(until=as_of),
            excerpt_count,
            embedder=embedder,
            exclude_id=exclude_id,
            hits_per_conversation=excerpt_count,
            excerpt_length=excerpt_length,
            conversation_gaps=conversation_gaps,
        )
    if conversation_gaps and exclude_id:
        # The caller's own conversation was not scored, which must not count against its memories.
        conversation_gaps[exclude_id] = 0
    candidate_count = get_candidate_count(limit, filters)
    matches = recall_memories(
        db, question, embedder, candidate_count, as_of=as_of, known_at=known_at, conversation_gaps=conversation_gaps
    )
    memories = matches.memories
    if filters:
        memories = [memory for memory in memories if matches_filters(memory, filters)][:limit]
    if not (as_of or known_at):
        record_memory_use(db, memories[:1])
    excerpts = [
        Excerpt(hit.conversation_id, hit.message_id, hit.tool, hit.project, hit.at, hit.excerpt)
        for hit in _sort_current_first(db, results.hits, as_of)
    ]
    return RecallResult(memories, excerpts, list(dict.fromkeys(matches.notices + results.notices)))


def get_candidate_count(limit: int, filters: Filters | None) -> int:
    """Return how many memories to recall so that `limit` may remain after `matches_filters`."""
    return limit if filters in (None, Filters()) else max(limit, _FILTERED_CANDIDATE_COUNT)


def matches_filters(memory: Memory, filters: Filters) -> bool:
    """Return whether `memory` passes the search `filters`. A filter by message kind excludes all memories."""
    return (
        not filters.kinds
        and (not filters.tools or memory.tool in filters.tools)
        and (not filters.since or memory.last_said_at >= filters.since)
        and (not filters.until or memory.said_at < filters.until)
    )


def _sort_current_first(db: Session, hits: list[Hit], as_of: datetime | None) -> list[Hit]:
    """Order `hits` by score, but near ties newest first, and the evidence of replaced memories last."""
    if len(hits) < 2:
        return hits
    outdated_ids = db.fetch_column(
        t"""
        SELECT e.message_id FROM evidence e JOIN memory_chunks m ON m.id = e.memory_id
        WHERE e.conversation_id = ANY ({[hit.conversation_id for hit in hits]}) AND m.status = 'superseded'
          AND coalesce(m.ended_at < {as_of}::timestamptz, true)
        """
    )
    tie_score = hits[0].score - _SCORE_TOLERANCE
    return sorted(
        hits, key=lambda hit: (hit.message_id not in outdated_ids, min(hit.score, tie_score), hit.at), reverse=True
    )
