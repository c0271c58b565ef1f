"""Stores a conversation once when both its tool's own file and a copy, such as Entire's or SpecStory's, hold it."""

from collections.abc import Sequence

from throughline.db.session import UnscopedSession
from throughline.ingest.buffers import ConversationBuffer, MessageRow
from throughline.ingest.rewrites import rewind_watermarks
from throughline_adapters import registry
from throughline_adapters.plain import Plain

_HAS_FORGOTTEN_TEXT = """
    SELECT true FROM messages m JOIN tombstones t ON t.id = m.id AND t.owner_id = current_owner()
    WHERE m.conversation_id = %s LIMIT 1
"""


def apply_source_precedence(db: UnscopedSession, buffers: Sequence[ConversationBuffer]) -> list[ConversationBuffer]:
    """Drop each buffer whose conversation is stored from a better source, and return the others.

    A buffer from a better source replaces the stored copy, unless part of the copy was forgotten: the tombstones name
    the copy's messages, so the forgotten text would return.
    """
    contested = {buffer.id: buffer for buffer in buffers if buffer.was_stored and not buffer.is_same_source}
    if not contested:
        return list(buffers)
    for stored in db.fetch_named(
        t"SELECT c.id, s.tool FROM conversations c JOIN sources s ON s.id = c.source_id"
        t" WHERE c.id = ANY ({list(contested)})"
    ):
        buffer = contested[stored.id]
        buffer.has_other_native_source = stored.tool == buffer.tool != Plain.tool
        rank, stored_rank = _get_copy_rank(buffer.source.tool), _get_copy_rank(stored.tool)
        if rank > stored_rank or (rank < stored_rank and db.fetch_value(_HAS_FORGOTTEN_TEXT, [buffer.id])):
            buffer.dropped = True
        elif rank < stored_rank and buffer.header.whole:
            _delete_stored_copy(db, buffer)
    return [buffer for buffer in buffers if not buffer.dropped]


def filter_corrections(buffer: ConversationBuffer, rows: list[MessageRow], sizes: dict[str, int]) -> list[MessageRow]:
    """Return the `rows` that may replace stored messages, whose byte `sizes` are given by id, if `buffer` adds none.

    Such a read may be of an earlier version's export, or of a transcript that was copied without its saved tool
    outputs. The stored source is unchanged, so it would never be read again to undo the replacement.
    """
    if not buffer.has_other_native_source or not buffer.header.whole:
        return rows
    return [row for row in rows if buffer.source.tool != Plain.tool and len(row.text) >= sizes[row.id]]


def _get_copy_rank(tool: str) -> int:
    return getattr(registry.adapter(tool), "copy_rank", 0) if tool in registry.list_tools() else 0


def _delete_stored_copy(db: UnscopedSession, buffer: ConversationBuffer) -> None:
    for table in ("messages", "copies", "usage"):
        db.execute(t"DELETE FROM {table:i} WHERE conversation_id = {buffer.id}")
    rewind_watermarks(db, buffer.id, 0)
    buffer.next_position, buffer.was_stored, buffer.has_usage = 0, False, False
