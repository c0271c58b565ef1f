"""Reads the sessions of engine version 3: `<workspace>/<id>/messages.jsonl`, with metadata in `session.json`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from msgspec import Struct, field
from msgspec.json import Decoder

from throughline_adapters.calls import format_as_text, parse_exit_code, tool_result
from throughline_adapters.contract import Bookmark, Conversation, Message, Record, Unknown, Unreadable
from throughline_adapters.documents import get_nested, load_document
from throughline_adapters.jsonl import Lines, opening_records
from throughline_adapters.kiro_cli.tool_calls import convert_call
from throughline_adapters.speech import user_messages
from throughline_adapters.times import parse_timestamp

FILE_NAME = "messages.jsonl"

_TYPES_WITHOUT_TEXT = frozenset(
    {
        *("session_start", "session_metadata", "session_event", "turn_start", "turn_end", "usage_summary"),
        *("pending_interaction", "interaction_resolved", "sub_agent_start", "sub_agent_complete"),
    }
)


class _Metadata(Struct, rename="camel"):
    title: str | None = None
    created_at: str | None = None
    created_reason: str | None = None
    workspace_paths: list[str] = []


class _Payload(Struct, gc=False, rename="camel"):
    type: str = ""
    content: Any = None
    operation_type: str | None = None
    tool_call_id: str | None = None
    tool_name: str | None = None
    args: Any = None
    success: bool | None = None
    meta: Any = field(default=None, name="_meta")


class _Row(Struct, gc=False):
    payload: _Payload
    id: str | None = None
    timestamp: str | float | None = None


_METADATA_DECODER = Decoder(_Metadata)
_ROW_DECODER = Decoder(_Row)


def has_format(path: Path) -> bool:
    """Return whether `path` is a session log of this version."""
    return any(row.id and row.payload.type in ("user", "turn_start") for row in opening_records(path, _ROW_DECODER))


def read_log(path: Path, metadata_path: Path, after: Bookmark | None) -> Iterator[Record]:
    """Yield the records of the log at `path` that follow `after`."""
    metadata = load_document(metadata_path, _METADATA_DECODER) if metadata_path.exists() else _Metadata()
    cwd = next(iter(metadata.workspace_paths), None)
    with Lines(path, _ROW_DECODER, after) as lines:
        yield Conversation(
            native_id=path.parent.name,
            cwd=cwd,
            title=metadata.title or None,
            started_at=parse_timestamp(metadata.created_at),
            whole=not lines.resumed,
        )
        for row in lines:
            if isinstance(row, Unreadable):
                yield row
                continue
            key = f"{row.payload.type}:{row.id or lines.number}"
            for record in _convert_payload(row.payload, key, cwd, is_subagent=metadata.created_reason == "subagent"):
                if isinstance(record, Message):
                    record.at = parse_timestamp(row.timestamp)
                yield record
        yield lines.bookmark(blank=not lines.resumed and not lines.number)


def _convert_payload(payload: _Payload, key: str, cwd: str | None, *, is_subagent: bool) -> Iterator[Message | Unknown]:
    text = format_as_text(payload.content).strip()
    if payload.type == "user":
        is_synthetic = get_nested(payload.meta, "kiro", "syntheticUserMessageReason")
        yield from user_messages(key, text, human=not is_synthetic and not is_subagent)
    elif payload.type == "assistant":
        if text:
            yield Message(key, "thinking" if payload.operation_type == "Reasoning" else "reply", text)
    elif payload.type == "tool_call":
        yield convert_call(key, payload.tool_name, payload.args, payload.tool_call_id, cwd)
    elif payload.type == "tool_result":
        exit_code = parse_exit_code(text.rpartition("\n")[2]) if text.startswith("Output:") else None
        yield tool_result(key, text, call_id=payload.tool_call_id, exit_code=exit_code, failed=payload.success is False)
    elif payload.type not in _TYPES_WITHOUT_TEXT:
        yield Unknown(payload.type)
