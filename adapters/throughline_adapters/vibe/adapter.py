"""Mistral Vibe: one JSON file a session (version 1), a JSON Lines file (2), or a snapshot store (3)."""

import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from msgspec import Raw, Struct
from msgspec.json import Decoder

from throughline_adapters.blocks import extract_content_text
from throughline_adapters.calls import classify_action
from throughline_adapters.chat_completions import Turn, build_usage, convert_turn
from throughline_adapters.contract import Bookmark, Machine, Message, Record, Source, Unreadable, Usage
from throughline_adapters.documents import ContentKeys, decode_records, has_keys, load_document, read_header
from throughline_adapters.files import find
from throughline_adapters.jsonl import Lines
from throughline_adapters.times import parse_timestamp
from throughline_adapters.vibe.store import META_FILE, POINTER_FILE, Meta, extract_summary, load_meta, read_store

_MESSAGES_FILE = "messages.jsonl"
_SKIPPED_DIRECTORIES = ("chunks", "generations", "journal", "tool-results", "documents", "quarantine")
_RETURN_CODE = re.compile(r"^(?:returncode|Return code): (-?\d{1,10})\b", re.MULTILINE)


class _Turn(Turn):
    message_id: str | None = None
    injected: bool | None = None
    context_boundary: str | None = None


class _Document(Struct):
    metadata: Meta
    messages: list[Raw]


_TURN_DECODER = Decoder(_Turn)
_DOCUMENT_DECODER = Decoder(_Document)


class Vibe:
    """Adapter for all three Mistral Vibe session formats."""

    tool = "vibe"
    version = 2

    def roots(self, machine: Machine) -> list[Path]:
        default = machine.folder("VIBE_HOME", machine.home / ".vibe") / "logs" / "session"
        return [machine.folder("VIBE_SESSION_LOGGING__SAVE_DIR", default)]

    def discover(self, machine: Machine) -> Iterator[Source | Unreadable]:
        root = self.roots(machine)[0]
        yield from (source for source in find(root, ".json", depth=0) if not source.path.name.startswith("."))
        for source in find(root, POINTER_FILE, _MESSAGES_FILE, depth=5, skip=_SKIPPED_DIRECTORIES):
            yield _create_source(source.path) if isinstance(source, Source) else source

    def recognise(self, path: Path) -> Source | None:
        header = read_header(path)
        if path.name == POINTER_FILE:
            is_match = b"mistral.vibe.unified-session-store" in header
        elif path.suffix == ".jsonl":
            has_meta_file = path.name == _MESSAGES_FILE and has_keys(
                read_header(path.with_name(META_FILE)), "working_directory"
            )
            is_match = has_keys(header, "role") and (has_meta_file or has_keys(header, "injected", "message_id"))
        else:
            is_match = has_keys(header[:4000], "metadata", "session_id", "start_time", "working_directory")
        return _create_source(path) if is_match else None

    def read(self, source: Source, after: Bookmark | None) -> Iterator[Record]:
        if source.path.name == POINTER_FILE:
            return read_store(source.path.parent, after)
        return _read_lines(source.path, after) if source.path.suffix == ".jsonl" else _read_file(source.path)


def _create_source(path: Path) -> Source:
    if path.name == POINTER_FILE:
        return Source(path, (path.with_name(META_FILE), *sorted(path.parent.glob("journal/*.jsonl"))[-1:]))
    return Source(path, (path.with_name(META_FILE),) if path.suffix == ".jsonl" else ())


def _read_file(path: Path) -> Iterator[Record]:
    document = load_document(path, _DOCUMENT_DECODER)
    meta = document.metadata
    yield meta.build_conversation(path.stem)
    yield from _convert_turns(
        decode_records(document.messages, _TURN_DECODER, path), meta, {}, ContentKeys(), human=True
    )
    yield from _build_total_usage(meta)
    yield Bookmark(blank=not document.messages)


def _read_lines(path: Path, after: Bookmark | None) -> Iterator[Record]:
    meta = load_meta(path.parent)
    conversation = meta.build_conversation(path.parent.name if path.name == _MESSAGES_FILE else path.stem)
    is_subagent = path.parent.parent.name == "agents"
    if is_subagent:
        conversation.parent = conversation.parent or load_meta(path.parent.parent.parent).session_id
    if conversation.parent:
        conversation.relation = "subagent" if is_subagent else "resume"
    with Lines(path, _TURN_DECODER, after) as lines:
        conversation.whole = not lines.resumed
        yield conversation
        yield from _convert_turns(lines, meta, lines.state, lambda *_: f"line-{lines.number}", human=not is_subagent)
        yield from _build_total_usage(meta)
        yield lines.bookmark(blank=not lines.number)


def _convert_turns(
    turns: Iterable[_Turn | Unreadable],
    meta: Meta,
    state: dict[str, Any],
    next_key: Callable[[str, str], str],
    *,
    human: bool,
) -> Iterator[Record]:
    for turn in turns:
        if isinstance(turn, Unreadable):
            yield turn
            continue
        if turn.role == "system":
            continue
        text, key = extract_content_text(turn.content), turn.message_id
        if turn.role != "tool":
            state["caller"] = key
        elif state.get("caller") and turn.tool_call_id:
            key = f"{state['caller']}:{turn.tool_call_id}"
        key, shared = key or next_key(turn.role, text), bool(key)
        compacted = turn.context_boundary == "compaction"
        if summary := (extract_summary(text) if turn.injected or compacted else "") or (compacted and text.strip()):
            yield Message(key, "summary", summary, None, shared)
            continue
        for record in convert_turn(key, turn, cwd=meta.cwd, shared=shared, human=human and not turn.injected):
            if isinstance(record, Message) and record.kind == "tool_result":
                if classify_action(turn.name or "") == "run" and (codes := _RETURN_CODE.findall(text)):
                    record.exit_code = int(codes[-1])
                record.failed = bool(record.exit_code) or text.startswith("<tool_error>")
            yield record


def _build_total_usage(meta: Meta) -> list[Usage]:
    stats = meta.stats or {}
    return build_usage(
        "session",
        meta.model,
        parse_timestamp(meta.end_time or meta.start_time),
        prompt=stats.get("session_prompt_tokens"),
        output=stats.get("session_completion_tokens"),
        cached=stats.get("session_cached_tokens"),
    )
