"""Limits the number of moments: memories of exchanges that shaped how a user and their agents work together."""

import math

from throughline.db.session import UnscopedSession
from throughline.memory.lifecycle import retract_memory
from throughline.memory.queries import load_memories
from throughline.memory.reflection.statuses import STATUS_LOCK

MAX_MOMENT_COUNT = 10

_SELECT_MOMENTS = """
    SELECT id, terms, author = 'person' OR approved AS by_user, pinned FROM memory_chunks
    WHERE category = 'moment' AND status = 'active' AND owner_id = current_owner() ORDER BY said_at, id
"""


def prune_moments(db: UnscopedSession) -> None:
    """Retract the most redundant moments until `MAX_MOMENT_COUNT` remain: agent-authored first, never pinned ones."""
    db.acquire_lock(STATUS_LOCK)
    rows = db.fetch_named(_SELECT_MOMENTS)
    terms = {row.id: set(row.terms) for row in rows}
    is_user_owned = {row.id: row.by_user for row in rows if not row.pinned}
    while len(terms) > MAX_MOMENT_COUNT and is_user_owned:
        # On a tie, `max` returns the older memory.
        redundant_id = max(is_user_owned, key=lambda id_: (not is_user_owned[id_], _compute_max_similarity(id_, terms)))
        del terms[redundant_id], is_user_owned[redundant_id]
        retract_memory(db, load_memories(db, [redundant_id])[0])


def _compute_max_similarity(memory_id: str, terms: dict[str, set[int]]) -> float:
    own_terms = terms[memory_id]
    others = (term_ids for other_id, term_ids in terms.items() if other_id != memory_id)
    return max(len(own_terms & term_ids) / math.sqrt(len(own_terms) * len(term_ids) or 1) for term_ids in others)
