"""Reconciles stored messages with a rewritten source, preserving every message and the source's order."""

from collections.abc import Collection, Container
from itertools import dropwhile, pairwise, takewhile

from throughline.db.session import Session, UnscopedSession
from throughline.search.indexing.passages import rebuild_passages


def reconcile_rewritten_source(db: UnscopedSession, conversation_id: str, source_order: dict[str, bool]) -> None:
    """Update the stored messages' `gone` flags and positions to match the source.

    `source_order` maps each message id to its `gone` flag, in source order.
    """
    rows = db.fetch_named(
        "SELECT id, position, gone FROM messages WHERE conversation_id = %(id)s"
        " UNION ALL SELECT message_id, position, NULL FROM copies WHERE conversation_id = %(id)s ORDER BY 2",
        {"id": conversation_id},
    )
    live_ids = {message_id for message_id, gone in source_order.items() if not gone}
    if toggled_positions := [row.position for row in rows if row.gone is (row.id in live_ids)]:
        db.execute(
            "UPDATE messages SET gone = NOT gone, rewound = false WHERE conversation_id = %s AND position = ANY (%s)",
            [conversation_id, toggled_positions],
        )
    positions = {row.id: row.position for row in rows}
    present_ids = [message_id for message_id in source_order if message_id in positions]
    if any(positions[first] > positions[second] for first, second in pairwise(present_ids)):
        _renumber_messages(db, conversation_id, _merge_orders(present_ids, list(positions)))


def mark_rewound(db: Session, conversation_id: str, message_ids: Collection[str]) -> bool:
    """Mark stored messages as rewound, and return whether any of them was not marked before."""
    updated = db.execute(
        "UPDATE messages SET gone = true, rewound = true WHERE conversation_id = %s AND id = ANY (%s) AND NOT rewound",
        [conversation_id, list(message_ids)],
    )
    return updated.rowcount > 0


def mark_present(db: Session, conversation_id: str, message_ids: list[str]) -> None:
    """Clear the `gone` flag of stored messages that are in their source again."""
    db.execute(
        t"UPDATE messages SET gone = false WHERE conversation_id = {conversation_id} AND id = ANY ({message_ids})"
    )


def find_replaced_turns(db: Session, conversation_id: str, source_ids: Container[str], first_new: int) -> list[str]:
    """Return the ids of the messages that a tool deleted from its source to rewind them.

    They are the last turns before position `first_new`, and a new prompt replaces them. Compaction and pruning
    differ: they drop the first turns, keep the last ones, or add a summary.
    """
    rows = db.fetch_named(
        "SELECT id, kind, position FROM messages WHERE conversation_id = %s ORDER BY position", [conversation_id]
    )
    new_kinds = {row.kind for row in rows if row.position >= first_new}
    earlier = [row for row in rows if row.position < first_new]
    deleted = list(takewhile(lambda row: row.id not in source_ids, reversed(earlier)))[::-1]
    if "prompt" not in new_kinds or "summary" in new_kinds or len(deleted) == len(earlier):
        return []
    return [row.id for row in dropwhile(lambda row: row.kind != "prompt", deleted)]


def rewind_watermarks(db: Session, conversation_id: str, position: int) -> None:
    """Lower the deduplication, embedding and extraction watermarks to `position`."""
    db.execute(
        """
        UPDATE conversations SET deduplicated_position = least(deduplicated_position, %(to)s),
            embedded_position = least(embedded_position, %(to)s),
            extracted_position = least(extracted_position, %(to)s),
            llm_extracted_position = least(llm_extracted_position, %(to)s)
        WHERE id = %(id)s
        """,
        {"id": conversation_id, "to": position},
    )


def _merge_orders(present_ids: list[str], stored_order: list[str]) -> list[str]:
    """Return `present_ids`, with each id that left the source inserted after its stored predecessor."""
    successors: dict[str | None, list[str]] = {None: []} | {message_id: [] for message_id in present_ids}
    previous = None
    for message_id in stored_order:
        if message_id in successors:
            previous = message_id
        else:
            successors[previous].append(message_id)
    return successors[None] + [
        merged_id for message_id in present_ids for merged_id in (message_id, *successors[message_id])
    ]


def _renumber_messages(db: UnscopedSession, conversation_id: str, order: list[str]) -> None:
    # Negate the positions first, because the primary key is checked row by row.
    db.execute(t"UPDATE messages SET position = -1 - position WHERE conversation_id = {conversation_id}")
    for table, column in (("messages", "id"), ("copies", "message_id")):
        db.execute(
            t"UPDATE {table:i} t SET position = o.number - 1"
            t" FROM unnest({order}::text[]) WITH ORDINALITY o (id, number)"
            t" WHERE t.conversation_id = {conversation_id} AND t.{column:i} = o.id"
        )
    rewind_watermarks(db, conversation_id, 0)
    rebuild_passages(db, conversation_id)
