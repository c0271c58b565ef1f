"""Inserts memories. Every source of memories goes through `store_memory`."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from throughline.db.ids import compute_public_id
from throughline.db.session import UnscopedSession
from throughline.memory.clock_skew import correct_timestamp
from throughline.memory.expiry import parse_expiry
from throughline.memory.schemas import EVENT_CATEGORIES, ExtractorName
from throughline.privacy.sanitize import sanitize_text
from throughline.text.tokenizer import hash_term, tokenize_text

MAX_LINE_LENGTH = 400

_SELECT_EVIDENCE = """
    SELECT m.id, c.id, c.tool, m.at, q.quote, coalesce(p.project_id, c.project_id), m.position
    FROM unnest(%(conversations)s::text[], %(messages)s::text[], %(quotes)s::text[])
        WITH ORDINALITY AS q (conversation_id, message_id, quote, ordinal)
    JOIN messages m ON m.id = q.message_id AND m.conversation_id = q.conversation_id AND strpos(m.text, q.quote) > 0
    JOIN conversations c ON c.id = m.conversation_id
    LEFT JOIN message_projects p ON (p.conversation_id, p.message_id) = (c.id, m.id)
    ORDER BY q.ordinal
"""
_WAS_PUSHED = "SELECT true FROM find_memories_quoting(%s, %s, %s) AS id JOIN received_memories ON memory_id = id"
_INSERT_MEMORY = """
    INSERT INTO memory_chunks (id, project_id, personal, conversation_id, message_id, tool, category, status, author,
        confidence, pinned, text, body, tags, terms, said_at, sequence, expires_at, importance, paths, commands,
        extractor, question)
    SELECT %(id)s::text, %(project_id)s, %(personal)s, %(conversation_id)s, %(message_id)s, %(tool)s, %(category)s,
        %(status)s, %(author)s, %(confidence)s, %(pinned)s, %(text)s, %(body)s, %(tags)s, %(terms)s, %(said_at)s,
        %(sequence)s, %(expires_at)s, %(importance)s, %(paths)s, %(commands)s, %(extractor)s, %(question)s
    WHERE NOT EXISTS (SELECT FROM tombstones WHERE id = %(id)s AND owner_id = current_owner() AND kind = 'memory')
    ON CONFLICT DO NOTHING
"""


@dataclass(frozen=True)
class Quote:
    """A verbatim excerpt of a message."""

    message_id: str
    text: str
    # Default: the memory's conversation.
    conversation_id: str | None = None


@dataclass
class NewMemory:
    """A memory to store. It needs `conversation_id` and `quotes` (primary first), or `project_id` and `said_at`."""

    text: str
    category: str
    author: str
    status: str = "active"
    confidence: float = 1.0
    body: str | None = None
    tags: list[str] = field(default_factory=list)
    personal: bool = False
    pinned: bool = False
    conversation_id: str | None = None
    quotes: list[Quote] = field(default_factory=list)
    project_id: str | None = None
    tool: str | None = None
    said_at: datetime | None = None
    # Set for a memory pushed from another machine. Default: derived from the primary quote, or the text and time.
    id: str | None = None
    importance: int = 2
    paths: list[str] = field(default_factory=list)
    commands: list[str] = field(default_factory=list)
    extractor: ExtractorName = "manual"
    # Stored in place of a message id, so that the lines of one file are not compared with each other.
    file_id: str | None = None
    # A question that the memory answers. It is indexed with `text`, so that recall matches other words for the subject.
    question: str | None = None


def store_memory(db: UnscopedSession, new: NewMemory) -> str | None:
    """Insert `new` and return its id, or None if it exists, was forgotten, or has a quote that its message lacks."""
    text, overflow = split_text_and_body(sanitize_text(new.text))
    row: dict[str, Any] = vars(new) | {
        "text": text,
        "body": join_body(overflow, new.body),
        "tags": [sanitize_text(tag) for tag in new.tags],
        "paths": [sanitize_text(path) for path in new.paths],
        "commands": [sanitize_text(command) for command in new.commands],
        "question": new.question and split_text_and_body(sanitize_text(new.question))[0],
        "message_id": new.file_id,
        "sequence": 0,
    }
    evidence = []
    if new.quotes:
        params = {"messages": [q.message_id for q in new.quotes], "quotes": [q.text for q in new.quotes]}
        conversation_ids = [quote.conversation_id or new.conversation_id for quote in new.quotes]
        evidence = db.execute(_SELECT_EVIDENCE, params | {"conversations": conversation_ids}).fetchall()
        if len(evidence) < len(new.quotes) or not all(quote.text.strip() for quote in new.quotes):
            return None
        row["message_id"], _, row["tool"], row["said_at"], quote, row["project_id"], row["sequence"] = evidence[0]
        row["id"] = compute_public_id("memory", row["message_id"], quote)
        if not new.id and db.fetch_value(_WAS_PUSHED, [new.conversation_id, row["message_id"], quote]):
            return None
    else:
        row["id"] = compute_public_id("memory", new.project_id or "", text, row["said_at"].isoformat())
    row["id"] = db.resolve_pushed_id("memory_chunks", new.id or row["id"])
    row["said_at"] = correct_timestamp(db, row["said_at"], new.conversation_id, row["sequence"])
    row["terms"] = compute_memory_terms(text, row["tags"], row["question"])
    row["expires_at"] = None if new.category in EVENT_CATEGORIES else parse_expiry(text, row["said_at"])
    if not text or not db.execute(_INSERT_MEMORY, row).rowcount:
        return None
    for evidence_row in evidence:
        db.execute(
            "INSERT INTO evidence VALUES (%s, %s, %s, %s, %s, %s) ON CONFLICT DO NOTHING",
            [row["id"], *evidence_row[:5]],
        )
    return str(row["id"])


def split_text_and_body(text: str) -> tuple[str, str | None]:
    """Return `text` as one line of at most `MAX_LINE_LENGTH`, and the full text if that line was truncated."""
    line = " ".join(text.split())
    if len(line) <= MAX_LINE_LENGTH:
        return line, None
    return line[: MAX_LINE_LENGTH - 1].rsplit(" ", 1)[0] + "…", text.strip()


def join_body(overflow: str | None, body: str | None) -> str | None:
    """Return the body to store: `overflow` from `split_text_and_body`, then the sanitized `body`."""
    return "\n\n".join(filter(None, [overflow, sanitize_text(body or "").strip()])) or None


def compute_memory_terms(text: str, tags: list[str], question: str | None = None) -> list[int]:
    """Return the sorted, distinct term ids of `text`, `tags` and `question`."""
    return sorted({hash_term(term) for term in tokenize_text(" ".join([text, *tags, question or ""]))})
