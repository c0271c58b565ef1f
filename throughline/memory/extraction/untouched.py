"""Identifies the memories that extraction may revise or delete, because the user has not acted on them."""

from collections.abc import Sequence

from throughline.db.session import UnscopedSession

# An SQL predicate on the alias `memory`. A retracted memory must stay, to keep the same claim from returning. One that
# a laptop pushed has its versions there.
IS_UNTOUCHED = t"""
    NOT memory.approved AND NOT memory.pinned AND memory.status <> 'retracted'
    AND NOT EXISTS (SELECT FROM received_memories WHERE memory_id = memory.id)
    AND NOT EXISTS (SELECT FROM verdicts WHERE memory.id IN (earlier_id, later_id) AND NOT proposed)
    AND NOT EXISTS (SELECT FROM memory_versions WHERE memory_id = memory.id AND was ?| ARRAY[
        'text', 'body', 'category', 'tags', 'pinned', 'personal', 'approved', 'retracted_at'])
"""


def delete_untouched_memories(db: UnscopedSession, memory_ids: Sequence[str]) -> None:
    """Delete those of `memory_ids` on which the user has not acted."""
    db.execute(t"DELETE FROM memory_chunks memory WHERE id = ANY ({list(memory_ids)}) AND {IS_UNTOUCHED:q}")
