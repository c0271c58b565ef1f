"""GitHub Copilot CLI: one append-only event log per session, shared with its sub-agents."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from msgspec import Raw, Struct, field
from msgspec.json import Decoder

from throughline_adapters.calls import format_as_text, tool_call, tool_result
from throughline_adapters.chat_completions import build_usage, to_token_count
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
from throughline_adapters.decoding import InvalidJSONError, decode_json
from throughline_adapters.documents import has_keys, read_header
from throughline_adapters.files import find
from throughline_adapters.jsonl import Lines
from throughline_adapters.speech import user_messages
from throughline_adapters.times import parse_timestamp

_HANDLED_EVENTS = {
    "session.start", "session.title_changed", "session.usage_record", "session.shutdown",
    "session.compaction_complete", "subagent.started", "user.message", "system.notification",
    "assistant.message", "tool.user_requested", "tool.execution_complete",
}  # fmt: skip
_IGNORED_EVENT_PREFIXES = (
    "hook.", "model.", "permission.", "session.", "subagent.", "skill.", "abort", "system.message",
    "assistant.turn_", "assistant.intent", "assistant.reasoning", "assistant.usage", "tool.execution_",
)  # fmt: skip
_SESSION_START = re.compile(rb'[^\n]*[{,]\s*"type"\s*:\s*"session\.start"')
_EXIT_CODE = re.compile(r"<[^<>]*with exit code (-?\d{1,10})>\s*\Z")
_NAME = re.compile(r"^(?:name|summary): *([\"']?)([^|>\s].*?)\1\r?$", re.M)


class _Event(Struct, rename="camel"):
    type: str
    data: Raw = Raw(b"{}")
    id: str | None = None
    timestamp: str | float | None = None
    agent_id: str | None = None


class _Context(Struct, rename="camel"):
    cwd: str | None = None
    branch: str | None = None
    repository: str | None = None
    repository_host: str | None = None


class _Tokens(Struct, rename="camel"):
    model: str | None = None
    input_tokens: Any = 0
    output_tokens: Any = 0
    cache_read_tokens: Any = 0
    cache_write_tokens: Any = 0


class _Metrics(Struct):
    usage: _Tokens = field(default_factory=_Tokens)


class _Request(Struct, rename="camel"):
    name: str | None = None
    tool_call_id: str | None = None
    arguments: Any = None


class _ToolResult(Struct, rename="camel"):
    content: Any = None
    message: str | None = None
    exit_code: int | None = None


class _Data(Struct, rename="camel"):
    session_id: str | None = None
    context: _Context | None = None
    title: str | None = None
    agent_description: str | None = None
    content: str | None = None
    source: Any = None
    reasoning_text: str | None = None
    summary_content: str | None = None
    model: str | None = None
    output_tokens: Any = None
    tool_requests: list[_Request] | None = None
    tool_name: str = "unknown"
    arguments: Any = None
    tool_call_id: str | None = None
    parent_tool_call_id: str | None = None
    success: bool | None = None
    result: _ToolResult | None = None
    error: _ToolResult | str | None = None
    shell_execution: _ToolResult | None = None
    usage: _Tokens | None = None
    model_metrics: dict[str, _Metrics] | None = None


_EVENT_DECODER = Decoder(_Event)
_DATA_DECODER = Decoder(_Data)


class CopilotCLI:
    """Adapter for GitHub Copilot CLI sessions."""

    tool = "copilot-cli"
    version = 2

    def roots(self, machine: Machine) -> list[Path]:
        return [machine.folder("COPILOT_HOME", machine.home / ".copilot") / "session-state"]

    def discover(self, machine: Machine) -> Iterator[Source | Unreadable]:
        (root,) = self.roots(machine)
        for source in find(root, ".jsonl", depth=1):
            if isinstance(source, Unreadable):
                yield source
            elif source.path.name == "events.jsonl" or source.path.parent == root:
                yield _create_source(source.path)

    def recognise(self, path: Path) -> Source | None:
        first_line = read_header(path).lstrip().partition(b"\n")[0]
        # Copilot in VS Code writes the same events, as a second copy of that editor's chats.
        is_match = (
            _SESSION_START.match(first_line)
            and has_keys(first_line, "sessionId")
            and b'"vscodeVersion"' not in first_line
        )
        return _create_source(path) if is_match else None

    def read(self, source: Source, after: Bookmark | None) -> Iterator[Record]:
        with Lines(source.path, _EVENT_DECODER, after) as lines:
            yield from _SessionParser(lines).read()


def _create_source(path: Path) -> Source:
    return Source(path, (path.with_name("workspace.yaml"),))


class _SessionParser:
    def __init__(self, lines: Lines[_Event]) -> None:
        self.lines, self.state, self.path = lines, lines.state, lines.path
        self.state.setdefault("id", self.path.parent.name if self.path.stem == "events" else self.path.stem)
        self.header_emitted = False
        # Sub-agent events are interleaved, so their records are buffered until the parent's are emitted.
        self.records_by_agent: defaultdict[str, list[Record]] = defaultdict(list)

    def read(self) -> Iterator[Record]:
        has_known_event = False
        for event in self.lines:
            if isinstance(event, Unreadable):
                yield event
            elif event.type in _HANDLED_EVENTS:
                has_known_event = True
                try:
                    yield from self._route_event(event, decode_json(bytes(event.data), _DATA_DECODER))
                except InvalidJSONError as error:
                    yield self.lines.build_problem(str(error))
            elif not event.type.startswith(_IGNORED_EVENT_PREFIXES):
                yield Unknown(event.type)
        if self.state.get("said"):
            yield from self._emit_header_once()  # the title may be all that changed
        for agent, records in self.records_by_agent.items():
            yield self._build_conversation(agent)
            yield from records
        self.state["understood"] = has_known_event or self.state.get("understood", False)
        yield self.lines.bookmark(blank=self.state["understood"] and not self.state.get("said"))

    def _route_event(self, event: _Event, data: _Data) -> Iterator[Record]:
        agent = event.agent_id or data.parent_tool_call_id
        if event.type == "session.start":
            if not agent and not self.state.get("said"):
                self._record_session_start(event, data)
        elif agent:
            self.records_by_agent[agent] += self._convert_event(event, data, agent)
        else:
            for record in self._convert_event(event, data, None):
                yield from self._emit_header_once()
                yield record

    def _record_session_start(self, event: _Event, data: _Data) -> None:
        context = data.context or _Context()
        host, repository = context.repository_host, context.repository
        self.state.update(
            id=data.session_id or self.state["id"],
            cwd=context.cwd,
            branch=context.branch,
            remote=f"https://{host}/{repository}" if host and repository else None,
            at=parse_timestamp(event.timestamp),
        )

    def _emit_header_once(self) -> Iterator[Conversation]:
        if not self.header_emitted:
            self.header_emitted = self.state["said"] = True
            name = _NAME.search(read_header(self.path.with_name("workspace.yaml")).decode(errors="replace"))
            yield self._build_conversation(None, name[2] if name else None, self.state.get("at"))

    def _build_conversation(self, agent: str | None, title: str | None = None, at: float | None = None) -> Conversation:
        return Conversation(
            native_id=agent or self.state["id"],
            cwd=self.state.get("cwd"),
            remote=self.state.get("remote"),
            branch=self.state.get("branch"),
            title=title,
            started_at=at,
            parent=self.state["id"] if agent else None,
            relation="subagent" if agent else None,
            whole=not self.lines.resumed,
        )

    def _convert_event(self, event: _Event, data: _Data, agent: str | None) -> Iterator[Record]:
        key, shared = event.id or f"line:{self.lines.number}", bool(event.id)
        at, cwd = parse_timestamp(event.timestamp), self.state.get("cwd")
        match event.type:
            case "user.message" | "system.notification":
                human = event.type == "user.message" and not agent and data.source in (None, "user")
                yield from user_messages(key, data.content or "", at, shared=shared, human=human)
            case "assistant.message":
                if text := (data.reasoning_text or "").strip():
                    yield Message(f"{key}:thinking", "thinking", text, at, shared)
                if text := (data.content or "").strip():
                    yield Message(key, "reply", text, at, shared)
                for index, request in enumerate(data.tool_requests or ()):
                    name, arguments, call_id = request.name or "unknown", request.arguments, request.tool_call_id
                    yield tool_call(f"{key}:{index}", name, arguments, call_id=call_id, at=at, cwd=cwd, shared=shared)
                if data.output_tokens and (model := data.model) and not agent and not self.state.get("metered"):
                    # A killed session has no shutdown totals, so sum the output tokens of its replies.
                    outputs = self.state.setdefault("outputs", {})
                    outputs[model] = outputs.get(model, 0) + to_token_count(data.output_tokens)
                    yield Usage(f"total:{model}", model, at, output_tokens=outputs[model])
            case "tool.user_requested":
                name, arguments, call_id = data.tool_name, data.arguments, data.tool_call_id
                yield tool_call(key, name, arguments, call_id=call_id, at=at, cwd=cwd, shared=shared)
            case "tool.execution_complete":
                yield _convert_result(key, data, at, shared)
            case "session.compaction_complete" if text := (data.summary_content or "").strip():
                yield Message(key, "summary", text, at, shared)
            case "session.usage_record" if data.usage:
                self.state["metered"] = True
                yield from _build_usage(key, data.usage.model, at, data.usage, shared)
            case "session.shutdown" if not self.state.get("metered"):
                for model, metrics in (data.model_metrics or {}).items():
                    yield from _build_usage(f"total:{model}", model, at, metrics.usage, False)
            case "session.title_changed" if self.state.get("said"):
                yield self._build_conversation(agent, data.title)
            case "subagent.started" if agent:
                yield self._build_conversation(agent, data.agent_description, at)


def _convert_result(key: str, data: _Data, at: float | None, shared: bool) -> Message:
    error = data.error.message if isinstance(data.error, _ToolResult) else data.error
    text = format_as_text((data.result and data.result.content) or error)
    exit_code = data.shell_execution.exit_code if data.shell_execution else None
    if exit_code is None and (match := _EXIT_CODE.search(text[-200:])):
        exit_code = int(match[1])
    failed = data.success is False
    return tool_result(key, text, call_id=data.tool_call_id, at=at, exit_code=exit_code, failed=failed, shared=shared)


def _build_usage(key: str, model: str | None, at: float | None, tokens: _Tokens, shared: bool) -> list[Usage]:
    cached, cache_writes = tokens.cache_read_tokens, tokens.cache_write_tokens
    prompt_tokens, output = tokens.input_tokens, tokens.output_tokens
    return build_usage(
        key, model, at, prompt=prompt_tokens, output=output, cached=cached, written=cache_writes, shared=shared
    )
