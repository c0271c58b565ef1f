"""Splits the unpushed messages of each conversation into chunks."""

from contextlib import closing
from dataclasses import dataclass

from throughline.conversations.export import iterate_messages, load_header, load_usage
from throughline.db.session import UnscopedSession
from throughline.ingest.buffers import truncate_message_text
from throughline.sync.protocol import ConversationChunk
from throughline_adapters.contract import Conversation, Message, Usage
from throughline_adapters.plain import convert_to_lines

# A longer message is truncated to its head and tail, so that any message fits in one upload.
MAX_MESSAGE_BYTES = 3 << 20
# Estimated size of a JSON line, excluding its text.
_LINE_OVERHEAD_BYTES = 300

_UNSENT_COUNTS = """
    SELECT c.id, c.next_position - coalesce(p.position, 0)
    FROM conversations c LEFT JOIN pushed_conversations p ON p.conversation_id = c.id
    WHERE c.project_id = ANY (%s) AND c.owner_id = current_owner()
      AND (coalesce(p.position, 0) < c.next_position OR p.pushed_revision < p.revision)
    ORDER BY c.ended_at DESC NULLS LAST, c.id
"""
_BEGIN_CHUNK = """
    INSERT INTO pushed_conversations AS p (conversation_id) VALUES (%s)
    ON CONFLICT (conversation_id) DO UPDATE SET in_flight = p.position
    RETURNING position, project_id, revision, rewritten
"""
_MESSAGE_ORDER = """
    SELECT id, gone FROM (
        SELECT id, gone, position FROM messages WHERE conversation_id = %(id)s
        UNION ALL SELECT message_id, false, position FROM copies WHERE conversation_id = %(id)s) occurrence
    ORDER BY position
"""
_MESSAGE_PROJECTS = """
    SELECT occurrence.position, o.message_id, p.identity, p.id = ANY (%(projects)s) AS is_selected
    FROM message_projects o JOIN projects p ON p.id = o.project_id, LATERAL (
        SELECT position FROM messages WHERE (conversation_id, id) = (o.conversation_id, o.message_id)
        UNION ALL
        SELECT position FROM copies WHERE (conversation_id, message_id) = (o.conversation_id, o.message_id)) occurrence
    WHERE o.conversation_id = %(id)s AND occurrence.position >= %(start)s
"""
_MARK_SENT = """
    UPDATE pushed_conversations SET position = in_flight, project_id = %(project)s,
        pushed_revision = CASE WHEN %(is_last)s THEN %(revision)s ELSE pushed_revision END,
        rewritten = rewritten AND NOT (%(is_last)s AND revision = %(revision)s)
    WHERE conversation_id = %(id)s
"""


@dataclass(frozen=True)
class PreparedChunk:
    """A chunk to upload, with the state to record once the server acknowledges it."""

    part: ConversationChunk
    project_id: str
    has_moved: bool
    revision: int
    is_last: bool
    messages: int
    size: int


def count_unsent_messages(db: UnscopedSession, project_ids: list[str]) -> dict[str, int]:
    """Return the number of unpushed messages by conversation ID, most recent conversation first."""
    return dict(db.execute(_UNSENT_COUNTS, [project_ids]).fetchall())


def prepare_chunk(
    db: UnscopedSession, conversation_id: str, project_ids: list[str], max_bytes: int
) -> PreparedChunk | None:
    """Prepare the next chunk: about `max_bytes`, but at least one message if any is unpushed.

    Messages that were written after a `cd` to a project outside `project_ids` are omitted. Return None if the
    conversation was concurrently forgotten or reassigned.
    """
    # The lock waits for an ingest that is rewriting it. Later rewrites move `in_flight` back.
    rows = db.fetch_named(
        "SELECT project_id, next_position FROM conversations WHERE id = %s AND project_id = ANY (%s) FOR SHARE",
        [conversation_id, project_ids],
    )
    if not rows:
        return None
    project_id, end_position = rows[0].project_id, rows[0].next_position
    [pushed] = db.fetch_named(_BEGIN_CHUNK, [conversation_id])
    start_position, pushed_project_id = pushed.position, pushed.project_id
    revision, rewritten = pushed.revision, pushed.rewritten
    params = {"id": conversation_id, "projects": project_ids, "start": start_position}
    project_rows = db.fetch_named(_MESSAGE_PROJECTS, params)
    omitted_positions = {row.position for row in project_rows if not row.is_selected}
    messages, stop_position, size = _read_messages(db, conversation_id, start_position, omitted_positions, max_bytes)
    message_projects = {
        row.message_id: row.identity
        for row in project_rows
        if row.is_selected and row.position < (stop_position or end_position)
    }
    is_last = stop_position is None
    db.execute(
        "UPDATE pushed_conversations SET in_flight = %s WHERE conversation_id = %s",
        [stop_position or end_position, conversation_id],
    )
    header = load_header(db, conversation_id)
    header.whole = False
    usage = load_usage(db, conversation_id) if is_last else []
    records: list[Conversation | Message | Usage] = [header, *messages, *usage]
    order = dict(db.execute(_MESSAGE_ORDER, {"id": conversation_id}).fetchall()) if is_last and rewritten else None
    chunk = ConversationChunk(conversation_id, list(convert_to_lines(records)), order, message_projects)
    size += _LINE_OVERHEAD_BYTES * (1 + len(usage))
    return PreparedChunk(
        chunk, project_id, pushed_project_id not in (None, project_id), revision, is_last, len(messages), size
    )


def mark_chunk_sent(db: UnscopedSession, prepared: PreparedChunk) -> None:
    """Advance the conversation's pushed position past an acknowledged chunk."""
    db.execute(
        _MARK_SENT,
        {
            "id": prepared.part.id,
            "project": prepared.project_id,
            "revision": prepared.revision,
            "is_last": prepared.is_last,
        },
    )


def reset_unacknowledged_chunks(db: UnscopedSession) -> None:
    """Mark every unacknowledged chunk as unsent."""
    db.execute("UPDATE pushed_conversations SET in_flight = position WHERE in_flight <> position")


def reset_push_progress(db: UnscopedSession, conversation_ids: list[str]) -> None:
    """Reset the pushed position of each conversation to 0."""
    db.execute(
        "UPDATE pushed_conversations SET position = 0, in_flight = 0 WHERE conversation_id = ANY (%s)",
        [conversation_ids],
    )


def _read_messages(
    db: UnscopedSession, conversation_id: str, start_position: int, omitted_positions: set[int], max_bytes: int
) -> tuple[list[Message], int | None, int]:
    """Return the messages that fit in `max_bytes`, the position of the next one (or None), and their size."""
    messages: list[Message] = []
    size = 0
    with closing(iterate_messages(db, conversation_id, start_position)) as rows:
        for position, message in rows:
            if position in omitted_positions:
                continue
            if len(text := message.text.encode()) > MAX_MESSAGE_BYTES:
                text = truncate_message_text(text)
                message.text = text.decode()
            if messages and size + len(text) > max_bytes:
                return messages, position, size
            messages.append(message)
            size += len(text) + _LINE_OVERHEAD_BYTES
    return messages, None, size
