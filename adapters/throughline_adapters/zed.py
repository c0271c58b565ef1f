"""Zed's agent: one row per thread, holding a JSON document that is usually compressed."""

import io
import re
import sqlite3
from collections.abc import Iterator
from compression import zstd
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import Any

from msgspec import Raw, Struct
from msgspec.json import Decoder

from throughline_adapters.calls import format_as_text, to_absolute_path, tool_call, tool_result
from throughline_adapters.chat_completions import to_token_count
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
from throughline_adapters.decoding import DocumentTooLargeError, InvalidJSONError, decode_json
from throughline_adapters.documents import MAX_DOCUMENT_BYTES, decode_records
from throughline_adapters.files import find
from throughline_adapters.problems import classify_error
from throughline_adapters.speech import user_messages
from throughline_adapters.sqlite import (
    Row,
    attach_wal_companions,
    open_read_only,
    read_changed_chats,
    read_data_column,
    recognise_database,
    select_rows,
)
from throughline_adapters.times import parse_timestamp

_COLUMNS = "id summary updated_at created_at data_type parent_id folder_paths folder_paths_order"
_NON_TEXT_TAGS = {"Image", "RedactedThinking"}
# A command that exits with 0 is reported by its output alone.
_SUCCESS_PREFIXES = ("```", "Command executed successfully")
_FAILURE_EXIT_CODE = re.compile(r'Command ".*?" failed with exit code (-?\d{1,10})', re.S)
_READ_BLOCK_BYTES = 1 << 20


class _Git(Struct):
    remote_url: str | None = None
    current_branch: str | None = None


class _Worktree(Struct):
    worktree_path: str | None = None
    git_state: _Git | None = None


class _Snapshot(Struct):
    worktree_snapshots: tuple[_Worktree, ...] = ()
    timestamp: str | None = None


class _Tokens(Struct):
    input_tokens: Any = 0
    cache_read_input_tokens: Any = 0
    cache_creation_input_tokens: Any = 0
    output_tokens: Any = 0


class _Model(Struct):
    model: str | None = None


class _Thread(Struct):
    messages: list[Raw]
    model: _Model | None = None
    initial_project_snapshot: _Snapshot | None = None
    subagent_context: dict[str, Any] | None = None
    cumulative_token_usage: _Tokens | None = None
    request_token_usage: dict[str, _Tokens] | list[_Tokens] | None = None


class _Result(Struct):
    tool_use_id: str | None = None
    tool_name: str | None = None
    is_error: bool = False
    content: Any = None


class _Body(Struct):
    id: str | None = None
    content: tuple[dict[str, Any], ...] = ()
    tool_results: dict[str, _Result] = {}


class _Segment(Struct):
    type: str = ""
    text: str = ""


class _Entry(Struct, rename={"user": "User", "agent": "Agent", "compaction": "Compaction"}):
    user: _Body | None = None
    agent: _Body | None = None
    compaction: dict[str, Any] | None = None
    # The fields of documents before version 0.3.0.
    role: str | None = None
    text: str = ""
    segments: tuple[_Segment, ...] = ()
    context: str | None = None
    is_hidden: bool = False
    tool_uses: tuple[dict[str, Any], ...] = ()
    tool_results: tuple[_Result, ...] = ()


_THREAD_DECODER = Decoder(_Thread)
_ENTRY_DECODER: Decoder[_Entry | str] = Decoder(_Entry | str)


class Zed:
    """Adapter for Zed agent threads."""

    tool = "zed"
    version = 2

    def roots(self, machine: Machine) -> list[Path]:
        if machine.platform == "darwin":
            return [machine.app_config / "Zed" / "threads"]
        flatpak = machine.folder("FLATPAK_XDG_DATA_HOME", machine.home / ".var/app/dev.zed.Zed/data")
        return [data / "zed" / "threads" for data in dict.fromkeys((machine.xdg_data, flatpak))]

    def discover(self, machine: Machine) -> Iterator[Source | Unreadable]:
        for root in self.roots(machine):
            yield from attach_wal_companions(find(root, "threads.db", depth=0))

    def recognise(self, path: Path) -> Source | None:
        return recognise_database(path, threads="summary data_type data")

    def read(self, source: Source, after: Bookmark | None) -> Iterator[Record]:
        with open_read_only(source.path, ("threads",)) as db:
            threads = {row["id"]: row for row in select_rows(db, "threads", _COLUMNS)}
            yield from read_changed_chats(threads, after, partial(_read_thread, db, source.path, threads))


def _read_thread(db: sqlite3.Connection, path: Path, threads: dict[str, Row], thread_id: str) -> Iterator[Record]:
    row = threads[thread_id]
    data = read_data_column(db, "threads", thread_id)
    try:
        thread = decode_json(
            _decompress_thread(data or b"") if row["data_type"] == "zstd" else data or b"", _THREAD_DECODER
        )
    except (InvalidJSONError, zstd.ZstdError, EOFError) as error:
        yield Unreadable(path, f"thread {thread_id}: {error}", classify_error(error))
        return
    if not thread.messages:
        return
    yield (conversation := _build_conversation(row, thread))
    # Only prompts have ids, and editing one truncates the thread, so keys count from the latest prompt.
    prompt_id, index = "", 0
    for entry in decode_records(thread.messages, _ENTRY_DECODER, path):
        index += 1
        if isinstance(entry, _Entry):
            if entry.user and entry.user.id:
                prompt_id, index = entry.user.id, 0
            yield from _convert_entry(f"{prompt_id}:{index}", entry, conversation)
        elif isinstance(entry, Unreadable):
            yield Unreadable(path, f"thread {thread_id}: {entry.reason}")
        elif entry != "Resume":
            yield Unknown("message/text")
    yield from _sum_usage(thread, parse_timestamp(row["updated_at"]))


def _decompress_thread(data: bytes) -> bytes:
    document = bytearray()
    with zstd.open(io.BytesIO(data)) as reader:
        while block := reader.read(_READ_BLOCK_BYTES):
            document += block
            if len(document) > MAX_DOCUMENT_BYTES:
                raise DocumentTooLargeError(f"larger than the limit of {MAX_DOCUMENT_BYTES >> 20} MB for one thread")
    return bytes(document)


def _build_conversation(row: Row, thread: _Thread) -> Conversation:
    snapshot = thread.initial_project_snapshot or _Snapshot()
    worktrees = {tree.worktree_path: tree.git_state for tree in snapshot.worktree_snapshots}
    directories = (row["folder_paths"] or "").splitlines()
    positions = str(row["folder_paths_order"] or "").split(",")
    cwd = dict(zip(positions, directories, strict=False)).get("0") or next(iter(directories or worktrees), None)
    git = worktrees.get(cwd) or _Git()
    parent = row["parent_id"] or (thread.subagent_context or {}).get("parent_thread_id")
    return Conversation(
        native_id=row["id"],
        cwd=cwd,
        remote=git.remote_url,
        branch=git.current_branch,
        title=row["summary"] or None,
        # On old rows, created_at is a copy of updated_at.
        started_at=parse_timestamp(snapshot.timestamp or row["created_at"] or row["updated_at"]),
        parent=parent,
        relation="subagent" if parent else None,
    )


def _convert_entry(key: str, entry: _Entry, conversation: Conversation) -> Iterator[Record]:
    human = not conversation.parent
    if entry.user:
        yield from _convert_user_body(key, entry.user, human)
    elif entry.agent:
        yield from _convert_agent_body(key, entry.agent, conversation.cwd)
    elif entry.compaction is not None:
        if text := format_as_text(entry.compaction.get("Summary")).strip():
            yield Message(key, "summary", text)
    elif entry.role:
        segments = entry.segments or (_Segment("text", entry.text),)
        items: list[dict[str, Any]] = []
        if entry.role == "assistant":
            items += [{"Thinking" if part.type == "thinking" else "Text": part.text} for part in segments]
        else:
            human = human and entry.role == "user" and not (entry.is_hidden or entry.tool_results)
            yield from user_messages(f"{key}:context", entry.context or "", human=False)
            yield from user_messages(key, "\n".join(part.text for part in segments), human=human)
        items += [{"ToolUse": use} for use in entry.tool_uses]
        results = {result.tool_use_id or "": result for result in entry.tool_results}
        yield from _convert_agent_body(key, _Body(None, tuple(items), results), conversation.cwd)
    else:
        yield Unknown("message/object")


def _convert_user_body(key: str, body: _Body, human: bool) -> Iterator[Record]:
    # Keep a mention inside a sentence in the prompt text; a trailing mention is only an attachment.
    prompt_text, mentions, attachments = "", "", []
    for item in body.content:
        for tag, value in item.items():
            if tag == "Text":
                if format_as_text(value).strip():
                    prompt_text, mentions = prompt_text + mentions + format_as_text(value), ""
            elif tag == "Mention":
                mentions += _format_mention(_get_field(value, "uri"))
                attachments.append(format_as_text(_get_field(value, "content")))
            elif tag not in _NON_TEXT_TAGS:
                yield Unknown(f"content/{tag}")
    yield from user_messages(key, prompt_text, human=human)
    yield from user_messages(f"{key}:context", "\n\n".join(attachments), human=False)


def _format_mention(uri: Any) -> str:
    target = next(iter(uri.values()), None) if isinstance(uri, dict) else uri
    name = _get_field(target, "name") or _get_field(target, "abs_path") or _get_field(target, "url") or ""
    return f"@{PureWindowsPath(str(name)).name}"


def _convert_agent_body(key: str, body: _Body, cwd: str | None) -> Iterator[Record]:
    shell_call_ids = set()
    for index, item in enumerate(body.content):
        for tag, value in item.items():
            if tag in ("Text", "Thinking"):
                if text := format_as_text(_get_field(value, "text") if isinstance(value, dict) else value).strip():
                    yield Message(f"{key}:{index}", "reply" if tag == "Text" else "thinking", text)
            elif tag == "ToolUse":
                name, arguments = str(_get_field(value, "name")), _get_field(value, "input")
                if isinstance(arguments, dict) and arguments.keys() == {"type", "value"}:
                    arguments = arguments["value"]
                call = tool_call(f"{key}:{index}", name, arguments, call_id=format_as_text(_get_field(value, "id")))
                call.files = tuple(_resolve_path(file, cwd) for file in call.files)
                if call.action == "run":
                    shell_call_ids.add(call.call_id)
                yield call
            elif tag not in _NON_TEXT_TAGS:
                yield Unknown(f"content/{tag}")
    for call_id, result in body.tool_results.items():
        parts = result.content if isinstance(result.content, list) else [result.content]
        text = "\n".join(part if isinstance(part, str) else format_as_text(_get_field(part, "Text")) for part in parts)
        exit_code = None
        if call_id in shell_call_ids and (failure := _FAILURE_EXIT_CODE.match(text)):
            exit_code = int(failure[1])
        elif call_id in shell_call_ids and text.startswith(_SUCCESS_PREFIXES) and not result.is_error:
            exit_code = 0
        tool, failed = result.tool_name, result.is_error
        yield tool_result(f"{key}:{call_id}", text, call_id=call_id, name=tool, exit_code=exit_code, failed=failed)


def _get_field(value: Any, name: str) -> Any:
    return value.get(name) if isinstance(value, dict) else None


def _resolve_path(file: str, cwd: str | None) -> str:
    """Return `file` as an absolute path. Zed's relative paths start with the project directory's name."""
    return to_absolute_path(file.removeprefix(f"{PureWindowsPath(cwd).name}/"), cwd) if cwd else file


def _sum_usage(thread: _Thread, at: float | None) -> Iterator[Usage]:
    requests = thread.request_token_usage or []
    counts = list(requests.values()) if isinstance(requests, dict) else requests
    if thread.cumulative_token_usage and thread.cumulative_token_usage != _Tokens():
        counts = [thread.cumulative_token_usage]
    if counts:
        yield Usage(
            "total",
            thread.model.model if thread.model else None,
            at,
            sum(to_token_count(tokens.input_tokens) for tokens in counts),
            sum(to_token_count(tokens.cache_read_input_tokens) for tokens in counts),
            sum(to_token_count(tokens.cache_creation_input_tokens) for tokens in counts),
            sum(to_token_count(tokens.output_tokens) for tokens in counts),
        )
