"""Revises what local extraction has stored: after the classifier changes, and to keep the review queue short."""

from collections.abc import Sequence

from throughline.db.session import UnscopedSession
from throughline.db.state import read_state, write_state
from throughline.inference.classifier.service import LocalClassifier
from throughline.memory import lifecycle
from throughline.memory.extraction.untouched import IS_UNTOUCHED
from throughline.memory.store import NewMemory, Quote

# The maximum number of the classifier's proposals in one project.
MAX_PROPOSAL_COUNT = 25
_MIN_OVERLAP_LENGTH = 10
_VERSION_STATE_NAME = "classifier version"
_DEMOTION = {"status": "proposed", "confidence": 0}

_IS_REVISABLE = t"memory.extractor IN ('classifier', 'fix') AND {IS_UNTOUCHED:q}"
_WAS_NEVER_ACTIVE = t"""
    memory.status = 'proposed'
    AND NOT EXISTS (SELECT FROM memory_versions WHERE memory_id = memory.id AND was ? 'status')
"""


def reset_outdated_watermarks(db: UnscopedSession) -> None:
    """Make every conversation pending again if another version of the classifier extracted it."""
    if read_state(db, _VERSION_STATE_NAME) != LocalClassifier.version:
        db.execute("UPDATE conversations SET extracted_position = 0 WHERE extracted_position > 0")
        write_state(db, _VERSION_STATE_NAME, LocalClassifier.version)


def reconcile_memories(
    db: UnscopedSession, conversation_id: str, start: int, stop: int, extracted: Sequence[NewMemory]
) -> list[NewMemory]:
    """Update the untouched memories from positions `start:stop` to match `extracted`, and return those to insert.

    A stored memory that was not extracted again is deleted if it was never active. Otherwise it becomes a proposal
    with confidence 0, so that the user can still approve it. The audit records each change.
    """
    rows = db.fetch_named(
        t"""
        SELECT memory.id, memory.message_id, evidence.quote, memory.status, memory.confidence,
               {_IS_REVISABLE:q} AS is_revisable, {_WAS_NEVER_ACTIVE:q} AS was_never_active
        FROM memory_chunks memory
        JOIN evidence ON (evidence.memory_id, evidence.message_id) = (memory.id, memory.message_id)
        WHERE memory.conversation_id = {conversation_id} AND memory.sequence >= {start} AND memory.sequence < {stop}
        """
    )
    new_memories = {memory.quotes[0]: memory for memory in extracted}
    retained_quotes = []
    for row in rows:
        stored_quote = Quote(row.message_id, row.quote)
        match = new_memories.pop(stored_quote, None)
        if not row.is_revisable:
            retained_quotes.append(stored_quote)
        elif match is None and row.was_never_active:
            db.execute("DELETE FROM memory_chunks WHERE id = %s", [row.id])
        else:
            changes = {"status": match.status, "confidence": match.confidence} if match else _DEMOTION
            if changes != {"status": row.status, "confidence": row.confidence}:
                lifecycle.apply_field_changes(db, row.id, dict(changes))
    # A statement that the user has edited or retracted must not return with slightly different boundaries.
    return [
        memory
        for quote, memory in new_memories.items()
        if memory.extractor != "classifier" or not any(are_overlapping(quote, other) for other in retained_quotes)
    ]


def are_overlapping(first: Quote, second: Quote) -> bool:
    """Return whether both quote the same message, and one contains the other or ends with the other's start."""
    return first.message_id == second.message_id and any(
        other in one or any(one.endswith(other[:length]) for length in range(_MIN_OVERLAP_LENGTH, len(other)))
        for one, other in ((first.text, second.text), (second.text, first.text))
    )


def trim_review_queues(db: UnscopedSession) -> None:
    """Delete each project's least confident proposals beyond MAX_PROPOSAL_COUNT."""
    db.execute(
        t"""
        DELETE FROM memory_chunks WHERE id IN (
            SELECT id FROM (
                SELECT id, row_number() OVER (PARTITION BY pool ORDER BY confidence DESC, id) AS rank
                FROM memory_chunks memory WHERE {_WAS_NEVER_ACTIVE:q} AND {_IS_REVISABLE:q}
            ) proposals WHERE rank > {MAX_PROPOSAL_COUNT})
        """
    )
