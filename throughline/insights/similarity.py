"""Finds the preferences that one user has stated in several projects.

Reflection never compares across projects, so these pairs are classified here. They are stored in `judgements` with
a NULL `similarity` and affect no status.
"""

from collections import defaultdict
from collections.abc import Callable

import numpy as np

from throughline.db.caller import create_system_caller
from throughline.db.session import Session
from throughline.db.state import read_state, write_state
from throughline.db.workspace import Workspace
from throughline.inference.classifier.service import load_classifier
from throughline.memory.embeddings import unpack_vectors
from throughline.memory.reflection.candidates import Statement
from throughline.memory.reflection.comparison import record_judgements

IS_ACTIVE_PREFERENCE_SQL = (
    t"m.category IN ('rule', 'preference') AND m.status = 'active' AND coalesce(m.expires_at > now(), true)"
)
_REFLECTION_CALLER = create_system_caller("reflection")
_NEIGHBOUR_COUNT = 3
_MIN_SIMILARITY = 0.6
_PAIR_BATCH_SIZE = 50
_FROM_SQL = t"""
    FROM memory_chunks m JOIN memory_vectors v ON v.memory_id = m.id
    WHERE {IS_ACTIVE_PREFERENCE_SQL:q} AND (m.personal OR m.project_id NOT IN (SELECT id FROM excluded_projects))
"""
_CHECKSUM_SQL = t"SELECT coalesce(bit_xor(hashtextextended(m.id || m.pool || m.text || v.model, 0)), 0) {_FROM_SQL:q}"
_CHECKSUM_KEY = "preferences compared"


def compare_preferences(workspace: Workspace, should_stop: Callable[[], bool]) -> None:
    """Classify new cross-project pairs of similar preferences. Does nothing if the preferences are unchanged."""
    with workspace.transaction(_REFLECTION_CALLER) as db:
        if (checksum := db.fetch_value(_CHECKSUM_SQL)) == (read_state(db, _CHECKSUM_KEY) or 0):
            return
        pairs = _find_unclassified_pairs(db)
    for start in range(0, len(pairs), _PAIR_BATCH_SIZE):
        if should_stop():
            return
        with workspace.transaction(_REFLECTION_CALLER) as db:
            record_judgements(db, load_classifier(), pairs[start : start + _PAIR_BATCH_SIZE])
    with workspace.transaction(_REFLECTION_CALLER) as db:
        write_state(db, _CHECKSUM_KEY, checksum)


def _find_unclassified_pairs(db: Session) -> list[tuple[Statement, Statement]]:
    groups = defaultdict(list)
    for row in db.fetch_named(
        t"SELECT m.owner_id, v.model, m.id::text, m.text::text, m.category, m.pool, vector_send(v.embedding) AS vector"
        t" {_FROM_SQL:q} ORDER BY m.said_at, m.sequence, m.id",
        binary=True,
    ):
        groups[row.owner_id, row.model].append((Statement(row.id, row.text, row.category, None), row.pool, row.vector))
    pairs = []
    for members in groups.values():
        statements, pools, packed_vectors = zip(*members, strict=True)
        vectors, pool_ids = unpack_vectors(packed_vectors), np.array(pools)
        for index, later in enumerate(statements):
            similarities = (vectors[:index] @ vectors[index]) * (pool_ids[:index] != pool_ids[index])
            nearest = np.argsort(-similarities, kind="stable")[:_NEIGHBOUR_COUNT]
            pairs += [
                (statements[neighbour], later) for neighbour in nearest if similarities[neighbour] >= _MIN_SIMILARITY
            ]
    query = "SELECT earlier_id, later_id FROM judgements WHERE later_id = ANY (%s)"
    classified = set(db.execute(query, [[later.id for _, later in pairs]]))
    return [(earlier, later) for earlier, later in pairs if (earlier.id, later.id) not in classified]
