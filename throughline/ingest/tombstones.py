"""Prevents forgotten content from being ingested again from its source."""

from collections.abc import Sequence
from hashlib import blake2b

from throughline.db.session import Session
from throughline.ingest.buffers import ConversationBuffer

FORGOTTEN_PLACEHOLDER = b"[forgotten]"
# Modulus of the rolling hash: a span's remainder is computed in O(1) from that of the span one byte earlier.
_PRIME = 0xF140B53567AE3A81902C61358EBE956D


def compute_span_digest(message_id: str, span: bytes) -> str:
    """Compute a digest that identifies `span` in the message `message_id` without storing its text."""
    return _hash_remainder(message_id.encode(), int.from_bytes(span) % _PRIME)


def find_tombstoned_conversations(db: Session, ids: Sequence[str]) -> set[str]:
    """Return the `ids` that have a `conversation` or `own_call` tombstone."""
    return set(
        db.fetch_column(
            "SELECT id FROM tombstones"
            " WHERE id = ANY (%s) AND owner_id = current_owner() AND kind IN ('conversation', 'own_call')",
            [list(ids)],
        )
    )


def tombstone_own_call(db: Session, conversation_id: str) -> None:
    """Delete a Throughline LLM call's conversation, and tombstone it because later appends have no marker."""
    db.execute("INSERT INTO tombstones (kind, id) VALUES ('own_call', %s) ON CONFLICT DO NOTHING", [conversation_id])
    db.execute("DELETE FROM conversations WHERE id = %s", [conversation_id])


def drop_forgotten(db: Session, buffers: Sequence[ConversationBuffer]) -> None:
    """Remove forgotten messages from `buffers`, and replace forgotten spans with a placeholder."""
    if not db.fetch_value("SELECT true FROM tombstones WHERE kind IN ('message', 'span') LIMIT 1"):
        return
    tombstones = db.fetch_named(
        "SELECT id, kind, span_length, span_digest FROM tombstones"
        " WHERE id = ANY (string_to_array(%s, ',')) AND owner_id = current_owner() AND kind IN ('message', 'span')"
        " ORDER BY at",
        [",".join(message_id for buffer in buffers for message_id in buffer.rows)],
    )
    for tombstone in tombstones:
        for buffer in buffers:
            if row := buffer.rows.get(tombstone.id):
                if tombstone.kind == "message":
                    del buffer.rows[row.id]
                elif span := find_forgotten_span(row.id, row.text, tombstone.span_length, tombstone.span_digest):
                    row.text = row.text.replace(span, FORGOTTEN_PLACEHOLDER)


def find_forgotten_span(message_id: str, text: bytes, length: int, digest: str) -> bytes | None:
    """Return the span of `text` that matches `length` and `digest`, or None. Time is linear in `text`."""
    if not 0 < length <= len(text):
        return None
    salt, first_byte_weight = message_id.encode(), pow(256, length - 1, _PRIME)
    remainder = int.from_bytes(text[: length - 1]) % _PRIME
    for start, last_byte in enumerate(text[length - 1 :]):
        remainder = (remainder * 256 + last_byte) % _PRIME
        if _hash_remainder(salt, remainder) == digest:
            return text[start : start + length]
        remainder -= text[start] * first_byte_weight
    return None


def _hash_remainder(salt: bytes, remainder: int) -> str:
    """Hash `remainder`, which alone could be solved for a few unknown characters, such as a password."""
    return blake2b(remainder.to_bytes(16), digest_size=8, salt=salt).hexdigest()
