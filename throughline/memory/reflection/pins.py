"""Passes a memory's pin to the memories that supersede or absorb it, for as long as they do."""

from collections.abc import Mapping

from throughline.db.caller import create_system_caller
from throughline.db.session import UnscopedSession

_SELECT_LATEST_PIN_CHANGES = """
    SELECT DISTINCT ON (v.memory_id) v.memory_id, v.is_inherited
    FROM memory_versions v JOIN memory_chunks m ON m.id = v.memory_id
    WHERE m.pool = %s AND v.was ? 'pinned' ORDER BY v.memory_id, v.id DESC
"""
_MARK_AS_INHERITED = """
    UPDATE memory_versions SET is_inherited = true
    WHERE id IN (SELECT max(id) FROM memory_versions WHERE memory_id = ANY (%s) GROUP BY memory_id)
"""


def write_inherited_pins(db: UnscopedSession, pool: str, pinned_ids: set[str], successors: Mapping[str, str]) -> None:
    """Pin the successors of pinned memories, and unpin former successors. The user's own pin or unpin is kept.

    `successors` maps each superseded or merged memory of `pool` to the id that replaced it.
    """
    if not pinned_ids:
        return
    latest_changes: dict[str, bool] = dict(db.execute(_SELECT_LATEST_PIN_CHANGES, [pool]).fetchall())
    manual_ids = {memory_id for memory_id, is_inherited in latest_changes.items() if not is_inherited}
    expected_ids = pinned_ids - (latest_changes.keys() - manual_ids)
    for source_id in list(expected_ids):
        successor_id = successors.get(source_id)
        while successor_id and successor_id not in expected_ids and successor_id not in manual_ids:
            expected_ids.add(successor_id)
            successor_id = successors.get(successor_id)
    if changed_ids := list(expected_ids ^ pinned_ids):
        # Any member's change can start a replay, but only a system caller may pin another member's memory.
        with db.act_as(create_system_caller("reflection")):
            db.execute("UPDATE memory_chunks SET pinned = NOT pinned WHERE id = ANY (%s)", [changed_ids])
        mark_latest_versions_inherited(db, changed_ids)


def mark_latest_versions_inherited(db: UnscopedSession, memory_ids: list[str]) -> None:
    """Record that the latest change to each of `memory_ids` followed from another memory, so `undo` skips it."""
    db.execute(_MARK_AS_INHERITED, [memory_ids])
