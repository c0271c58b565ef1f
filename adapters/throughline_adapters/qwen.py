"""Reads Qwen Code's transcripts: an append-only JSON Lines file for each session and each sub-agent."""

from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Raw, Struct

from throughline_adapters.calls import tool_call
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
from throughline_adapters.files import find
from throughline_adapters.gemini_parts import (
    Parts,
    convert_function_response,
    convert_parts,
    convert_user_parts,
    join_text_parts,
)
from throughline_adapters.jsonl import Lines, opening_records
from throughline_adapters.rewinds import Role, TurnTree, select_rewound
from throughline_adapters.times import parse_timestamp

_TURN_TYPES = ("user", "assistant", "tool_result")
_UUID_LENGTH = 36


class _Turn(Struct, gc=False):
    parts: Parts = None


class _SystemPayload(Struct, gc=False, rename="camel"):
    display_text: str | None = None
    custom_title: str | None = None
    compressed_history: list[_Turn] | None = None


class _Tokens(Struct, gc=False, rename="camel"):
    prompt_token_count: int | None = 0
    cached_content_token_count: int | None = 0
    candidates_token_count: int | None = 0
    total_token_count: int | None = 0


class _ResultDisplay(Struct, gc=False, rename="camel"):
    exit_code: Any = None


class _ToolCallResult(Struct, gc=False, rename="camel"):
    status: str | None = None
    result_display: _ResultDisplay | list[Raw] | str | None = None


class _ForkOrigin(Struct, gc=False, rename="camel"):
    session_id: str | None = None


class _Row(Struct, gc=False, rename="camel"):
    type: str = ""
    subtype: str | None = None
    uuid: str | None = None
    parent_uuid: str | None = None
    session_id: str | None = None
    timestamp: str | float | None = None
    cwd: str | None = None
    git_branch: str | None = None
    provenance: str | None = None
    is_sidechain: bool | None = None
    agent_id: str | None = None
    forked_from: _ForkOrigin | None = None
    model: str | None = None
    message: _Turn | None = None
    system_payload: _SystemPayload | None = None
    usage_metadata: _Tokens | None = None
    tool_call_result: _ToolCallResult | None = None


_ROW_DECODER = msgspec.json.Decoder(_Row, strict=False)


class Qwen:
    """The adapter for Qwen Code."""

    tool = "qwen"
    version = 2

    def roots(self, machine: Machine) -> list[Path]:
        home = machine.folder("QWEN_HOME", machine.home / ".qwen")
        return [machine.folder("QWEN_RUNTIME_DIR", home) / "projects"]

    def discover(self, machine: Machine) -> Iterator[Source | Unreadable]:
        for kind in ("chats", "subagents"):
            for directory in sorted(self.roots(machine)[0].glob(f"*/{kind}")):
                yield from find(directory, ".jsonl")

    def recognise(self, path: Path) -> Source | None:
        rows = opening_records(path, _ROW_DECODER)
        is_transcript = any(
            row.session_id and row.type in _TURN_TYPES and row.message and row.message.parts for row in rows
        )
        return Source(path) if is_transcript else None

    def read(self, source: Source, after: Bookmark | None) -> Iterator[Record]:
        with Lines(source.path, _ROW_DECODER, after) as lines:
            tree = TurnTree(lines.state.get("recent_ids", ()))
            has_problems = False
            for record in _read_rows(lines, tree):
                has_problems = has_problems or isinstance(record, Unreadable | Unknown)
                yield record
            if not lines.state:
                yield Bookmark(blank=not has_problems)
                return
            if lines.resumed and tree.has_unresolved_parent:
                with Lines(source.path, _ROW_DECODER) as reread:
                    deque(_read_rows(reread, tree := TurnTree()), maxlen=0)
            lines.state["recent_ids"] = tree.get_recent_ids()
            if rewound_lines := tree.get_rewound_lines():
                with Lines(source.path, _ROW_DECODER) as reread:
                    yield from select_rewound(_read_rows(reread, TurnTree()), reread, rewound_lines)
            yield lines.bookmark()


def _read_rows(lines: Lines[_Row], tree: TurnTree) -> Iterator[Record]:
    state = lines.state
    if state:
        yield Conversation(native_id=state["id"], cwd=state["cwd"], whole=False)
    for row in lines:
        if isinstance(row, Unreadable) or row.type not in (*_TURN_TYPES, "system"):
            yield row if isinstance(row, Unreadable) else Unknown(row.type)
            continue
        if not state and row.type != "system":
            header = _build_conversation(row, lines.path)
            state.update(id=header.native_id, cwd=header.cwd, copying=bool(row.forked_from))
            yield header
        if not state:
            continue
        title = row.system_payload.custom_title if row.system_payload else None
        # A fork begins where its copy of the parent ends.
        is_fork_start = state["copying"] and not row.forked_from
        if title or is_fork_start:
            started_at = parse_timestamp(row.timestamp) if is_fork_start else None
            state["copying"] = bool(row.forked_from)
            yield Conversation(native_id=state["id"], title=title, started_at=started_at, whole=not lines.resumed)
        if row.subtype == "chat_compression":
            tree.add_compaction()
        elif row.uuid:
            role: Role = "response" if row.type == "assistant" else "other"
            # A `rewind` row's parent is the last row that is kept.
            if row.subtype == "rewind" or (row.type == "user" and row.subtype is None):
                role = "prompt"
            tree.add_row(lines.number, row.uuid, row.parent_uuid, role)
        yield from _convert_row(row, row.uuid or f"line-{lines.number}")


def _build_conversation(row: _Row, path: Path) -> Conversation:
    header = Conversation(
        native_id=row.session_id or path.stem,
        cwd=row.cwd,
        branch=row.git_branch,
        started_at=parse_timestamp(row.timestamp),
    )
    if row.is_sidechain:
        header.native_id = f"agent-{row.agent_id}" if row.agent_id else path.stem
        header.parent, header.relation = row.session_id, "subagent"
    elif row.forked_from:
        header.parent, header.relation = row.forked_from.session_id, "fork"
    return header


def _convert_row(row: _Row, key: str) -> Iterator[Record]:
    at, payload, shared = parse_timestamp(row.timestamp), row.system_payload, len(key) >= _UUID_LENGTH
    parts = convert_parts(row.message.parts) if row.message else []
    if row.type == "user":
        # Rows with a subtype are notifications and scheduled prompts, except what is typed during a turn.
        is_user = row.provenance == "real_user" if row.provenance else row.subtype in (None, "mid_turn_user_message")
        typed_text = payload.display_text if payload else None
        # Before provenance was recorded, a hook's text was an unmarked second part.
        typed_text = typed_text or (parts[0].text if parts and not row.provenance else None)
        yield from convert_user_parts(
            key, list(parts), typed_text, at, human=is_user and not row.is_sidechain, shared=shared
        )
        return
    if payload and payload.compressed_history:
        if summary := join_text_parts(convert_parts(payload.compressed_history[0].parts)):
            yield Message(key, "summary", summary, at, shared)
        return
    if row.type == "assistant":
        if thinking := join_text_parts(parts, thought=True):
            yield Message(f"{key}:thinking", "thinking", thinking, at, shared)
        if reply := join_text_parts(parts):
            yield Message(key, "reply", reply, at, shared)
    outcome = row.tool_call_result or _ToolCallResult()
    for index, part in enumerate(parts):
        if call := part.function_call:
            name = call.name or "unknown"
            yield tool_call(f"{key}:{index}", name, call.args, call_id=call.id, at=at, cwd=row.cwd, shared=shared)
        elif response := part.function_response:
            failed = outcome.status in ("error", "cancelled")
            result = convert_function_response(f"{key}:{index}", response, at, failed=failed, shared=shared)
            if isinstance(display := outcome.result_display, _ResultDisplay) and isinstance(display.exit_code, int):
                result.exit_code, result.failed = display.exit_code, failed or display.exit_code != 0
            yield result
    if tokens := row.usage_metadata:
        prompt, cached = tokens.prompt_token_count or 0, tokens.cached_content_token_count or 0
        # Providers differ on whether the candidate count includes thoughts; the total always does.
        output = max(tokens.candidates_token_count or 0, (tokens.total_token_count or 0) - prompt if prompt else 0)
        yield Usage(key, row.model, at, max(0, prompt - cached), cached, 0, output, shared)
