"""Leases pending conversations, or doubtful pairs of memories, as a batch with its prompt, for every transport."""

import math
import secrets
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Self

import msgspec

from throughline.config import Models
from throughline.db.caller import create_system_caller
from throughline.db.ids import compute_public_id
from throughline.db.retries import schedule_retry
from throughline.db.session import Session, UnscopedSession
from throughline.errors import ForbiddenError
from throughline.inference.llm.budget import record_agent_usage
from throughline.memory.extraction.digest import DigestEntry, load_digest
from throughline.memory.extraction.llm.backlog import estimate_digest_length
from throughline.memory.extraction.llm.request import (
    MAX_DIGEST_LENGTH,
    MAX_PAIR_COUNT,
    RequestBuilder,
    build_pair_prompt,
)
from throughline.memory.reflection.relations import DoubtfulPair, list_doubtful_pairs
from throughline.text.formatting import format_count

LEASE_MINUTES = 15
# The keys in `job_failures`. The subject is a conversation, or the later memory of a pair.
JOB_NAME, PAIR_JOB_NAME = "llm_extract", "judge"
_LEASE_LOCK = "extraction batches"
# Bounds the messages of one conversation that are loaded for one batch.
_MAX_RANGE_LENGTH = 3000

# Runs in the caller's scope. Projects are ordered by priority, and each one's conversations by time.
_PENDING = """
    SELECT id, project_id, llm_extracted_position AS start, deduplicated_position AS stop,
           least(written_at, ended_at) <= now() - %s AS is_quiet
    FROM conversations
    WHERE llm_extracted_position < deduplicated_position AND owner_id = current_owner()
      AND (project_id IS NULL OR project_id NOT IN (SELECT id FROM excluded_projects))
    ORDER BY (project_id = %s) IS TRUE DESC, max(ended_at) OVER (PARTITION BY project_id) DESC,
             project_id, started_at, id
"""
_LEASED = "SELECT unnest(conversation_ids) FROM extraction_batches WHERE NOT submitted AND leased_until > now()"
# Runs in the caller's scope.
_DOUBTFUL_PROJECTS = """
    SELECT id FROM projects WHERE id = ANY (%s) AND id NOT IN (SELECT id FROM excluded_projects) ORDER BY id
"""
# A batch of conversations also holds its project's pairs, because its response may replace their memories.
_IS_POOL_UNLEASED = t"""NOT EXISTS (
    SELECT FROM extraction_batches
    WHERE pool IN (project_id, contents ->> 'pool') AND NOT submitted AND leased_until > now())"""
_OWN_DOUBTFUL_POOLS = t"""
    SELECT DISTINCT pool FROM doubtful_pairs
    WHERE {_IS_POOL_UNLEASED:q} AND later_id IN (SELECT id FROM memory_chunks WHERE owner_id = current_owner())
"""
_DUE_DOUBTFUL_POOLS = t"""
    SELECT pool, count(*) AS pair_count
    FROM doubtful_pairs LEFT JOIN job_failures f ON (f.job, f.subject_id) = ({PAIR_JOB_NAME}, later_id)
    WHERE {_IS_POOL_UNLEASED:q} AND coalesce(f.retry_at <= now(), true)
    GROUP BY pool ORDER BY max(said_at) DESC, pool
"""
_FAILED = "SELECT subject_id, retry_at <= now() FROM job_failures WHERE job = %s"


class MessageRange(msgspec.Struct, frozen=True):
    """The messages at positions `start:stop` of one conversation."""

    conversation_id: str
    start: int
    stop: int


class LeasedPair(msgspec.Struct, frozen=True):
    """Two memories in a batch. `text_hash` reveals whether either was edited after the lease."""

    earlier_id: str
    later_id: str
    text_hash: str

    @classmethod
    def from_pair(cls, pair: DoubtfulPair) -> Self:
        """Return the ids of `pair`, with the hash of its texts."""
        return cls(pair.earlier_id, pair.later_id, compute_public_id(pair.earlier_text, pair.later_text))


class BatchContents(msgspec.Struct):
    """What a batch covers, and the id behind each label of its prompt. It holds no text."""

    ranges: list[MessageRange] = []
    message_ids: dict[str, str] = {}
    memory_ids: dict[str, str] = {}
    pairs: dict[str, LeasedPair] = {}
    # The pool of `pairs`.
    pool: str | None = None


@dataclass(frozen=True)
class ExtractionBatch:
    """The result of `extract next`. `batch_id` and `prompt` are None if there is nothing to lease."""

    batch_id: str | None
    prompt: str | None
    # Pending conversations that this batch does not finish, including those that other batches have leased.
    remaining_count: int
    # An estimate of the batches that those conversations need.
    remaining_batch_count: int = 0


@dataclass(frozen=True)
class _PendingConversation:
    id: str
    project_id: str | None
    start: int
    stop: int
    is_quiet: bool


def lease_agent_batch(db: Session, limits: Models) -> ExtractionBatch:
    """Lease a batch for the user's own agent, and count its estimated tokens towards the daily cap.

    Once no conversation is available, a batch holds the pairs of memories on which the local classifier is unsure.
    """
    batch = lease_batch(db)
    if not batch.prompt:
        batch = _lease_own_pair_batch(db, batch)
    if batch.prompt:
        with db.bypass_scope() as unscoped_db:
            record_agent_usage(unscoped_db, limits, batch.prompt)
    return batch


def lease_batch(db: Session, *, quiet_for: timedelta | None = None) -> ExtractionBatch:
    """Lease the oldest unread conversations of one project in the scope of `db`, for `LEASE_MINUTES`.

    Background work passes `quiet_for`: it then skips conversations that are still active or that await a retry, and
    sends one that has failed before in a batch of its own.
    """
    db.require_editor()
    db.acquire_lock(_LEASE_LOCK)
    with db.bypass_scope() as unscoped_db:
        current_project_id = unscoped_db.fetch_value("SELECT get_current_project()")
    pending = db.fetch_rows(_PendingConversation, _PENDING, [quiet_for or timedelta(), current_project_id])
    with db.act_as(create_system_caller(db.caller.actor, db.caller.owner)) as system_db:
        leased_ids = set(system_db.fetch_column(_LEASED))
        available = [conversation for conversation in pending if conversation.id not in leased_ids]
        is_retry_due: dict[str, bool] = {}
        if quiet_for is not None:
            is_retry_due = dict(system_db.execute(_FAILED, [JOB_NAME]).fetchall())
            available = [item for item in available if item.is_quiet and is_retry_due.get(item.id, True)]
        builder, ranges, project_id, finished_count = RequestBuilder(), list[MessageRange](), None, 0
        for conversation in available:
            is_isolated = conversation.id in is_retry_due
            if ranges and (conversation.project_id != project_id or is_isolated):
                break
            message_range = _add_conversation(system_db, builder, conversation)
            finished_count += message_range.stop == conversation.stop
            if not builder.message_ids:
                advance_watermark(system_db, MessageRange(conversation.id, conversation.start, conversation.stop))
            elif message_range.start < message_range.stop:
                ranges.append(message_range)
                project_id = conversation.project_id
            if ranges and (message_range.stop < conversation.stop or is_isolated):
                break
        batch_id = prompt = None
        if ranges:
            builder.add_related_memories(system_db, project_id)
            contents = BatchContents(ranges, builder.message_ids, builder.memory_ids)
            batch_id, prompt = _create_batch(system_db, project_id, contents), builder.build_prompt()
    remaining_count = len(pending) - finished_count
    # The estimate includes this batch, whose watermarks have not advanced yet.
    batch_count = math.ceil(estimate_digest_length(db) / MAX_DIGEST_LENGTH) - bool(prompt)
    return ExtractionBatch(batch_id, prompt, remaining_count, max(1, batch_count) if remaining_count else 0)


def has_due_pairs(db: UnscopedSession) -> bool:
    """Return whether `lease_due_pair_batch` would lease a batch."""
    return bool(db.fetch_column(_DUE_DOUBTFUL_POOLS))


def lease_due_pair_batch(db: UnscopedSession) -> ExtractionBatch:
    """Lease the doubtful pairs of one pool, whoever owns them, for background work.

    It skips pairs that await a retry. The pairs of a memory that has failed before get a batch of their own.
    """
    db.acquire_lock(_LEASE_LOCK)
    is_retry_due: dict[str, bool] = dict(db.execute(_FAILED, [PAIR_JOB_NAME]).fetchall())
    pools = db.fetch_named(_DUE_DOUBTFUL_POOLS)
    for row in pools:
        due_pairs = [pair for pair in list_doubtful_pairs(db, row.pool) if is_retry_due.get(pair.later_id, True)]
        unattempted_pairs = [pair for pair in due_pairs if pair.later_id not in is_retry_due]
        if pairs := unattempted_pairs or [pair for pair in due_pairs if pair.later_id == due_pairs[0].later_id]:
            batch_count = sum(math.ceil(pool.pair_count / MAX_PAIR_COUNT) for pool in pools)
            return ExtractionBatch(*_create_pair_batch(db, None, row.pool, pairs), 0, batch_count - 1)
    return ExtractionBatch(None, None, 0)


def format_batch(batch: ExtractionBatch, submit_hint: str) -> str:
    """Return the prompt followed by `submit_hint`, or say why there is no batch."""
    remaining = format_count(batch.remaining_count, "conversation")
    if batch.prompt:
        pending = f"{remaining}, in about {format_count(batch.remaining_batch_count, 'batch', 'batches')}"
        if not batch.remaining_count:
            pending = "no conversations, but ask for the next batch: there may be pairs of memories to judge"
        return f"{batch.prompt}\n{submit_hint} Pending after this batch: {pending}."
    if batch.remaining_count:
        return f"Nothing to lease: {remaining} are in unsubmitted batches. A lease lasts {LEASE_MINUTES} minutes."
    return "Nothing is pending."


def release_batch(db: UnscopedSession, batch_id: str, *, has_failed: bool) -> None:
    """End a lease early. Its work stays pending and, if `has_failed`, is retried with backoff."""
    stored_contents = db.fetch_value("DELETE FROM extraction_batches WHERE id = %s RETURNING contents", [batch_id])
    if stored_contents and has_failed:
        contents = msgspec.convert(stored_contents, BatchContents)
        schedule_retry(db, JOB_NAME, [message_range.conversation_id for message_range in contents.ranges])
        schedule_retry(db, PAIR_JOB_NAME, sorted({pair.later_id for pair in contents.pairs.values()}))


def advance_watermark(db: UnscopedSession, message_range: MessageRange) -> bool:
    """Mark `message_range` as read by a model. Return False if it was read, rewritten or deleted meanwhile."""
    return bool(
        db.execute(
            "UPDATE conversations SET llm_extracted_position = %(stop)s"
            " WHERE id = %(conversation_id)s AND llm_extracted_position = %(start)s"
            " AND deduplicated_position >= %(stop)s",
            msgspec.structs.asdict(message_range),
        ).rowcount
    )


def load_range(db: Session, message_range: MessageRange) -> list[DigestEntry]:
    """Return the digest of `message_range`, preceded by the reply that its first prompt answers."""
    entries = load_digest(db, message_range.conversation_id, message_range.start, message_range.stop)
    context = entries[0].previous if entries else None
    return [context, *entries] if context else entries


def _add_conversation(db: Session, builder: RequestBuilder, conversation: _PendingConversation) -> MessageRange:
    """Add what fits of `conversation` to `builder`, and return the range that was added."""
    stop = conversation.start
    while stop < conversation.stop:
        start, stop = stop, min(stop + _MAX_RANGE_LENGTH, conversation.stop)
        resume_position = builder.add_digest(load_range(db, MessageRange(conversation.id, start, stop)))
        if resume_position is not None:
            return MessageRange(conversation.id, conversation.start, max(start, resume_position))
    return MessageRange(conversation.id, conversation.start, stop)


def _lease_own_pair_batch(db: Session, empty_batch: ExtractionBatch) -> ExtractionBatch:
    """Lease the doubtful pairs of one project that the caller may edit, or return `empty_batch` if there are none."""
    with db.bypass_scope() as unscoped_db:
        pools = unscoped_db.fetch_column(_OWN_DOUBTFUL_POOLS)
    for project_id in db.fetch_column(_DOUBTFUL_PROJECTS, [pools]):
        with suppress(ForbiddenError):
            db.require_editor(project_id=project_id)
            with db.bypass_scope() as unscoped_db:
                pairs = list_doubtful_pairs(unscoped_db, project_id, MAX_PAIR_COUNT)
                batch_id, prompt = _create_pair_batch(unscoped_db, project_id, project_id, pairs)
            return replace(empty_batch, batch_id=batch_id, prompt=prompt)
    return empty_batch


def _create_pair_batch(
    db: UnscopedSession, project_id: str | None, pool: str, pairs: list[DoubtfulPair]
) -> tuple[str, str]:
    """Store a leased batch of as many of `pairs` as fit, and return its id and prompt."""
    prompt, pairs_by_label = build_pair_prompt(pairs)
    leased_pairs = {label: LeasedPair.from_pair(pair) for label, pair in pairs_by_label.items()}
    return _create_batch(db, project_id, BatchContents(pairs=leased_pairs, pool=pool)), prompt


def _create_batch(db: UnscopedSession, project_id: str | None, contents: BatchContents) -> str:
    """Store a leased batch, and return its id. It also deletes the batches that expired over a day ago."""
    db.execute("DELETE FROM extraction_batches WHERE leased_until < now() - interval '1 day'")
    batch_id = secrets.token_hex(8)
    db.execute(
        "INSERT INTO extraction_batches (id, project_id, conversation_ids, contents, leased_until)"
        " VALUES (%s, %s, %s, %s::jsonb, now() + %s)",
        [
            batch_id,
            project_id,
            [message_range.conversation_id for message_range in contents.ranges],
            msgspec.json.encode(contents).decode(),
            timedelta(minutes=LEASE_MINUTES),
        ],
    )
    return batch_id
