"""Parses Codex's tool calls, which a rollout may record twice: as response items and as events."""

import re
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Struct

from throughline_adapters.calls import (
    format_as_text,
    format_diff,
    list_patched_files,
    parse_exit_code,
    to_absolute_path,
    tool_call,
    tool_result,
)
from throughline_adapters.codex.schemas import Payload, join_text_parts
from throughline_adapters.contract import Message
from throughline_adapters.decoding import InvalidJSONError, decode_json

_HEADER_PREFIXES = ("Chunk ID: ", "Exit code: ", "Wall time", "Command: ")
_HEADER = re.compile(
    r"Wall time.*\n(?:Process (?:exited with code (-?\d{1,10})|running with session ID (\d+))\n)?"
    r"(?:[A-Z].*: \d+\n)*Output:\n?"
)
_DENIED = re.compile(r"failed in sandbox.{0,200}?exit code: (\d{1,10})")
_PATCH = re.compile(r"(?:cd \S+ && )?apply_?patch\b[^*]{0,40}\*\*\* Begin Patch")
_SCRIPTED_TOOL = re.compile(r"\btools\.(\w+)")
_TOOLS_WITH_EVENTS = ("exec_command", "shell", "write_stdin", "apply_patch", "mcp__")
_FAILURE_PREFIXES = (
    "apply_patch verification failed",
    "error: ",
    "execution error",
    "failed ",
    "aborted",
    "Script failed",
)
_ANSWERED, _SCRIPT = "(answered)", "(script)"


class _OutputEnvelope(Struct):
    output: str
    metadata: dict[str, Any]


_ENVELOPE_DECODER = msgspec.json.Decoder(_OutputEnvelope)
_ARGUMENTS_DECODER = msgspec.json.Decoder(dict[str, Any])


class ToolCallTracker(Struct):
    """Matches tool calls to their results. It is persisted in the bookmark."""

    cwd: str | None = None
    has_items: bool = False
    waiting: dict[str, str] = {}  # call id: tool
    running: dict[str, str] = {}  # terminal session: the call that started it
    polls: dict[str, str] = {}  # call id: the terminal session that it polls

    def parse_call(self, payload: Payload, call_id: str, at: float | None) -> list[Message]:
        """Convert a call's response item to a `tool_call` message, unless events will report it."""
        name = payload.name or payload.type.removesuffix("_call")
        if payload.namespace and payload.namespace.startswith("mcp__"):
            name = f"{payload.namespace.rstrip('_')}__{name.lstrip('_')}"
        arguments = payload.arguments or payload.input or payload.action
        if payload.type == "function_call" and isinstance(arguments, str):
            with suppress(InvalidJSONError):
                arguments = decode_json(arguments.encode(), _ARGUMENTS_DECODER)
        elif name == "exec" and self.has_items and _is_covered_by_events(str(arguments)):
            self.waiting[call_id] = _SCRIPT
            return []
        cwd = self.cwd
        if isinstance(arguments, dict):
            if isinstance(workdir := arguments.get("workdir"), str):
                cwd = to_absolute_path(workdir, cwd)
            if name == "write_stdin":
                self.polls[call_id] = str(arguments.get("session_id"))
        if payload.type not in ("web_search_call", "tool_search_call"):
            self.waiting[call_id] = name
        call = tool_call(call_id, name, arguments, call_id=call_id, at=at, cwd=cwd)
        if call.action == "run" and (patch := _PATCH.match(call.text)):
            argv = arguments.get("command") if isinstance(arguments, dict) else None
            call.text = str(argv[-1]) if isinstance(argv, list) else call.text[patch.start() :]
            call.action, call.files = "edit", list_patched_files(call.text, cwd)
        return [call]

    def parse_output(self, payload: Payload, call_id: str, at: float | None) -> list[Message]:
        """Convert a call's output to a `tool_result` message, unless an event already reported it."""
        name, polled_session = self.waiting.pop(call_id, None), self.polls.pop(call_id, None)
        if name == _ANSWERED:
            return []
        text = join_text_parts(payload.output)
        if name == _SCRIPT and text.startswith(("Script completed", "Script running")):
            return []
        text, exit_code, session = _unwrap_output(text)
        key = f"{call_id}:result"
        if polled_session is None and session:
            self.running[session] = call_id
        elif polled_session is not None and exit_code is not None:
            # A long-running command exits during a later poll, unless an event already reported its exit.
            if original_call_id := self.running.pop(polled_session, None):
                call_id, name = original_call_id, "exec_command"
            else:
                exit_code = None
        failed = exit_code is None and text.startswith(_FAILURE_PREFIXES)
        name = "exec" if name == _SCRIPT else name
        return [tool_result(key, text, call_id=call_id, at=at, name=name, exit_code=exit_code, failed=failed)]

    def parse_event(self, item: Payload, call_id: str, at: float | None) -> list[Message]:
        """Convert the event of a finished command, patch or MCP call. A script's calls have no other record."""
        if item.command is not None:
            call = tool_call(call_id, "exec_command", {"command": item.command}, call_id=call_id, at=at)
        elif isinstance(item.changes, dict):
            changes = "\n".join(f"*** {path}\n{_format_change(change)}" for path, change in item.changes.items())
            files = tuple(to_absolute_path(path, self.cwd) for path in item.changes)
            call = Message(call_id, "tool_call", changes, at, False, "apply_patch", call_id, "edit", files)
        else:
            call = tool_call(call_id, f"mcp__{item.server}__{item.tool}", item.arguments, call_id=call_id, at=at)
        text = item.aggregated_output or (item.stdout or "") + (item.stderr or "")
        result = tool_result(
            f"{call_id}:result",
            text or join_text_parts(item.result) or format_as_text(item.error),
            call_id=call_id,
            at=at,
            name=call.tool_name,
            exit_code=item.exit_code,
            failed=item.status in ("failed", "declined"),
        )
        if call_id in self.waiting:
            self.waiting[call_id] = _ANSWERED
            return [result]
        if call_id in self.running.values():
            self.running = {session: call for session, call in self.running.items() if call != call_id}
            return [result]
        return [call, result]


def _is_covered_by_events(script: str) -> bool:
    tools = _SCRIPTED_TOOL.findall(script)
    return bool(tools) and all(tool.startswith(_TOOLS_WITH_EVENTS) for tool in tools)


def _format_change(change: Any) -> str:
    if not isinstance(change, dict):
        return ""
    content = format_as_text(change.get("content"))
    whole_file = format_diff(content, "") if change.get("type") == "delete" else format_diff("", content)
    return format_as_text(change.get("unified_diff")) or whole_file


def _unwrap_output(text: str) -> tuple[str, int | None, str | None]:
    """Return the output, its exit code, and the terminal session id if the command is still running."""
    if text.startswith(_HEADER_PREFIXES) and (header := _HEADER.search(text)):
        exit_code = int(header[1]) if header[1] else parse_exit_code(text[:24]) if text[0] == "E" else None
        return text[header.end() :], exit_code, header[2]
    if text.startswith('{"output":'):
        with suppress(InvalidJSONError):
            envelope = decode_json(text.encode(), _ENVELOPE_DECODER)
            code = envelope.metadata.get("exit_code")
            return envelope.output, code if isinstance(code, int) else None, None
    denied = _DENIED.match(text)
    return text, int(denied[1]) if denied else None, None
