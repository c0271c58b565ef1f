"""Detects the conflicts that depend on whether a file still holds a line."""

from collections.abc import Iterable
from itertools import chain

from throughline.db.session import UnscopedSession

# If the user has since returned to what the file says, the two are duplicates.
_OUTDATED_LINES = """
    WITH RECURSIVE successors (line_id, id, is_superseded) AS (
        SELECT id, coalesce(superseded_by, merged_into), status = 'superseded' FROM memory_chunks
        WHERE pool = %s AND status IN ('superseded', 'merged')
          AND id IN (SELECT memory_id FROM file_evidence WHERE removed_at IS NULL)
        UNION SELECT line_id, coalesce(m.superseded_by, m.merged_into), is_superseded OR m.status = 'superseded'
        FROM successors JOIN memory_chunks m USING (id))
    SELECT line.id AS line_id, latest.id AS latest_id,
           (line.said_at, line.sequence, line.id) < (latest.said_at, latest.sequence, latest.id) AS is_line_earlier
    FROM successors s JOIN memory_chunks line ON line.id = s.line_id JOIN memory_chunks latest ON latest.id = s.id
    WHERE s.is_superseded AND latest.status = 'active' AND (latest.author = 'person' OR latest.approved)
      AND NOT EXISTS (
          SELECT FROM judgements WHERE label = 'duplicate'
             AND (earlier_id, later_id) IN ((line.id, latest.id), (latest.id, line.id)))
"""
_EXPIRE_REMOVED = """
    UPDATE memory_chunks m SET expires_at = (SELECT max(removed_at) FROM file_evidence WHERE memory_id = m.id)
    WHERE id = ANY (%s) AND id IN (TABLE removed_file_memories)
"""


def find_outdated_lines(db: UnscopedSession, pool: str) -> list[tuple[str, str]]:
    """Return an (earlier, later) pair for each line that a file still holds and the user's memory has superseded."""
    return [
        (row.line_id, row.latest_id) if row.is_line_earlier else (row.latest_id, row.line_id)
        for row in db.fetch_named(_OUTDATED_LINES, [pool])
    ]


def expire_removed_lines(db: UnscopedSession, contradictions: Iterable[tuple[str, str]]) -> bool:
    """Expire each memory in `contradictions` that was deleted from its file. Return whether there was one."""
    memory_ids = list(chain.from_iterable(contradictions))
    return bool(memory_ids and db.execute(_EXPIRE_REMOVED, [memory_ids]).rowcount)
