"""Loads a conversation's outline, and the messages around a quote."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from throughline.db.session import Session
from throughline.privacy.sanitize import sanitize_unicode

_QUOTE_CONTEXT_SQL = """
    SELECT asked.message_id, asked.quote, talk.id, talk.kind, CASE talk.side
               WHEN -1 THEN right(talk.text, 600) WHEN 1 THEN left(talk.text, 600)
               ELSE substr(talk.text, greatest(strpos(talk.text, asked.quote) - 300, 1), length(asked.quote) + 600)
           END AS text
    FROM unnest(%s::text[], %s::text[], %s::text[]) AS asked (conversation_id, message_id, quote),
    LATERAL (SELECT * FROM messages WHERE id = asked.message_id AND conversation_id = asked.conversation_id LIMIT 1) m,
    LATERAL (
        (SELECT -1 AS side, id, kind, text FROM messages WHERE conversation_id = m.conversation_id
         AND position < m.position AND kind IN ('prompt', 'reply') ORDER BY position DESC LIMIT 1)
        UNION ALL SELECT 0, m.id, m.kind, m.text
        UNION ALL (SELECT 1, id, kind, text FROM messages WHERE conversation_id = m.conversation_id
                   AND position > m.position AND kind IN ('prompt', 'reply') ORDER BY position LIMIT 1)) talk
    ORDER BY talk.side
"""


class OutlineEntry(NamedTuple):
    """One message in a conversation's outline."""

    position: int
    id: str
    kind: str
    # In bytes.
    size: int
    # The first 100 characters of a prompt; None for other kinds.
    opening: str | None


@dataclass(frozen=True)
class ContextMessage:
    """A message that contains a quote or is adjacent to it."""

    message_id: str
    kind: str
    # Truncated to the part nearest the quote.
    text: str


def load_outline(db: Session, conversation_id: str) -> list[OutlineEntry]:
    """Load one outline entry per message, in position order."""
    query = """
        SELECT position, id::text, kind, octet_length(text), CASE WHEN kind = 'prompt' THEN left(text, 100) END
        FROM messages WHERE conversation_id = %s ORDER BY position
    """
    return list(map(OutlineEntry._make, db.execute(query, [conversation_id]).fetchall()))


def find_messages_containing(db: Session, conversation_id: str, text: str, hidden_kinds: Sequence[str]) -> list[str]:
    """List, in position order, the ids of the messages that contain `text`, ignoring case and `hidden_kinds`."""
    query = """
        SELECT id::text FROM messages
        WHERE conversation_id = %s AND kind <> ALL (%s) AND strpos(lower(text), lower(%s)) > 0 ORDER BY position
    """
    return db.fetch_column(query, [conversation_id, list(hidden_kinds), sanitize_unicode(text)])


def load_quote_contexts(
    db: Session, quotes: Sequence[tuple[str, str, str]]
) -> dict[tuple[str, str], list[ContextMessage]]:
    """Load each quoted message with the prompt or reply before and after it.

    `quotes` has (conversation id, message id, quote) tuples; the result is keyed by (message id, quote).
    Conversations outside the caller's scope are omitted.
    """
    contexts = defaultdict(list)
    columns = [list(column) for column in zip(*set(quotes), strict=True)]
    for row in db.fetch_named(_QUOTE_CONTEXT_SQL, columns) if quotes else ():
        contexts[row.message_id, row.quote].append(ContextMessage(row.id, row.kind, row.text))
    return dict(contexts)
