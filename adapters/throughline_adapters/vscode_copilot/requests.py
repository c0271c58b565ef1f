"""One request of a Copilot Chat session: a prompt and its whole answer."""

import re
from collections import Counter, deque
from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from throughline_adapters.calls import format_as_text, parse_exit_code, tool_call, tool_result
from throughline_adapters.chat_completions import build_usage
from throughline_adapters.contract import Kind, Message, Record, Unknown
from throughline_adapters.documents import get_nested
from throughline_adapters.editors import uri_to_path
from throughline_adapters.speech import user_messages
from throughline_adapters.times import parse_timestamp

_IGNORED_KIND_NAMES = """prepareToolInvocation undoStop codeblockUri mcpServersStarting progressMessage
    progressTask progressTaskSerialized confirmation warning info command treeData elicitation elicitation2
    elicitationSerialized notebookEditGroup workspaceEdit multiDiffData extensions pullRequest hook
    questionCarousel clearToPreviousToolInvocation disabledClaudeHooks"""
_IGNORED_KINDS = frozenset(_IGNORED_KIND_NAMES.split())
_BARE_FENCE = re.compile(r"\s*`{3,}\w*\s*")
_LINK = re.compile(r"\[\]\((\w[\w+.-]+://[^)#\s]+)[^)]{0,40}\)")
# Ids that hold a UUID are unique, and survive the forking of a session.
_UUID_LENGTH = 36


class _Call(Struct):
    name: str = "unknown"
    arguments: Any = None
    id: str | None = None


class _Round(Struct, rename="camel"):
    tool_calls: list[_Call] | None = None
    summary: str | None = None


class _Metadata(Struct, rename="camel"):
    tool_call_rounds: list[_Round] | None = None
    tool_call_results: dict[str, Any] | None = None
    summary: Any = None
    resolved_model: str | None = None
    prompt_tokens: Any = None
    output_tokens: Any = None


class _Result(Struct):
    metadata: _Metadata | None = None
    usage: Any = None


class Request(Struct, rename="camel"):
    """One prompt and its response."""

    message: dict[str, Any] | str
    request_id: str | None = None
    timestamp: Any = None
    model_id: str | None = None
    response: list[dict[str, Any]] | None = None
    result: _Result | None = None
    is_system_initiated: bool | None = None
    confirmation: Any = None
    prompt_tokens: Any = None
    completion_tokens: Any = None


def convert_request(key: str, request: Request, cwd: str | None) -> Iterator[Record]:
    """Convert `request` to messages and usage, with keys derived from `key`."""
    at, shared = parse_timestamp(request.timestamp), len(key) >= _UUID_LENGTH
    result = request.result or _Result()
    metadata = result.metadata or _Metadata()
    text = request.message if isinstance(request.message, str) else format_as_text(request.message.get("text"))
    human = not (request.is_system_initiated or request.confirmation)
    yield from user_messages(key, text, at, shared=shared, human=human)
    # Numbered by kind, so that a finished turn's calls replace those read while it was running.
    kind_counts: Counter[Kind] = Counter()
    for record in _convert_response(request.response or [], metadata, cwd):
        if isinstance(record, Message):
            kind_counts[record.kind] += 1
            record.key, record.at, record.shared = f"{key}:{record.kind}:{kind_counts[record.kind]}", at, shared
        yield record
    yield from build_usage(
        key,
        metadata.resolved_model or (request.model_id or "").removeprefix("copilot/") or None,
        at,
        prompt=request.prompt_tokens or metadata.prompt_tokens or get_nested(result.usage, "promptTokens"),
        output=request.completion_tokens or metadata.output_tokens or get_nested(result.usage, "completionTokens"),
        shared=shared,
    )


def _convert_response(parts: list[dict[str, Any]], metadata: _Metadata, cwd: str | None) -> Iterator[Message | Unknown]:
    """Convert `parts` in order. A finished turn's `metadata` has the same calls in full, under other ids."""
    rounds = metadata.tool_call_rounds or []
    calls = deque(call for round_ in rounds for call in round_.tool_calls or ())
    has_recorded_calls = bool(calls)
    exit_codes: dict[str, deque[int | None]] = {}
    for part in parts:
        if command := _get_command(part):
            exit_codes.setdefault(command, deque()).append(_get_exit_code(part))
    has_edits = any(part.get("kind") == "textEditGroup" for part in parts)
    prose: list[str] = []
    for part in parts:
        kind = str(part.get("kind", "markdownContent"))
        if kind in ("markdownContent", "markdownVuln"):
            text = _extract_markdown(part.get("content", part))
            prose.append("\n" if has_edits and _BARE_FENCE.fullmatch(text) else text)
        elif kind == "inlineReference":
            prose.append(_format_reference(part))
        elif kind in ("thinking", "toolInvocationSerialized", "textEditGroup"):
            yield from _flush_text("reply", prose)
            if kind == "thinking":
                value = part.get("value")
                yield from _flush_text(
                    "thinking", [*map(format_as_text, value if isinstance(value, list) else [value])]
                )
            elif not has_recorded_calls:
                yield from _convert_displayed_call(part, cwd)
            elif calls and _is_model_call(part):
                yield from _convert_recorded_call(calls.popleft(), metadata, exit_codes, cwd)
        elif kind not in _IGNORED_KINDS:
            yield Unknown(f"response/{kind}")
    for call in calls:
        yield from _convert_recorded_call(call, metadata, exit_codes, cwd)
    yield from _flush_text("reply", prose)
    summaries = [*(round_.summary for round_ in rounds), format_as_text(get_nested(metadata.summary, "text"))]
    for summary in dict.fromkeys(filter(None, summaries)):
        yield from _flush_text("summary", [summary])


def _flush_text(kind: Kind, chunks: list[str]) -> list[Message]:
    text = "".join(chunks).strip()
    chunks.clear()
    return [Message("", kind, text)] if text else []


def _extract_markdown(value: Any) -> str:
    return format_as_text(value.get("value") if isinstance(value, dict) else value)


def _format_reference(part: dict[str, Any]) -> str:
    target = part.get("inlineReference")
    path = uri_to_path(get_nested(target, "uri") or target) or ""
    name = part.get("name") or get_nested(target, "name") or path.rstrip("/").rpartition("/")[2]
    return f"`{name}`" if name else ""


def _is_model_call(part: dict[str, Any]) -> bool:
    nested = part.get("subAgentInvocationId") or part.get("fromSubAgent")
    return "toolId" in part and not nested and not str(part["toolId"]).endswith("_internal")


def _get_command(part: dict[str, Any]) -> str:
    terminal = part.get("toolSpecificData")
    return format_as_text(get_nested(terminal, "commandLine", "original") or get_nested(terminal, "command"))


def _get_exit_code(part: dict[str, Any]) -> int | None:
    exit_code = get_nested(part, "toolSpecificData", "terminalCommandState", "exitCode")
    return exit_code if isinstance(exit_code, int) else None


def _convert_recorded_call(
    call: _Call, metadata: _Metadata, exit_codes: dict[str, deque[int | None]], cwd: str | None
) -> Iterator[Message]:
    message = tool_call("", call.name, call.arguments, call_id=call.id, cwd=cwd)
    yield message
    content = get_nested(metadata.tool_call_results, call.id or "", "content")
    exit_code = codes.popleft() if (codes := exit_codes.get(message.text)) else None
    if isinstance(content, list) or exit_code is not None:
        text = "\n".join(_flatten_result(get_nested(chunk, "value")) for chunk in content or ())
        if exit_code is None and message.action == "run":
            exit_code = parse_exit_code(text)
        yield tool_result("", text, call_id=call.id, name=call.name, exit_code=exit_code)


def _flatten_result(value: Any) -> str:
    """Return the text of a tool result, which is a string or a tree with text leaves."""
    if isinstance(value, str):
        return value
    chunks: list[str] = []
    nodes = [get_nested(value, "node")]
    while nodes:
        node = nodes.pop()
        if isinstance(children := get_nested(node, "children"), list):
            nodes += reversed(children)
        elif text := format_as_text(get_nested(node, "text")):
            if node.get("lineBreakBefore") and chunks and not chunks[-1].endswith("\n"):
                chunks.append("\n")
            chunks.append(text)
    return "".join(chunks)


def _convert_displayed_call(part: dict[str, Any], cwd: str | None) -> Iterator[Message]:
    call_id = format_as_text(part.get("toolCallId")) or None
    if part["kind"] == "textEditGroup":
        groups = part["edits"] if isinstance(part.get("edits"), list) else []
        edits = [
            format_as_text(get_nested(edit, "text")) for group in groups if isinstance(group, list) for edit in group
        ]
        yield tool_call("", "edit", {"path": uri_to_path(part.get("uri")), "content": "\n".join(edits)}, cwd=cwd)
    elif command := _get_command(part):
        yield tool_call("", "run_in_terminal", {"command": command}, call_id=call_id)
        output, exit_code = get_nested(part, "toolSpecificData", "terminalCommandOutput", "text"), _get_exit_code(part)
        if output or exit_code is not None:
            yield tool_result("", format_as_text(output), call_id=call_id, exit_code=exit_code)
    elif part.get("presentation") != "hidden":
        label = _extract_markdown(part.get("pastTenseMessage") or part.get("invocationMessage"))
        paths = [uri_to_path(link) for link in _LINK.findall(label)]
        arguments = {"description": label, "paths": paths} if paths else {"description": label}
        yield tool_call("", format_as_text(part.get("toolId")) or "unknown", arguments, call_id=call_id, cwd=cwd)
