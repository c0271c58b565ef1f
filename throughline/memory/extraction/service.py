"""Extracts memories without a language model. A conversation's watermark commits together with its memories."""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import timedelta
from string.templatelib import Template

from throughline.db.caller import create_system_caller
from throughline.db.retries import clear_failures, schedule_retry
from throughline.db.session import Session, UnscopedSession
from throughline.db.workspace import Workspace
from throughline.errors import TransientDatabaseError
from throughline.ingest.tombstones import FORGOTTEN_PLACEHOLDER
from throughline.memory.extraction.classification import TurnClassifier, classify_entries
from throughline.memory.extraction.digest import load_digest
from throughline.memory.extraction.explicit import extract_explicit_memories
from throughline.memory.extraction.fixes import extract_fix_memories
from throughline.memory.extraction.reconciliation import (
    are_overlapping,
    reconcile_memories,
    reset_outdated_watermarks,
    trim_review_queues,
)
from throughline.memory.extraction.revalidation import demote_untyped_memories
from throughline.memory.store import NewMemory, store_memory
from throughline.privacy.sanitize import sanitize_text

_ACTOR, _JOB_NAME = "extraction", "extract"
_BATCH_MESSAGE_COUNT = 400
_MAX_REASON_LENGTH = 300

# Extraction stays behind deduplication, so that no copied message is extracted twice.
_FROM_PENDING = t"""
    FROM conversations c LEFT JOIN job_failures f ON (f.job, f.subject_id) = ({_JOB_NAME}, c.id)
    WHERE c.extracted_position < c.deduplicated_position
      AND (c.project_id IS NULL OR c.project_id NOT IN (SELECT id FROM excluded_projects))
      AND coalesce(f.retry_at <= now(), true)
"""
_RECENT_REQUESTS = """
    SELECT c.owner_id, m.conversation_id, m.id, m.text, m.origin FROM messages m JOIN (
        SELECT id, owner_id, extracted_position FROM conversations
        WHERE extracted_position < next_position AND ended_at > now() - interval '1 day'
           OR written_at > now() - interval '1 minute'
    ) c ON m.conversation_id = c.id AND m.position >= c.extracted_position
    WHERE m.kind = 'prompt' AND NOT m.rewound AND m.text ILIKE '%remember%'
"""


@dataclass
class ExtractionResult:
    memories: int = 0
    problems: list[str] = field(default_factory=list)


def count_pending_messages(db: Session) -> int:
    """Return the number of messages that local extraction has yet to pass."""
    query = t"SELECT coalesce(sum(c.deduplicated_position - c.extracted_position), 0) {_FROM_PENDING:q}"
    return int(db.fetch_value(query))


def is_current_project_pending(db: UnscopedSession, quiet_for: timedelta) -> bool:
    """Return whether `extract_pending` has work in the current project."""
    query = t"SELECT EXISTS (SELECT {_build_due_source(quiet_for):q} AND c.project_id = (SELECT get_current_project()))"
    return bool(db.fetch_value(query))


def extract_pending(
    workspace: Workspace,
    classifier: TurnClassifier,
    progress: Callable[[int, int], None] | None = None,
    *,
    quiet_for: timedelta = timedelta(),
    should_stop: Callable[[], bool] = lambda: False,
) -> ExtractionResult:
    """Extract the pending conversations: the current project's first, then the newest. Workers may run it concurrently.

    A conversation that was updated within `quiet_for` is skipped. One that fails is retried later.
    """
    with workspace.transaction(create_system_caller(_ACTOR)) as db:
        demote_untyped_memories(db)
        reset_outdated_watermarks(db)
        total_count = count_pending_messages(db)
        pending = db.fetch_named(
            t"""
            SELECT c.id, c.owner_id {_build_due_source(quiet_for):q}
            ORDER BY (c.project_id = (SELECT get_current_project())) IS TRUE DESC, c.ended_at DESC
            """
        )
    result, completed_count = ExtractionResult(), 0
    for conversation in pending:
        try:
            while not should_stop():
                with workspace.transaction(create_system_caller(_ACTOR, conversation.owner_id)) as db:
                    message_count, memory_count = _extract_batch(db, conversation.id, classifier)
                if not message_count:
                    break
                result.memories += memory_count
                completed_count += message_count
                if progress:
                    progress(completed_count, max(completed_count, total_count))
        except TransientDatabaseError:  # not a fault of this conversation, so it gets no backoff
            raise
        except Exception as error:
            result.problems.append(_record_failure(workspace, conversation.id, error))
    if result.memories:
        with workspace.transaction(create_system_caller(_ACTOR)) as db:
            trim_review_queues(db)
    return result


def extract_requests(workspace: Workspace) -> int:
    """Store the explicit requests of recently written conversations at once. `extract_pending` derives the same ids."""
    stored_count = 0
    with workspace.transaction(create_system_caller(_ACTOR)) as db:
        for prompt in db.fetch_named(_RECENT_REQUESTS):
            with db.act_as(create_system_caller(_ACTOR, prompt.owner_id)):
                memories = extract_explicit_memories(prompt.conversation_id, prompt.id, prompt.text, prompt.origin)
                stored_count += sum(bool(store_memory(db, memory)) for memory in memories)
    return stored_count


def _build_due_source(quiet_for: timedelta) -> Template:
    return t"{_FROM_PENDING:q} AND least(c.written_at, c.ended_at) <= now() - {quiet_for}"


def _extract_batch(db: UnscopedSession, conversation_id: str, classifier: TurnClassifier) -> tuple[int, int]:
    """Extract the next messages of a conversation. Return the counts of messages passed and of memories stored."""
    # Unlike a row lock, an advisory lock does not block ingest. Unlike a lease, it is released when a worker dies.
    if not db.try_acquire_lock(f"extract {conversation_id}"):
        return 0, 0
    rows = db.fetch_named(
        t"""
        SELECT c.extracted_position, c.deduplicated_position, c.llm_extracted_position
        {_FROM_PENDING:q} AND c.id = {conversation_id}
        """
    )
    if not rows:
        return 0, 0
    [conversation] = rows
    start, llm_position = conversation.extracted_position, conversation.llm_extracted_position
    stop = min(conversation.deduplicated_position, start + _BATCH_MESSAGE_COUNT)
    memories = _find_memories(db, classifier, conversation_id, start, stop, llm_position)
    # The conversation may have been forgotten, excluded, rewritten or read by a language model in the meantime.
    update = db.execute(
        t"""
        UPDATE conversations SET extracted_position = {stop}
        WHERE extracted_position = {start} AND deduplicated_position >= {stop}
          AND llm_extracted_position = {llm_position}
          AND id = (SELECT c.id {_FROM_PENDING:q} AND c.id = {conversation_id})
        """
    )
    if not update.rowcount:
        return 0, 0
    clear_failures(db, _JOB_NAME, [conversation_id])
    new_memories = reconcile_memories(db, conversation_id, start, stop, memories)
    return stop - start, sum(bool(store_memory(db, memory)) for memory in new_memories)


def _find_memories(
    db: Session, classifier: TurnClassifier, conversation_id: str, start: int, stop: int, llm_position: int
) -> list[NewMemory]:
    """Return the memories at positions `start:stop`. The classifier skips those below `llm_position`."""
    entries = load_digest(db, conversation_id, start, stop)
    requested = [
        memory
        for entry in entries
        if entry.is_from_user
        for memory in extract_explicit_memories(conversation_id, entry.message_id, entry.text, entry.origin)
    ]
    classified = [
        memory
        for memory in classify_entries(classifier, [entry for entry in entries if entry.position >= llm_position])
        if not any(are_overlapping(memory.quotes[0], other.quotes[0]) for other in requested)
    ]
    memories = [*requested, *classified, *extract_fix_memories(db, conversation_id, start, stop)]
    return [memory for memory in memories if FORGOTTEN_PLACEHOLDER.decode() not in memory.text]


def _record_failure(workspace: Workspace, conversation_id: str, error: Exception) -> str:
    reason = sanitize_text(str(error).partition("\n")[0] or type(error).__name__)[:_MAX_REASON_LENGTH]
    with workspace.transaction(create_system_caller(_ACTOR)) as db:
        schedule_retry(db, _JOB_NAME, [conversation_id], reason)
    return f"Extraction failed for conversation {conversation_id}, and stays pending: {reason}"
