"""Stores a model's response to a batch: its memories and relations, in place of the classifier's memories."""

from dataclasses import dataclass, field
from typing import Any

import msgspec

from throughline.db.caller import create_system_caller
from throughline.db.ids import compute_public_id
from throughline.db.retries import clear_failures
from throughline.db.session import Session, UnscopedSession
from throughline.errors import ConflictError, InvalidInputError, NotFoundError
from throughline.inference.llm.budget import CONNECTED_AGENT
from throughline.memory.conflicts.detection import recompute_statuses
from throughline.memory.extraction.llm.batches import (
    JOB_NAME,
    PAIR_JOB_NAME,
    BatchContents,
    LeasedPair,
    MessageRange,
    advance_watermark,
    load_range,
)
from throughline.memory.extraction.llm.contradictions import validate_contradiction
from throughline.memory.extraction.llm.request import ONCE_TAG
from throughline.memory.extraction.llm.response import Contradiction, ExtractionResponse
from throughline.memory.extraction.llm.validation import ResponseValidator, ValidatedMemory
from throughline.memory.extraction.untouched import delete_untouched_memories
from throughline.memory.reflection.relations import list_doubtful_pairs, record_model_relations
from throughline.memory.reflection.statuses import STATUS_LOCK
from throughline.memory.store import store_memory
from throughline.privacy.sanitize import sanitize_text, sanitize_unicode
from throughline.text.formatting import truncate_text

# The earlier memory's id, the later one's, and the judgement label.
type _Relation = tuple[str, str, str]

_JUDGEMENT_LABELS = {"duplicates": "duplicate", "compatible": "compatible"}
_BATCH = """
    SELECT id, project_id, contents, submitted FROM extraction_batches
    WHERE id = %s AND owner_id = current_owner() FOR UPDATE
"""
# Runs in the caller's scope.
_READABLE_CONVERSATIONS = """
    SELECT id FROM conversations WHERE id = ANY (%s) AND project_id IS NOT DISTINCT FROM %s
      AND (project_id IS NULL OR project_id NOT IN (SELECT id FROM excluded_projects))
"""
_READABLE_PROJECT = "SELECT true FROM projects WHERE id = %s"
_REPLACEABLE_MEMORIES = """
    SELECT memory.id FROM memory_chunks memory
    JOIN messages message ON (message.conversation_id, message.id) = (memory.conversation_id, memory.message_id)
    WHERE memory.conversation_id = %(conversation_id)s AND memory.extractor = 'classifier'
      AND message.position >= %(start)s AND message.position < %(stop)s
"""
# A held memory must not vouch for a new one.
_TRUSTED_TEXTS = "SELECT id, text FROM memory_chunks WHERE id = ANY (%s) AND (status <> 'proposed' OR %s = ANY (tags))"
_COPY_ONCE_EVIDENCE = """
    WITH repeated AS (
        SELECT id FROM memory_chunks WHERE id = %(repeated_id)s AND status = 'proposed' AND %(tag)s = ANY (tags)
    ), copied AS (
        INSERT INTO evidence SELECT %(id)s, message_id, conversation_id, tool, at, quote
        FROM evidence WHERE memory_id IN (SELECT id FROM repeated) ON CONFLICT DO NOTHING)
    SELECT id FROM repeated
"""


@dataclass(frozen=True)
class Rejection:
    """A memory of the response that did not become active, and the reason."""

    text: str
    reason: str


@dataclass
class SubmissionResult:
    """The result of `extract submit`."""

    # The memories that were stored, including those in `proposed`.
    accepted_count: int = 0
    rejected: list[Rejection] = field(default_factory=list)
    proposed: list[Rejection] = field(default_factory=list)
    # The contradictions whose grounds failed validation. `text` is the later memory's.
    ignored: list[Rejection] = field(default_factory=list)
    # False if every memory was invalid. Nothing was then changed, and the batch can be submitted again.
    is_complete: bool = True


@dataclass(frozen=True)
class _StoredBatch:
    id: str
    project_id: str | None
    contents: dict[str, Any]
    submitted: bool


def submit_response(
    db: Session, batch_id: str, response: ExtractionResponse, model_name: str = CONNECTED_AGENT
) -> SubmissionResult:
    """Validate and store `response`, and mark the batch's conversations as read. A batch can be submitted once."""
    result, _ = store_response(db, batch_id, response, model_name)
    with db.act_as(create_system_caller(db.caller.actor, db.caller.owner)) as system_db:
        recompute_statuses(system_db)
    return result


def store_response(
    db: Session, batch_id: str, response: ExtractionResponse, model_name: str
) -> tuple[SubmissionResult, int]:
    """Do what `submit_response` does before `recompute_statuses`. Return its result and the number of judged pairs."""
    batch, contents = _lock_batch(db, batch_id)
    db.require_editor(project_id=batch.project_id)
    with db.act_as(create_system_caller(db.caller.actor, db.caller.owner)) as system_db:
        result = SubmissionResult()
        validated = _validate_response(system_db, contents, response, result)
        if result.rejected and not validated:
            result.is_complete = False
            return result, 0
        for message_range in contents.ranges:
            _close_range(system_db, message_range)
        new_ids = _store_memories(system_db, validated, result)
        relations = _relate_new_memories(system_db, contents, response, new_ids, result)
        pair_relations = _relate_pairs(system_db, contents, response, result)
        # An agent can correct its response. A background model cannot, and its memories are still worth storing.
        if result.ignored and model_name == CONNECTED_AGENT:
            problems = " ".join(f"“{truncate_text(item.text, 60)}”: {item.reason}" for item in result.ignored)
            raise InvalidInputError(
                f"A contradiction is not valid. {problems} Nothing was stored. Correct or remove it, and submit the"
                " same batch again."
            )
        record_model_relations(system_db, f"model {model_name}", relations + pair_relations)
        clear_failures(system_db, PAIR_JOB_NAME, [pair.later_id for pair in contents.pairs.values()])
        system_db.execute("UPDATE extraction_batches SET submitted = true WHERE id = %s", [batch.id])
    return result, len(pair_relations)


def format_submission(result: SubmissionResult) -> str:
    """Return the lines that tell a model what happened to its response, and what to do next."""
    held_note = f" Of those, held for review: {len(result.proposed)}." if result.proposed else ""
    lines = [f"Accepted: {result.accepted_count}.{held_note}"]
    lines += [f"Held for review: “{truncate_text(item.text, 60)}” {item.reason}" for item in result.proposed]
    lines += [f"Rejected: “{truncate_text(item.text, 60)}” {item.reason}" for item in result.rejected]
    return "\n".join([*lines, "The batch is done." if result.is_complete else "Correct it and submit it again."])


def _lock_batch(db: Session, batch_id: str) -> tuple[_StoredBatch, BatchContents]:
    """Lock and return the batch, if it is open and all its conversations are still in the scope of `db`."""
    with db.bypass_scope() as unscoped_db:
        # Before any row lock, in the same order as `forget`.
        unscoped_db.acquire_lock(STATUS_LOCK)
        batches = unscoped_db.fetch_rows(_StoredBatch, _BATCH, [sanitize_unicode(batch_id)])
    for batch in batches:
        contents = msgspec.convert(batch.contents, BatchContents)
        conversation_ids = [message_range.conversation_id for message_range in contents.ranges]
        if len(db.fetch_column(_READABLE_CONVERSATIONS, [conversation_ids, batch.project_id])) < len(conversation_ids):
            break
        if contents.pairs and batch.project_id and not db.fetch_value(_READABLE_PROJECT, [batch.project_id]):
            break
        if batch.submitted:
            raise ConflictError(f"Batch {batch.id} was already submitted. Run `extract next` for another.")
        return batch, contents
    raise NotFoundError(
        f"No batch has the id {batch_id[:40]!r}. A batch is discarded when its history is forgotten or moved."
        " Run `extract next` for another."
    )


def _validate_response(
    db: UnscopedSession, contents: BatchContents, response: ExtractionResponse, result: SubmissionResult
) -> dict[str, ValidatedMemory]:
    """Return the valid memories by label, and add the others to `result.rejected`."""
    entries = {entry.message_id: entry for message_range in contents.ranges for entry in load_range(db, message_range)}
    texts = dict(db.execute(_TRUSTED_TEXTS, [list(contents.memory_ids.values()), ONCE_TAG]).fetchall())
    validator = ResponseValidator(
        {label: entries[message_id] for label, message_id in contents.message_ids.items() if message_id in entries},
        {label: texts[memory_id] for label, memory_id in contents.memory_ids.items() if memory_id in texts},
    )
    new_memories = {f"N{number}": memory for number, memory in enumerate(response.memories, 1)}
    cited_labels = {label for memory in response.memories for label in (*memory.duplicates, *memory.contradicts)}
    if unknown_labels := cited_labels - contents.memory_ids.keys():
        raise InvalidInputError(
            f"The response relates a memory to {min(unknown_labels)[:20]!r}, which is not an M label of the prompt."
            " Nothing was stored. Correct it, and submit the same batch again."
        )
    if missing_labels := [label for label in contents.pairs if label not in response.judgements]:
        raise InvalidInputError(
            f"The response has no judgement for {', '.join(missing_labels)}. Nothing was stored. Judge every pair, and"
            " submit the same batch again."
        )
    validated = {}
    for label, memory in new_memories.items():
        try:
            validated[label] = validator.validate_memory(memory)
        except InvalidInputError as error:
            result.rejected.append(Rejection(sanitize_text(memory.text), str(error)))
    return validated


def _close_range(db: UnscopedSession, message_range: MessageRange) -> None:
    """Advance the watermark, and delete the classifier's memories of `message_range` that the user has not touched."""
    if not advance_watermark(db, message_range):
        raise ConflictError("This batch's conversations were extracted or rewritten meanwhile. Run `extract next`.")
    delete_untouched_memories(db, db.fetch_column(_REPLACEABLE_MEMORIES, msgspec.structs.asdict(message_range)))
    clear_failures(db, JOB_NAME, [message_range.conversation_id])


def _store_memories(
    db: UnscopedSession, validated: dict[str, ValidatedMemory], result: SubmissionResult
) -> dict[str, str]:
    """Store each memory, count it in `result`, and return the new ids by label."""
    new_ids, used_quotes = {}, set()
    for label, item in validated.items():
        memory, quote = item.memory, item.memory.quotes[0]
        # An id derives from the first quote, but one quote can state two memories.
        if quote in used_quotes:
            memory.id = compute_public_id("memory", quote.message_id, quote.text, memory.text)
        used_quotes.add(quote)
        text = sanitize_text(memory.text)
        if memory_id := store_memory(db, memory):
            new_ids[label] = memory_id
            result.accepted_count += 1
            if item.proposal_reason:
                result.proposed.append(Rejection(text, sanitize_text(item.proposal_reason)))
        else:
            result.rejected.append(Rejection(text, "A memory with the same quote is already stored, or was forgotten."))
    return new_ids


def _relate_new_memories(
    db: UnscopedSession,
    contents: BatchContents,
    response: ExtractionResponse,
    new_ids: dict[str, str],
    result: SubmissionResult,
) -> list[_Relation]:
    """Return how each new memory relates to every memory that the model saw with it. The default is compatible."""
    # A stated relation outranks "compatible".
    seen_ids = [*contents.memory_ids.values(), *new_ids.values()]
    relations = [(other_id, new_id, "compatible") for new_id in new_ids.values() for other_id in seen_ids]
    for number, memory in enumerate(response.memories, 1):
        if not (new_id := new_ids.get(f"N{number}")):
            continue
        for label, grounds in memory.contradicts.items():
            relations.append(_relate_contradiction(db, contents.memory_ids[label], new_id, grounds, result))
        for label in memory.duplicates:
            relations.append((contents.memory_ids[label], new_id, "duplicate"))
            if not memory.once:
                parameters = {"id": new_id, "repeated_id": contents.memory_ids[label], "tag": ONCE_TAG}
                delete_untouched_memories(db, db.fetch_column(_COPY_ONCE_EVIDENCE, parameters))
    return relations


def _relate_pairs(
    db: UnscopedSession, contents: BatchContents, response: ExtractionResponse, result: SubmissionResult
) -> list[_Relation]:
    """Return the relation of each pair, except those that were edited, or ceased to be doubtful, after the lease."""
    if not contents.pairs:
        return []
    current_pairs = set(map(LeasedPair.from_pair, list_doubtful_pairs(db, contents.pool)))
    judgements, relations = dict(response.judgements), []
    for label, pair in contents.pairs.items():
        if pair not in current_pairs:
            continue
        judgement = judgements[label]
        relations.append(
            _relate_contradiction(db, pair.earlier_id, pair.later_id, judgement, result)
            if isinstance(judgement, Contradiction)
            else (pair.earlier_id, pair.later_id, _JUDGEMENT_LABELS[judgement])
        )
    return relations


def _relate_contradiction(
    db: UnscopedSession, earlier_id: str, later_id: str, grounds: Contradiction, result: SubmissionResult
) -> _Relation:
    """Return the relation that `grounds` justify. If they are invalid, `result` says why.

    The pair is then a conflict if the classifier also found a contradiction, and otherwise compatible.
    """
    earlier_text, later_text = (
        db.fetch_value("SELECT text FROM memory_chunks WHERE id = %s", [memory_id]) or ""
        for memory_id in (earlier_id, later_id)
    )
    try:
        return earlier_id, later_id, validate_contradiction(grounds, earlier_text, later_text)
    except InvalidInputError as error:
        result.ignored.append(Rejection(later_text, str(error)))
        is_disputed = db.fetch_value(
            t"SELECT label IN ('conflict', 'change') FROM judgements"
            t" WHERE (earlier_id, later_id) = ({earlier_id}, {later_id})"
        )
        return earlier_id, later_id, "conflict" if is_disputed else "compatible"
