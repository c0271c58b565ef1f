"""Reads Codex's transcripts: an append-only JSON Lines "rollout" for each thread, and another per revert."""

import math
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from throughline_adapters.codex.parser import THREAD_ID, RolloutParser
from throughline_adapters.codex.schemas import HistoryBase, Payload, Row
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
from throughline_adapters.files import find
from throughline_adapters.jsonl import Lines, opening_records
from throughline_adapters.rewinds import select_rewound

_SESSION_DIRECTORIES = ("sessions", "archived_sessions")


class _BareHeader(Struct):
    id: str
    timestamp: str
    instructions: str | None
    type: None = None


_ROW_DECODER = msgspec.json.Decoder(Row, strict=False)
# Until September 2025 a line was a payload with no envelope.
_PAYLOAD_DECODER = msgspec.json.Decoder(Payload)
_HEADER_DECODER = msgspec.json.Decoder(_BareHeader)


class Codex:
    """The adapter for Codex."""

    tool = "codex"
    version = 3

    def roots(self, machine: Machine) -> list[Path]:
        return [machine.folder("CODEX_HOME", machine.home / ".codex") / name for name in _SESSION_DIRECTORIES]

    def discover(self, machine: Machine) -> Iterator[Source | Unreadable]:
        for root in self.roots(machine):
            yield from find(root, ".jsonl", ".jsonl.zst")

    def recognise(self, path: Path) -> Source | None:
        types = ("session_meta", "response_item", "event_msg")
        is_rollout = any(row.payload and row.type in types for row in opening_records(path, _ROW_DECODER))
        return Source(path) if is_rollout or _is_bare(path) else None

    def read(self, source: Source, after: Bookmark | None) -> Iterator[Record]:
        path = source.path
        with Lines(path, _PAYLOAD_DECODER, after) if _is_bare(path) else Lines(path, _ROW_DECODER, after) as lines:
            records = _parse_rollout(RolloutParser(lines, _load_titles(path)))
            yield from _continue_thread(path, records) if not lines.resumed and _is_continuation(path) else records


def _parse_rollout(parser: RolloutParser, end_ordinal: float = math.inf) -> Iterator[Record]:
    """Yield the records of `parser`. Messages that were rolled back, or are at or past `end_ordinal`, are `gone`."""
    for record in parser.parse_records():
        if isinstance(record, Bookmark) and parser.rewound_lines:
            with Lines(parser.lines.path, _ROW_DECODER) as reread:
                yield from select_rewound(RolloutParser(reread, {}).parse_records(), reread, parser.rewound_lines)
        elif parser.ordinal >= end_ordinal and isinstance(record, Message):
            record.gone = True
        yield record


def _read_session_meta(path: Path) -> Payload:
    rows = opening_records(path, _ROW_DECODER, lines=1)
    return next((row.payload for row in rows if row.payload and row.type == "session_meta"), Payload())


def _is_continuation(path: Path) -> bool:
    """Return whether `path` is a later rollout of its thread, which holds only the turns after a revert or resume."""
    ids = THREAD_ID.findall(path.name)
    return len(ids) == 2 and f"{ids[0]}_{ids[1]}" in path.name


def _continue_thread(path: Path, own_records: Iterator[Record]) -> Iterator[Record]:
    """Yield the records of the thread's earlier rollouts, then `own_records`, those of the rollout at `path`."""
    earlier_paths = _find_earlier_rollouts(path)
    meta = _read_session_meta(path)
    end_ordinals: dict[str, int] = {}
    base: HistoryBase | None = meta.history_base
    while base and base.rollout_id in earlier_paths and base.rollout_id not in end_ordinals:
        end_ordinals[base.rollout_id] = base.end_ordinal_exclusive
        base = _read_session_meta(earlier_paths[base.rollout_id]).history_base
    # If a rollout was deleted, the stored turns that this read omits may still stand. A fork's base is its parent's.
    is_whole = bool(earlier_paths and meta.id) and (base is None or bool(meta.forked_from_id))
    has_started = False
    for rollout_id, earlier_path in earlier_paths.items():
        with Lines(earlier_path, _ROW_DECODER) as lines:
            end_ordinal = end_ordinals.get(rollout_id, 0 if is_whole else math.inf)
            for record in _parse_rollout(RolloutParser(lines, {}), end_ordinal):
                if isinstance(record, Conversation):
                    yield replace(record, whole=is_whole, started_at=None if has_started else record.started_at)
                    has_started = True
                elif isinstance(record, Message | Usage):
                    yield record
    for record in own_records:
        yield replace(record, whole=is_whole, started_at=None) if isinstance(record, Conversation) else record


def _find_earlier_rollouts(path: Path) -> dict[str, Path]:
    """Map the id of each earlier rollout of the thread at `path` to its file, oldest first. The ids are UUIDv7."""
    thread_id, own_id = THREAD_ID.findall(path.name)
    home = _find_codex_home(path)
    directories = [home / name for name in _SESSION_DIRECTORIES] if home else [path.parent]
    paths = {
        THREAD_ID.findall(candidate.name)[-1]: candidate
        for directory in directories
        for candidate in directory.rglob(f"rollout-*-{thread_id}*.jsonl*")
        if candidate.is_file()
    }
    earlier_ids = sorted(rollout_id for rollout_id in paths.keys() - {thread_id} if rollout_id < own_id)
    return {rollout_id: paths[rollout_id] for rollout_id in (thread_id, *earlier_ids) if rollout_id in paths}


def _find_codex_home(rollout_path: Path) -> Path | None:
    return next((parent.parent for parent in rollout_path.parents[:4] if parent.name in _SESSION_DIRECTORIES), None)


def _is_bare(path: Path) -> bool:
    return any(opening_records(path, _HEADER_DECODER, lines=1))


def _load_titles(rollout_path: Path) -> dict[str, str]:
    """Return titles by thread id. The shared index is not a companion, or each title would re-read every thread."""
    with suppress(OSError):
        if (home := _find_codex_home(rollout_path)) and (index_path := home / "session_index.jsonl").is_file():
            return _read_index(index_path, index_path.stat().st_mtime_ns)
    return {}


@lru_cache(maxsize=1)
def _read_index(index: Path, _mtime_ns: int) -> dict[str, str]:
    with Lines(index, _PAYLOAD_DECODER) as lines:
        entries = (entry for entry in lines if isinstance(entry, Payload))
        return {entry.id: entry.thread_name for entry in entries if entry.id and entry.thread_name}
