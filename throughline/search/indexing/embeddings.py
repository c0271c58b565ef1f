"""Embeds prompts, replies, summaries, commit messages and plans in the background."""

from collections.abc import Callable
from datetime import datetime
from string.templatelib import Template
from typing import NamedTuple

from pgvector import HalfVector

from throughline.db.caller import create_system_caller
from throughline.db.session import Session, UnscopedSession
from throughline.db.vectors import register_vector_types
from throughline.db.workspace import Workspace
from throughline.inference.embeddings.base import LOCAL_MODEL_PREFIX, Embedder, Vectors
from throughline.inference.embeddings.factory import load_embedder
from throughline.search.indexing.condensing import condense_passage
from throughline.search.indexing.passages import CHUNK_BYTES

# Receives the number of passages embedded so far and the total.
ProgressCallback = Callable[[int, int], None]

# Thinking is searched by keyword only: it would add two thirds more vectors, and mostly repeats the reply.
EMBEDDED_KINDS = ("prompt", "reply", "summary", "commit", "plan")
# A reply this short that precedes a tool call only announces it. Such replies are over half of all speech passages.
_MAX_NARRATION_BYTES = 300
# A local model embeds this many passages of a user's prompt and of a turn's final reply.
_PROMPT_PASSAGE_COUNT, _REPLY_PASSAGE_COUNT = 2, 3

_EMBEDDING_CALLER = create_system_caller("embedding")
# Under one second of work, the maximum that an interruption loses.
_BATCH_SIZE = 64


class _PendingConversation(NamedTuple):
    id: str
    # The range of message positions that may lack vectors.
    first: int
    stop: int


class _Passage(NamedTuple):
    position: int
    piece: int
    at: datetime
    kind: str
    text: bytes


def embed_pending(
    workspace: Workspace,
    progress: ProgressCallback | None = None,
    *,
    limit: int | None = None,
    embedder: Embedder | None = None,
) -> int:
    """Embed pending passages, newest first with the current project ahead, and return their count.

    Stops after the batch that reaches `limit`; a smaller count means that this worker has no work left. Workers may
    run concurrently. Each batch is committed separately and blocks neither ingest nor forget. Raises
    UnavailableError if there is work and the embedder fails. Does nothing with provider = "none".
    """
    completed_count, total_count = 0, None
    while limit is None or completed_count < limit:
        # Reload per batch; otherwise, after a model change, two workers could overwrite each other's vectors
        # indefinitely.
        settings = workspace.settings
        if embedder is None and settings.embedding.provider == "none":
            break
        active_embedder = embedder or load_embedder(settings)
        with workspace.transaction(_EMBEDDING_CALLER) as db:
            if progress and total_count is None:
                total_count = count_pending_passages(db, active_embedder.model)
            batch_count = _embed_batch(db, active_embedder)
        if batch_count is None:
            break
        completed_count += batch_count
        if progress:
            progress(completed_count, max(total_count or 0, completed_count))
    return completed_count


def count_pending_passages(db: UnscopedSession, model: str) -> int:
    """Count the passages that lack a vector for `model`."""
    query = t"""
        SELECT count(*) FROM ({_select_pending_conversations(model):q}) c
        JOIN passages p ON p.conversation_id = c.id AND p.position >= c.first
        WHERE {_build_pending_condition(model):q}
    """
    return int(db.fetch_value(query))


def _select_pending_conversations(model: str) -> Template:
    return t"""
        SELECT c.id, CASE WHEN v.model = {model} THEN c.embedded_position ELSE 0 END AS first, c.next_position AS stop
        FROM conversations c
        LEFT JOIN conversation_vectors v ON v.conversation_id = c.id
        LEFT JOIN projects j ON j.id = c.project_id
        WHERE j.excluded IS NOT TRUE AND (v.model IS DISTINCT FROM {model} OR c.embedded_position < c.next_position)
        ORDER BY (c.project_id = (SELECT get_current_project())) IS TRUE DESC, c.ended_at DESC NULLS LAST, c.id
    """


def _build_pending_condition(model: str) -> Template:
    """Build the condition that passage `p` needs a vector and has none for `model`."""
    condition = t"""
        p.kind = ANY ({list(EMBEDDED_KINDS)})
        AND NOT EXISTS (
            SELECT FROM passage_vectors v
            WHERE (v.conversation_id, v.position, v.piece, v.model) = (p.conversation_id, p.position, p.piece, {model}))
        AND (p.kind <> 'reply' OR p.stop > {_MAX_NARRATION_BYTES} OR NOT EXISTS (
            SELECT FROM messages
            WHERE (conversation_id, position, kind) = (p.conversation_id, p.position + 1, 'tool_call')))
    """
    if not model.startswith(LOCAL_MODEL_PREFIX):
        return condition
    # On real projects, the remaining passages cost more than these and do not improve the ranking.
    return t"""
        {condition:q} AND CASE p.kind
            WHEN 'prompt' THEN p.piece = 0 OR p.piece < {_PROMPT_PASSAGE_COUNT:l} AND 'program' <> (
                SELECT origin FROM messages WHERE (conversation_id, position) = (p.conversation_id, p.position))
            WHEN 'reply' THEN p.piece < {_REPLY_PASSAGE_COUNT:l} AND 'reply' IS DISTINCT FROM (
                SELECT kind FROM messages
                WHERE conversation_id = p.conversation_id AND position > p.position AND kind IN ('prompt', 'reply')
                ORDER BY position LIMIT 1)
            WHEN 'summary' THEN p.piece = 0
            WHEN 'plan' THEN p.start < {CHUNK_BYTES // 2:l}
            ELSE true END
    """


def _build_model_input(passage: _Passage, model: str) -> str:
    text = passage.text.decode(errors="ignore")
    return condense_passage(text, passage.kind, passage.piece) if model.startswith(LOCAL_MODEL_PREFIX) else text


def _embed_batch(db: Session, embedder: Embedder) -> int | None:
    """Claim a conversation and embed one batch. Return the passage count, or None if none can be claimed."""
    model = embedder.model
    claimed = db.fetch_rows(
        _PendingConversation,
        t"""
        SELECT * FROM ({_select_pending_conversations(model):q} OFFSET 0) c
        WHERE pg_try_advisory_xact_lock(hashtextextended('embed ' || id, 0)) LIMIT 1
        """,
    )
    if not claimed:
        return None
    (conversation,) = claimed
    select_batch = t"""
        SELECT p.position, p.piece, p.at, p.kind,
               substring(convert_to(m.text, 'UTF8') FROM p.start + 1 FOR p.stop - p.start) AS text
        FROM passages p JOIN messages m USING (conversation_id, position)
        WHERE p.conversation_id = {conversation.id} AND {_build_pending_condition(model):q}
          AND p.position >= {conversation.first} AND p.position < {conversation.stop}
        ORDER BY p.position, p.piece LIMIT {_BATCH_SIZE:l}
    """
    passages = db.fetch_rows(_Passage, select_batch)
    vectors = embedder.embed([_build_model_input(passage, model) for passage in passages]) if passages else None

    # No row was locked during inference, so the conversation may have been changed or forgotten.
    stored_position = db.fetch_value(
        t"SELECT embedded_position FROM conversations WHERE id = {conversation.id} FOR NO KEY UPDATE"
    )
    if (
        stored_position is None
        or stored_position < conversation.first
        or db.fetch_rows(_Passage, t"{select_batch:q} FOR KEY SHARE OF p SKIP LOCKED") != passages
    ):
        return 0
    embedded_position = passages[-1].position if len(passages) == _BATCH_SIZE else conversation.stop
    if _delete_incompatible_vectors(db, conversation.id, model, vectors) and conversation.first:
        embedded_position = 0
    if vectors is not None:
        _store_vectors(db, conversation.id, model, passages, vectors)
    db.execute(
        t"""
        INSERT INTO conversation_vectors
        SELECT {conversation.id}::text, {model}, count(*), l2_normalize(avg(vector)) FROM passage_vectors
        WHERE conversation_id = {conversation.id}
        ON CONFLICT (conversation_id) DO UPDATE
        SET (model, vector_count, vector, revision) = (excluded.model, excluded.vector_count, excluded.vector, DEFAULT)
        """
    )
    db.execute(t"UPDATE conversations SET embedded_position = {embedded_position} WHERE id = {conversation.id}")
    return len(passages)


def _delete_incompatible_vectors(db: Session, conversation_id: str, model: str, vectors: Vectors | None) -> bool:
    """Delete the conversation's vectors of another model or dimension, and return whether any existed.

    A server can reassign a model name, which shows as a change of dimension.
    """
    dimension_count = None if vectors is None else vectors.shape[1]
    deleted = db.execute(
        t"""
        DELETE FROM passage_vectors
        WHERE conversation_id = {conversation_id}
          AND (model <> {model} OR vector_dims(vector) <> {dimension_count}::int)
        """
    )
    return deleted.rowcount > 0


def _store_vectors(db: Session, conversation_id: str, model: str, passages: list[_Passage], vectors: Vectors) -> None:
    register_vector_types(db)
    db.connection.cursor().executemany(
        "INSERT INTO passage_vectors VALUES (%s, %s, %s, %s, %s, %s, %b)",
        [
            (conversation_id, passage.position, passage.piece, passage.at, passage.kind, model, HalfVector(vector))
            for passage, vector in zip(passages, vectors, strict=True)
        ],
    )
