"""Expires memories whose evidence was rewound, or turned out not to be a prompt when its source was read again."""

from collections.abc import Sequence

from throughline.db.session import Session

# A message that a fork repeats is still live there. A memory that the user reviewed or changed is left alone.
_UNSUPPORTED = """
    SELECT id FROM memory_chunks memory
    WHERE conversation_id = ANY (%s) AND message_id IS NOT NULL AND status <> 'retracted' AND NOT approved
      AND expires_at IS DISTINCT FROM said_at
      AND NOT EXISTS (
          SELECT FROM memory_versions WHERE memory_id = memory.id AND was ?| '{text,pinned,category,expires_at}')
      AND EXISTS (SELECT FROM messages WHERE (conversation_id, id) = (memory.conversation_id, memory.message_id))
      AND NOT EXISTS (
          SELECT FROM evidence JOIN messages message
              ON (message.conversation_id, message.id) = (evidence.conversation_id, evidence.message_id)
          WHERE evidence.memory_id = memory.id AND (memory.author = 'agent' OR message.kind = 'prompt')
            AND (NOT message.rewound OR EXISTS (
                SELECT FROM copies
                WHERE (canonical_conversation_id, message_id) = (message.conversation_id, message.id))))
"""
_EXPIRE = """
    UPDATE memory_chunks SET expires_at = said_at, status = CASE status WHEN 'active' THEN 'stale' ELSE status END
    WHERE id = ANY (%s)
"""


def expire_unsupported_memories(db: Session, conversation_ids: Sequence[str]) -> None:
    """Makes stale each memory of these conversations that has no valid evidence left.

    A retraction would also block the same statement in the corrected prompt. `memory undo` reverts the expiry.
    """
    if memory_ids := db.fetch_column(_UNSUPPORTED, [list(conversation_ids)]):
        db.execute(_EXPIRE, [memory_ids])
