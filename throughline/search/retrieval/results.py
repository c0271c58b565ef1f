"""Turns ranked passages into hits, each with the excerpt of its exchange."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from throughline.db.session import Session
from throughline.projects.merge_candidates import list_merge_notices
from throughline.search.retrieval.excerpts import MAX_EXCERPT_LENGTH, build_excerpt
from throughline.search.retrieval.exchanges import Exchange, add_adjacent_turns, load_exchanges
from throughline.search.retrieval.hits import Hit, Passage
from throughline.search.retrieval.query import Filters, Query
from throughline.search.retrieval.snippets import build_snippet


class ScoredPassage(NamedTuple):
    """A passage that may become a hit."""

    passage: Passage
    score: float
    explanation: dict[str, float] | None = None


def build_hits(
    db: Session,
    scored_passages: Sequence[ScoredPassage],
    query: Query,
    term_weights: Mapping[str, float],
    limit: int,
    hits_per_conversation: int = 1,
    excerpt_length: int = MAX_EXCERPT_LENGTH,
    filters: Filters | None = None,
) -> list[Hit]:
    """Return a hit for each of the first `limit` distinct exchanges that contain `scored_passages`.

    Excerpts include adjacent turns only within the time range of `filters`.
    """
    selected: dict[tuple[str, int], tuple[ScoredPassage, Exchange]] = {}
    hit_counts: Counter[str] = Counter()
    exchanges = load_exchanges(db, [scored.passage for scored in scored_passages])
    for scored, exchange in zip(scored_passages, exchanges, strict=True):
        conversation_id = exchange.conversation_id
        key = conversation_id, exchange.prompt_position
        if key not in selected and len(selected) < limit and hit_counts[conversation_id] < hits_per_conversation:
            hit_counts[conversation_id] += 1
            selected[key] = scored, exchange
    parts_by_hit = add_adjacent_turns(db, [exchange for _, exchange in selected.values()], filters or Filters())
    hits = []
    for ((passage, score, explanation), _), parts in zip(selected.values(), parts_by_hit, strict=True):
        snippet, highlights = build_snippet(passage.text, query)
        hits.append(
            Hit(
                **vars(passage.origin),
                snippet=snippet,
                highlights=highlights,
                score=round(score, 4),
                excerpt=build_excerpt(parts, term_weights, excerpt_length),
                explanation=explanation,
            )
        )
    return hits


def list_empty_result_notices(db: Session) -> list[str]:
    """Return what the caller can do about an empty result: ingest for the first time, or merge a split project."""
    with db.bypass_scope():
        is_workspace_empty = db.fetch_value("SELECT NOT EXISTS (SELECT FROM conversations)")
    if is_workspace_empty:
        return ["No conversations are stored yet. `throughline ingest` reads your coding agents' histories."]
    return list_merge_notices(db)
