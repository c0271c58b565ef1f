"""Reads Pi's sessions: an append-only JSON Lines file whose entries form a tree."""

import re
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from typing import Any

from msgspec import Struct, field
from msgspec.json import Decoder

from throughline_adapters.calls import classify_action, parse_exit_code, tool_call, tool_result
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
from throughline_adapters.entry_tree import find_abandoned_ids
from throughline_adapters.files import find
from throughline_adapters.jsonl import Lines, opening_records
from throughline_adapters.speech import user_messages
from throughline_adapters.times import parse_timestamp

_TYPES_WITHOUT_TEXT = frozenset(
    {"model_change", "thinking_level_change", "label", "custom", "context_edit", "session_info", "usage"}
)
# Pi prepends the content of each `@file` argument to the prompt.
_ATTACHMENTS = re.compile(r'(?:<file name="[^\n]*?">.*?</file>\n)*+', re.S)


class _Block(Struct, gc=False):
    type: str = ""
    text: str | None = None
    thinking: str | None = None
    id: str | None = None
    name: str | None = None
    arguments: Any = None


class _Tokens(Struct, gc=False, rename="camel"):
    input: int | None = 0
    output: int | None = 0
    cache_read: int | None = 0
    cache_write: int | None = 0
    cache_write_1h: int | None = field(default=0, name="cacheWrite1h")


class _Message(Struct, gc=False, rename="camel"):
    role: str = ""
    content: str | list[_Block] | None = None
    model: str | None = None
    response_model: str | None = None
    usage: _Tokens | None = None
    tool_call_id: str | None = None
    tool_name: str | None = None
    is_error: bool | None = None
    command: str | None = None
    output: str | None = None


class _Link(Struct, gc=False, rename="camel"):
    type: str = ""
    id: str | None = None
    parent_id: str | None = None


class _Entry(_Link, gc=False, rename="camel"):
    timestamp: str | float | None = None
    cwd: str | None = None
    parent_session: str | None = None
    message: _Message | None = None
    content: str | list[_Block] | None = None
    summary: str | None = None
    name: str | None = None
    model: str | None = None
    usage: _Tokens | None = None


_LINK_DECODER = Decoder(_Link)
_ENTRY_DECODER = Decoder(_Entry, strict=False)


class Pi:
    """The adapter for the Pi coding agent."""

    tool = "pi"
    version = 1

    def roots(self, machine: Machine) -> list[Path]:
        default = machine.folder("PI_CODING_AGENT_DIR", machine.home / ".pi" / "agent") / "sessions"
        return [machine.folder("PI_CODING_AGENT_SESSION_DIR", default)]

    def discover(self, machine: Machine) -> Iterator[Source | Unreadable]:
        return find(self.roots(machine)[0], ".jsonl", depth=1)

    def recognise(self, path: Path) -> Source | None:
        entries = opening_records(path, _ENTRY_DECODER, 1)
        is_session = any(entry.type == "session" and entry.id and entry.cwd and entry.timestamp for entry in entries)
        return Source(path) if is_session else None

    def read(self, source: Source, after: Bookmark | None) -> Iterator[Record]:
        leaf_id, is_linear, parent_ids = _scan_links(source.path, after)
        if after and not is_linear:
            # A branch switch changes which of the stored entries are abandoned.
            after = None
            leaf_id, _, parent_ids = _scan_links(source.path, None)
        abandoned_ids = set() if is_linear else find_abandoned_ids(parent_ids)
        with Lines(source.path, _ENTRY_DECODER, after) as lines:
            yield from _read_entries(lines, abandoned_ids)
            lines.state["leaf_id"] = leaf_id
            yield lines.bookmark()


def _scan_links(path: Path, after: Bookmark | None) -> tuple[str | None, bool, dict[str, str | None]]:
    """Return the leaf id, whether each entry after `after` extends its predecessor, and those entries' parents."""
    parent_ids: dict[str, str | None] = {}
    is_linear = True
    with Lines(path, _LINK_DECODER, after) as links:
        leaf_id = links.state.get("leaf_id")
        for link in links:
            if isinstance(link, _Link) and link.id and link.type != "session":
                is_linear = is_linear and link.parent_id == leaf_id
                parent_ids[link.id], leaf_id = link.parent_id, link.id
    return leaf_id, is_linear, parent_ids


def _read_entries(lines: Lines[_Entry], abandoned_ids: set[str]) -> Iterator[Record]:
    state = lines.state
    if "id" in state:
        yield Conversation(native_id=state["id"], cwd=state["cwd"], whole=False)
    for entry in lines:
        if isinstance(entry, Unreadable):
            yield entry
            continue
        if "id" not in state:
            header = _build_conversation(entry if entry.type == "session" else _Entry(), lines.path)
            state.update(id=header.native_id, cwd=header.cwd)
            yield header
        if entry.type == "session":
            continue
        if entry.type == "session_info" and entry.name:
            yield Conversation(native_id=state["id"], title=entry.name, whole=not lines.resumed)
        # An id has only 32 bits, and version 1 has none. Forks copy both the id and the timestamp.
        key = f"{entry.id or lines.number}@{entry.timestamp}"
        for record in _convert_entry(entry, key, state["cwd"]):
            if isinstance(record, Message | Usage):
                record.shared = bool(entry.id and entry.timestamp)
            if isinstance(record, Message):
                record.gone = entry.id in abandoned_ids
            yield record
        if entry.message and entry.message.model:
            state["model"] = entry.message.response_model or entry.message.model
        tokens = entry.message.usage if entry.message else entry.usage
        if tokens and (tokens.input or tokens.output or tokens.cache_read or tokens.cache_write):
            yield Usage(
                key,
                entry.model or state.get("model"),
                parse_timestamp(entry.timestamp),
                input_tokens=tokens.input or 0,
                cached_tokens=tokens.cache_read or 0,
                cache_write_tokens=tokens.cache_write or 0,
                cache_write_1h_tokens=tokens.cache_write_1h or 0,
                output_tokens=tokens.output or 0,
                shared=bool(entry.id and entry.timestamp),
            )


def _parse_session_id(path: str) -> str:
    """Return the id in a path that ends with `<timestamp>_<id>.jsonl`, with either separator."""
    return PureWindowsPath(path).stem.split("_", 1)[-1]


def _build_conversation(header: _Entry, path: Path) -> Conversation:
    conversation = Conversation(
        native_id=header.id or _parse_session_id(path.name),
        cwd=header.cwd,
        started_at=parse_timestamp(header.timestamp),
    )
    if header.parent_session:
        conversation.parent, conversation.relation = _parse_session_id(header.parent_session), "fork"
    return conversation


def _join_text(content: str | list[_Block] | None) -> str:
    return content if isinstance(content, str) else "\n".join(block.text for block in content or () if block.text)


def _convert_entry(entry: _Entry, key: str, cwd: str | None) -> Iterator[Message | Unknown]:
    at = parse_timestamp(entry.timestamp)
    if entry.type == "message" and entry.message:
        yield from _convert_message(entry.message, key, at, cwd)
    elif entry.type == "custom_message":
        yield from user_messages(key, _join_text(entry.content), at, human=False)
    elif entry.type in ("compaction", "branch_summary"):
        if summary := (entry.summary or "").strip():
            yield Message(key, "summary", summary, at)
    elif entry.type not in _TYPES_WITHOUT_TEXT:
        yield Unknown(entry.type)


def _convert_message(message: _Message, key: str, at: float | None, cwd: str | None) -> Iterator[Message | Unknown]:
    text = _join_text(message.content)
    match message.role:
        case "user":
            prompt_start = attachments.end() if (attachments := _ATTACHMENTS.match(text)) else 0
            yield from user_messages(f"{key}:files", text[:prompt_start], at, human=False)
            yield from user_messages(key, text[prompt_start:], at)
        case "assistant":
            blocks = message.content if isinstance(message.content, list) else [_Block("text", text)]
            for index, block in enumerate(blocks):
                if block.type == "toolCall":
                    name = block.name or "unknown"
                    yield tool_call(f"{key}:{index}", name, block.arguments, call_id=block.id, at=at, cwd=cwd)
                elif block.type not in ("text", "thinking"):
                    yield Unknown(f"block/{block.type}")
                elif block_text := (block.text or block.thinking or "").strip():
                    yield Message(f"{key}:{index}", "reply" if block.type == "text" else "thinking", block_text, at)
        case "toolResult":
            result = tool_result(key, text, call_id=message.tool_call_id, at=at, name=message.tool_name)
            result.failed = bool(message.is_error)
            if classify_action(message.tool_name or "") == "run":
                result.exit_code = parse_exit_code(text) if result.failed else 0
            yield result
        case "bashExecution":
            yield from user_messages(key, f"$ {message.command}\n{message.output or ''}", at, human=False)
        case "custom" | "hookMessage":
            yield from user_messages(key, text, at, human=False)
        case role if role != "system":
            yield Unknown(f"message/{role}")
