"""Normalizes the hook payloads of all tools. A field of the wrong type is treated as missing."""

import json
import os
import re
from dataclasses import dataclass
from typing import Any

from throughline.privacy.markers import strip_context
from throughline.privacy.sanitize import sanitize_unicode

# Longer strings, such as tool output, are truncated to their prefix and suffix.
_MAX_STRING_LENGTH = 8000
_MAX_EDITED_PATH_COUNT = 100
_EDITING_TOOL = re.compile(r"edit|write|replace|patch|create", re.IGNORECASE)
_PATCHED_FILE = re.compile(r"^\*\*\* (?:(?:Update|Add|Delete) File|Move to): ([^\r\n]{1,4096})", re.MULTILINE)
_EMPTY_WRAPPER = re.compile(r"<hook_context>\s*</hook_context>")


@dataclass(frozen=True)
class HookPayload:
    """The tool-independent fields of a hook payload."""

    session: str
    cwd: str
    transcript: str
    # Why a session starts: "startup", "resume", "clear" and so on.
    source: str
    # Whether the payload has a prompt field, even an empty one.
    is_turn: bool
    prompt: str
    command: str
    output: str
    edited: list[str]
    # Empty unless a sub-agent made the tool call.
    subagent_id: str


def parse_payload(tool: str, raw: dict[str, Any]) -> HookPayload:
    """Convert `tool`'s `raw` payload to a `HookPayload`."""
    cwd = _get_first_string(raw, "cwd", "workspace_roots.0")
    tool_input = _parse_tool_input(raw.get("tool_input") or raw.get("toolArgs"))
    is_edit = bool(_EDITING_TOOL.search(_get_first_string(raw, "tool_name", "toolName")))
    edited = _list_edited_paths(tool_input) if is_edit else []
    # Qwen also fires after each round of tool calls; only `submitted_prompt` identifies a user turn.
    prompt = (
        _get_first_string(raw, "submitted_prompt")
        if tool == "qwen"
        else _get_first_string(raw, "prompt", "extra.user_message")
    )
    return HookPayload(
        session=_get_first_string(raw, "session_id", "sessionId", "conversation_id"),
        cwd=cwd,
        transcript=_get_first_string(raw, "transcript_path", "transcriptPath"),
        source=_get_first_string(raw, "source"),
        is_turn="prompt" in raw or "extra" in raw,
        prompt=_EMPTY_WRAPPER.sub("", strip_context(prompt.encode()).decode()).strip(),
        command="" if is_edit else _get_first_string(tool_input, "command"),
        output=_get_first_string(
            raw,
            "error",
            "error_message",
            "tool_response",
            "tool_response.llmContent",
            "tool_response.stderr",
            "tool_response.stdout",
            "tool_response.output",
            "toolResult.textResultForLlm",
        ),
        edited=[os.path.normpath(os.path.join(cwd, path)) for path in edited],
        subagent_id=_get_first_string(raw, "agent_id"),
    )


def get_by_dotted_path(raw: object, path: str) -> object:
    """Return the value at the dotted `path` in `raw`, or None."""
    for key in path.split("."):
        if isinstance(raw, list):
            raw = {str(index): element for index, element in enumerate(raw)}
        raw = raw.get(key) if isinstance(raw, dict) else None
    return raw


def _parse_tool_input(tool_input: object) -> object:
    """Return a tool call's arguments. Copilot CLI may send them as a JSON string, and sends a patch as plain text."""
    if not isinstance(tool_input, str):
        return tool_input
    try:
        return json.loads(tool_input)
    except ValueError, RecursionError:
        return {"command": tool_input}


def _list_edited_paths(tool_input: object) -> list[str]:
    """Return the path argument in `tool_input`, or else the paths in its whole, untruncated patch."""
    if file_path := _get_first_string(tool_input, "file_path", "notebook_path", "path"):
        return [file_path]
    patch = get_by_dotted_path(tool_input, "command")
    paths = _PATCHED_FILE.findall(patch) if isinstance(patch, str) else []
    return list(map(sanitize_unicode, paths[:_MAX_EDITED_PATH_COUNT]))


def _get_first_string(raw: object, *paths: str) -> str:
    """Return the first non-empty string at any of `paths`, truncated and sanitized."""
    values = (get_by_dotted_path(raw, path) for path in paths)
    text = next((value for value in values if value and isinstance(value, str)), "")
    if len(text) > _MAX_STRING_LENGTH:
        text = f"{text[: _MAX_STRING_LENGTH // 2]}\n{text[-_MAX_STRING_LENGTH // 2 :]}"
    return sanitize_unicode(text)
