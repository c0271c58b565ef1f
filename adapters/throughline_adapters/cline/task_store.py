"""Task directories of Cline's classic extension and its forks.

A task is stored twice. The UI history has prompts, timestamps and token counts. The API history has replies
and full tool input and output. If one file is missing, the other is read alone.
"""

import os
import re
from collections import deque
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

from msgspec import Raw, Struct
from msgspec.json import Decoder

from throughline_adapters.calls import tool_call, tool_result
from throughline_adapters.chat_completions import build_usage, to_token_count
from throughline_adapters.cline.task_parser import Turn, TurnParser
from throughline_adapters.contract import (
    Bookmark,
    Conversation,
    Kind,
    Message,
    Record,
    Source,
    Unknown,
    Unreadable,
    Usage,
)
from throughline_adapters.decoding import InvalidJSONError, decode_json
from throughline_adapters.documents import (
    ContentKeys,
    decode_records,
    get_file_stamp,
    has_keys,
    load_document,
    load_optional_document,
    read_header,
)
from throughline_adapters.files import find
from throughline_adapters.times import parse_timestamp

ROO_EXTENSIONS = ("rooveterinaryinc.roo-cline", "kilocode.kilo-code")
_UI_FILE, _API_FILE, _HISTORY_ITEM_FILE = "ui_messages.json", "api_conversation_history.json", "history_item.json"
_TASK_ID = re.compile(r"\d{13}|[0-9a-f-]{36}")
_CWD = re.compile(r"^# Current Work(?:ing|space) Directory \(((?:/|\w:|\\\\).*)\) Files", re.MULTILINE)
_MODEL = re.compile(r"<model>([^<]{1,200})</model>")
_KIND_BY_SUBTYPE: dict[str, Kind] = {
    "text": "reply",
    "completion_result": "reply",
    "followup": "reply",
    "plan_mode_respond": "reply",
    "reasoning": "thinking",
}


class _Model(Struct, rename="camel"):
    model_id: str | None = None


class _UIEntry(Struct, rename="camel"):
    ts: Any = None
    say: str | None = None
    ask: str | None = None
    text: str | None = None
    conversation_history_index: int | None = None
    model_info: _Model | None = None


class _Task(Struct, rename="camel"):
    id: str | None = None
    workspace: str | None = None
    cwd_on_task_initialization: str | None = None
    model_id: str | None = None
    parent_task_id: str | None = None


_LIST_DECODER = Decoder(list[Raw])
_OBJECT_DECODER = Decoder(dict[str, Any])
_UI_ENTRY_DECODER = Decoder(_UIEntry)
_TURN_DECODER = Decoder(Turn)
_TASK_DECODER = Decoder(_Task)
_TASKS_DECODER = Decoder(list[_Task])


def discover_tasks(roots: Iterable[Path]) -> Iterator[Source | Unreadable]:
    """Yield one source per task directory under `roots`."""
    for root in roots:
        for candidate in find(root, _UI_FILE, _API_FILE, depth=1):
            if isinstance(candidate, Unreadable):
                yield candidate
            elif (source := _create_source(candidate.path)).path == candidate.path:
                yield source


def recognise_task(path: Path) -> Source | None:
    """Return a source if `path` holds a UI or API history."""
    header = read_header(path)
    if not header.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"["):
        return None
    is_api_history = has_keys(header, "role") and re.search(rb"<environment_details>|<task>|<user_message>", header)
    return _create_source(path) if is_api_history or has_keys(header, "ts", "say") else None


def is_task_file(path: Path) -> bool:
    """Return whether `path` is a task history, by name or content."""
    return path.name in (_UI_FILE, _API_FILE) or recognise_task(path) is not None


def is_roo(path: Path) -> bool:
    """Return whether `path` belongs to Roo Code or Kilo Code rather than Cline."""
    return any(name in path.parts for name in ROO_EXTENSIONS) or os.path.isfile(path.parent / _HISTORY_ITEM_FILE)


def _create_source(path: Path) -> Source:
    if path.name not in (_UI_FILE, _API_FILE):
        return Source(path)
    ui_path, api_path, item_path = (path.with_name(name) for name in (_UI_FILE, _API_FILE, _HISTORY_ITEM_FILE))
    return Source(ui_path, (api_path, item_path)) if ui_path.is_file() else Source(api_path, (item_path,))


def read_task(path: Path, *, prompt_includes_cache: bool) -> Iterator[Record]:
    """Yield the task's records. `prompt_includes_cache` is true if `tokensIn` includes cached tokens."""
    problems: list[Unreadable] = []
    ui_entries: list[_UIEntry] = []
    turns: list[Turn] = []
    if path.name == _UI_FILE or (path.name != _API_FILE and has_keys(read_header(path), "ts", "say")):
        ui_entries = _load_entries(path, _UI_ENTRY_DECODER, problems)
        if path.name == _UI_FILE and path.with_name(_API_FILE).is_file():
            turns = _load_entries(path.with_name(_API_FILE), _TURN_DECODER, problems)
    else:
        turns = _load_entries(path, _TURN_DECODER, problems)
    yield from problems
    if not ui_entries and not turns:
        yield Bookmark(blank=not problems)
        return
    task, environment = _load_task(path.parent), turns[0].extract_text() if turns else ""
    cwd = task.workspace or task.cwd_on_task_initialization or _search_group(_CWD, environment)
    started_at = parse_timestamp((ui_entries or turns)[0].ts)
    next_key = ContentKeys()
    has_task_directory = path.parent.parent.name == "tasks" or _TASK_ID.fullmatch(path.parent.name)
    yield Conversation(
        native_id=task.id or (path.parent.name if has_task_directory else next_key(str(started_at or environment))),
        cwd=cwd,
        started_at=started_at or parse_timestamp(path.parent.name),
        parent=task.parent_task_id,
        relation="subagent" if task.parent_task_id else None,
    )
    is_delegated = bool(task.parent_task_id)
    for record in _merge_histories(ui_entries, turns, cwd) if turns else _convert_ui_entries(ui_entries, cwd):
        if isinstance(record, Message):
            if record.kind == "prompt" and is_delegated:
                record.kind, is_delegated = "injected", False
            record.key = next_key(record.kind, record.text)
        yield record
    yield from _extract_usage(ui_entries, task.model_id or _search_group(_MODEL, environment), prompt_includes_cache)
    yield Bookmark()


def _load_entries[T](path: Path, decoder: Decoder[T], problems: list[Unreadable]) -> list[T]:
    entries = list(decode_records(load_document(path, _LIST_DECODER), decoder, path))
    problems += [entry for entry in entries if isinstance(entry, Unreadable)]
    return [entry for entry in entries if not isinstance(entry, Unreadable)]


def _search_group(pattern: re.Pattern[str], text: str) -> str | None:
    return match[1] if (match := pattern.search(text)) else None


def _load_task(directory: Path) -> _Task:
    index = directory.parent.parent / "state" / "taskHistory.json"
    return (
        load_optional_document(directory / _HISTORY_ITEM_FILE, _TASK_DECODER)
        or _load_task_index(index, get_file_stamp(index)).get(directory.name)
        or _Task()
    )


@lru_cache(maxsize=2)
def _load_task_index(index: Path, _stamp: tuple[int, int]) -> dict[str | None, _Task]:
    return {task.id: task for task in load_optional_document(index, _TASKS_DECODER) or ()}


def _extract_prompt(index: int, entry: _UIEntry) -> Message | None:
    is_user_input = entry.say in ("task", "user_feedback") or (index == 0 and entry.say == "text")
    text = (entry.text or "").strip()
    return Message("", "prompt", text, parse_timestamp(entry.ts)) if is_user_input and text else None


def _merge_histories(ui_entries: list[_UIEntry], turns: list[Turn], cwd: str | None) -> Iterator[Message | Unknown]:
    prompts = deque(filter(None, (_extract_prompt(entry_index, entry) for entry_index, entry in enumerate(ui_entries))))
    parser = TurnParser(cwd, with_prompts=not prompts)
    requests = [entry for entry in ui_entries if entry.say == "api_req_started"]
    # Older turns have no timestamp and use that of the request that sent them.
    timestamps_by_turn = {
        entry.conversation_history_index + 1: entry.ts
        for entry in requests
        if entry.conversation_history_index is not None
    }
    request_timestamps = (entry.ts for entry in requests)
    at = None
    for index, turn in enumerate(turns):
        is_user_turn = turn.role == "user" and not turn.is_summary
        next_request = next(request_timestamps, None) if is_user_turn else None
        at = parse_timestamp(turn.ts or (timestamps_by_turn.get(index) if timestamps_by_turn else next_request)) or at
        if prompts and index == 0:
            yield prompts.popleft()
        while is_user_turn and prompts and at and (prompts[0].at or 0) <= at:
            yield prompts.popleft()
        yield from parser.parse_turn(turn, at)
    yield from prompts


def _parse_payload(entry: _UIEntry) -> dict[str, Any]:
    try:
        return decode_json((entry.text or "").encode(), _OBJECT_DECODER)
    except InvalidJSONError:
        return {}


def _convert_ui_entries(ui_entries: list[_UIEntry], cwd: str | None) -> Iterator[Message]:
    call_id = None
    for index, entry in enumerate(ui_entries):
        subtype, text, at = entry.say or entry.ask or "", (entry.text or "").strip(), parse_timestamp(entry.ts)
        if prompt := _extract_prompt(index, entry):
            yield prompt
        elif not text:
            continue
        elif subtype in _KIND_BY_SUBTYPE:
            payload = _parse_payload(entry) if entry.ask else {}
            if text := str(payload.get("question", payload.get("response", text))).strip():
                yield Message("", _KIND_BY_SUBTYPE[subtype], text, at)
        elif subtype == "command":
            call_id = str(entry.ts)
            yield tool_call("", "execute_command", {"command": text.removesuffix("REQ_APP")}, call_id=call_id, at=at)
        elif subtype in ("tool", "use_mcp_server"):
            payload, call_id = _parse_payload(entry), str(entry.ts)
            name = str(payload.pop("tool", subtype))
            name = "edit" if name in ("editedExistingFile", "newFileCreated", "appliedDiff") else name
            yield tool_call("", name, payload, call_id=call_id, at=at, cwd=cwd)
        elif subtype in ("command_output", "mcp_server_response"):
            yield tool_result("", text, call_id=call_id, at=at)


def _extract_usage(ui_entries: list[_UIEntry], model: str | None, prompt_includes_cache: bool) -> Iterator[Usage]:
    for entry in ui_entries:
        if entry.say == "api_req_started":
            tokens = _parse_payload(entry)
            cached, cache_writes = to_token_count(tokens.get("cacheReads")), to_token_count(tokens.get("cacheWrites"))
            yield from build_usage(
                str(entry.ts),
                (entry.model_info and entry.model_info.model_id) or model,
                parse_timestamp(entry.ts),
                prompt=to_token_count(tokens.get("tokensIn")) + (0 if prompt_includes_cache else cached + cache_writes),
                output=tokens.get("tokensOut"),
                cached=cached,
                written=cache_writes,
            )
