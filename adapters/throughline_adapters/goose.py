"""Goose: one SQLite database of sessions, and before version 1.10 a JSON Lines file for each."""

import sqlite3
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from msgspec import Struct, field
from msgspec.json import Decoder

from throughline_adapters.calls import format_as_text, parse_exit_code, tool_call, tool_result
from throughline_adapters.content_keys import OccurrenceCounter, compute_fingerprint
from throughline_adapters.contract import (
    Bookmark,
    Conversation,
    Machine,
    Message,
    Record,
    Source,
    Unknown,
    Unreadable,
    Usage,
)
from throughline_adapters.decoding import InvalidJSONError, decode_json, truncate_at_recursion_limit
from throughline_adapters.documents import has_keys, read_header
from throughline_adapters.files import find
from throughline_adapters.jsonl import Lines
from throughline_adapters.speech import user_messages
from throughline_adapters.sqlite import (
    Row,
    attach_wal_companions,
    is_database,
    list_columns,
    open_read_only,
    read_changed_chats,
    recognise_database,
    select_rows,
)
from throughline_adapters.times import parse_timestamp

_TOKEN_COLUMNS = ("input_tokens", "cache_read_tokens", "cache_write_tokens", "output_tokens")
_ID_FILTER = "WHERE id IN (SELECT value FROM json_each(?))"
_SESSION_COLUMNS = " ".join(
    ["id name description working_dir created_at updated_at session_type parent_session_id model_config_json"]
    + [f"accumulated_{name}" for name in _TOKEN_COLUMNS]
)
_MESSAGE_COLUMNS = "id role content_json created_timestamp metadata_json"
_NON_INTERACTIVE_TYPES = ("sub_agent", "scheduled", "hidden")
_IGNORED_BLOCK_TYPES = {
    "image", "redactedThinking", "toolConfirmationRequest", "actionRequired", "systemNotification",
    "contextLengthExceeded", "summarizationRequested", "conversationCompacted",
}  # fmt: skip


class _ToolPayload(Struct):
    status: str = ""
    value: Any = None
    error: Any = None


class _Block(Struct, rename="camel"):
    type: str = ""
    id: str | None = None
    text: str | None = None
    thinking: str | None = None
    tool_call: _ToolPayload = field(default_factory=_ToolPayload)
    tool_result: _ToolPayload = field(default_factory=_ToolPayload)


class _Visibility(Struct, rename="camel"):
    user_visible: bool = True
    agent_visible: bool = True


class _Line(Struct):
    """A turn, or the first line of an old file, which has no role."""

    role: str | None = None
    created: float | str | None = None
    content: list[_Block] = []
    metadata: _Visibility | None = None
    working_dir: str | None = None
    description: str | None = None
    accumulated_input_tokens: int | None = None
    accumulated_output_tokens: int | None = None


class _Model(Struct):
    model_name: str | None = None


_LINE_DECODER = Decoder(_Line)
_BLOCKS_DECODER = Decoder(list[_Block])
_VISIBILITY_DECODER = Decoder(_Visibility)
_MODEL_DECODER = Decoder(_Model)


class Goose:
    """Adapter for Goose sessions."""

    tool = "goose"
    version = 2

    def roots(self, machine: Machine) -> list[Path]:
        if machine.environ.get("GOOSE_PATH_ROOT"):
            return [machine.folder("GOOSE_PATH_ROOT", machine.home) / "data" / "sessions"]
        return [machine.xdg_data / "goose" / "sessions"]

    def discover(self, machine: Machine) -> Iterator[Source | Unreadable]:
        (root,) = self.roots(machine)
        yield from attach_wal_companions(find(root, "sessions.db", depth=0))
        yield from find(root, ".jsonl", depth=0)

    def recognise(self, path: Path) -> Source | None:
        if has_keys(read_header(path).lstrip().partition(b"\n")[0], "working_dir", "description", "message_count"):
            return Source(path)
        return recognise_database(path, sessions="working_dir", messages="content_json")

    def read(self, source: Source, after: Bookmark | None) -> Iterator[Record]:
        if not is_database(source):
            yield from _read_legacy_file(source.path)
            return
        with open_read_only(source.path, ("sessions", "messages", "usage_ledger")) as db:
            sessions = {row["id"]: row for row in select_rows(db, "sessions", _SESSION_COLUMNS)}
            for table in ("messages", "usage_ledger") if list_columns(db, "usage_ledger") else ("messages",):
                # Without an index, a lookup by session would read the whole table for each one.
                query = f"SELECT session_id, json_group_array(id) FROM {table} GROUP BY session_id"
                for session_id, ids in db.execute(query):
                    sessions.get(session_id, {})[table] = ids
            stamps = {session_id: session for session_id, session in sessions.items() if "messages" in session}
            yield from read_changed_chats(stamps, after, partial(_read_session, db, source.path, sessions))


def _read_session(db: sqlite3.Connection, path: Path, sessions: dict[str, Row], session_id: str) -> Iterator[Record]:
    session = sessions[session_id]
    cwd, parent = session["working_dir"] or None, session["parent_session_id"] or None
    human = session["session_type"] not in _NON_INTERACTIVE_TYPES
    yield Conversation(
        native_id=session_id,
        cwd=cwd,
        title=session["name"] or session["description"] or None,
        started_at=parse_timestamp(session["created_at"]),
        parent=parent,
        relation=None if not parent else "fork" if human else "subagent",
    )
    parser = _TurnParser(cwd, human)
    for row in select_rows(
        db, "messages", _MESSAGE_COLUMNS, f"{_ID_FILTER} ORDER BY created_timestamp, id", session["messages"]
    ):
        try:
            content = decode_json(str(row["content_json"]).encode(), _BLOCKS_DECODER)
            visibility = decode_json((row["metadata_json"] or "{}").encode(), _VISIBILITY_DECODER)
        except InvalidJSONError as error:
            yield Unreadable(path, f"message {row['id']}: {error}")
        else:
            yield from parser.read(_Line(row["role"], row["created_timestamp"], content, visibility))
    yield from _read_usage(db, session)


def _read_usage(db: sqlite3.Connection, session: Row) -> Iterator[Usage]:
    """Yield usage per ledger row, then the remainder of the session total, which predates the ledger."""

    def build_usage_record(key: str, model: str | None, at: object, counts: list[int]) -> Usage:
        prompt_tokens, cached, cache_writes, output = (max(0, count) for count in counts)
        return Usage(
            key, model, parse_timestamp(at), max(0, prompt_tokens - cached - cache_writes), cached, cache_writes, output
        )

    remainder = [session[f"accumulated_{name}"] or 0 for name in _TOKEN_COLUMNS]
    if calls := session.get("usage_ledger"):
        names = " ".join(("id", "model", "created_timestamp", *_TOKEN_COLUMNS))
        for call in select_rows(db, "usage_ledger", names, _ID_FILTER, calls):
            counts = [call[name] or 0 for name in _TOKEN_COLUMNS]
            remainder = [total - count for total, count in zip(remainder, counts, strict=True)]
            yield build_usage_record(f"call:{call['id']}", call["model"], call["created_timestamp"], counts)
    if max(remainder) > 0:
        model = None
        with suppress(InvalidJSONError):
            model = decode_json(str(session["model_config_json"]).encode(), _MODEL_DECODER).model_name
        yield build_usage_record("total", model, session["created_at"], remainder)


def _read_legacy_file(path: Path) -> Iterator[Record]:
    """Read a JSONL session from the start, since Goose rewrites its first line on every turn."""
    if _is_imported(path):
        yield Bookmark(blank=True)
        return
    header, parser = None, None
    with Lines(path, _LINE_DECODER) as lines:
        for line in lines:
            if isinstance(line, Unreadable):
                yield line
            elif line.role:
                if not parser:
                    header = header or _Line()
                    parser = _TurnParser(header.working_dir, True)
                    at, title = parse_timestamp(line.created), header.description or None
                    yield Conversation(native_id=path.stem, cwd=parser.cwd, title=title, started_at=at)
                    prompt_tokens, output = header.accumulated_input_tokens or 0, header.accumulated_output_tokens or 0
                    if prompt_tokens or output:
                        yield Usage("total", None, at, prompt_tokens, output_tokens=output)
                yield from parser.read(line)
            elif lines.number == 1:
                header = line
            else:
                yield Unknown("line without a role")
        yield lines.bookmark(blank=header is not None and not parser)


def _is_imported(path: Path) -> bool:
    database = path.with_name("sessions.db")
    with suppress(OSError, sqlite3.Error):
        if database.is_file():
            with open_read_only(database, ("messages",)) as db:
                return bool(db.execute("SELECT 1 FROM messages WHERE session_id = ?", (path.stem,)).fetchone())
    return False


class _TurnParser:
    def __init__(self, cwd: str | None, human: bool) -> None:
        self.cwd, self.human = cwd, human
        self.occurrences = OccurrenceCounter()
        self.shell_call_ids: set[str | None] = set()
        self.previous_visibility = _Visibility()

    def read(self, turn: _Line) -> Iterator[Record]:
        if turn.role not in ("user", "assistant"):
            yield Unknown(f"role/{turn.role}")
            return
        # Row ids change on compaction, and importing a legacy file generates new message ids.
        at, visibility = parse_timestamp(turn.created), turn.metadata or _Visibility()
        first_block = turn.content[0] if turn.content else _Block()
        turn_key = self.occurrences.next_key(compute_fingerprint(turn.role, at, first_block.type, first_block.id))
        # A summary replaces the preceding turns, which are hidden from the model.
        is_summary = not visibility.user_visible and not self.previous_visibility.agent_visible
        self.previous_visibility = visibility
        for index, block in enumerate(turn.content):
            key, text = f"{turn_key}:{index}", (block.text or block.thinking or "").strip()
            if block.type in ("toolRequest", "frontendToolRequest"):
                yield self._convert_call(key, block, at)
            elif block.type == "toolResponse":
                yield self._convert_result(key, block, at)
            elif block.type not in ("text", "thinking", "reasoning"):
                if block.type not in _IGNORED_BLOCK_TYPES:
                    yield Unknown(f"block/{block.type}")
            elif text and block.type != "text":
                yield Message(key, "thinking", text, at)
            elif text and is_summary:
                yield Message(key, "summary", text, at)
            elif turn.role == "user" or not visibility.user_visible:
                yield from user_messages(key, text, at, human=self.human and visibility.user_visible)
            elif text:
                yield Message(key, "reply", text, at)

    def _convert_call(self, key: str, block: _Block, at: float | None) -> Message:
        request = block.tool_call.value if isinstance(block.tool_call.value, dict) else {}
        name, arguments = str(request.get("name", "unknown")), request.get("arguments", block.tool_call.error)
        call = tool_call(key, name, arguments, call_id=block.id, at=at, cwd=self.cwd)
        if call.action == "run":
            self.shell_call_ids.add(block.id)
        return call

    def _convert_result(self, key: str, block: _Block, at: float | None) -> Message:
        result = block.tool_result
        value = result.value if isinstance(result.value, dict) else {"content": result.value}
        items = value.get("content")
        # The same text may appear twice: once for the model and once for the user.
        texts = dict.fromkeys(_extract_item_text(item) for item in items) if isinstance(items, list) else {}
        text = "\n".join(filter(None, texts)) or format_as_text(result.error)
        exit_code = None
        if block.id in self.shell_call_ids:
            details = value.get("structuredContent")
            exit_code = details.get("exit_code") if isinstance(details, dict) else None
            exit_code = exit_code if isinstance(exit_code, int) else parse_exit_code(text)
        failed = result.status == "error" or value.get("isError") is True
        return tool_result(key, text, call_id=block.id, at=at, exit_code=exit_code, failed=failed)


@truncate_at_recursion_limit
def _extract_item_text(item: Any) -> str:
    if not isinstance(item, dict):
        return ""
    return format_as_text(item.get("text")) or _extract_item_text(item.get("resource"))
