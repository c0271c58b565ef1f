"""Converts the `session_message` rows of opencode 2."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from msgspec import Struct, field
from msgspec.json import Decoder

from throughline_adapters.calls import format_as_text, tool_call, tool_result
from throughline_adapters.contract import Conversation, Message, Record, Unknown, Unreadable
from throughline_adapters.decoding import InvalidJSONError, decode_json
from throughline_adapters.documents import get_nested
from throughline_adapters.opencode_parts import Tokens, convert_tokens
from throughline_adapters.speech import user_messages
from throughline_adapters.sqlite import Row
from throughline_adapters.times import parse_timestamp

_BOOKKEEPING = {"idle", "agent-switched", "model-switched", "location-switched"}
_INJECTED_TYPES = {"synthetic", "system", "skill"}


class _Text(Struct):
    text: str | None = None


class _ToolState(Struct):
    status: str = ""
    input: Any = None
    content: list[_Text] | None = None
    output: Any = None
    error: Any = None
    metadata: Any = None


class _Block(Struct):
    type: str
    text: str | None = None
    id: str | None = None
    name: str = "unknown"
    state: _ToolState = field(default_factory=_ToolState)


class _Data(Struct):
    text: str | None = None
    summary: str | None = None
    content: list[_Block] = []
    model: Any = None
    tokens: Tokens | None = None
    # Only for a command that the user ran.
    command: str | None = None
    output: Any = None
    exit: Any = None


_DATA_DECODER = Decoder(_Data)


def convert_row(path: Path, row: Row, raw_data: bytes, about: Conversation) -> Iterator[Record]:
    """Convert one `session_message` row of the database at `path`."""
    key, kind, at = row["id"], row["type"], parse_timestamp(row["time_created"])
    if kind in _BOOKKEEPING:
        return
    try:
        data = decode_json(raw_data, _DATA_DECODER)
    except InvalidJSONError as error:
        yield Unreadable(path, f"message {key}: {error}")
        return
    if kind == "user" or kind in _INJECTED_TYPES:
        yield from user_messages(key, data.text or "", at, human=kind == "user" and about.relation != "subagent")
    elif kind == "assistant":
        for index, block in enumerate(data.content):
            yield from _convert_block(f"{key}:{index}", block, at, about.cwd)
    elif kind == "compaction":
        if summary := (data.summary or "").strip():
            yield Message(key, "summary", summary, at)
    elif kind == "shell":
        yield tool_call(key, "shell", {"command": data.command}, call_id=key, at=at)
        output = format_as_text(get_nested(data.output, "output") if isinstance(data.output, dict) else data.output)
        exit_code = data.exit if isinstance(data.exit, int) else None
        yield tool_result(f"{key}:result", output, call_id=key, at=at, name="shell", exit_code=exit_code)
    else:
        yield Unknown(f"session_message/{kind}")
    model = get_nested(data.model, "id")
    yield from convert_tokens(key, model if isinstance(model, str) else None, at, data.tokens)


def _convert_block(key: str, block: _Block, at: float | None, cwd: str | None) -> Iterator[Record]:
    if block.type in ("text", "reasoning"):
        if text := (block.text or "").strip():
            yield Message(key, "reply" if block.type == "text" else "thinking", text, at)
    elif block.type != "tool":
        yield Unknown(f"content/{block.type}")
    else:
        state = block.state
        yield tool_call(key, block.name, state.input, call_id=block.id, at=at, cwd=cwd)
        if state.status in ("completed", "error"):
            texts = [part.text for part in state.content or ()] or [format_as_text(state.output)]
            texts.append(format_as_text(get_nested(state.error, "message") or state.error))
            exit_code = get_nested(state.metadata, "exit")
            yield tool_result(
                f"{key}:result",
                "\n".join(filter(None, texts)),
                call_id=block.id,
                at=at,
                name=block.name,
                exit_code=exit_code if isinstance(exit_code, int) else None,
                failed=state.status == "error",
            )
