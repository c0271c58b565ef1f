"""Reads the store of opencode before 1.2: a JSON file for each session, message and part."""

from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

from msgspec import Struct, field
from msgspec.json import Decoder

from throughline_adapters.contract import Bookmark, Record, Source, Unreadable
from throughline_adapters.documents import get_file_stamp, load_document, load_optional_document
from throughline_adapters.files import find
from throughline_adapters.opencode_parts import build_conversation, convert_turn
from throughline_adapters.times import parse_timestamp


class _Time(Struct):
    created: int = 0


class _Header(Struct, rename={"parent_id": "parentID"}):
    """The common fields of a session file and a message file."""

    time: _Time = field(default_factory=_Time)
    parent_id: str | None = None
    directory: str | None = None
    title: str | None = None


_HEADER_DECODER = Decoder(_Header)


def discover_sessions(storage: Path) -> Iterator[Source | Unreadable]:
    """Yield the session files in the `storage` directory."""
    if not (storage / "session").exists() and any(storage.parent.glob("project/*/storage/session/info")):
        reason = "these sessions are in opencode's first layout; a version from 0.6 to 1.1 converts them when it starts"
        yield Unreadable(storage.with_name("project"), reason, "unknown_format")
    for source in find(storage / "session", ".json", depth=1):
        yield _create_source(source.path) if isinstance(source, Source) else source


def recognise_session(path: Path) -> Source | None:
    """Return the source for `path` if it is `session/PROJECT/ses_*.json` and has a message directory."""
    return (
        _create_source(path) if path.match("session/*/ses_*.json") and _get_message_directory(path).is_dir() else None
    )


def read_session(path: Path) -> Iterator[Record]:
    """Yield the records of the session file at `path`."""
    header, storage = load_document(path, _HEADER_DECODER), path.parents[2]
    turns = _list_turns(_get_message_directory(path))
    if not turns:
        yield Bookmark(blank=True)
        return
    # A fork's copies keep times from before it began.
    earlier_times = [at for at, _ in turns if 0 < at < header.time.created]
    origins = _index_message_times(storage, get_file_stamp(storage / "message")) if earlier_times else {}
    copied = {at: origins[at] for at in earlier_times if at in origins}
    session = {"id": path.stem, "time_created": header.time.created}
    about = build_conversation(
        session | {"parent_id": header.parent_id, "directory": header.directory, "title": header.title},
        next(reversed(copied.values()), None),
    )
    # Later versions copy the session into their database, and continue it only there.
    about.whole = False
    yield about
    for at, turn_path in turns:
        if at not in copied:
            part_paths = _list_files(storage / "part" / turn_path.stem)
            raw_parts = ((part_path.stem, part_path.read_bytes()) for part_path in part_paths)
            yield from convert_turn(path, turn_path.stem, turn_path.read_bytes(), raw_parts, parse_timestamp(at), about)


def _get_message_directory(session_path: Path) -> Path:
    return session_path.parents[2] / "message" / session_path.stem


def _create_source(session_path: Path) -> Source:
    # The last message's file is rewritten when its reply is complete.
    directory = _get_message_directory(session_path)
    return Source(session_path, (directory, *_list_files(directory)[-1:]))


def _list_files(directory: Path) -> list[Path]:
    return [source.path for source in find(directory, ".json", depth=0) if isinstance(source, Source)]


def _read_creation_time(path: Path) -> int:
    return (load_optional_document(path, _HEADER_DECODER) or _Header()).time.created


def _list_turns(message_directory: Path) -> list[tuple[int, Path]]:
    return sorted((_read_creation_time(path), path) for path in _list_files(message_directory))


@lru_cache(maxsize=1)
def _index_message_times(storage: Path, _stamp: tuple[int, int]) -> dict[int, str]:
    """Map a message's creation time to the id of the session in which it originated."""
    origins: dict[int, str] = {}
    for session_path in storage.glob("session/*/*.json"):
        started_at = _read_creation_time(session_path)
        turns = _list_turns(_get_message_directory(session_path))
        origins |= {at: session_path.stem for at, _ in turns if at >= started_at}
    return origins
