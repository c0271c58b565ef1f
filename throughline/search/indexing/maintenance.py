"""Maintains the keyword index and term statistics after passages are added."""

import numpy as np

from throughline.db.session import UnscopedSession
from throughline.db.state import read_state, write_state
from throughline.search.indexing.passages import SPEECH_KINDS, rebuild_passages, unpack_terms
from throughline.search.indexing.term_index import complete_term_index

_SAMPLE_SIZE = 5000
# With fewer occurrences in the sample, a term's estimated share is noise.
_MIN_SAMPLE_OCCURRENCES = 3
_RESAMPLE_RATIO = 1.25
_SAMPLED_COUNT_KEY = "passages when sampled"
# A migration sets it when tool text must be split into passages again.
_OUTDATED_PASSAGES_KEY = "outdated tool passages"


def maintain_index(db: UnscopedSession, *, force: bool = False) -> None:
    """Complete the term index, and resample `common_terms` if `force` or the passage count changed by
    `_RESAMPLE_RATIO`.
    """
    _rebuild_outdated_passages(db)
    complete_term_index(db)
    db.acquire_lock("common terms")
    passage_count = int(db.fetch_value("SELECT coalesce(sum(passage_count), 0) FROM conversations"))
    sampled_count = read_state(db, _SAMPLED_COUNT_KEY) or 0
    if force or not sampled_count / _RESAMPLE_RATIO <= passage_count <= sampled_count * _RESAMPLE_RATIO:
        _sample_common_terms(db, passage_count)
        db.execute("ANALYZE conversations, projects")


def _rebuild_outdated_passages(db: UnscopedSession) -> None:
    if not db.execute(t"DELETE FROM workspace_state WHERE name = {_OUTDATED_PASSAGES_KEY}").rowcount:
        return
    for conversation_id in db.fetch_column("SELECT id FROM conversations ORDER BY id"):
        query = "SELECT position FROM messages WHERE conversation_id = %s AND kind <> ALL (%s)"
        if positions := db.fetch_column(query, [conversation_id, list(SPEECH_KINDS)]):
            rebuild_passages(db, conversation_id, positions)


def _sample_common_terms(db: UnscopedSession, passage_count: int) -> None:
    percent = min(100.0, 100 * _SAMPLE_SIZE / max(passage_count, 1))
    sample = db.connection.execute(
        "SELECT array_send(terms) FROM passages TABLESAMPLE BERNOULLI (%s) REPEATABLE (0)",
        [percent],
        binary=True,
    ).fetchall()
    terms, occurrences = np.unique(unpack_terms(array for (array,) in sample), return_counts=True)
    is_common = occurrences >= _MIN_SAMPLE_OCCURRENCES
    db.execute("DELETE FROM common_terms")
    db.execute(
        "INSERT INTO common_terms SELECT * FROM unnest(%b::int[], %b::real[])",
        [terms[is_common].tolist(), (occurrences[is_common] / max(len(sample), 1)).tolist()],
    )
    write_state(db, _SAMPLED_COUNT_KEY, passage_count)
