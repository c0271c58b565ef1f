"""Retrieves current memories for a question, following supersessions and including both sides of a conflict."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from pgvector import Vector
from psycopg import sql

from throughline.db.session import Session
from throughline.db.vectors import register_vector_types
from throughline.errors import UnavailableError
from throughline.inference.embeddings.base import Embedder
from throughline.memory.queries import IS_CURRENT_SQL, load_memories
from throughline.memory.schemas import Memory, format_replacement_note
from throughline.search.retrieval.query import parse_query
from throughline.text.tokenizer import hash_term

# Relevance = cosine + _TERM_WEIGHT * the IDF-weighted fraction of query terms that the memory contains.
_TERM_WEIGHT = 0.4
MIN_RELEVANCE = 0.17
_HALF_LIFE_DAYS = 90
# Minimum rank multiplier for an unused memory.
_DECAY_FLOOR = 0.85
# Rank multiplier for agent-authored memories, which often paraphrase what the user just stated.
_AGENT_WEIGHT = 0.92
# Rank multipliers for a memory that names something removed from the repository, and for an unapproved import from a
# client's memory file.
_MISSING_REFERENCE_WEIGHT, _FILE_WEIGHT = 0.6, 0.9
# A one-line memory shares few words with a question, so its conversation's search score adds up to this much to its
# rank. The bonus falls to 0 at this many points below the best conversation. Fitted to evals/real_search.py.
_MAX_CONVERSATION_BONUS, _MAX_CONVERSATION_GAP = 0.45, 10.0
# Being the best of a few conversations says little, so the bonus is scaled down below this many matching ones.
_FULL_BONUS_CONVERSATION_COUNT, _MIN_BONUS_SCALE = 20, 0.25
# The share of that bonus that counts towards `least_relevance`.
_THRESHOLD_BONUS_SHARE = 0.15
_MAX_TERM_COUNT = 200
_SHORTLIST_SIZE = 60

_SELECT_CANDIDATES = sql.SQL("""
    WITH known AS MATERIALIZED (
        SELECT m.id, CASE WHEN NOT m.personal THEN m.conversation_id END AS conversation_id,
               CASE WHEN m.terms && %(terms)s::int[] THEN m.terms END AS terms,
               -(v.embedding <#> %(vector)b::vector) AS cosine
        FROM {memories} m
        LEFT JOIN memory_vectors v ON v.memory_id = m.id AND v.model = %(model)s
        WHERE m.status NOT IN ('proposed', 'retracted') AND (%(as_of)s::timestamptz IS NULL OR m.said_at < %(as_of)s))
    SELECT id, ARRAY(SELECT term FROM unnest(terms) term WHERE term = ANY (%(terms)s::int[])) AS matched_terms, cosine,
           conversation_id, (SELECT count(*) FROM known) AS memory_count
    FROM known
    WHERE terms IS NOT NULL
       OR id IN (SELECT id FROM known WHERE cosine IS NOT NULL ORDER BY cosine DESC LIMIT %(limit)s)
""")
_SELECT_CURRENT_SUCCESSORS = sql.SQL("""
    WITH RECURSIVE chain AS (
        SELECT m.id AS matched_id, m.id, {is_current} AS is_current, coalesce(m.superseded_by, m.merged_into) AS next
        FROM {memories} m WHERE m.id = ANY (%(ids)s)
        UNION SELECT c.matched_id, m.id, {is_current}, coalesce(m.superseded_by, m.merged_into)
        FROM chain c JOIN {memories} m ON m.id = c.next WHERE NOT c.is_current)
    SELECT c.matched_id, c.id, m.author = 'person' OR m.approved AS has_user_authority,
           m.extractor = 'file' AND NOT m.approved AS is_unapproved_import,
           EXISTS (SELECT FROM missing_references WHERE memory_id = m.id AND NOT reviewed) AS has_missing_reference,
           m.pinned OR m.category IN ('rule', 'moment') AS is_decay_exempt,
           extract(epoch FROM coalesce(%(as_of)s, now()) - greatest(
               m.said_at, u.used_at,
               (SELECT max(said_at) FROM memory_chunks WHERE merged_into = m.id AND extractor <> 'file')
           ))::float8 / 86400 AS idle_days
    FROM chain c JOIN memory_chunks m ON m.id = c.id LEFT JOIN memory_uses u ON u.memory_id = m.id WHERE c.is_current
""")
_SELECT_CURRENT_IDS = sql.SQL("SELECT id FROM {memories} m WHERE id = ANY (%(ids)s) AND {is_current}")


class _Candidate(NamedTuple):
    id: str
    matched_terms: list[int]
    cosine: float | None
    # None for a memory that has no conversation, or a personal one, whose conversation may be out of scope.
    conversation_id: str | None
    memory_count: int


class _Successor(NamedTuple):
    """The current memory that a matched one leads to, which may be itself."""

    matched_id: str
    id: str
    has_user_authority: bool
    is_unapproved_import: bool
    has_missing_reference: bool
    is_decay_exempt: bool
    idle_days: float

    def compute_rank(self, relevance: float, bonus: float) -> float:
        weight = (
            (1 if self.has_user_authority else _AGENT_WEIGHT)
            * (_FILE_WEIGHT if self.is_unapproved_import else 1)
            * (1 if self.is_decay_exempt else compute_freshness(self.idle_days))
        )
        return (weight * relevance + bonus) * (_MISSING_REFERENCE_WEIGHT if self.has_missing_reference else 1)


@dataclass(frozen=True)
class RecalledMemory(Memory):
    """A memory with its relevance to the question."""

    # Best score of this memory or one that it superseded or disputes, before decay.
    relevance: float
    note: str | None


@dataclass(frozen=True)
class MemoryMatches:
    """Ranked memories, with notices about degraded retrieval."""

    memories: list[RecalledMemory]
    notices: list[str] = field(default_factory=list)


def recall_memories(
    db: Session,
    question: str,
    embedder: Embedder | None,
    limit: int = 5,
    *,
    as_of: datetime | None = None,
    known_at: datetime | None = None,
    least_relevance: float = MIN_RELEVANCE,
    conversation_gaps: Mapping[str, float] | None = None,
) -> MemoryMatches:
    """Return up to `limit` current memories that are relevant to `question`.

    `as_of` selects what was current just before that time; `known_at`, what had been recorded by that time.
    `conversation_gaps`, from a search for `question`, raises the memories of the conversations that matched.
    """
    time_filters = {"as_of": as_of, "known_at": known_at}
    candidates, terms, notices = _fetch_candidates(db, question, embedder, time_filters)
    relevance = _compute_relevance(candidates, terms)
    bonuses = _compute_conversation_bonuses(relevance, candidates, conversation_gaps or {})
    shortlist = sorted(
        (key for key in relevance if relevance[key] + _THRESHOLD_BONUS_SHARE * bonuses[key] >= least_relevance),
        key=lambda candidate: -relevance[candidate] - bonuses[candidate],
    )
    ranks: dict[str, float] = {}
    best_relevance: dict[str, float] = {}
    successors = db.fetch_with_generic_plan(
        _Successor,
        _compose_query(_SELECT_CURRENT_SUCCESSORS, known_at),
        time_filters | {"ids": shortlist[: max(_SHORTLIST_SIZE, 2 * limit)]},
    )
    for successor in successors:
        best_relevance[successor.id] = max(best_relevance.get(successor.id, 0), relevance[successor.matched_id])
        rank = successor.compute_rank(relevance[successor.matched_id], bonuses[successor.matched_id])
        ranks[successor.id] = max(ranks.get(successor.id, 0), rank)
    top_memories = load_memories(
        db, sorted(ranks, key=lambda candidate: (-ranks[candidate], candidate))[:limit], known_at
    )
    recalled: dict[str, RecalledMemory] = {}
    for memory in top_memories:
        for candidate in _expand_disputed(db, memory, time_filters):
            if candidate.id not in recalled:
                recalled[candidate.id] = RecalledMemory(
                    **vars(candidate),
                    relevance=round(best_relevance[memory.id], 3),
                    note=format_replacement_note(candidate),
                )
    return MemoryMatches(list(recalled.values())[:limit], notices)


def compute_freshness(idle_days: float) -> float:
    """Return the rank multiplier, from `_DECAY_FLOOR` to 1, of a memory unused for `idle_days`."""
    return _DECAY_FLOOR + (1 - _DECAY_FLOOR) * math.pow(0.5, max(idle_days, 0) / _HALF_LIFE_DAYS)


def record_memory_use(db: Session, memories: Sequence[Memory]) -> None:
    """Reset the decay of `memories`. Call it for those returned to a user or an agent."""
    if memories:
        with db.bypass_scope():
            db.execute(
                "INSERT INTO memory_uses SELECT id, now() FROM memory_chunks m WHERE id = ANY (%s) AND NOT EXISTS"
                " (SELECT FROM memory_uses WHERE memory_id = m.id AND used_at > now() - interval '1 day') ORDER BY id"
                " ON CONFLICT (memory_id) DO UPDATE SET used_at = excluded.used_at",
                [[memory.id for memory in memories]],
            )


def _fetch_candidates(
    db: Session, question: str, embedder: Embedder | None, time_filters: dict[str, datetime | None]
) -> tuple[list[_Candidate], list[int], list[str]]:
    """Return the memories that share a term with `question` or are near it, its term ids, and notices."""
    query = parse_query(question)
    terms = [hash_term(term) for term in query.terms[:_MAX_TERM_COUNT]]
    vector, notices = None, []
    if terms and embedder and _has_vectors(db, embedder):
        try:
            vector = Vector(embedder.embed([query.text])[0])
            register_vector_types(db)
        except UnavailableError as error:
            notices.append(f"Recalled by keywords alone: {error}")
    params = {"terms": terms, "vector": vector, "model": embedder and embedder.model, "limit": _SHORTLIST_SIZE}
    candidates = db.fetch_with_generic_plan(
        _Candidate, _compose_query(_SELECT_CANDIDATES, time_filters["known_at"]), params | time_filters
    )
    return candidates, terms, notices


def _compute_relevance(candidates: list[_Candidate], terms: list[int]) -> dict[str, float]:
    if not candidates:
        return {}
    document_frequencies = Counter(term for candidate in candidates for term in candidate.matched_terms)
    idf = {term: math.log1p(candidates[0].memory_count / (document_frequencies[term] or 1)) for term in terms}
    relevance = {}
    for candidate in candidates:
        share = sum(idf[term] for term in candidate.matched_terms) / sum(idf.values())
        # Without an embedding, term overlap substitutes for the cosine.
        cosine = 0.6 * math.sqrt(share) if candidate.cosine is None else candidate.cosine
        relevance[candidate.id] = _TERM_WEIGHT * share + cosine
    return relevance


def _compute_conversation_bonuses(
    relevance: dict[str, float], candidates: list[_Candidate], conversation_gaps: Mapping[str, float]
) -> dict[str, float]:
    if not conversation_gaps:
        return dict.fromkeys(relevance, 0)
    best_relevance = max([MIN_RELEVANCE, *relevance.values()])
    scale = min(max(len(conversation_gaps) / _FULL_BONUS_CONVERSATION_COUNT, _MIN_BONUS_SCALE), 1)
    bonuses = {}
    for candidate in candidates:
        if candidate.conversation_id:
            share = 1 - conversation_gaps.get(candidate.conversation_id, math.inf) / _MAX_CONVERSATION_GAP
        else:
            # Estimate it from the memory itself, so that what the user stored directly is not outranked.
            share = relevance[candidate.id] / best_relevance
        bonuses[candidate.id] = scale * _MAX_CONVERSATION_BONUS * max(share, 0)
    return bonuses


def _compose_query(query: sql.SQL, known_at: datetime | None) -> sql.Composed:
    """Fill in `query`. Without `known_at`, read the table: the function hides its indexes from the planner."""
    memories = sql.SQL("memories_known_at(%(known_at)s)" if known_at else "memory_chunks")
    return query.format(memories=memories, is_current=sql.SQL(IS_CURRENT_SQL))


def _has_vectors(db: Session, embedder: Embedder) -> bool:
    with db.bypass_scope():  # row security would first list every memory in scope
        return bool(db.fetch_value("SELECT true FROM memory_vectors WHERE model = %s LIMIT 1", [embedder.model]))


def _expand_disputed(db: Session, memory: Memory, time_filters: dict[str, datetime | None]) -> list[Memory]:
    """Return `memory` and the current memories that dispute it: user-authored first, then newest first."""
    if not memory.disputed_by:
        return [memory]
    current_ids = db.fetch_column(
        _compose_query(_SELECT_CURRENT_IDS, time_filters["known_at"]),
        time_filters | {"ids": memory.disputed_by},
    )
    disputed = [memory, *load_memories(db, current_ids, time_filters["known_at"])]
    return sorted(disputed, key=lambda candidate: (candidate.author == "person", candidate.last_said_at), reverse=True)
