"""Gives adapters read-only access to other programs' SQLite databases."""

import os
import sqlite3
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from functools import lru_cache
from operator import methodcaller
from pathlib import Path
from typing import Any

import xxhash

from throughline_adapters.contract import Bookmark, Conversation, Record, Source, Unknown, Unreadable

_LOCK_TIMEOUT_SECONDS = 2
_MAGIC = b"SQLite format 3\0"
_WAL_VERSION = b"\x02"  # byte 18 of the header

Row = dict[str, Any]


def create_database_source(path: Path) -> Source:
    """Return a source with the WAL as its companion. The -shm file is omitted, because reads modify it."""
    return Source(path, (Path(f"{path}-wal"),))


def is_database(source: Source) -> bool:
    """Return whether `source` is a SQLite database. A corrupt one is identified by its WAL companion."""
    return bool(source.companions) or _read_header(source.path).startswith(_MAGIC)


def attach_wal_companions(sources: Iterable[Source | Unreadable]) -> Iterator[Source | Unreadable]:
    """Add the WAL companion to each source that `files.find` returned."""
    for item in sources:
        yield create_database_source(item.path) if isinstance(item, Source) else item


@contextmanager
def open_read_only(path: Path, tables: Collection[str]) -> Iterator[sqlite3.Connection]:
    """Open a consistent snapshot, WAL included. Only `tables` are readable, as stores also contain credentials."""

    def authorize_read(action: int, table: str | None, *_: str | None) -> int:
        name = table or ""
        allowed = action != sqlite3.SQLITE_READ or name in tables or name.startswith(("sqlite_", "json_", "pragma_"))
        return sqlite3.SQLITE_OK if allowed else sqlite3.SQLITE_DENY

    path = path.resolve()
    initial_version = _get_file_version(path)
    lockless_options = _get_lockless_options(path)
    uri = f"{path.as_uri()}?mode=ro{lockless_options}"
    with closing(sqlite3.connect(uri, uri=True, timeout=_LOCK_TIMEOUT_SECONDS, isolation_level=None)) as db:
        db.text_factory = methodcaller("decode", "utf-8", "replace")
        if lockless_options:
            db.execute("PRAGMA locking_mode = EXCLUSIVE")  # keeps the WAL's index in memory
        db.execute("BEGIN")
        db.set_authorizer(authorize_read)
        yield db
    if lockless_options and _get_file_version(path) != initial_version:
        raise sqlite3.OperationalError("the database changed while it was being read; ingest it again")


def _get_lockless_options(path: Path) -> str:
    """Return URI options that disable locking where it would leave -wal and -shm files behind or fail."""
    if _read_header(path)[18:19] != _WAL_VERSION:
        return ""
    if not os.path.exists(f"{path}-wal"):
        return "&immutable=1"
    if not os.path.exists(f"{path}-shm") and not os.access(path.parent, os.W_OK):
        return "&vfs=unix-none"
    return ""


def _read_header(path: Path) -> bytes:
    with path.open("rb", buffering=0) as file:
        return file.read(20)


def _get_file_version(path: Path) -> tuple[int, int]:
    file_stat = path.stat()
    return file_stat.st_mtime_ns, file_stat.st_size


@lru_cache(maxsize=16)
def list_columns(db: sqlite3.Connection, table: str) -> frozenset[str]:
    """Return the column names of `table`, or none if it is missing. A connection is a snapshot, so this is cached."""
    return frozenset(name for (name,) in db.execute("SELECT name FROM pragma_table_info(?)", (table,)))


def select_rows(db: sqlite3.Connection, table: str, names: str, clause: str = "", *values: object) -> Iterator[Row]:
    """Select the space-separated columns `names` from `table`. A column that the table lacks reads as None."""
    requested, existing = names.split(), list_columns(db, table)
    selected = ", ".join(f'"{name}"' if name in existing else "NULL" for name in requested)
    for row in db.execute(f"SELECT {selected} FROM {table} {clause}", values):
        yield dict(zip(requested, row, strict=True))


def read_data_column(db: sqlite3.Connection, table: str, row_id: str) -> bytes:
    """Return the `data` column of the row `row_id`, which must exist in this snapshot."""
    for (data,) in db.execute(f"SELECT CAST(data AS BLOB) FROM {table} WHERE id = ?", (row_id,)):
        return bytes(data or b"")
    raise sqlite3.DatabaseError(f"the database is damaged: its index of {table} lacks a row")


def recognise_database(path: Path, **tables: str) -> Source | None:
    """Return the source for `path` if it is a database whose `tables` have the space-separated columns."""
    try:
        if not _read_header(path).startswith(_MAGIC):
            return None
        with open_read_only(path, ()) as db:
            matches = all(list_columns(db, table) >= set(names.split()) for table, names in tables.items())
    except OSError, sqlite3.Error:
        return None
    return create_database_source(path) if matches else None


def read_changed_chats(
    stamps: Mapping[str, object], after: Bookmark | None, read: Callable[[str], Iterable[Record]]
) -> Iterator[Record]:
    """Yield the records of each chat whose stamp differs from the one in `after`, then a new bookmark.

    A stamp is any value whose `repr` changes with the chat; only its hash is stored. A chat with an unreadable
    record stores no stamp, so that it is retried and reported again.
    """
    previous_hashes = after.state.get("stamps", {}) if after else {}
    hashes = {}
    blank = after is None or after.blank
    for chat_id, stamp in stamps.items():
        hashes[chat_id] = xxhash.xxh3_64_hexdigest(repr(stamp).encode())
        if hashes[chat_id] == previous_hashes.get(chat_id):
            continue
        for record in read(chat_id):
            if isinstance(record, Conversation | Unknown | Unreadable):
                blank = False
                if isinstance(record, Unreadable):
                    hashes.pop(chat_id, None)
            yield record
    yield Bookmark(state={"stamps": hashes}, blank=blank)
