"""Stores token counts. A call that is reported repeatedly counts once, with the maximum of each count."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from throughline.db.bulk import copy_rows
from throughline.db.session import Session
from throughline.ingest.buffers import TOKEN_FIELDS, ConversationBuffer
from throughline.privacy.sanitize import sanitize_unicode

_COLUMNS = {
    "conversation_id": "text",
    "id": "text",
    "key": "text",
    "shared": "bool",
    "model": "text",
    "at": "int8",
    "input_tokens": "int8",
    "cached_tokens": "int8",
    "cache_write_tokens": "int8",
    "output_tokens": "int8",
    "cache_write_1h_tokens": "int8",
    "service_tier": "text",
}
_UPDATE_TO_MAXIMUM = """
    UPDATE usage SET input_tokens = greatest(input_tokens, %(input_tokens)s),
        cached_tokens = greatest(cached_tokens, %(cached_tokens)s),
        cache_write_tokens = greatest(cache_write_tokens, %(cache_write_tokens)s),
        output_tokens = greatest(output_tokens, %(output_tokens)s),
        cache_write_1h_tokens = greatest(cache_write_1h_tokens, %(cache_write_1h_tokens)s),
        service_tier = coalesce(service_tier, %(service_tier)s)
    WHERE conversation_id = %(conversation_id)s AND id = %(id)s
"""


class _UsageRow(NamedTuple):
    conversation_id: str
    id: str
    key: str
    shared: bool
    model: str | None
    at: int | None
    input_tokens: int
    cached_tokens: int
    cache_write_tokens: int
    output_tokens: int
    cache_write_1h_tokens: int
    service_tier: str | None


def store_usage(db: Session, buffers: Sequence[ConversationBuffer]) -> None:
    """Insert the new usage rows of `buffers`, and update stored rows whose counts increased."""
    rows, updates = [], []
    for buffer in buffers:
        stored = _load_token_counts(db, buffer) if buffer.has_usage and buffer.usage else {}
        for row in _build_rows(buffer):
            if row.id not in stored:
                rows.append(row)
            elif _adds_information(row, stored[row.id]):
                updates.append(row._asdict())
    if updates:
        db.connection.cursor().executemany(_UPDATE_TO_MAXIMUM, updates)
    if rows:
        copy_rows(db, "usage", _COLUMNS, rows)


def _adds_information(row: _UsageRow, stored: Any) -> bool:
    has_new_tier = row.service_tier is not None and stored.service_tier is None
    return has_new_tier or any(getattr(row, name) > getattr(stored, name) for name in TOKEN_FIELDS)


def _load_token_counts(db: Session, buffer: ConversationBuffer) -> dict[str, Any]:
    rows = db.fetch_named(
        t"SELECT id, input_tokens, cached_tokens, cache_write_tokens, cache_write_1h_tokens, output_tokens,"
        t" service_tier FROM usage"
        t" WHERE conversation_id = {buffer.id} AND id = ANY (string_to_array({','.join(buffer.usage)}, ','))"
    )
    return {row.id: row for row in rows}


def _build_rows(buffer: ConversationBuffer) -> Iterator[_UsageRow]:
    for usage_id, call in buffer.usage.items():
        yield _UsageRow(
            buffer.id,
            usage_id,
            sanitize_unicode(call.key),
            call.shared,
            call.model and sanitize_unicode(call.model),
            buffer.validate_timestamp(call.at),
            call.input_tokens,
            call.cached_tokens,
            call.cache_write_tokens,
            call.output_tokens,
            min(call.cache_write_1h_tokens, call.cache_write_tokens),
            call.service_tier and sanitize_unicode(call.service_tier),
        )
