"""A session of `cursor-agent`: a database of blobs, whose root lists the messages in order."""

import re
import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.json import Decoder

from throughline_adapters.calls import classify_action, format_as_text, parse_exit_code, tool_call, tool_result
from throughline_adapters.content_keys import OccurrenceCounter
from throughline_adapters.contract import Bookmark, Conversation, Message, Record, Source, Unknown, Unreadable
from throughline_adapters.decoding import InvalidJSONError, decode_json
from throughline_adapters.documents import load_optional_document
from throughline_adapters.speech import unwrap_query, user_messages
from throughline_adapters.sqlite import open_read_only, recognise_database
from throughline_adapters.times import parse_timestamp

_WORKSPACE = re.compile(r"\s*<user_info>.*?^Workspace Path: ([^\r\n]+)", re.M | re.S)
_NON_TEXT_PARTS = {"image", "file", "redacted-reasoning"}
_SUMMARY_PREFIX = "[Previous conversation summary]"
_FIXED_WIDTHS = {1: 8, 5: 4}  # by protobuf wire type


class _Meta(Struct, rename="camel"):
    agent_id: str | None = None
    name: str | None = None
    created_at: float | str | None = None
    latest_root_blob_id: str | None = None
    cwd: str | None = None


class _Part(Struct, rename="camel"):
    type: str = ""
    text: str | None = None
    tool_call_id: str | None = None
    tool_name: str = "unknown"
    args: Any = None
    result: Any = None
    is_error: bool | None = None


class _Turn(Struct):
    role: str
    content: str | list[_Part] = ""

    @property
    def parts(self) -> list[_Part]:
        return [_Part("text", self.content)] if isinstance(self.content, str) else self.content


_META_DECODER = Decoder(_Meta)
_TURN_DECODER = Decoder(_Turn)


def recognise_cli_store(path: Path) -> Source | None:
    """Return a source if `path` is a Cursor CLI session database."""
    return recognise_database(path, blobs="id data", meta="key value")


def has_cli_chat(root: Path, chat_id: str) -> bool:
    """Return whether `root` contains a CLI database for `chat_id`."""
    return any((directory / chat_id / "store.db").is_file() for directory in (root, *root.glob("*")))


def split_user_text(key: str, text: str, *, human: bool = True) -> list[Message]:
    """Split `text` into the user's prompt, which Cursor wraps in <user_query>, and injected context."""
    text = text.strip()
    if text.startswith(_SUMMARY_PREFIX):
        return [Message(key, "summary", text.removeprefix(_SUMMARY_PREFIX).lstrip(": \n") or text)]
    if not human or "<user_query>" not in text:
        return user_messages(key, text, human=human and not text.startswith("<user_info>"))
    prompt, injected = unwrap_query(text)
    context = user_messages(f"{key}:injected", injected, human=False)
    return [*user_messages(key, prompt), *context]


def read_cli_store(path: Path) -> Iterator[Record]:
    """Yield the records of the session database at `path`."""
    with open_read_only(path, ("meta", "blobs")) as db:
        row = db.execute("SELECT CAST(value AS TEXT) FROM meta WHERE key = '0'").fetchone()
        meta = decode_json(bytes.fromhex(row[0]), _META_DECODER) if row else _Meta()
        message_ids = (
            list(_parse_message_ids(_fetch_blob(db, meta.latest_root_blob_id))) if meta.latest_root_blob_id else []
        )
        if message_ids:
            cwd = (
                load_optional_document(path.with_name("meta.json"), _META_DECODER) or meta
            ).cwd or _find_workspace_path(db, message_ids)
            yield Conversation(
                native_id=meta.agent_id or path.parent.name,
                cwd=cwd,
                title=None if meta.name == "New Agent" else meta.name,
                started_at=parse_timestamp(meta.created_at),
            )
            occurrences = OccurrenceCounter()
            for blob_id in message_ids:
                try:
                    yield from _convert_turn(
                        occurrences.next_key(blob_id[:16]), decode_json(_fetch_blob(db, blob_id), _TURN_DECODER), cwd
                    )
                except InvalidJSONError as error:
                    yield Unreadable(path, f"message {blob_id[:16]}: {error}")
    yield Bookmark(blank=not message_ids)


def _fetch_blob(db: sqlite3.Connection, blob_id: str) -> bytes:
    row = db.execute("SELECT CAST(data AS BLOB) FROM blobs WHERE id = ?", (blob_id,)).fetchone()
    if not row:
        raise InvalidJSONError("a blob that the session lists is missing from its database")
    return row[0] or b""


def _find_workspace_path(db: sqlite3.Connection, message_ids: list[str]) -> str | None:
    for blob_id in message_ids[:3]:
        try:
            parts = decode_json(_fetch_blob(db, blob_id), _TURN_DECODER).parts
        except InvalidJSONError:
            continue  # reported when the message is converted
        if parts and (match := _WORKSPACE.match(parts[0].text or "")):
            return match[1].strip()
    return None


def _parse_message_ids(root: bytes) -> Iterator[str]:
    """Yield the values of field 1 of the `root` protobuf message, whose schema is unpublished."""
    position = 0

    def read_varint() -> int:
        nonlocal position
        value = 0
        for index, byte in enumerate(root[position : position + 10]):
            value |= (byte & 0x7F) << (7 * index)
            if byte < 0x80:
                position += index + 1
                return value
        raise ValueError("the session's list of messages is damaged")

    while position < len(root):
        field_number, wire_type = divmod(read_varint(), 8)
        if wire_type == 0:
            read_varint()
            continue
        size = read_varint() if wire_type == 2 else _FIXED_WIDTHS.get(wire_type, len(root))
        if position + size > len(root):
            raise ValueError("the session's list of messages is damaged")
        if field_number == 1 and wire_type == 2:
            yield root[position : position + size].hex()
        position += size


def _convert_turn(turn_key: str, turn: _Turn, cwd: str | None) -> Iterator[Record]:
    if turn.role == "system":
        return
    for index, part in enumerate(turn.parts):
        key, name, call_id = f"{turn_key}:{index}", part.tool_name, part.tool_call_id
        if part.type == "text" and turn.role == "user":
            yield from split_user_text(key, part.text or "")
        elif part.type in ("text", "reasoning"):
            if text := (part.text or "").strip():
                yield Message(key, "reply" if part.type == "text" else "thinking", text)
        elif part.type == "tool-call":
            yield tool_call(key, name, part.args, call_id=call_id, cwd=cwd)
        elif part.type == "tool-result":
            text = format_as_text(part.result)
            exit_code = parse_exit_code(text) if classify_action(name) == "run" else None
            yield tool_result(key, text, call_id=call_id, name=name, exit_code=exit_code, failed=bool(part.is_error))
        elif part.type not in _NON_TEXT_PARTS:
            yield Unknown(f"part/{part.type}")
