"""One entry of a Mistral Vibe 3 session: a message, a thought, or a tool call with its outcome."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.json import Decoder

from throughline_adapters.blocks import Content, extract_content_text
from throughline_adapters.calls import format_as_text, tool_call, tool_result
from throughline_adapters.contract import Message, Record, Unknown
from throughline_adapters.documents import load_optional_document
from throughline_adapters.speech import user_messages
from throughline_adapters.times import parse_timestamp

# Id prefix of a turn copied from another session.
IMPORTED_ID_PREFIX = "imported-"
_UNIQUE_ID_LENGTH = 32
_SAVED_OUTPUT = re.compile(r"<system>.{0,2000}?[/\\]tool-results[/\\]([\w.-]+?\.json)", re.DOTALL)
_OBJECT_DECODER = Decoder(dict[str, Any])


class Entry(Struct, rename="camel"):
    """One history entry of a session."""

    id: str
    type: str
    created_at: Any = None
    role: str | None = None
    source: str | None = None
    content: Content = None
    text: str | None = None
    outcome: dict[str, Any] | str | None = None
    detail: dict[str, Any] | None = None
    state: dict[str, Any] | None = None
    output: str | None = None


def convert_entry(entry: Entry, directory: Path, cwd: str | None, is_subagent: bool) -> Iterator[Record]:
    """Convert `entry` to messages. Long tool output is read from `directory`."""
    key, at, shared = entry.id, parse_timestamp(entry.created_at), len(entry.id) >= _UNIQUE_ID_LENGTH
    text = (entry.text or entry.output or extract_content_text(entry.content)).strip()
    if entry.type == "effect":
        detail = entry.detail or {}
        name = format_as_text(detail.get("toolName")) or "unknown"
        arguments = detail.get("input")
        if isinstance(arguments, dict) and isinstance(arguments.get("content"), list):
            arguments = {**arguments, "edits": arguments["content"]}
        yield tool_call(key, name, arguments, call_id=key, at=at, cwd=cwd, shared=shared)
        state = entry.state or {}
        if state.get("status") in ("completed", "failed", "cancelled", "skipped"):
            output, exit_code = _read_tool_output(state, directory)
            failed = state["status"] != "completed"
            yield tool_result(
                f"{key}:result",
                output,
                call_id=key,
                at=at,
                name=name,
                exit_code=exit_code,
                failed=failed,
                shared=shared,
            )
    elif entry.type == "reasoning" or (entry.type == "message" and entry.role == "assistant"):
        if text and not (isinstance(entry.outcome, dict) and entry.outcome.get("type") == "discarded"):
            yield Message(key, "thinking" if entry.type == "reasoning" else "reply", text, at, shared)
    elif entry.type in ("message", "agent_result"):
        is_user_input = entry.role == "user" and (entry.source != "harness" or key.startswith(IMPORTED_ID_PREFIX))
        yield from user_messages(key, text, at, shared=shared, human=is_user_input and not is_subagent)
    elif entry.type not in ("notice", "checkpoint", "callback"):
        yield Unknown(f"entry/{entry.type}")


def _read_tool_output(state: dict[str, Any], directory: Path) -> tuple[str, int | None]:
    output, error = state.get("output"), state.get("error")
    text = format_as_text(state.get("outputText") or state.get("reason"))
    text = text or format_as_text(error.get("message") if isinstance(error, dict) else error)
    result = output.get("structured_content") if isinstance(output, dict) else None
    if match := _SAVED_OUTPUT.match(text):
        result = load_optional_document(directory / "tool-results" / match[1], _OBJECT_DECODER)
    if not isinstance(result, dict):
        return text or (result if isinstance(result, str) else ""), None
    if isinstance(exit_code := result.get("returncode"), int):
        return "\n".join(format_as_text(result[name]) for name in ("stdout", "stderr") if result.get(name)), exit_code
    return result["content"] if isinstance(result.get("content"), str) else text or format_as_text(result), None
