"""The read cache: what an agent's context window holds of each file, from `read_file` or the agent's own reads.

A context window ends at compaction, at /clear and at a sub-agent boundary, even if the connection stays open.
"""

import re
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from throughline.db.ids import compute_public_id
from throughline.db.session import Session
from throughline.db.workspace import Workspace
from throughline.ingest.service import run_ingest
from throughline.privacy.sanitize import sanitize_unicode

_MIN_TIMESTAMP = datetime.min.replace(tzinfo=UTC)
_NUMBERED_LINE = re.compile(r"^ *(\d+)(?:→|\t|\| ?|: ?|$)(.*)", re.MULTILINE)

_CONVERSATION = """
    SELECT id FROM conversations c WHERE ended_at > now() - interval '1 day'
      AND CASE WHEN %(call)s::text IS NULL THEN native_id = %(native)s
        ELSE EXISTS (SELECT FROM messages WHERE conversation_id = c.id AND call_id = %(call)s) END
    ORDER BY ended_at DESC LIMIT 1
"""
# If the conversation is unknown, any new or compacted conversation of the tool may be the reader's.
_CONTEXT_START = """
    SELECT max(greatest(started_at, (SELECT at FROM checkpoints WHERE conversation_id = c.id),
                        (SELECT max(at) FROM messages WHERE conversation_id = c.id AND kind = 'summary')))
    FROM conversations c
    WHERE c.id = %(id)s
       OR %(id)s::text IS NULL AND ended_at > now() - interval '1 day' AND tool = coalesce(%(tool)s, tool)
"""
_CALLS = "SELECT call_id FROM messages WHERE conversation_id = %s AND kind = 'tool_call' AND at >= %s AND NOT gone"
_NATIVE_READ = """
    SELECT r.text, r.at FROM messages m JOIN messages r USING (conversation_id, call_id)
    WHERE conversation_id = %s AND m.at >= %s AND m.action = 'read' AND m.files = ARRAY[%s] AND NOT m.gone
      AND r.kind = 'tool_result' AND r.position > m.position AND NOT r.failed
    ORDER BY m.position DESC, r.position LIMIT 1
"""


@dataclass(frozen=True)
class ReaderIdentity:
    """The identifiers that a client sends with a read. If it sends none, every read is a cache miss."""

    connection: str | None = None
    tool: str | None = None
    # Claude Code sends `call_id`; Codex sends the conversation's `native_id`.
    call_id: str | None = None
    native_id: str | None = None

    @property
    def key(self) -> str | None:
        """The cache key of the most specific identifier, or None."""
        name = self.call_id or self.native_id or self.connection
        return name and _compute_key(name)


@dataclass(frozen=True)
class CachedRead:
    """The last view of a file sent to a context window, and the last full text that the window received."""

    hash: str | None = None
    answer: str | None = None
    known_text: str | None = None
    # Whether a saving was counted for this text. Requesting the full text afterwards reverses it.
    credited: bool = False
    # The reader key of the `file_reads` row that this was loaded from.
    reader_key: str | None = None
    at: datetime = _MIN_TIMESTAMP


@dataclass(frozen=True)
class TokenSavings:
    """The tokens that `read_file` sent, compared with ordinary reads."""

    reads: int = 0
    plain_tokens: int = 0
    sent_tokens: int = 0
    # Can be negative: outlines and response framing cost tokens without replacing a read.
    saved_tokens: int = 0


def ingest_latest_turns(workspace: Workspace, db: Session, reader: ReaderIdentity) -> None:
    """Ingest the reader's latest turns, which may include a compaction or the start of a sub-agent."""
    ids = db.fetch_column(
        "SELECT source_id FROM conversations WHERE ended_at > now() - interval '1 day' AND tool = %s"
        " ORDER BY ended_at DESC LIMIT 20",
        [reader.tool],
    )
    with db.bypass_scope():
        sources = map(Path, db.fetch_column("SELECT path FROM sources WHERE id = ANY (%s)", [ids]))
    if paths := [path for path in sources if path.is_file()]:
        run_ingest(workspace, paths, reader.tool)


def load_cached_read(db: Session, reader: ReaderIdentity, real_path: Path, text: str) -> CachedRead:
    """Return what the reader's context window holds of `real_path`, whose current content is `text`."""
    params = {
        "call": reader.call_id and sanitize_unicode(reader.call_id),
        "native": sanitize_unicode(reader.native_id or ""),
    }
    has_conversation_hint = reader.call_id or reader.native_id
    conversation_id = db.fetch_value(_CONVERSATION, params) if has_conversation_hint else None
    if not reader.key or (has_conversation_hint and not conversation_id):
        return CachedRead()
    started_at = db.fetch_value(_CONTEXT_START, {"id": conversation_id, "tool": reader.tool}) or _MIN_TIMESTAMP
    call_ids = db.fetch_column(_CALLS, [conversation_id, started_at]) if reader.call_id else []
    with db.bypass_scope():
        rows = db.fetch_rows(
            CachedRead,
            "SELECT hash, answer, known_text, credited, reader_key, at FROM file_reads"
            " WHERE file_id = %s AND reader_key = ANY (%s) AND owner_id = current_owner() AND at > %s"
            " ORDER BY at DESC LIMIT 1",
            [_compute_key(str(real_path)), [reader.key, *map(_compute_key, filter(None, call_ids))], started_at],
        )
    cached = rows[0] if rows else CachedRead()
    if not conversation_id:
        return cached
    for read in db.fetch_named(_NATIVE_READ, [conversation_id, started_at, sanitize_unicode(str(real_path))]):
        if (read.at > cached.at or cached.known_text is None) and (known_text := _parse_native_read(read.text, text)):
            return CachedRead(known_text=known_text, reader_key=cached.reader_key)
    return cached


def record_read(
    db: Session,
    project_id: str,
    reader: ReaderIdentity,
    real_path: Path,
    cached_read: CachedRead,
    baseline_tokens: int,
    sent_tokens: int,
) -> None:
    """Add a read to the token totals and store `cached_read`, replacing the row of `cached_read.reader_key`."""
    with db.bypass_scope():
        db.execute(
            "INSERT INTO file_savings AS s (reads, plain_tokens, sent_tokens) VALUES (1, %s, %s)"
            " ON CONFLICT (owner_id) DO UPDATE SET reads = s.reads + 1,"
            " plain_tokens = s.plain_tokens + excluded.plain_tokens,"
            " sent_tokens = s.sent_tokens + excluded.sent_tokens",
            [baseline_tokens, sent_tokens],
        )
        # The upsert above locks the owner's row, which serializes that owner's reads.
        db.execute(
            "DELETE FROM file_reads WHERE owner_id = current_owner()"
            " AND (at < now() - interval '1 day' OR file_id = %s AND reader_key IN (%s, %s))",
            [_compute_key(str(real_path)), reader.key, cached_read.reader_key],
        )
        if reader.key:
            db.execute(
                "INSERT INTO file_reads (project_id, reader_key, file_id, hash, answer, known_text, credited)"
                " VALUES (%s, %s, %s, %s, %s, %s, %s)",
                [
                    project_id,
                    reader.key,
                    _compute_key(str(real_path)),
                    cached_read.hash,
                    cached_read.answer,
                    cached_read.known_text,
                    cached_read.credited,
                ],
            )


def compute_token_savings(db: Session) -> TokenSavings:
    """Return the caller's token totals over all reads."""
    with db.bypass_scope():
        rows = db.fetch_rows(
            TokenSavings,
            "SELECT reads, plain_tokens, sent_tokens, plain_tokens - sent_tokens AS saved_tokens"
            " FROM file_savings WHERE owner_id = current_owner()",
        )
    return rows[0] if rows else TokenSavings()


def _parse_native_read(result: str, current_text: str) -> str | None:
    """Return the file text in the `result` of an agent's own read, or None if the read may be partial."""
    if result.rstrip() == current_text.rstrip():
        return current_text
    lines = _NUMBERED_LINE.findall(result)
    if not lines or [number for number, _ in lines] != [str(number + 1) for number in range(len(lines))]:
        return None
    text = "\n".join(line.removesuffix("\r") for _, line in lines).rstrip()
    if text == current_text.rstrip():
        return current_text
    # A diff against a truncated read is still correct, because the remainder shows as added lines.
    return None if current_text.startswith(text) else text + "\n"


def _compute_key(name: str) -> str:
    return compute_public_id("ledger", name)
