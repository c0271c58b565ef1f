"""Reads the sessions of engine version 2: `cli/<id>.jsonl`, with metadata in `<id>.json`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from msgspec import Struct, field
from msgspec.json import Decoder

from throughline_adapters.contract import Bookmark, Conversation, Message, Record, Unknown, Unreadable
from throughline_adapters.documents import get_nested, load_document
from throughline_adapters.jsonl import Lines, opening_records
from throughline_adapters.kiro_cli.tool_calls import convert_call, convert_result
from throughline_adapters.speech import user_messages
from throughline_adapters.times import parse_timestamp

_TURN_KINDS = ("Prompt", "AssistantMessage", "ToolResults")


class _Metadata(Struct):
    cwd: str | None = None
    title: str | None = None
    created_at: str | None = None
    parent_session_id: str | None = None
    session_created_reason: str | None = None


class _Block(Struct, gc=False):
    kind: str = ""
    data: Any = None


class _EntryData(Struct, gc=False):
    message_id: str | None = None
    content: list[_Block] = []
    meta: Any = None
    summary: str | None = None


class _Entry(Struct, gc=False):
    kind: str = ""
    data: _EntryData | None = field(default_factory=_EntryData)


_METADATA_DECODER = Decoder(_Metadata)
_ENTRY_DECODER = Decoder(_Entry)


def has_format(path: Path) -> bool:
    """Return whether `path` is a session log of this version."""
    entries = opening_records(path, _ENTRY_DECODER)
    return any(entry.kind in _TURN_KINDS and entry.data and entry.data.message_id for entry in entries)


def read_log(path: Path, metadata_path: Path, after: Bookmark | None) -> Iterator[Record]:
    """Yield the records of the log at `path` that follow `after`."""
    metadata = load_document(metadata_path, _METADATA_DECODER) if metadata_path.exists() else _Metadata()
    with Lines(path, _ENTRY_DECODER, after) as lines:
        header = Conversation(
            native_id=path.stem,
            cwd=metadata.cwd,
            title=metadata.title or None,
            started_at=parse_timestamp(metadata.created_at),
            whole=not lines.resumed,
        )
        # Interactive sessions also have the reason "subagent", so only a parent id identifies a sub-agent.
        if metadata.parent_session_id:
            header.parent = metadata.parent_session_id
            header.relation = "fork" if metadata.session_created_reason == "rewind" else "subagent"
        yield header
        for entry in lines:
            if isinstance(entry, Unreadable):
                yield entry
                continue
            data = entry.data or _EntryData()
            at = parse_timestamp(get_nested(data.meta, "timestamp"))
            for record in _convert_entry(entry.kind, data, data.message_id or f"line-{lines.number}", header):
                if isinstance(record, Message):
                    record.at, record.shared = at, bool(data.message_id)
                yield record
        yield lines.bookmark(blank=not lines.resumed and not lines.number)


def _convert_entry(kind: str, data: _EntryData, key: str, header: Conversation) -> Iterator[Message | Unknown]:
    if kind == "Compaction":
        if summary := (data.summary or "").strip():
            yield Message(key, "summary", summary)
    elif kind in _TURN_KINDS:
        for index, block in enumerate(data.content):
            yield from _convert_block(kind, block, f"{key}:{index}", header)
    elif kind != "Clear":
        yield Unknown(kind)


def _convert_block(entry_kind: str, block: _Block, key: str, header: Conversation) -> Iterator[Message | Unknown]:
    match block.kind, block.data:
        case "text", str(text) if entry_kind != "AssistantMessage":
            yield from user_messages(key, text, human=entry_kind == "Prompt" and header.relation != "subagent")
        case ("text", str(text)) | ("thinking", {"text": str(text)}):
            if text.strip():
                yield Message(key, "reply" if block.kind == "text" else "thinking", text.strip())
        case "toolUse", {"toolUseId": str(call_id)}:
            yield convert_call(key, block.data.get("name"), block.data.get("input"), call_id, header.cwd)
        case "toolResult", {"toolUseId": str(call_id), "content": list(parts)}:
            outputs = [get_nested(part, "data") for part in parts if get_nested(part, "kind") != "image"]
            yield convert_result(key, outputs, call_id, block.data.get("status"))
        case kind, _ if kind not in ("image", "thinking"):
            yield Unknown(f"block/{kind}")
