"""Stores adapters' records in bounded memory, within the caller's unscoped transaction."""

from collections.abc import Sequence

from msgspec.structs import astuple

from throughline.db.bulk import copy_rows
from throughline.db.session import UnscopedSession
from throughline.ingest.buffers import ROW_COLUMNS, ConversationBuffer, MessageRow, SourceContext
from throughline.ingest.filters import IdentityResolver, IngestFilter
from throughline.ingest.invalidation import expire_unsupported_memories
from throughline.ingest.precedence import apply_source_precedence, filter_corrections
from throughline.ingest.report import IngestReport
from throughline.ingest.rewrites import (
    find_replaced_turns,
    mark_present,
    mark_rewound,
    reconcile_rewritten_source,
    rewind_watermarks,
)
from throughline.ingest.tombstones import drop_forgotten
from throughline.ingest.usage import store_usage
from throughline.privacy.sanitize import sanitize_unicode
from throughline.projects.identity import identify_project
from throughline.search.indexing.passages import store_passages
from throughline_adapters.contract import Conversation, Message, Usage

_FLUSH_BYTES = 8 << 20
# Approximate memory use of a buffered message, excluding its text.
_ROW_OVERHEAD_BYTES = 400
_STORED_MESSAGES = """
    SELECT id, position, digest, octet_length(text) AS size, gone AND NOT rewound AS is_removed
    FROM messages
    WHERE conversation_id = %(id)s AND id = ANY (string_to_array(%(ids)s, ','))
    UNION ALL
    SELECT message_id, position, NULL, NULL, false FROM copies
    WHERE conversation_id = %(id)s AND message_id = ANY (string_to_array(%(ids)s, ','))
"""


class RecordWriter:
    """Buffers records and writes them in bulk.

    Call `begin_source` for each source, `add_record` for each of its records, and `finish` once.
    """

    def __init__(
        self, db: UnscopedSession, report: IngestReport, resolve_identity: IdentityResolver = identify_project
    ) -> None:
        self.filter = IngestFilter(db, report, resolve_identity)
        self._db = db
        self._report = report
        self._buffers: dict[str, ConversationBuffer] = {}
        self._unflushed: dict[str, ConversationBuffer] = {}
        self._current: ConversationBuffer | None = None
        self._changed_ids: set[str] = set()
        # Conversations in which stored messages were replaced or rewound.
        self._revised_ids: set[str] = set()
        self._buffered_bytes = 0

    def begin_source(self, source: SourceContext) -> None:
        """Attribute the following records to `source`."""
        self._source = source
        self._current = None

    def add_record(self, record: Conversation | Message | Usage) -> None:
        """Buffer `record`, and flush once the buffers exceed `_FLUSH_BYTES`."""
        buffer = self._current
        if isinstance(record, Conversation):
            self._select_buffer(record)
        elif buffer is None:
            raise ValueError("the adapter yielded a message before its conversation")
        elif buffer.dropped:
            return
        elif isinstance(record, Message):
            if record.cwd and not self.filter.admit_directory(buffer, record.cwd):
                return
            self._buffered_bytes += buffer.add_message(record) + _ROW_OVERHEAD_BYTES
            if self._buffered_bytes > _FLUSH_BYTES:
                self._flush()
        else:
            buffer.add_usage(record)

    def get_conversation_id(self) -> str:
        """Return the id of the current conversation, or "" before the source's first one."""
        return self._current.id if self._current else ""

    def finish(self) -> None:
        """Flush all buffers, and update their conversations' positions and totals."""
        self._flush()
        self._finalize_conversations(list(self._buffers.values()))

    def _select_buffer(self, header: Conversation) -> None:
        tool = sanitize_unicode(header.tool or self._source.tool)
        conversation_id = self.filter.get_conversation_id(tool, header.native_id, header.within)
        buffer = self._buffers.get(conversation_id)
        if buffer and buffer.source is not self._source:  # a second source contains the same conversation
            self._flush()
            self._finalize_conversations([buffer])
            buffer = None
        if buffer:
            buffer.merge_header(header)
        else:
            buffer = self._buffers[conversation_id] = ConversationBuffer(conversation_id, tool, header, self._source)
            self._source.is_full_read |= header.whole
        self._current = self._unflushed[conversation_id] = buffer

    def _flush(self) -> None:
        pending = list(self._unflushed.values())
        if not pending:
            return
        buffers = apply_source_precedence(self._db, self.filter.filter_buffers(pending))
        drop_forgotten(self._db, buffers)
        store_usage(self._db, buffers)
        self.filter.store_message_projects(buffers)
        rows = [row for buffer in buffers for row in self._prepare_rows(buffer)]
        if rows:
            copy_rows(self._db, "messages", ROW_COLUMNS, map(astuple, rows))
            store_passages(self._db, rows)
        for buffer in pending:
            buffer.rows, buffer.usage, buffer.directories = {}, {}, {}
        self._unflushed = {self._current.id: self._current} if self._current else {}
        self._buffered_bytes = 0

    def _prepare_rows(self, buffer: ConversationBuffer) -> list[MessageRow]:
        """Assign positions, and return the rows to insert. New rows append; changed rows keep their position."""
        buffer.fill_missing_timestamps()
        if buffer.first_new_position is None:
            buffer.first_new_position = buffer.next_position
        existing = {}
        if buffer.next_position and buffer.rows:
            stored_rows = self._db.fetch_named(_STORED_MESSAGES, {"id": buffer.id, "ids": ",".join(buffer.rows)})
            existing = {stored.id: stored for stored in stored_rows}
        # A source that was read half rewritten is completed by appends, so no full read follows.
        returned_ids = [id_ for id_, stored in existing.items() if stored.is_removed and not buffer.rows[id_].gone]
        if returned_ids and buffer.is_same_source:
            mark_present(self._db, buffer.id, returned_ids)
        added, changed = [], []
        for row in buffer.rows.values():
            if row.id not in existing:
                row.position = buffer.next_position
                buffer.next_position += 1
                added.append(row)
            elif existing[row.id].digest not in (None, row.digest):
                row.position = existing[row.id].position
                changed.append(row)
        if changed and buffer.next_position == buffer.first_new_position:
            changed = filter_corrections(buffer, changed, {row.id: existing[row.id].size for row in changed})
        if changed:
            positions = [row.position for row in changed]
            self._db.execute(
                "DELETE FROM messages WHERE conversation_id = %s AND position = ANY (%s)",
                [buffer.id, positions],
            )
            rewind_watermarks(self._db, buffer.id, min(positions))
            self._revised_ids.add(buffer.id)
        if added or changed:
            self._changed_ids.add(buffer.id)
        self._report.messages_added += len(added)
        self._report.messages_changed += len(changed)
        return added + changed

    def _finalize_conversations(self, buffers: Sequence[ConversationBuffer]) -> None:
        buffers = [buffer for buffer in buffers if not buffer.dropped]
        changed = [buffer for buffer in buffers if buffer.id in self._changed_ids]
        self._db.execute(
            "UPDATE conversations c SET next_position = d.position, source_id = d.source_id, written_at = now()"
            " FROM unnest(%s::text[], %s::int[], %s::text[]) AS d (id, position, source_id) WHERE c.id = d.id",
            [
                [buffer.id for buffer in changed],
                [buffer.next_position for buffer in changed],
                [buffer.source.id for buffer in changed],
            ],
        )
        for buffer in buffers:
            if buffer.was_stored and buffer.header.whole and (buffer.is_same_source or buffer.id in self._changed_ids):
                if buffer.is_same_source and buffer.id in self._changed_ids and buffer.first_new_position:
                    buffer.rewound_ids.update(
                        find_replaced_turns(self._db, buffer.id, buffer.order, buffer.first_new_position)
                    )
                reconcile_rewritten_source(self._db, buffer.id, buffer.order)
            if buffer.rewound_ids and mark_rewound(self._db, buffer.id, buffer.rewound_ids):
                self._revised_ids.add(buffer.id)
        if revised := self._revised_ids & {buffer.id for buffer in buffers}:
            expire_unsupported_memories(self._db, list(revised))
            self._revised_ids -= revised
        self._db.execute("SELECT refresh_conversations(%s)", [[buffer.id for buffer in changed]])
        self._report.conversations_added += sum(
            not buffer.is_counted and buffer.next_position > 0 for buffer in changed
        )
        self._changed_ids -= {buffer.id for buffer in buffers}
