"""The chats in the Cursor editor's `state.vscdb`: a row per chat, and a row per bubble of it."""

import sqlite3
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
import xxhash
from msgspec import Raw, Struct
from msgspec.json import Decoder

from throughline_adapters.calls import format_as_text, parse_exit_code, tool_call, tool_result
from throughline_adapters.chat_completions import to_token_count
from throughline_adapters.contract import (
    Bookmark,
    Conversation,
    Message,
    Record,
    Source,
    Unknown,
    Unreadable,
    Usage,
)
from throughline_adapters.decoding import InvalidJSONError, decode_json
from throughline_adapters.editors import read_workspace_directory, uri_to_path
from throughline_adapters.speech import user_messages
from throughline_adapters.sqlite import list_columns, open_read_only, read_changed_chats, recognise_database
from throughline_adapters.times import parse_timestamp

# `ItemTable` also holds the user's credentials, so only these keys are read.
_LEGACY_PANEL_KEY = "workbench.panel.aichat.view.aichat.chatdata"
_COMPOSER_LIST_KEY = "composer.composerData"
_PANE_KEY_PREFIX = "workbench.panel.composerChatViewPane"
_VIEW_KEY_PREFIX = "workbench.panel.aichat.view."
_TOOL_CAPABILITY = 15


class _Tool(Struct, rename="camel"):
    name: str | None = None
    tool_call_id: str | None = None
    raw_args: Any = None
    params: Any = None
    result: Any = None
    error: Any = None
    status: str | None = None


class _Bubble(Struct, rename="camel"):
    type: int | str | None = None
    bubble_id: str | None = None
    text: str | None = None
    raw_text: str | None = None
    created_at: str | float | None = None
    timing_info: dict[str, Any] | None = None
    thinking: dict[str, Any] | str | None = None
    tool_former_data: _Tool | None = None
    model_info: dict[str, Any] | None = None
    token_count: dict[str, Any] | None = None
    workspace_project_dir: str | None = None


class _Capability(Struct):
    type: Any = None
    data: dict[str, Any] | None = None


class _Chat(Struct, rename="camel"):
    name: str | None = None
    created_at: str | float | None = None
    model_config: dict[str, Any] | None = None
    workspace_identifier: dict[str, Any] | None = None
    subagent_info: dict[str, Any] | None = None
    full_conversation_headers_only: list[_Bubble] | None = None
    conversation: list[Raw] | None = None
    capabilities: list[_Capability] | None = None


class _Tab(Struct, rename="camel"):
    tab_id: str
    chat_title: str | None = None
    last_send_time: float | None = None
    bubbles: list[Raw] = []


class _Panel(Struct):
    tabs: list[_Tab] = []


_CHAT_DECODER = Decoder(_Chat)
_BUBBLE_DECODER = Decoder(_Bubble)
_PANEL_DECODER = Decoder(_Panel)
_ANY_DECODER = Decoder()


def recognise_editor_store(path: Path) -> Source | None:
    """Return a source if `path` is a Cursor editor database. Other editors also have an `ItemTable`."""
    if source := recognise_database(path, ItemTable="key value"):
        with suppress(OSError, sqlite3.Error), open_read_only(path, ("ItemTable",)) as db:
            return (
                source if list_columns(db, "cursorDiskKV") or _fetch_value(db, "ItemTable", _LEGACY_PANEL_KEY) else None
            )
    return recognise_database(path, cursorDiskKV="key value")


def has_editor_chat(user_directory: Path, chat: str) -> bool:
    """Return whether the editor database in `user_directory` has messages for `chat`."""
    path = user_directory / "globalStorage" / "state.vscdb"
    with suppress(OSError, sqlite3.Error):
        if path.is_file():
            with open_read_only(path, ("cursorDiskKV",)) as db:
                return bool(_get_bubble_stamp(db, chat)[0] and _fetch_value(db, "cursorDiskKV", f"composerData:{chat}"))
    return False


def read_editor_store(path: Path, after: Bookmark | None) -> Iterator[Record]:
    """Yield the records of each chat that changed since `after`."""
    with open_read_only(path, ("cursorDiskKV", "ItemTable")) as db:
        store = _Store(db, path)
        stamps = store.compute_stamps()
        try:
            if list_columns(db, "ItemTable") and (panel := _fetch_value(db, "ItemTable", _LEGACY_PANEL_KEY)):
                store.tabs = {tab.tab_id: tab for tab in decode_json(panel, _PANEL_DECODER).tabs}
        except InvalidJSONError as error:
            yield Unreadable(path, f"the old chat panel: {error}")
        stamps |= {chat: msgspec.json.encode(tab) for chat, tab in store.tabs.items()}
        yield from read_changed_chats(stamps, after, store.read_chat)


def _fetch_value(db: sqlite3.Connection, table: str, key: str) -> bytes:
    row = db.execute(f"SELECT CAST(value AS BLOB) FROM {table} WHERE key = ?", (key,)).fetchone()
    return (row and row[0]) or b""


def _scan_prefix(db: sqlite3.Connection, table: str, prefix: str) -> Iterator[tuple[str, bytes]]:
    """Yield the rows whose key starts with `prefix`, by index range, since the file can reach gigabytes."""
    query = f"SELECT key, CAST(value AS BLOB) FROM {table} WHERE key > ? AND key < ? AND value IS NOT NULL"
    for key, value in db.execute(query, (prefix, prefix + "\x7f")):
        yield key.removeprefix(prefix), value


def _get_bubble_stamp(db: sqlite3.Connection, chat: str) -> Any:
    """Return the chat's bubble count and rowid sum. Cursor updates by replacing rows, which changes rowids."""
    query = "SELECT count(*), total(rowid) FROM cursorDiskKV WHERE key > ? AND key < ?"
    return db.execute(query, (f"bubbleId:{chat}:", f"bubbleId:{chat};")).fetchone()


def _parse_embedded_json(value: Any) -> Any:
    """Decode `value` if it is a string holding a JSON object; otherwise return it unchanged."""
    if isinstance(value, str) and value.startswith("{"):
        with suppress(InvalidJSONError):
            return decode_json(value.encode(), _ANY_DECODER)
    return value


class _Store:
    def __init__(self, db: sqlite3.Connection, path: Path) -> None:
        self.db, self.path = db, path
        self.tabs: dict[str, _Tab] = {}

    def compute_stamps(self) -> dict[str, object]:
        if not list_columns(self.db, "cursorDiskKV"):
            return {}
        return {
            chat: (xxhash.xxh3_64_intdigest(value), _get_bubble_stamp(self.db, chat))
            for chat, value in _scan_prefix(self.db, "cursorDiskKV", "composerData:")
        }

    @cached_property
    def directories_by_chat(self) -> dict[str, str]:
        """The workspace directory of each chat id. Unreadable window databases are skipped."""
        directories_by_chat = {}
        for path in sorted(self.path.parent.parent.glob("workspaceStorage/*/state.vscdb")):
            if path.is_file() and (directory := read_workspace_directory(path.parent)):
                with suppress(OSError, sqlite3.Error, InvalidJSONError), open_read_only(path, ("ItemTable",)) as db:
                    directories_by_chat.update(dict.fromkeys(_list_window_chats(db), directory))
        return directories_by_chat

    def read_chat(self, chat: str) -> Iterator[Record]:
        if tab := self.tabs.get(chat):
            window = {"uri": read_workspace_directory(self.path.parent)}
            data = _Chat(tab.chat_title, tab.last_send_time, None, window, conversation=tab.bubbles)
        else:
            try:
                data = decode_json(_fetch_value(self.db, "cursorDiskKV", f"composerData:{chat}"), _CHAT_DECODER)
            except InvalidJSONError as error:
                yield Unreadable(self.path, f"chat {chat}: {error}")
                return
        items = list(self._load_bubbles(chat, data))
        yield from (item for item in items if isinstance(item, Unreadable))
        if not (bubbles := [item for item in items if isinstance(item, _Bubble)]):
            return
        cwd = (
            uri_to_path((data.workspace_identifier or {}).get("uri"))
            or next(filter(None, (bubble.workspace_project_dir for bubble in bubbles)), None)
            or self.directories_by_chat.get(chat)
        )
        parent = (data.subagent_info or {}).get("parentComposerId")
        conversation = Conversation(native_id=chat, cwd=cwd, title=data.name or None, parent=parent)
        conversation.started_at, conversation.relation = (
            parse_timestamp(data.created_at),
            "subagent" if parent else None,
        )
        yield conversation
        model, legacy_tools = (data.model_config or {}).get("modelName"), _parse_legacy_tools(data)
        for index, bubble in enumerate(bubbles):
            key = bubble.bubble_id or str(index)
            at = parse_timestamp(bubble.created_at) or parse_timestamp(
                (bubble.timing_info or {}).get("clientStartTime")
            )
            bubble.tool_former_data = bubble.tool_former_data or legacy_tools.get(key)
            yield from _convert_bubble(key, bubble, at, conversation)
            model = (bubble.model_info or {}).get("modelName") or model
            if any((tokens := bubble.token_count or {}).values()):
                yield Usage(
                    key,
                    model,
                    at,
                    to_token_count(tokens.get("inputTokens")),
                    0,
                    0,
                    to_token_count(tokens.get("outputTokens")),
                )

    def _load_bubbles(self, chat: str, data: _Chat) -> Iterator[_Bubble | Unreadable]:
        """Yield the chat's bubbles in order, skipping rows that an edit removed from its header list."""
        bubbles_by_id: dict[str, _Bubble] = {}
        inline = [("", bytes(raw)) for raw in data.conversation or ()]
        rows = () if chat in self.tabs else _scan_prefix(self.db, "cursorDiskKV", f"bubbleId:{chat}:")
        for records in (inline, rows):
            for index, (key, raw) in enumerate(records):
                try:
                    bubble = decode_json(raw, _BUBBLE_DECODER)
                    bubble.bubble_id = key or bubble.bubble_id or str(index)
                    bubbles_by_id[bubble.bubble_id] = bubble
                except InvalidJSONError as error:
                    yield Unreadable(self.path, f"chat {chat}, bubble {key or index}: {error}")
        if headers := data.full_conversation_headers_only:
            ordered_ids = dict.fromkeys(header.bubble_id or "" for header in headers)
            yield from (bubbles_by_id[key] for key in ordered_ids if key in bubbles_by_id)
        elif inline:
            yield from bubbles_by_id.values()
        else:
            yield from sorted(bubbles_by_id.values(), key=lambda bubble: parse_timestamp(bubble.created_at) or 0)


def _list_window_chats(db: sqlite3.Connection) -> Iterator[str]:
    composer_data = decode_json(_fetch_value(db, "ItemTable", _COMPOSER_LIST_KEY) or b"{}", Decoder(dict[str, Any]))
    for chat in composer_data.get("allComposers") or ():
        if isinstance(chat, dict):
            yield str(chat.get("composerId"))
    for _, pane in _scan_prefix(db, "ItemTable", _PANE_KEY_PREFIX):
        yield from (view.removeprefix(_VIEW_KEY_PREFIX) for view in decode_json(pane, Decoder(dict[str, Raw])))


def _parse_legacy_tools(data: _Chat) -> dict[str, _Tool]:
    for capability in data.capabilities or ():
        if capability.type == _TOOL_CAPABILITY and capability.data:
            with suppress(msgspec.ValidationError):
                return msgspec.convert(_parse_embedded_json(capability.data.get("bubbleDataMap")), dict[str, _Tool])
    return {}


def _convert_bubble(key: str, bubble: _Bubble, at: float | None, conversation: Conversation) -> Iterator[Record]:
    text = (bubble.text or bubble.raw_text or "").strip()
    if bubble.type in (1, "user"):
        yield from user_messages(key, text, at, human=not conversation.parent)
    elif bubble.type in (2, "ai"):
        thinking = bubble.thinking.get("text") if isinstance(bubble.thinking, dict) else bubble.thinking
        if thinking := format_as_text(thinking).strip():
            yield Message(f"{key}:thinking", "thinking", thinking, at)
        if text:
            yield Message(key, "reply", text, at)
        if (tool := bubble.tool_former_data) and tool.name:
            yield from _convert_tool(key, tool, tool.name, at, conversation.cwd)
    else:
        yield Unknown(f"bubble/{bubble.type}")


def _convert_tool(key: str, tool: _Tool, name: str, at: float | None, cwd: str | None) -> Iterator[Message]:
    call_id = tool.tool_call_id or key
    arguments = _parse_embedded_json(tool.raw_args) or _parse_embedded_json(tool.params)
    call = tool_call(f"{key}:call", name, arguments, call_id=call_id, at=at, cwd=cwd)
    yield call
    result, exit_code = _parse_embedded_json(tool.result) or _parse_embedded_json(tool.error), None
    if isinstance(result, dict):
        exit_code = result.get("exitCodeV2", result.get("exitCode"))
        result = result.get("output", result.get("contents", result))
    text = format_as_text(result)
    if not isinstance(exit_code, int):
        exit_code = parse_exit_code(text) if call.action == "run" else None
    failed = tool.status == "error"
    if text or failed or exit_code is not None:
        yield tool_result(f"{key}:result", text, call_id=call_id, at=at, name=name, exit_code=exit_code, failed=failed)
