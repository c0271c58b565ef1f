"""Hybrid conversation search, shared by every interface."""

import re
from dataclasses import dataclass, replace
from datetime import datetime
from operator import itemgetter

import psycopg

from throughline.db.session import Session
from throughline.errors import ConflictError, UnavailableError
from throughline.inference.embeddings.base import Embedder, NullEmbedder
from throughline.inference.reranker import Reranker
from throughline.search.retrieval.bm25 import compute_keyword_scores
from throughline.search.retrieval.candidates import select_candidates
from throughline.search.retrieval.corpus import SearchCorpus, load_search_corpus
from throughline.search.retrieval.excerpts import MAX_EXCERPT_LENGTH
from throughline.search.retrieval.hits import (
    Passage,
    PassageRef,
    SearchResults,
    get_coverage_notices,
    read_passages,
    to_passage_refs,
)
from throughline.search.retrieval.query import Filters, Query, parse_query
from throughline.search.retrieval.results import ScoredPassage, build_hits, list_empty_result_notices
from throughline.search.retrieval.scoring import (
    MAX_RERANK_COUNT,
    RankedPassages,
    Scores,
    add_phrase_scores,
    add_rerank_scores,
    add_semantic_scores,
    is_related,
    rank_passages,
    score_keywords,
)
from throughline.search.retrieval.semantic import compute_semantic_scores, embed_in_background
from throughline.search.retrieval.spelling import find_spelling_corrections

_STATEMENT_TIMEOUT = "20s"
# Vectors are compared for this many top keyword matches, and for at least as many other conversations.
_MIN_KEYWORD_LEADER_COUNT = 20
# The best passages of a conversation often share an exchange, so this many are loaded for each further hit.
_PASSAGES_PER_HIT = 3
_MAX_GAP_COUNT = 100
# Git accepts these abbreviations, but they are shorter than the indexed ones.
_SHORT_HASH = re.compile(r"(?=.*\d)[0-9a-f]{4,6}")


@dataclass(frozen=True)
class _Ranking:
    # The query after spelling correction.
    query: Query
    term_weights: dict[str, float]
    # The corpus indices of the top conversations, best first.
    indices: list[int]
    scores: Scores
    ranked_passages: RankedPassages
    loaded_passages: dict[PassageRef, Passage]


def search_conversations(
    db: Session,
    text: str,
    filters: Filters | None = None,
    limit: int = 10,
    *,
    embedder: Embedder | None = None,
    reranker: Reranker | None = None,
    explain: bool = False,
    exclude_id: str | None = None,
    hits_per_conversation: int = 1,
    excerpt_length: int = MAX_EXCERPT_LENGTH,
    conversation_gaps: dict[str, float] | None = None,
    now: datetime | None = None,
) -> SearchResults:
    """Rank the conversations in the session's scope against `text`, and return up to `limit` exchanges.

    Without `embedder`, only keywords are searched. `reranker` enables deep search. `exclude_id` is the id or native
    id of a conversation to exclude, so that a live conversation does not match itself. A conversation's further
    hits, up to `hits_per_conversation`, are ranked among those of the other conversations. `conversation_gaps`, if
    given, receives how many points each leading conversation scores below the best one.
    """
    query = parse_query(text, now)
    embedder = embedder or NullEmbedder()
    filters = filters or Filters()
    if query.dates and not query.terms and not query.phrases:
        start, stop = query.dates.periods[0]
        filters = replace(filters, since=max(start, filters.since or start), until=min(stop, filters.until or stop))
    db.execute("SELECT set_config('statement_timeout', %s, true)", [_STATEMENT_TIMEOUT])
    try:
        corpus = load_search_corpus(db, filters, exclude_id, embedder.model)
        notices = get_coverage_notices(db)
        hits = []
        if corpus.passage_counts.any() and (
            ranking := _rank_conversations(db, corpus, query, embedder, reranker, limit, notices)
        ):
            if conversation_gaps is not None:
                conversation_gaps |= _compute_gaps(corpus, ranking.scores)
            scored_passages = _select_passages(db, ranking, limit, hits_per_conversation)
            hits = build_hits(
                db,
                scored_passages,
                ranking.query,
                ranking.term_weights,
                limit,
                hits_per_conversation,
                excerpt_length,
                filters,
            )
    except psycopg.errors.QueryCanceled:
        raise ConflictError(
            f"The search took over {_STATEMENT_TIMEOUT}. Add a rarer word, a project or a filter."
        ) from None
    if not hits and _SHORT_HASH.fullmatch(text):
        from throughline.search.retrieval.regex import search_regex

        return search_regex(db, rf"\b{text}[0-9a-f]{{1,60}}\b", filters, limit, exclude_id=exclude_id)
    if not hits:
        notices += list_empty_result_notices(db)
    return SearchResults(hits if explain else [replace(hit, explanation=None) for hit in hits], notices)


def _rank_conversations(
    db: Session,
    corpus: SearchCorpus,
    query: Query,
    embedder: Embedder,
    reranker: Reranker | None,
    limit: int,
    notices: list[str],
) -> _Ranking | None:
    with embed_in_background(embedder if corpus.vector_counts.any() else NullEmbedder(), query):
        matches = select_candidates(db, corpus, query, limit)
    if query.phrases and not len(matches.headers) and (unquoted := query.without_quotes()):
        notices.append("No exact match for the quoted phrase; searched for its words separately.")
        query = unquoted
        matches = select_candidates(db, corpus, query, limit)
    if respellings := find_spelling_corrections(db, corpus, query, matches):
        notices += [
            f'No match for "{misspelling}"; searched for "{word}" instead.' for misspelling, word in respellings.items()
        ]
        query = query.with_corrections(respellings)
        matches = select_candidates(db, corpus, query, limit)
    keywords = compute_keyword_scores(corpus, query, matches)
    scores = score_keywords(corpus, query, matches, keywords)

    semantic = None
    try:
        if corpus.vector_counts.any() and query.terms:
            count = max(limit, _MIN_KEYWORD_LEADER_COUNT)
            semantic = compute_semantic_scores(
                db, corpus, embedder, query, matches, scores.get_top_indices(count), 2 * count
            )
    except UnavailableError as error:
        notices.append(f"Only keywords were searched. {error}")
    else:
        if query.terms and corpus.embedded_count < len(corpus.ids) and not isinstance(embedder, NullEmbedder):
            notices.append(
                f"Search by meaning covers {corpus.embedded_count:,} of {len(corpus.ids):,} conversations."
                " The rest await embedding, as `throughline status` shows."
            )
    has_related = is_related(corpus, query, keywords, semantic)
    if not has_related and not query.literals:
        return None
    keyword_best = dict(scores.best_passages)
    if semantic and len(semantic.conversation_indices):
        add_semantic_scores(scores, query, keywords, semantic)
    ranked_passages = rank_passages(query, matches, keywords, semantic)
    scores.best_passages = ranked_passages.get_best_passages()
    passages = add_phrase_scores(db, scores, query, matches, keywords, max(limit, MAX_RERANK_COUNT))
    if reranker and query.terms:
        semantic_best = (
            dict(zip(semantic.conversation_indices.tolist(), to_passage_refs(semantic.passage), strict=True))
            if semantic
            else {}
        )
        add_rerank_scores(db, scores, query, reranker, [keyword_best, semantic_best])
    selected = [index for index in scores.get_top_indices(limit) if has_related or scores.parts["literal"][index]]
    return _Ranking(query, keywords.term_weights, selected, scores, ranked_passages, passages)


def _compute_gaps(corpus: SearchCorpus, scores: Scores) -> dict[str, float]:
    totals, indices = scores.compute_totals(), scores.get_top_indices(_MAX_GAP_COUNT)
    return {corpus.ids[index].decode(): float(totals[indices[0]] - totals[index]) for index in indices}


def _select_passages(db: Session, ranking: _Ranking, limit: int, hits_per_conversation: int) -> list[ScoredPassage]:
    """Return the passages that may become hits, best first.

    A passage scores its conversation's total, less its distance from that conversation's best passage.
    """
    totals = ranking.scores.compute_totals()
    entries = []
    for index in ranking.indices:
        differences = {ranking.scores.best_passages[index]: 0.0}
        if hits_per_conversation > 1:
            top_passages = ranking.ranked_passages.list_top_passages(index, _PASSAGES_PER_HIT * hits_per_conversation)
            differences |= {ref: difference for ref, difference in top_passages.items() if ref not in differences}
        explanation = ranking.scores.explain_score(index)
        entries += [
            (
                ref,
                float(totals[index]) + difference,
                explanation | ({"gap": round(difference, 4)} if difference else {}),
            )
            for ref, difference in differences.items()
        ]
    entries = sorted(entries, key=itemgetter(1), reverse=True)[: _PASSAGES_PER_HIT * limit]
    passages = ranking.loaded_passages
    passages |= read_passages(db, [ref for ref, _, _ in entries if ref not in passages])
    return [ScoredPassage(passages[ref], score, explanation) for ref, score, explanation in entries if ref in passages]
