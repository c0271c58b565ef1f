"""Buffers a conversation's sanitized, redacted messages until the writer stores them."""

import time
from dataclasses import dataclass, field

import msgspec
from xxhash import xxh3_64_intdigest

from throughline.db.bulk import to_postgres_timestamp
from throughline.db.ids import compute_public_id
from throughline.privacy.markers import strip_extraction
from throughline.privacy.sanitize import sanitize_bytes, sanitize_text, sanitize_unicode
from throughline.search.indexing.passages import MessageText
from throughline_adapters.contract import MESSAGE_LIMIT, Conversation, Message, Usage

# Timestamps before 1990, or more than a day in the future, come from a wrong clock.
_MIN_TIMESTAMP = 631_152_000
_MAX_CLOCK_SKEW_SECONDS = 86_400
_RETAINED_BYTES_PER_END = 1 << 20
_MAX_TITLE_LENGTH = 300
_MAX_EXIT_CODE = (1 << 63) - 1
TOKEN_FIELDS = ("input_tokens", "cached_tokens", "cache_write_tokens", "cache_write_1h_tokens", "output_tokens")
_encode_msgpack = msgspec.msgpack.Encoder().encode


class MessageRow(MessageText, gc=False):
    """A row of the `messages` table, ready for `COPY`."""

    id: str
    at_guessed: bool
    digest: int
    shared: bool
    key: str
    tool_name: str | None
    call_id: str | None
    action: str | None
    exit_code: int | None
    gone: bool
    rewound: bool
    origin: str


# Same order as the fields of `MessageRow`.
ROW_COLUMNS = {
    "conversation_id": "text",
    "position": "int4",
    "kind": "text",
    "at": "int8",
    "text": "bytea",
    "files": "text[]",
    "failed": "bool",
    "id": "text",
    "at_guessed": "bool",
    "digest": "int8",
    "shared": "bool",
    "key": "text",
    "tool_name": "text",
    "call_id": "text",
    "action": "text",
    "exit_code": "int8",
    "gone": "bool",
    "rewound": "bool",
    "origin": "text",
}


@dataclass
class SourceContext:
    """Identifies the source being read, and collects flags about the read."""

    id: str
    tool: str
    modified_at: float
    # Set during the read.
    is_truncated: bool = False
    is_full_read: bool = False


@dataclass
class ConversationBuffer:
    """Accumulates one conversation's header, message rows and usage between flushes."""

    id: str
    tool: str
    header: Conversation
    source: SourceContext
    rows: dict[str, MessageRow] = field(default_factory=dict)
    usage: dict[str, Usage] = field(default_factory=dict)
    # Maps every message id of a full read to its `gone` flag, in source order. It persists across flushes.
    order: dict[str, bool] = field(default_factory=dict)
    # The working directory of each of `rows` that was written after a `cd`, by message id.
    directories: dict[str, str] = field(default_factory=dict)
    rewound_ids: set[str] = field(default_factory=set)
    # Set by the writer.
    # The position of the first message that this read adds.
    first_new_position: int | None = None
    project_id: str | None = None
    has_row: bool = False
    dropped: bool = False
    was_stored: bool = False
    is_counted: bool = False
    has_usage: bool = False
    is_same_source: bool = True
    # Whether the stored messages came from another source, which the conversation's own tool wrote.
    has_other_native_source: bool = False
    awaits_first_prompt: bool = True
    next_position: int = 0
    latest_at: int | None = None
    max_timestamp: float = field(default_factory=lambda: time.time() + _MAX_CLOCK_SKEW_SECONDS)

    def merge_header(self, header: Conversation) -> None:
        """Update the buffered header with the non-None fields of `header`, except `whole`."""
        updates = {name: value for name, value in msgspec.structs.asdict(header).items() if value is not None}
        self.header = msgspec.structs.replace(self.header, **updates | {"whole": self.header.whole})

    @property
    def title(self) -> str | None:
        return " ".join(sanitize_text(self.header.title or "").split())[:_MAX_TITLE_LENGTH] or None

    def add_message(self, message: Message) -> int:
        """Sanitize and buffer `message`, and return the size of its text in bytes."""
        text = sanitize_bytes(message.text)
        if message.kind != "prompt":
            text = strip_extraction(text)
        if len(text) > MESSAGE_LIMIT:
            text = truncate_message_text(text)
            self.source.is_truncated = True
        if not message.call_id and (not text or text.isspace()):
            return 0
        at = self.validate_timestamp(message.at)
        files = [sanitize_text(path) for path in message.files] if message.files else None
        exit_code = message.exit_code if abs(message.exit_code or 0) <= _MAX_EXIT_CODE else None
        is_guessed = message.at_guessed or at is None
        digest_fields = (
            message.kind,
            None if is_guessed else at,
            files,
            message.failed,
            message.action,
            exit_code,
        )
        # The default origin adds nothing to the digest, so a re-read rewrites only rows whose origin changed.
        seed = _encode_msgpack(digest_fields if message.origin == "user" else (*digest_fields, message.origin))
        row = MessageRow(
            self.id,
            -1,
            message.kind,
            at or 0,
            text,
            files,
            message.failed,
            self._compute_record_id(message.key, message.shared),
            is_guessed,
            xxh3_64_intdigest(text, xxh3_64_intdigest(seed)) >> 1,
            message.shared,
            sanitize_unicode(message.key),
            message.tool_name and sanitize_unicode(message.tool_name),
            message.call_id and sanitize_unicode(message.call_id),
            message.action,
            exit_code,
            message.gone,
            message.gone and not message.pruned,
            message.origin,
        )
        self.rows[row.id] = row
        if row.rewound:
            self.rewound_ids.add(row.id)
        if message.cwd:
            self.directories[row.id] = message.cwd
        if self.header.whole:
            self.order[row.id] = message.gone
        return len(text)

    def add_usage(self, usage: Usage) -> None:
        """Buffer `usage`. A repeated key keeps the maximum of each token count."""
        existing = self.usage.setdefault(self._compute_record_id(usage.key, usage.shared), usage)
        if existing is not usage and existing != usage:
            existing.service_tier = existing.service_tier or usage.service_tier
            for name in TOKEN_FIELDS:
                setattr(existing, name, max(getattr(existing, name), getattr(usage, name)))

    def fill_missing_timestamps(self) -> None:
        """Give each undated row the latest preceding timestamp, else the conversation's start, else the mtime."""
        latest = self.latest_at
        for row in self.rows.values():
            if not row.at_guessed:
                latest = row.at if latest is None or row.at > latest else latest
                continue
            if row.at:  # guessed already, by the workspace that exported it
                continue
            if latest is None:
                first_recorded = next((other.at for other in self.rows.values() if not other.at_guessed), None)
                modified = to_postgres_timestamp(min(self.source.modified_at, time.time()))
                latest = self.validate_timestamp(self.header.started_at) or first_recorded or modified
            row.at = latest
        self.latest_at = latest

    def validate_timestamp(self, at: float | None) -> int | None:
        """Convert `at` to a Postgres timestamp, or return None if it is missing or out of range."""
        return to_postgres_timestamp(at) if at is not None and _MIN_TIMESTAMP < at < self.max_timestamp else None

    def _compute_record_id(self, key: str, shared: bool) -> str:
        return compute_public_id(self.tool, "" if shared else self.header.native_id + (self.header.within or ""), key)


def compute_conversation_id(tool: str, native_id: str, within: str | None = None) -> str:
    """Compute a conversation's public id from its tool, native id and optional namespace `within`."""
    return compute_public_id(tool, sanitize_unicode(native_id), *([sanitize_unicode(within)] if within else []))


def truncate_message_text(text: bytes) -> bytes:
    """Keep the head and tail of `text`, with a marker that gives the number of omitted bytes."""
    marker = f"\n[{len(text) - 2 * _RETAINED_BYTES_PER_END:,} bytes left out]\n".encode()
    return (text[:_RETAINED_BYTES_PER_END] + marker + text[-_RETAINED_BYTES_PER_END:]).decode(errors="ignore").encode()
