"""Reads the conversations of engine version 1: one JSON document per row of `data.sqlite3`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.json import Decoder

from throughline_adapters.content_keys import OccurrenceCounter, compute_fingerprint
from throughline_adapters.contract import Bookmark, Conversation, Message, Record, Unknown, Unreadable
from throughline_adapters.decoding import InvalidJSONError, decode_json
from throughline_adapters.kiro_cli.tool_calls import convert_call, convert_result
from throughline_adapters.speech import user_messages
from throughline_adapters.sqlite import Row, list_columns, open_read_only, read_changed_chats, select_rows
from throughline_adapters.times import parse_timestamp

_TABLE = "conversations_v2"


class _ToolUse(Struct):
    id: str | None = None
    name: str | None = None
    args: Any = None


class _ToolResult(Struct):
    tool_use_id: str | None = None
    content: list[dict[str, Any]] = []
    status: str | None = None


class _UserContent(Struct):
    prompt: str | None = None
    tool_use_results: list[_ToolResult] = []


class _UserMessage(Struct):
    # The only key of this and of `_Turn.assistant` is the name of an enum variant.
    content: dict[str, _UserContent]
    timestamp: str | None = None


class _AssistantContent(Struct):
    content: str = ""
    tool_uses: list[_ToolUse] = []


class _Turn(Struct):
    user: _UserMessage
    assistant: dict[str, _AssistantContent]


class _Document(Struct):
    history: list[_Turn]


_DOCUMENT_DECODER = Decoder(_Document)


def read_database(path: Path, after: Bookmark | None) -> Iterator[Record]:
    """Yield the conversations in the database at `path` that changed since `after`."""
    with open_read_only(path, (_TABLE,)) as db:

        def read_conversation(conversation_id: str) -> Iterator[Record]:
            clause = "WHERE conversation_id = ? ORDER BY updated_at DESC LIMIT 1"
            for row in select_rows(db, _TABLE, "conversation_id key value created_at", clause, conversation_id):
                yield from _convert_row(row, path)

        stamps = {}
        if list_columns(db, _TABLE):
            rows = select_rows(db, _TABLE, "conversation_id updated_at", "ORDER BY updated_at")
            stamps = {row["conversation_id"]: row["updated_at"] for row in rows}
        yield from read_changed_chats(stamps, after, read_conversation)


def _convert_row(row: Row, path: Path) -> Iterator[Message | Conversation | Unknown | Unreadable]:
    try:
        document = decode_json(row["value"].encode(), _DOCUMENT_DECODER)
    except InvalidJSONError as error:
        yield Unreadable(path, f"conversation {row['conversation_id']}: {error}")
        return
    cwd = row["key"]
    yield Conversation(native_id=row["conversation_id"], cwd=cwd, started_at=parse_timestamp(row["created_at"]))
    counter = OccurrenceCounter()
    for turn in document.history:
        # Compaction removes turns, so an index is not a stable key.
        key = counter.next_key(compute_fingerprint(turn.user))
        for request in turn.user.content.values():
            for index, result in enumerate(request.tool_use_results):
                outputs = [part.get("Text", part.get("Json")) for part in result.content]
                yield convert_result(f"{key}:result:{index}", outputs, result.tool_use_id, result.status)
            yield from user_messages(key, request.prompt or "", parse_timestamp(turn.user.timestamp))
        for response in turn.assistant.values():
            if reply := response.content.strip():
                yield Message(f"{key}:reply", "reply", reply)
            for index, call in enumerate(response.tool_uses):
                yield convert_call(f"{key}:call:{index}", call.name, call.args, call.id, cwd)
