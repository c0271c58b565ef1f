"""Reads OpenHands conversations: a directory with `base_state.json` and one JSON file for each event."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any

from msgspec import Struct, field
from msgspec.json import Decoder

from throughline_adapters.blocks import Content, extract_content_text
from throughline_adapters.calls import format_as_text, tool_call, tool_result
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
from throughline_adapters.decoding import InvalidJSONError
from throughline_adapters.documents import get_nested, load_document, load_optional_document
from throughline_adapters.entry_tree import find_abandoned_ids
from throughline_adapters.files import find
from throughline_adapters.problems import classify_error
from throughline_adapters.speech import user_messages

_STATE_NAME = "base_state.json"
_ROOT_ID = "__root__"
_EVENT_NAME = re.compile(r"event-(\d+)-.+\.json")
_IGNORED_KINDS = frozenset(
    {
        *("SystemPromptEvent", "ConversationStateUpdateEvent", "ConversationErrorEvent", "CondensationRequest"),
        *("PauseEvent", "InterruptEvent", "TokenEvent", "StreamingDeltaEvent", "LLMCompletionLogEvent"),
        *("HookExecutionEvent", "SecurityAnalysisEvent", "ReactionEvent", "AskUserAnswerEvent"),
    }
)
# The SDK sends these to the model with the source "user".
_GENERATED_PROMPT = re.compile(
    r"The task appears incomplete \(iteration |Your previous response was blocked by the model's content filter"
    r"|Your last response did not include a function call|Missing required parameters for function '"
    r"|Parameter '[^']*' is (?:not allowed for|expected to be) |Function '[^']*' not found in available tools"
)


class _TokenUsage(Struct, gc=False):
    model: str | None = None
    response_id: str | None = None
    prompt_tokens: int = 0
    completion_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0


class _Metrics(Struct):
    token_usages: list[_TokenUsage] = []


class _Statistics(Struct):
    usage_to_metrics: dict[str, _Metrics] = {}


class _Workspace(Struct):
    working_dir: str


class _State(Struct):
    """The file also holds API keys and secrets, which have no field here and are never decoded."""

    id: str
    workspace: _Workspace
    stats: _Statistics = field(default_factory=_Statistics)


class _ModelMessage(Struct, gc=False):
    content: Content = None
    reasoning_content: str | None = None


class _Observation(Struct, gc=False):
    content: Content = None
    is_error: bool | None = None
    exit_code: int | None = None


class _Event(Struct, gc=False):
    id: str
    kind: str
    source: str = ""
    timestamp: str = ""
    parent_id: str | None = None
    sender: str | None = None
    llm_message: _ModelMessage | None = None
    llm_response_id: str | None = None
    extended_content: Content = None
    thought: Content = None
    reasoning_content: str | None = None
    tool_name: str | None = None
    tool_call_id: str | None = None
    tool_call: Any = None
    action: dict[str, Any] | None = None
    observation: _Observation | None = None
    error: str | None = None
    rejection_reason: str | None = None
    summary: str | None = None


_STATE_DECODER = Decoder(_State, strict=False)
_EVENT_DECODER = Decoder(_Event)


class OpenHands:
    """The adapter for the OpenHands CLI and SDK."""

    tool = "openhands"
    version = 1

    def roots(self, machine: Machine) -> list[Path]:
        default = machine.folder("OPENHANDS_PERSISTENCE_DIR", machine.home / ".openhands") / "conversations"
        return [machine.folder("OPENHANDS_CONVERSATIONS_DIR", default)]

    def discover(self, machine: Machine) -> Iterator[Source | Unreadable]:
        for item in find(self.roots(machine)[0], _STATE_NAME, skip=("events", "observations")):
            yield _create_source(item.path) if isinstance(item, Source) else item

    def recognise(self, path: Path) -> Source | None:
        state = load_optional_document(path, _STATE_DECODER) if path.name == _STATE_NAME else None
        return _create_source(path) if state else None

    def read(self, source: Source, after: Bookmark | None) -> Iterator[Record]:
        state = load_document(source.path, _STATE_DECODER)
        header = _build_conversation(state, source.path.parent)
        records = list(_read_events(source.companions[0]))
        problems = [record for record in records if isinstance(record, Unreadable)]
        events = [record for record in records if isinstance(record, _Event)]
        yield from problems
        if all(event.kind in _IGNORED_KINDS for event in events):
            yield Bookmark(blank=not problems)
            return
        header.started_at, header.whole = _parse_local_time(events[0].timestamp), not problems
        yield header
        # Events of older versions have no parent id, and continue the preceding event.
        abandoned_ids = find_abandoned_ids(
            {event.id: None if event.parent_id == _ROOT_ID else event.parent_id or "" for event in events}
        )
        for event in events:
            for record in _convert_event(event, header):
                if isinstance(record, Message):
                    record.at, record.shared = _parse_local_time(event.timestamp), True
                    record.gone = event.id in abandoned_ids
                yield record
        yield from _convert_usage(state.stats, events, header.started_at)


def _create_source(path: Path) -> Source:
    return Source(path, (path.with_name("events"),))


def _parse_local_time(timestamp: str) -> float | None:
    """Parse an event's timestamp, which is in local time and has no offset."""
    with suppress(ValueError):
        return datetime.fromisoformat(timestamp).timestamp()
    return None


def _build_conversation(state: _State, directory: Path) -> Conversation:
    header = Conversation(native_id=state.id, cwd=state.workspace.working_dir)
    if directory.parent.name == "subagents":
        parent = load_optional_document(directory.parent.with_name(_STATE_NAME), _STATE_DECODER)
        header.parent, header.relation = parent.id if parent else directory.parent.parent.name, "subagent"
    return header


def _read_events(directory: Path) -> Iterator[_Event | Unreadable]:
    paths = directory.iterdir() if directory.exists() else ()
    for _, path in sorted((int(match[1]), path) for path in paths if (match := _EVENT_NAME.fullmatch(path.name))):
        try:
            yield load_document(path, _EVENT_DECODER)
        except (OSError, InvalidJSONError) as error:
            yield Unreadable(path, str(error), classify_error(error))


def _convert_model_text(key: str, thinking: str | None, reply: str) -> Iterator[Message]:
    if thinking := (thinking or "").strip():
        yield Message(f"{key}:thinking", "thinking", thinking)
    if reply := reply.strip():
        yield Message(f"{key}:reply", "reply", reply)


def _convert_event(event: _Event, header: Conversation) -> Iterator[Message | Unknown]:
    key, call_id, name = event.id, event.tool_call_id, event.tool_name
    if event.llm_message:
        text = extract_content_text(event.llm_message.content)
        if event.source == "agent":
            yield from _convert_model_text(key, event.llm_message.reasoning_content, text)
            return
        is_user = event.source == "user" and not (event.sender or header.parent or _GENERATED_PROMPT.match(text))
        yield from user_messages(key, text, human=is_user)
        yield from user_messages(f"{key}:context", extract_content_text(event.extended_content), human=False)
    elif event.kind == "ActionEvent":
        yield from _convert_model_text(key, event.reasoning_content, extract_content_text(event.thought))
        if name in ("finish", "think") and event.action:
            thought, reply = format_as_text(event.action.get("thought")), format_as_text(event.action.get("message"))
            yield from _convert_model_text(f"{key}:action", thought, reply)
        else:
            # `action` is null if the model's arguments failed validation.
            arguments = event.action or get_nested(event.tool_call, "arguments")
            yield tool_call(key, name or "unknown", arguments, call_id=call_id, cwd=header.cwd)
    elif observation := event.observation:
        if name not in ("finish", "think"):
            # The exit code is -1 while the command is still running.
            exit_code = None if observation.exit_code == -1 else observation.exit_code
            text, failed = extract_content_text(observation.content), bool(observation.is_error)
            yield tool_result(key, text, call_id=call_id, name=name, exit_code=exit_code, failed=failed)
    elif event.kind in ("AgentErrorEvent", "UserRejectObservation"):
        yield tool_result(key, event.error or event.rejection_reason or "", call_id=call_id, name=name, failed=True)
    elif event.kind == "Condensation":
        if summary := (event.summary or "").strip():
            yield Message(key, "summary", summary)
    elif event.kind not in _IGNORED_KINDS:
        yield Unknown(event.kind)


def _convert_usage(statistics: _Statistics, events: list[_Event], started_at: float | None) -> Iterator[Usage]:
    timestamps = {event.llm_response_id: event.timestamp for event in events if event.llm_response_id}
    for name, metrics in statistics.usage_to_metrics.items():
        for index, tokens in enumerate(metrics.token_usages):
            cache_tokens = tokens.cache_read_tokens + tokens.cache_write_tokens
            yield Usage(
                tokens.response_id or f"{name}:{index}",
                tokens.model,
                _parse_local_time(timestamps.get(tokens.response_id or "", "")) or started_at,
                # The prompt count includes cached tokens, except for agents that run over ACP.
                input_tokens=tokens.prompt_tokens - (cache_tokens if cache_tokens <= tokens.prompt_tokens else 0),
                cached_tokens=tokens.cache_read_tokens,
                cache_write_tokens=tokens.cache_write_tokens,
                output_tokens=tokens.completion_tokens,
                shared=bool(tokens.response_id),
            )
