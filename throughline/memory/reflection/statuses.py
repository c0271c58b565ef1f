"""Stores the statuses that a replay of a pool derives."""

from collections import Counter
from dataclasses import astuple

from throughline.db.session import UnscopedSession
from throughline.memory.reflection.pins import write_inherited_pins
from throughline.memory.reflection.replay import (
    DerivedStatus,
    ReplayLink,
    ReplayMemory,
    ReplayResult,
    ReplayVerdict,
    replay_pool,
)

# One lock for all pools: a replay takes milliseconds, and a single lock cannot deadlock.
STATUS_LOCK = "memory statuses"
_ACTIVE = DerivedStatus()

_SELECT_MEMORIES = """
    SELECT id, said_at AS at, owner_id AS owner, tool, author = 'person' OR approved AS by_person, pinned,
           coalesce(expires_at <= now(), false) AS expired, retracted_at, extractor = 'file' AS is_from_file,
           retracted_at IS NOT NULL AND (
               SELECT was ->> 'status' = 'proposed' FROM memory_versions v
               WHERE v.memory_id = m.id AND was ? 'retracted_at' ORDER BY v.id DESC LIMIT 1) IS TRUE AS is_rejected
    FROM memory_chunks m WHERE pool = %s AND status <> 'proposed' ORDER BY said_at, sequence, id
"""
_SELECT_INACTIVE_STATUSES = """
    SELECT id, status, coalesce(superseded_by, merged_into, retracted_with) AS because_of, ended_at
    FROM memory_chunks WHERE pool = %s AND status NOT IN ('proposed', 'active')
"""
_SELECT_LINKS = """
    SELECT j.earlier_id AS earlier, j.later_id AS later, j.label
    FROM judgements j JOIN memory_chunks e ON e.id = j.earlier_id JOIN memory_chunks l ON l.id = j.later_id
    WHERE j.label <> 'compatible' AND (j.similarity IS NOT NULL OR NOT j.is_local)
      AND e.pool = %(pool)s AND l.pool = %(pool)s
      AND 'proposed' NOT IN (e.status, l.status)
    ORDER BY j.is_local, j.similarity DESC NULLS LAST, e.said_at DESC, e.id
"""
_SELECT_VERDICTS = """
    SELECT v.earlier_id AS earlier, v.later_id AS later, v.keep, v.at,
           EXISTS (SELECT FROM conflicts c WHERE c.id = v.id) AS settles_conflict
    FROM verdicts v JOIN memory_chunks l ON l.id = v.later_id WHERE l.pool = %s AND NOT v.proposed ORDER BY v.at, v.id
"""
_RESET_TO_ACTIVE = """
    UPDATE memory_chunks SET status = 'active', superseded_by = NULL, merged_into = NULL, retracted_with = NULL,
        ended_at = NULL
    WHERE id = ANY (%s) AND status NOT IN ('active', 'proposed') AND retracted_at IS NULL
"""
_SET_INACTIVE_STATUSES = """
    UPDATE memory_chunks m SET status = f.status, ended_at = f.ended_at,
        superseded_by = CASE f.status WHEN 'superseded' THEN f.because_of END,
        merged_into = CASE f.status WHEN 'merged' THEN f.because_of END,
        retracted_with = CASE f.status WHEN 'retracted' THEN f.because_of END
    FROM unnest(%s::text[], %s::text[], %s::text[], %s::timestamptz[]) AS f (id, status, because_of, ended_at)
    WHERE m.id = f.id AND m.status = 'active'
"""


def pop_dirty_pools(db: UnscopedSession) -> list[str]:
    """Clear and return the dirty pools, plus any pool with a newly expired memory."""
    db.acquire_lock(STATUS_LOCK)
    expired = db.fetch_column("SELECT DISTINCT pool FROM memory_chunks WHERE status = 'active' AND expires_at <= now()")
    return sorted({*db.fetch_column("DELETE FROM dirty_pools RETURNING pool"), *expired})


def write_pool_statuses(db: UnscopedSession, pool: str) -> tuple[ReplayResult, Counter[str]]:
    """Replay `pool` and store the changed statuses. Return the result and the transition counts by new status."""
    memories = db.fetch_rows(ReplayMemory, _SELECT_MEMORIES, [pool])
    links = db.fetch_rows(ReplayLink, _SELECT_LINKS, {"pool": pool})
    result = replay_pool(memories, links, db.fetch_rows(ReplayVerdict, _SELECT_VERDICTS, [pool]))
    stored = {
        row.id: DerivedStatus(row.status, row.because_of, row.ended_at)
        for row in db.fetch_named(_SELECT_INACTIVE_STATUSES, [pool])
    }
    changes = {
        memory.id: result.statuses.get(memory.id, _ACTIVE)
        for memory in memories
        if result.statuses.get(memory.id) != stored.get(memory.id)
    }
    if changes:
        db.execute(_RESET_TO_ACTIVE, [list(changes)])
    if retired := [(memory_id, *astuple(derived)) for memory_id, derived in changes.items() if derived != _ACTIVE]:
        db.execute(_SET_INACTIVE_STATUSES, [list(column) for column in zip(*retired, strict=True)])
    successors = {
        memory_id: derived.because_of
        for memory_id, derived in result.statuses.items()
        if derived.because_of and derived.status != "retracted"
    }
    write_inherited_pins(db, pool, {memory.id for memory in memories if memory.pinned}, successors)
    return result, Counter(
        derived.status
        for memory_id, derived in changes.items()
        if derived.status != stored.get(memory_id, _ACTIVE).status
    )
