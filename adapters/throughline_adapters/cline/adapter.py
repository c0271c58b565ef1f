"""Cline: sessions of the CLI and current extension, and task directories of the classic extension."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Raw, Struct, field
from msgspec.json import Decoder

from throughline_adapters.blocks import convert_blocks, convert_content
from throughline_adapters.calls import format_as_text, parse_exit_code, tool_call, tool_result
from throughline_adapters.chat_completions import build_usage
from throughline_adapters.cline.task_store import discover_tasks, is_roo, is_task_file, read_task, recognise_task
from throughline_adapters.contract import (
    Bookmark,
    Conversation,
    Machine,
    Message,
    Record,
    Source,
    Unreadable,
)
from throughline_adapters.decoding import InvalidJSONError, decode_json, truncate_at_recursion_limit
from throughline_adapters.documents import (
    ContentKeys,
    decode_records,
    has_keys,
    load_document,
    load_optional_document,
    read_header,
)
from throughline_adapters.editors import list_user_directories
from throughline_adapters.files import find
from throughline_adapters.times import parse_timestamp

_EXTENSION = "saoudrizwan.claude-dev"
_MESSAGES_SUFFIX = ".messages.json"
_RUN_COMMANDS_TOOL = "run_commands"
_MODE_SWITCH_NOTICE = "The user approved switching to act mode."


class _Git(Struct):
    url: str | None = None
    branch: str | None = None


class _Fork(Struct, rename="camel"):
    forked_from_session_id: str | None = None


class _ManifestMetadata(Struct):
    title: str | None = None
    git: _Git | None = None
    fork: _Fork | None = None


class _Manifest(Struct):
    cwd: str | None = None
    model: str | None = None
    started_at: Any = None
    metadata: _ManifestMetadata | None = None
    interactive: bool | None = None


class _Origin(Struct, rename="camel"):
    parent_thread_id: str | None = None


class _Session(Struct, rename="camel"):
    messages: list[Raw]
    session_id: str | None = None
    agent: str | None = None
    origin: _Origin | None = None


class _Model(Struct):
    id: str | None = None


class _Turn(Struct, rename="camel"):
    role: str
    content: str | list[dict[str, Any]] = field(default_factory=list)
    id: str | None = None
    ts: Any = None
    model_info: _Model | None = None
    metrics: dict[str, Any] | None = None
    metadata: dict[str, Any] | None = None


_SESSION_DECODER = Decoder(_Session)
_MANIFEST_DECODER = Decoder(_Manifest)
_TURN_DECODER = Decoder(_Turn)
_ANY_DECODER = Decoder()


class Cline:
    """Adapter for Cline sessions and classic tasks."""

    tool = "cline"
    version = 2

    def roots(self, machine: Machine) -> list[Path]:
        data = machine.folder("CLINE_DATA_DIR", machine.folder("CLINE_DIR", machine.home / ".cline") / "data")
        editors = [user / "globalStorage" / _EXTENSION / "tasks" for user in list_user_directories(machine)]
        return [machine.folder("CLINE_SESSION_DATA_DIR", data / "sessions"), data / "tasks", *editors]

    def discover(self, machine: Machine) -> Iterator[Source | Unreadable]:
        sessions, *tasks = self.roots(machine)
        for source in find(sessions, _MESSAGES_SUFFIX, depth=1):
            yield _create_source(source.path) if isinstance(source, Source) else source
        yield from discover_tasks(tasks)

    def recognise(self, path: Path) -> Source | None:
        if has_keys(read_header(path), "sessionId", "agent", "updated_at", "messages"):
            return _create_source(path)
        return None if is_roo(path) else recognise_task(path)

    def read(self, source: Source, after: Bookmark | None) -> Iterator[Record]:
        if not is_task_file(source.path):
            return _read_session(source.path)
        return read_task(source.path, prompt_includes_cache=False)


def _create_source(path: Path) -> Source:
    return Source(path, (_get_manifest_path(path), _get_compaction_path(path)))


def _get_manifest_path(path: Path) -> Path:
    """Return the session's manifest path. A sub-agent uses the manifest of its parent's directory."""
    own_manifest = path.with_name(path.name.removesuffix(_MESSAGES_SUFFIX) + ".json")
    return own_manifest if own_manifest.is_file() else path.with_name(f"{path.parent.name}.json")


def _get_compaction_path(path: Path) -> Path:
    return path.with_name(path.name.removesuffix(_MESSAGES_SUFFIX) + ".compaction.json")


def _read_session(path: Path) -> Iterator[Record]:
    session = load_document(path, _SESSION_DECODER)
    if not session.messages:
        yield Bookmark(blank=True)
        return
    # Raise on a partial manifest: a session without `cwd` would bypass project exclusions.
    manifest = (
        load_document(manifest_path, _MANIFEST_DECODER)
        if (manifest_path := _get_manifest_path(path)).is_file()
        else _Manifest()
    )
    metadata = manifest.metadata or _ManifestMetadata()
    git = metadata.git or _Git()
    conversation = Conversation(
        native_id=session.session_id or path.name.removesuffix(_MESSAGES_SUFFIX),
        cwd=manifest.cwd or None,
        remote=git.url,
        branch=git.branch,
    )
    if is_lead := session.agent in (None, "lead"):
        conversation.title, conversation.started_at = metadata.title, parse_timestamp(manifest.started_at)
        if metadata.fork and metadata.fork.forked_from_session_id:
            conversation.parent, conversation.relation = metadata.fork.forked_from_session_id, "fork"
    else:
        conversation.parent = (session.origin and session.origin.parent_thread_id) or path.parent.name
        conversation.relation = "subagent"
    yield conversation
    next_key = ContentKeys()
    for turn in decode_records(session.messages, _TURN_DECODER, path):
        if isinstance(turn, Unreadable):
            yield turn
            continue
        try:
            yield from list(
                _convert_turn(turn.id or next_key(format_as_text(turn.content)), turn, manifest, is_lead=is_lead)
            )
        except msgspec.ValidationError as error:
            yield Unreadable(path, f"a message has an unexpected shape: {error}")
    if compaction := load_optional_document(_get_compaction_path(path), _SESSION_DECODER):
        for turn in decode_records(compaction.messages, _TURN_DECODER, path):
            if isinstance(turn, _Turn) and (summary := _extract_summary(turn)):
                yield Message(next_key(summary), "summary", summary, parse_timestamp(turn.ts))
    yield Bookmark()


def _extract_summary(turn: _Turn) -> str:
    metadata = turn.metadata or {}
    return format_as_text(metadata.get("summary")).strip() if metadata.get("kind") == "compaction_summary" else ""


def _convert_turn(key: str, turn: _Turn, manifest: _Manifest, *, is_lead: bool) -> Iterator[Record]:
    at, shared, metadata = parse_timestamp(turn.ts), bool(turn.id), turn.metadata or {}
    if summary := _extract_summary(turn):
        yield Message(key, "summary", summary, at, shared)
        return
    is_notice = metadata.get("displayRole") in ("system", "status", "error") or metadata.get("userRunSpan") == 0
    is_notice = is_notice or str(metadata.get("kind")).endswith(("_notice", "_reminder"))
    role = "user" if is_notice else turn.role
    blocks = [{"type": "text", "text": turn.content}] if isinstance(turn.content, str) else turn.content
    for index, block in enumerate(blocks):
        block_key = f"{key}:{index}"
        if block.get("type") == "tool_result":
            yield from _convert_results(block_key, block, at, shared)
        elif block.get("name") == _RUN_COMMANDS_TOOL and (commands := _split_commands(block.get("input"))):
            for item_index, command in enumerate(commands):
                call_id = f"{block.get('id')}:{item_index}"
                yield tool_call(
                    f"{block_key}:{item_index}", _RUN_COMMANDS_TOOL, command, call_id=call_id, at=at, shared=shared
                )
        elif block.get("type") == "file":
            yield Message(
                block_key, "injected", f"{block.get('path')}\n{format_as_text(block.get('content'))}", at, shared
            )
        else:
            human = is_lead and not is_notice and _MODE_SWITCH_NOTICE not in str(block.get("text"))[:80]
            content = convert_content([block])
            for message in convert_blocks(block_key, role, content, at, cwd=manifest.cwd, shared=shared, human=human):
                if manifest.interactive is False and isinstance(message, Message) and message.kind == "prompt":
                    message.origin = "program"
                yield message
    if tokens := turn.metrics:
        yield from build_usage(
            key,
            (turn.model_info and turn.model_info.id) or manifest.model,
            at,
            prompt=tokens.get("inputTokens"),
            output=tokens.get("outputTokens"),
            cached=tokens.get("cacheReadTokens"),
            written=tokens.get("cacheWriteTokens"),
            shared=shared,
        )


def _split_commands(arguments: Any) -> list[dict[str, Any]]:
    """Split a `run_commands` input into one input per command, since each has its own result."""
    commands = arguments.get("commands", [arguments]) if isinstance(arguments, dict) else arguments
    return [{"commands": [command]} for command in (commands if isinstance(commands, list) else [commands]) if command]


def _convert_results(key: str, block: dict[str, Any], at: float | None, shared: bool) -> Iterator[Message]:
    name, call_id, content = (
        format_as_text(block.get("name")),
        format_as_text(block.get("tool_use_id")),
        block.get("content"),
    )
    if isinstance(content, str) and content.startswith(('{"', '[{"')):
        try:
            content = decode_json(content.encode(), _ANY_DECODER)
        except InvalidJSONError:
            content = block["content"]
    for item_index, result in enumerate(content if isinstance(content, list) else [content]):
        fields = result if isinstance(result, dict) else {}
        success, exit_code = fields.get("success"), None
        if name == _RUN_COMMANDS_TOOL and success is not None:
            exit_code = 0 if success else parse_exit_code(format_as_text(fields.get("error")))
        yield tool_result(
            f"{key}:{item_index}",
            _extract_text(result),
            call_id=f"{call_id}:{item_index}" if name == _RUN_COMMANDS_TOOL else call_id,
            at=at,
            name=name or None,
            exit_code=exit_code,
            failed=success is False or block.get("is_error") is True,
            shared=shared,
        )


@truncate_at_recursion_limit
def _extract_text(result: Any) -> str:
    if isinstance(result, list):
        return "\n".join(filter(None, map(_extract_text, result)))
    if not isinstance(result, dict):
        return format_as_text(result)
    if result.get("type") == "image":
        return ""
    values = [result[name] for name in ("result", "error", "text", "content") if name in result]
    return next(filter(None, map(_extract_text, values)), "") if values else format_as_text(result)
