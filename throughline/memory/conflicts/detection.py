"""Recomputes memory statuses and synchronizes the `conflicts` table with them."""

from collections import Counter
from dataclasses import dataclass

from throughline.db.session import Session
from throughline.memory.conflicts.files import expire_removed_lines, find_outdated_lines
from throughline.memory.lifecycle import compute_pair_id
from throughline.memory.reflection.statuses import pop_dirty_pools, write_pool_statuses

# Drift: an active memory stated in only one tool, which the user no longer uses, while a change in another tool
# superseded a memory on the same subject.
_SELECT_DRIFT_PAIRS = """
    SELECT old.id, change.id
    FROM memory_chunks change
    JOIN judgements j ON j.later_id = change.id AND j.label = 'compatible' AND j.similarity >= 0.4
    JOIN memory_chunks old ON old.id = j.earlier_id AND old.pool = change.pool
    WHERE change.pool = %s AND change.status = 'active' AND old.status = 'active' AND old.tool <> change.tool
      AND old.category IN ('decision', 'fact', 'pattern', 'reference', 'rule')
      AND EXISTS (
          SELECT FROM memory_chunks replaced, unnest(replaced.terms) AS term
          WHERE replaced.superseded_by = change.id AND term = ANY (old.terms) AND term = ANY (change.terms))
      AND NOT EXISTS (SELECT FROM memory_chunks WHERE merged_into = old.id AND tool IS DISTINCT FROM old.tool)
      AND (SELECT max(ended_at) FILTER (WHERE tool = old.tool) + interval '21 days' < max(ended_at)
           FROM conversations WHERE project_id = old.project_id AND owner_id = old.owner_id)
"""
_SELECT_CONFLICTS = """
    SELECT c.id, c.kind, c.state, c.project_id IS DISTINCT FROM l.project_id AS has_moved,
           e.pool = l.pool AND v.id IS NOT NULL AS has_verdict
    FROM conflicts c JOIN memory_chunks e ON e.id = c.earlier_id JOIN memory_chunks l ON l.id = c.later_id
    LEFT JOIN verdicts v ON v.id = c.id AND NOT v.proposed AND v.keep <> 'undecided'
    WHERE l.pool = %s
"""
_SELECT_DECIDED_IDS = "SELECT id FROM verdicts WHERE id = ANY (%s) AND NOT proposed AND keep <> 'undecided'"
_UPSERT_CONFLICT = """
    INSERT INTO conflicts (id, kind, state, earlier_id, later_id, project_id)
    SELECT %s, %s, %s, %s, id, project_id FROM memory_chunks WHERE id = %s
    ON CONFLICT (id) DO UPDATE SET (kind, state, project_id) = (excluded.kind, excluded.state, excluded.project_id)
"""


@dataclass
class StatusChanges:
    """Counts of the status changes and new conflicts from one recomputation."""

    merged: int = 0
    superseded: int = 0
    stale: int = 0
    restored: int = 0
    conflicts_opened: int = 0
    conflicts_noted: int = 0


def recompute_statuses(db: Session) -> StatusChanges:
    """Recompute statuses and conflicts in every dirty pool. Call it after changing memories, judgements or verdicts."""
    counts: Counter[str] = Counter()
    with db.bypass_scope() as unscoped_db:
        for pool in pop_dirty_pools(unscoped_db):
            outcome, statuses = write_pool_statuses(unscoped_db, pool)
            if expire_removed_lines(unscoped_db, outcome.contradictions):
                outcome, statuses = write_pool_statuses(unscoped_db, pool)
            kinds_by_pair = (
                dict.fromkeys(db.execute(_SELECT_DRIFT_PAIRS, [pool]), "drift")
                | dict.fromkeys(outcome.supersessions, "supersession")
                | dict.fromkeys(outcome.contradictions, "contradiction")
                | dict.fromkeys(find_outdated_lines(unscoped_db, pool), "contradiction")
            )
            counts += statuses + _sync_conflicts(db, pool, kinds_by_pair)
    return StatusChanges(*(counts[name] for name in ("merged", "superseded", "stale", "active", "open", "noted")))


def _sync_conflicts(db: Session, pool: str, kinds_by_pair: dict[tuple[str, str], str]) -> Counter[str]:
    """Store the detected conflicts, and delete undetected ones that have no verdict. Return new counts by state."""
    stored = {row.id: row for row in db.fetch_named(_SELECT_CONFLICTS, [pool])}
    resolved_ids = [row.id for row in stored.values() if row.has_verdict]
    pairs = {compute_pair_id(*pair): pair for pair in sorted(kinds_by_pair)}
    verdict_ids = set(db.fetch_column(_SELECT_DECIDED_IDS, [list(pairs)]))
    db.execute("UPDATE conflicts SET state = 'resolved' WHERE id = ANY (%s) AND state <> 'resolved'", [resolved_ids])
    db.execute("DELETE FROM conflicts WHERE id = ANY (%s)", [list(stored.keys() - resolved_ids - pairs.keys())])
    added: Counter[str] = Counter()
    for conflict_id, pair in pairs.items():
        state = "open" if kinds_by_pair[pair] == "contradiction" else "noted"
        row = stored.get(conflict_id)
        is_current = row is not None and row.kind == kinds_by_pair[pair] and row.state == state and not row.has_moved
        if conflict_id not in verdict_ids and not is_current:
            db.execute(_UPSERT_CONFLICT, [conflict_id, kinds_by_pair[pair], state, *pair])
            added[state] += conflict_id not in stored
    return added
