"""Continue: the editor extension and the `cn` CLI, which share a directory and a format."""

import re
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

from msgspec import Raw, Struct, field
from msgspec.json import Decoder

from throughline_adapters.blocks import Content, extract_content_text
from throughline_adapters.calls import classify_action, parse_exit_code, tool_result
from throughline_adapters.chat_completions import ToolCall, Turn, build_usage, convert_turn
from throughline_adapters.contract import (
    Bookmark,
    Conversation,
    Machine,
    Message,
    Record,
    Source,
    Unreadable,
    Usage,
)
from throughline_adapters.decoding import InvalidJSONError, decode_json, truncate_at_recursion_limit
from throughline_adapters.documents import (
    ContentKeys,
    decode_records,
    get_file_stamp,
    get_nested,
    has_keys,
    load_document,
    load_optional_document,
    read_header,
)
from throughline_adapters.editors import uri_to_path
from throughline_adapters.files import find
from throughline_adapters.speech import user_messages
from throughline_adapters.times import parse_timestamp

_INDEX_FILE = "sessions.json"
_DEFAULT_TITLES = ("Untitled Session", "New Session")
_FIRST_TEXT = re.compile(rb'"content"\s*:\s*"((?:[^"\\]|\\.){1,200})')
_FAILED_RUN = re.compile(r"(?:Error executing tool \w+: )?Error \(exit code (-?\d{1,10})\)")
# A script may open thousands of sessions with one prompt; only the latest are tried as a fork's parent.
_MAX_PARENT_CANDIDATES = 8
# Two sessions may share a short greeting by chance, but rarely a reply of this length.
_MIN_COPIED_REPLY_LENGTH = 40


class _Turn(Turn):
    id: str | None = None
    tool_calls: list[ToolCall] | None = field(default=None, name="toolCalls")
    tool_call_id: str | None = field(default=None, name="toolCallId")
    usage: dict[str, Any] | None = None


class _Context(Struct):
    name: str | None = None
    content: str | None = None
    status: str | None = None


class _CallState(Struct, rename="camel"):
    tool_call_id: str | None = None
    tool_call: ToolCall | None = None
    status: str | None = None
    output: list[_Context] | None = None


class _Reasoning(Struct):
    text: str | None = None


class _Item(Struct, rename="camel"):
    message: _Turn
    context_items: list[_Context] | None = None
    editor_state: Any = None
    tool_call_states: list[_CallState] | None = None
    tool_call_state: _CallState | None = None
    reasoning: _Reasoning | None = None
    conversation_summary: str | None = None

    @property
    def is_summary(self) -> bool:
        return self.conversation_summary is not None and self.conversation_summary == self.message.content


class _Session(Struct, rename="camel"):
    session_id: str
    history: list[Raw]
    title: str | None = None
    workspace_directory: str | None = None
    chat_model_title: str | None = None
    usage: dict[str, Any] | None = None


class _IndexEntry(Struct, rename="camel"):
    session_id: str | None = None
    date_created: Any = None


_SESSION_DECODER = Decoder(_Session)
_ITEM_DECODER = Decoder(_Item)
_INDEX_ENTRIES_DECODER = Decoder(list[_IndexEntry])
_BLOCKS_DECODER: Decoder[Content] = Decoder(Content)


class Continue:
    """Adapter for Continue sessions."""

    tool = "continue"
    version = 2

    def roots(self, machine: Machine) -> list[Path]:
        return [machine.folder("CONTINUE_GLOBAL_DIR", machine.home / ".continue") / "sessions"]

    def discover(self, machine: Machine) -> Iterator[Source | Unreadable]:
        return (source for source in find(self.roots(machine)[0], ".json", depth=0) if source.path.name != _INDEX_FILE)

    def recognise(self, path: Path) -> Source | None:
        header = read_header(path)
        is_match = has_keys(header, "sessionId", "history") and (
            has_keys(header, "workspaceDirectory") or has_keys(header, "contextItems")
        )
        return Source(path) if is_match else None

    def read(self, source: Source, after: Bookmark | None) -> Iterator[Record]:
        path = source.path
        session = load_document(path, _SESSION_DECODER)
        items, problems = _decode_items(session, path)
        yield from problems
        if not items:
            yield Bookmark(blank=not problems)
            return
        session_index = _load_session_index(path.parent, get_file_stamp(path.parent / _INDEX_FILE))
        # Kept in the bookmark, because the parent may later be compacted or deleted.
        fork = (after and after.state) or session_index.detect_fork(path, items)
        cwd = uri_to_path(session.workspace_directory)
        yield Conversation(
            native_id=session.session_id,
            cwd=cwd,
            title=None if session.title in _DEFAULT_TITLES else session.title or None,
            started_at=session_index.created_at_by_id.get(session.session_id) or path.stat().st_mtime,
            parent=fork.get("parent"),
            relation="fork" if fork else None,
        )
        keys = list(items)
        copied_count = keys.index(fork["last"]) + 1 if fork.get("last") in items else 0
        yield from _convert_items(dict(list(items.items())[copied_count:]), cwd, session.chat_model_title)
        if not any(item.message.usage for item in items.values()):
            yield from _build_usage("session", session.usage, session.chat_model_title)
        yield Bookmark(state=fork)


def _decode_items(session: _Session, path: Path) -> tuple[dict[str, _Item], list[Unreadable]]:
    items: dict[str, _Item] = {}
    problems = []
    next_key, summary = ContentKeys(), ""
    for item in decode_records(session.history, _ITEM_DECODER, path):
        if isinstance(item, Unreadable):
            problems.append(item)
            continue
        turn = item.message
        # The CLI drops summarised turns, so a turn repeated after compaction needs a different key.
        summary = extract_content_text(turn.content) if item.is_summary else summary
        calls = [call.id or "" for call in turn.tool_calls or ()]
        identity = [turn.id] if turn.id else [summary, extract_content_text(turn.content), *calls]
        items[next_key(turn.role, *identity)] = item
    return items, problems


class _SessionIndex:
    """Index of a sessions directory. Forks record no parent, so they are detected by a shared prefix of turns."""

    def __init__(self, directory: Path) -> None:
        entries = load_optional_document(directory / _INDEX_FILE, _INDEX_ENTRIES_DECODER) or []
        self.created_at_by_id = {
            entry.session_id: at
            for entry in entries
            if entry.session_id and (at := parse_timestamp(entry.date_created))
        }
        self._paths_by_first_text: dict[bytes, list[Path]] = {}
        for session_id in sorted(self.created_at_by_id, key=self.created_at_by_id.__getitem__):
            path = directory / f"{session_id}.json"
            if path.parent == directory and (first_text := _read_first_text(path)):
                self._paths_by_first_text.setdefault(first_text, []).append(path)

    def detect_fork(self, path: Path, items: dict[str, _Item]) -> dict[str, Any]:
        """Return the parent's id and the key of the last copied turn, or `{}` if the session is not a fork."""
        candidates = self._paths_by_first_text.get(_read_first_text(path), [])
        fork: dict[str, Any] = {}
        longest_prefix = 0
        for candidate in candidates[: candidates.index(path)][-_MAX_PARENT_CANDIDATES:] if path in candidates else ():
            if not (parent := load_optional_document(candidate, _SESSION_DECODER)):
                continue
            shared_turns = []
            for key, parent_key in zip(items, _decode_items(parent, candidate)[0], strict=False):
                if key != parent_key:
                    break
                shared_turns.append(items[key].message)
            if len(shared_turns) > longest_prefix and _is_copy(
                shared_turns, has_later_turns=len(items) > len(shared_turns)
            ):
                longest_prefix = len(shared_turns)
                fork = {"parent": parent.session_id, "last": list(items)[longest_prefix - 1]}
        return fork


@lru_cache(maxsize=2)
def _load_session_index(directory: Path, _index_stamp: tuple[int, int]) -> _SessionIndex:
    return _SessionIndex(directory)


def _read_first_text(path: Path) -> bytes:
    match = _FIRST_TEXT.search(read_header(path))
    return match[1] if match else b""


def _is_copy(shared_turns: list[_Turn], *, has_later_turns: bool) -> bool:
    reply_length = sum(len(extract_content_text(turn.content)) for turn in shared_turns if turn.role == "assistant")
    return any(turn.tool_calls for turn in shared_turns) or (
        has_later_turns and reply_length >= _MIN_COPIED_REPLY_LENGTH
    )


def _convert_items(items: dict[str, _Item], cwd: str | None, model: str | None) -> Iterator[Record]:
    answered_call_ids: set[str | None] = set()
    just_compacted = False
    for key, item in items.items():
        turn = item.message
        if item.reasoning and (thinking := (item.reasoning.text or "").strip()):
            yield Message(f"{key}:reasoning", "thinking", thinking)
        if turn.role == "user":
            yield from _convert_prompt(key, item, human=not (just_compacted and turn.content == "continue"))
        elif turn.role == "thinking":
            if thinking := extract_content_text(turn.content).strip():
                yield Message(key, "thinking", thinking)
        elif not item.is_summary and not (turn.role == "tool" and turn.tool_call_id in answered_call_ids):
            yield from convert_turn(key, turn, cwd=cwd)
        for index, state in enumerate(item.tool_call_states or filter(None, [item.tool_call_state])):
            if state.output:
                answered_call_ids.add(state.tool_call_id)
                yield _convert_result(f"{key}:result:{index}", state)
        if summary := (item.conversation_summary or "").strip():
            yield Message(f"{key}:summary", "summary", summary)
        yield from _build_usage(key, turn.usage, model)
        just_compacted = item.is_summary


def _convert_prompt(key: str, item: _Item, *, human: bool) -> Iterator[Message]:
    text = extract_content_text(item.message.content)
    attachments = [f"{part.name or ''}\n{part.content}" for part in item.context_items or () if part.content]
    nodes = _get_children(item.editor_state)
    # The editor inlines highlighted code in the prompt; `editor_state` separates it from typed text.
    if code_blocks := [node for node in nodes if node.get("type") == "codeBlock"]:
        text = "\n".join(_extract_node_text(node) for node in nodes if node.get("type") != "codeBlock")
        attachments += [str(get_nested(node, "attrs", "item", "content") or "") for node in code_blocks]
    yield from user_messages(key, text, human=human)
    yield from user_messages(f"{key}:context", "\n\n".join(attachments), human=False)


def _get_children(node: Any) -> list[dict[str, Any]]:
    content = get_nested(node, "content")
    return [child for child in content if isinstance(child, dict)] if isinstance(content, list) else []


@truncate_at_recursion_limit
def _extract_node_text(node: dict[str, Any]) -> str:
    if node.get("type") == "hardBreak":
        return "\n"
    return str(
        node.get("text") or get_nested(node, "attrs", "label") or "".join(map(_extract_node_text, _get_children(node)))
    )


def _convert_result(key: str, state: _CallState) -> Message:
    output = state.output or []
    text = "\n".join(_unwrap_mcp_output(part.content) for part in output if part.content)
    name = state.tool_call.function.name if state.tool_call and state.tool_call.function else None
    failed, exit_code = state.status in ("errored", "canceled"), None
    if classify_action(name or "") == "run":
        if status := output[0].status:
            exit_code = 0 if status == "Command completed" else parse_exit_code(status)
        elif failed:
            exit_code = int(match[1]) if (match := _FAILED_RUN.match(text)) else None
        # The CLI reports "done" whenever stderr is empty, so the exit code is unknown without output.
        elif state.status == "done" and text:
            exit_code = 0
    return tool_result(key, text, call_id=state.tool_call_id, name=name, exit_code=exit_code, failed=failed)


def _unwrap_mcp_output(output: str) -> str:
    """Return the text of an MCP result, which is stored as a JSON array of blocks."""
    try:
        return (
            extract_content_text(decode_json(output.encode(), _BLOCKS_DECODER))
            if output.startswith('[{"type":"text"')
            else output
        )
    except InvalidJSONError:
        return output


def _build_usage(key: str, tokens: dict[str, Any] | None, model: str | None) -> list[Usage]:
    if not tokens:
        return []
    details = tokens.get("prompt_tokens_details") or tokens.get("promptTokensDetails")
    cache = details if isinstance(details, dict) else {}
    return build_usage(
        key,
        str(tokens.get("model") or model or "") or None,
        None,
        prompt=tokens.get("prompt_tokens") or tokens.get("promptTokens"),
        output=tokens.get("completion_tokens") or tokens.get("completionTokens"),
        cached=cache.get("cached_tokens") or cache.get("cachedTokens"),
        written=cache.get("cache_write_tokens") or cache.get("cacheWriteTokens"),
    )
