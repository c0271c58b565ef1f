"""Parses turns in the format of OpenAI's chat completions API, which several agents store unchanged."""

from typing import Any

from msgspec import Struct

from throughline_adapters.blocks import Content, extract_content_text
from throughline_adapters.calls import tool_call, tool_result
from throughline_adapters.contract import Message, Unknown, Usage
from throughline_adapters.speech import user_messages


class Function(Struct, gc=False):
    """The name and arguments of a tool call."""

    name: str | None = None
    arguments: Any = None


class ToolCall(Struct, gc=False):
    """An element of a turn's `tool_calls`."""

    id: str | None = None
    function: Function | None = None


class Turn(Struct, kw_only=True, gc=False):
    """A chat message. Subclass it to add agent-specific fields."""

    role: str
    content: Content = None
    reasoning_content: Content = None
    tool_calls: list[ToolCall] | None = None
    tool_call_id: str | None = None
    name: str | None = None


def convert_turn(
    key: str,
    turn: Turn,
    at: float | None = None,
    *,
    cwd: str | None = None,
    shared: bool = False,
    human: bool = True,
) -> list[Message | Unknown]:
    """Convert `turn` to messages keyed `key`, `key:thinking`, `key:call:0`… The caller sets exit codes."""
    text = extract_content_text(turn.content)
    if turn.role in ("user", "system", "developer"):
        return [*user_messages(key, text, at, shared=shared, human=human and turn.role == "user")]
    if turn.role == "tool":
        return [tool_result(key, text, call_id=turn.tool_call_id, at=at, name=turn.name, shared=shared)]
    if turn.role != "assistant":
        return [Unknown(f"role/{turn.role}")]
    messages: list[Message | Unknown] = []
    if thinking := extract_content_text(turn.reasoning_content).strip():
        messages.append(Message(f"{key}:thinking", "thinking", thinking, at, shared))
    if text := text.strip():
        messages.append(Message(key, "reply", text, at, shared))
    for index, call in enumerate(turn.tool_calls or ()):
        function = call.function or Function()
        name, call_key = function.name or "unknown", f"{key}:call:{index}"
        messages.append(tool_call(call_key, name, function.arguments, call_id=call.id, at=at, cwd=cwd, shared=shared))
    return messages


def build_usage(
    key: str,
    model: str | None,
    at: float | None,
    *,
    prompt: object,
    output: object,
    cached: object = 0,
    written: object = 0,
    shared: bool = False,
) -> list[Usage]:
    """Build a call's `Usage` record, or none if its counts are zero.

    `prompt` is assumed to include `cached` and `written`, unless it is smaller than their sum.
    """
    prompt_tokens, output_tokens, cached_tokens, written_tokens = map(to_token_count, (prompt, output, cached, written))
    uncached_tokens = (
        prompt_tokens - cached_tokens - written_tokens
        if prompt_tokens >= cached_tokens + written_tokens
        else prompt_tokens
    )
    return (
        [Usage(key, model, at, uncached_tokens, cached_tokens, written_tokens, output_tokens, shared)]
        if prompt_tokens or output_tokens or cached_tokens
        else []
    )


def to_token_count(tokens: object) -> int:
    """Convert `tokens` to an integer count, or 0 if it is not a plausible number."""
    if isinstance(tokens, str) and tokens.isdecimal():
        tokens = float(tokens)
    return int(tokens) if isinstance(tokens, int | float) and 0 < tokens < 1e12 else 0
