"""Reads the transcripts that Antigravity's CLI and IDE write to `brain/<id>/.system_generated/logs`."""

import re
import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.json import Decoder

from throughline_adapters.calls import classify_action, tool_call, tool_result
from throughline_adapters.contract import Bookmark, Conversation, Machine, Message, Record, Source, Unknown, Unreadable
from throughline_adapters.decoding import InvalidJSONError, decode_json
from throughline_adapters.documents import get_file_stamp
from throughline_adapters.jsonl import Lines, opening_records
from throughline_adapters.speech import user_messages
from throughline_adapters.times import parse_timestamp

_PRODUCTS = ("antigravity", "antigravity-cli", "antigravity-ide")
_LOG_DIRECTORY = Path(".system_generated", "logs")
# The abridged transcript truncates long fields, and encodes each tool argument as JSON text.
_FULL_NAME, _ABRIDGED_NAME = "transcript_full.jsonl", "transcript.jsonl"
_BOILERPLATE_TYPES = ("EPHEMERAL_MESSAGE", "CONVERSATION_HISTORY", "KNOWLEDGE_ARTIFACTS")
_PARENT_INDEX_TTL_SECONDS = 5
_MAX_PROMPT_DELAY_SECONDS = 120
_ARGUMENT_NAMES = {
    "TargetFile": "path",
    "AbsolutePath": "path",
    "TargetContent": "old_text",
    "ReplacementContent": "new_text",
    "CodeContent": "content",
    "ReplacementChunks": "edits",
}
_RESULT_TIMESTAMPS = re.compile(r"\A(?:(?:Created|Completed) At: .*\n)+")
_COMMAND_STATUS = re.compile(r"The command (?:completed successfully|(?:failed with exit|exited with) code:? (-?\d+))")
_SUBAGENT_ID = re.compile(r'"conversationId":\s*"([\w-]+)"')
_OBJECTIVE = re.compile(r"^# USER Objective:\n(.+)", re.M)


class _ToolCall(Struct, gc=False):
    name: str = "unknown"
    args: dict[str, Any] | None = None


class _Step(Struct, gc=False):
    step_index: int | str
    source: str
    type: str
    status: str | None = None
    created_at: str | None = None
    content: str | None = None
    thinking: str | None = None
    tool_calls: list[_ToolCall] | None = None


class _HistoryEntry(Struct, gc=False, rename="camel"):
    workspace: str
    display: str = ""
    timestamp: float = 0
    conversation_id: str | None = None


_STEP_DECODER = Decoder(_Step)
_HISTORY_DECODER = Decoder(_HistoryEntry)
_UNTYPED_DECODER = Decoder()


class Antigravity:
    """The adapter for Google Antigravity."""

    tool = "antigravity"
    version = 1

    def roots(self, machine: Machine) -> list[Path]:
        return [machine.home / ".gemini" / product / "brain" for product in _PRODUCTS]

    def discover(self, machine: Machine) -> Iterator[Source | Unreadable]:
        for root in self.roots(machine):
            transcripts = _list_transcripts(root)
            yield from map(Source, transcripts.values())
            directory = root.parent / "conversations"
            if count := sum(path.stem not in transcripts for path in directory.glob("*.pb")):
                reason = f"encrypted Antigravity conversations without a transcript cannot be read: {count}"
                yield Unreadable(directory, reason, "encrypted")

    def recognise(self, path: Path) -> Source | None:
        if not any(opening_records(path, _STEP_DECODER)):
            return None
        full_path = path.with_name(_FULL_NAME)
        return Source(full_path if path.name == _ABRIDGED_NAME and full_path.is_file() else path)

    def read(self, source: Source, after: Bookmark | None) -> Iterator[Record]:
        # `after` is unused: the parent and the working directory may be learned later, and change earlier messages.
        header = _build_conversation(source.path)
        yield header
        pending_calls: deque[Message] = deque()
        with Lines(source.path, _STEP_DECODER) as lines:
            for step in lines:
                if isinstance(step, Unreadable):
                    yield step
                else:
                    yield from _convert_step(step, header, pending_calls, source.path)
            yield lines.bookmark(blank=not lines.number)


def _list_transcripts(root: Path) -> dict[str, Path]:
    """Map each conversation id under `root` to its transcript, preferring the full one."""
    return {
        path.parents[2].name: path
        for name in (_ABRIDGED_NAME, _FULL_NAME)
        for path in sorted(root.glob(f"*/{_LOG_DIRECTORY}/{name}"))
        if path.is_file()
    }


def _read_valid_records[T](path: Path, decoder: Decoder[T]) -> Iterator[T]:
    with suppress(OSError), Lines(path, decoder) as lines:
        yield from (record for record in lines if not isinstance(record, Unreadable))


def _build_conversation(path: Path) -> Conversation:
    if not path.parent.match(f"*/*/{_LOG_DIRECTORY}"):
        return Conversation(native_id=f"{path.parent.name}/{path.stem}", cwd=_find_command_directory(path))
    native_id, root = path.parents[2].name, path.parents[3]
    parents = _index_parents(root, get_file_stamp(root), time.monotonic() // _PARENT_INDEX_TTL_SECONDS)
    header = Conversation(native_id=native_id, cwd=_find_workspace(path))
    if parent_path := parents.get(native_id):
        header.parent, header.relation = parent_path.parents[2].name, "subagent"
        header.cwd = _find_workspace(parent_path) or header.cwd
    return header


@lru_cache(maxsize=len(_PRODUCTS))
def _index_parents(root: Path, *_cache_key: object) -> dict[str, Path]:
    """Map each sub-agent's id to its parent's transcript, which alone records the relation."""
    return {
        subagent_id: path
        for parent_id, path in _list_transcripts(root).items()
        for subagent_id in _list_subagent_ids(path, get_file_stamp(path))
        if subagent_id != parent_id
    }


@lru_cache(maxsize=1 << 14)
def _list_subagent_ids(path: Path, _stamp: tuple[int, int]) -> list[str]:
    outputs = (_get_output(step) for step in _read_valid_records(path, _STEP_DECODER) if step.source == "MODEL")
    return [
        subagent_id
        for output in outputs
        if output.startswith("Created the following subagents")
        for subagent_id in _SUBAGENT_ID.findall(output)
    ]


@lru_cache(maxsize=len(_PRODUCTS))
def _index_history(path: Path, _stamp: tuple[int, int]) -> dict[str, list[_HistoryEntry]]:
    """Group the prompt history by conversation id. A first prompt has no id yet, and is grouped by its text."""
    entries: dict[str, list[_HistoryEntry]] = {}
    for entry in _read_valid_records(path, _HISTORY_DECODER) if path.is_file() else ():
        entries.setdefault(entry.conversation_id or entry.display.strip(), []).append(entry)
    return entries


def _find_workspace(path: Path) -> str | None:
    """Return the working directory from the CLI's prompt history, or else from the first command."""
    history_path = path.parents[3].parent / "history.jsonl"
    history = _index_history(history_path, get_file_stamp(history_path))
    if entries := history.get(path.parents[2].name):
        return entries[0].workspace
    if step := next((step for step in opening_records(path, _STEP_DECODER) if step.type == "USER_INPUT"), None):
        sent_at = parse_timestamp(step.created_at) or 0
        entries = history.get(_split_request(step.content or "")[0], [])
        delays = [(abs(entry.timestamp / 1000 - sent_at), entry.workspace) for entry in entries]
        if delays and min(delays)[0] <= _MAX_PROMPT_DELAY_SECONDS:
            return min(delays)[1]
    return _find_command_directory(path)


def _find_command_directory(path: Path) -> str | None:
    for step in _read_valid_records(path, _STEP_DECODER):
        for call in step.tool_calls or ():
            cwd = _decode_arguments(call, path).get("Cwd")
            # Without a workspace, commands run in a scratch directory under `.gemini`.
            if isinstance(cwd, str) and re.match(r"/|[A-Za-z]:", cwd) and ".gemini" not in cwd:
                return cwd
    return None


def _split_request(content: str) -> tuple[str, str]:
    """Split the content of a USER_INPUT step into the typed request and the metadata around it."""
    prefix, _, remainder = content.partition("<USER_REQUEST>")
    request, closing_tag, suffix = remainder.rpartition("</USER_REQUEST>")
    return (request.strip(), prefix + suffix) if closing_tag else (remainder.strip(), prefix)


def _get_output(step: _Step) -> str:
    return _RESULT_TIMESTAMPS.sub("", step.content or "").strip()


def _decode_arguments(call: _ToolCall, path: Path) -> dict[str, Any]:
    arguments = dict(call.args or {})
    for name, value in arguments.items():
        if isinstance(value, str) and path.name != _FULL_NAME:
            with suppress(InvalidJSONError):
                arguments[name] = decode_json(value.encode(), _UNTYPED_DECODER)
    return arguments


def _rename_arguments(arguments: dict[str, Any]) -> dict[str, Any]:
    return {_ARGUMENT_NAMES.get(name, name): value for name, value in arguments.items()}


def _convert_call(key: str, call: _ToolCall, at: float | None, cwd: str | None, path: Path) -> Message:
    arguments = _decode_arguments(call, path)
    if classify_action(call.name) in ("edit", "read"):
        arguments = _rename_arguments(arguments)
        if isinstance(chunks := arguments.get("edits"), list):
            arguments["edits"] = [_rename_arguments(chunk) for chunk in chunks if isinstance(chunk, dict)]
    elif isinstance(subagents := arguments.get("Subagents"), list):
        arguments = {"prompt": "\n\n".join(str(task.get("Prompt")) for task in subagents if isinstance(task, dict))}
    return tool_call(key, call.name, arguments, call_id=key, at=at, cwd=cwd)


def _convert_step(step: _Step, header: Conversation, pending_calls: deque[Message], path: Path) -> Iterator[Record]:
    # The timestamp keeps keys distinct if a rewind reuses an index.
    key, at, text = f"{step.step_index}@{step.created_at}", parse_timestamp(step.created_at), _get_output(step)
    if step.type == "USER_INPUT":
        request, metadata = _split_request(text)
        yield from user_messages(key, request, at, human=step.source == "USER_EXPLICIT" and not header.parent)
        yield from user_messages(f"{key}:metadata", metadata, at, human=False)
    elif step.type == "PLANNER_RESPONSE":
        if thinking := (step.thinking or "").strip():
            yield Message(f"{key}:thinking", "thinking", thinking, at)
        if text:
            yield Message(key, "reply", text, at)
        pending_calls.clear()
        for index, call in enumerate(step.tool_calls or ()):
            pending_calls.append(_convert_call(f"{key}:{index}", call, at, header.cwd, path))
        yield from list(pending_calls)
    elif step.source == "MODEL" or (step.type == "ERROR_MESSAGE" and pending_calls):
        # Results have no call id, and follow their calls in order.
        result = tool_result(key, text, at=at, failed=step.status == "ERROR" or step.type == "ERROR_MESSAGE")
        if pending_calls:
            pending_call = pending_calls.popleft()
            result.call_id, result.tool_name = pending_call.call_id, pending_call.tool_name
            if pending_call.action == "run" and (status := _COMMAND_STATUS.match(text)):
                result.exit_code = int(status[1] or 0)
                result.failed = result.failed or result.exit_code != 0
        yield result
    elif step.type == "CHECKPOINT":
        if objective := _OBJECTIVE.search(text):
            yield Conversation(native_id=header.native_id, title=objective[1].strip())
        # Checkpoint 0 is written in the first turn of every conversation, without a compaction.
        if text and not text.startswith("{{ CHECKPOINT 0 }}"):
            yield Message(key, "summary", text, at)
    elif not step.source.startswith(("SYSTEM", "USER")):
        yield Unknown(f"{step.source}/{step.type}")
    elif step.type not in _BOILERPLATE_TYPES:
        yield from user_messages(key, text, at, human=False)
