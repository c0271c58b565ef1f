"""Reads opencode's SQLite database, with the tables of version 1, version 2 or both, and its older JSON files."""

import sqlite3
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from throughline_adapters import opencode_files
from throughline_adapters.contract import Bookmark, Machine, Record, Source, Unreadable
from throughline_adapters.files import find
from throughline_adapters.opencode_parts import build_conversation, convert_turn
from throughline_adapters.opencode_v2 import convert_row
from throughline_adapters.sqlite import (
    Row,
    attach_wal_companions,
    create_database_source,
    list_columns,
    open_read_only,
    read_changed_chats,
    read_data_column,
    recognise_database,
    select_rows,
)
from throughline_adapters.times import parse_timestamp

_KILO_DATABASE = "kilo.db"
_SESSION_TABLES = ("session", "session_v2")
_CONTENT_TABLES = ("message", "part", "session_message")


class OpenCode:
    """The adapter for opencode."""

    tool = "opencode"
    version = 3

    def roots(self, machine: Machine) -> list[Path]:
        directory, custom_path = machine.xdg_data / "opencode", _get_custom_database(machine)
        custom_directory = custom_path.parent if custom_path else directory
        return list(dict.fromkeys((directory, custom_directory, machine.xdg_data / "kilo")))

    def discover(self, machine: Machine) -> Iterator[Source | Unreadable]:
        custom_path = _get_custom_database(machine)
        if custom_path and custom_path.is_file():
            yield create_database_source(custom_path)
        for source in attach_wal_companions(find(machine.xdg_data / "opencode", ".db", depth=0)):
            if source.path != custom_path and (
                isinstance(source, Unreadable) or source.path.stem.startswith("opencode")
            ):
                yield source
        # Kilo Code is built on opencode, and has the same tables.
        yield from attach_wal_companions(find(machine.xdg_data / "kilo", _KILO_DATABASE, depth=0))
        yield from opencode_files.discover_sessions(machine.xdg_data / "opencode" / "storage")

    def recognise(self, path: Path) -> Source | None:
        return (
            opencode_files.recognise_session(path)
            or recognise_database(path, session="directory", message="data", part="message_id data")
            or recognise_database(path, session_v2="directory", session_message="seq data")
        )

    def read(self, source: Source, after: Bookmark | None) -> Iterator[Record]:
        if source.path.suffix == ".json":
            yield from opencode_files.read_session(source.path)
            return
        with open_read_only(source.path, _SESSION_TABLES + _CONTENT_TABLES) as db:
            store = _Store(db, source.path)
            yield from read_changed_chats(store.compute_stamps(), after, store.read_session)


def _get_custom_database(machine: Machine) -> Path | None:
    name = machine.environ.get("OPENCODE_DB", "")
    return None if name in ("", ":memory:") else machine.xdg_data / "opencode" / name


class _Store:
    """Version 2 copies version 1's rows and keeps them. The originals are read, so that stored keys stay valid."""

    def __init__(self, db: sqlite3.Connection, path: Path) -> None:
        self.db, self.path = db, path
        self.tables = [table for table in _SESSION_TABLES + _CONTENT_TABLES if list_columns(db, table)]
        if set(self.tables).isdisjoint(_SESSION_TABLES):
            raise sqlite3.DatabaseError("it has neither a `session` nor a `session_v2` table")
        names = "id parent_id fork_session_id directory title time_created time_updated"
        self.sessions = {
            row["id"]: row
            for table in _SESSION_TABLES
            if table in self.tables
            for row in select_rows(db, table, names, "ORDER BY time_created, id")
        }

    def compute_stamps(self) -> dict[str, object]:
        # Rows change in place while a reply streams, and the session's own time does not always follow.
        query = "SELECT count(*), total(time_updated) FROM {} WHERE session_id = ?"
        queries = [query.format(table) for table in _CONTENT_TABLES if table in self.tables]
        return {
            session_id: (row, [self.db.execute(query, (session_id,)).fetchone() for query in queries])
            for session_id, row in self.sessions.items()
        }

    @cached_property
    def session_by_message_time(self) -> dict[int, str]:
        """Maps a message's creation time to the id of the session in which it originated."""
        return {
            row["time_created"]: row["session_id"]
            for table in ("message", "session_message")
            if table in self.tables
            for row in select_rows(self.db, table, "session_id time_created")
            if (session := self.sessions.get(row["session_id"])) and row["time_created"] >= session["time_created"]
        }

    def read_session(self, session_id: str) -> Iterator[Record]:
        session = self.sessions[session_id]
        old_turns = self._list_turns("message", session_id, "time_created, id")
        old_ids, old_times = {turn["id"] for turn in old_turns}, {turn["time_created"] for turn in old_turns}
        new_turns = [
            turn
            for turn in self._list_turns("session_message", session_id, "seq")
            if turn["id"] not in old_ids and turn["time_created"] not in old_times
        ]
        if not old_turns and not new_turns:
            return
        # A fork gives its copies new ids, but they keep times from before it began. Version 1 names no parent.
        copied = {
            turn["id"]: self.session_by_message_time[at]
            for turn in old_turns + new_turns
            if (at := turn["time_created"]) < session["time_created"] and at in self.session_by_message_time
        }
        about = build_conversation(session, session["fork_session_id"] or next(reversed(copied.values()), None))
        about.tool = "kilo" if self.path.name == _KILO_DATABASE else None
        yield about
        part_query = "SELECT id, CAST(data AS BLOB) FROM part WHERE message_id = ? ORDER BY id"
        for turn in old_turns:
            if (key := turn["id"]) not in copied:
                raw_turn, raw_parts = read_data_column(self.db, "message", key), self.db.execute(part_query, (key,))
                yield from convert_turn(
                    self.path, key, raw_turn, raw_parts, parse_timestamp(turn["time_created"]), about
                )
        for turn in new_turns:
            if turn["id"] not in copied:
                yield from convert_row(self.path, turn, read_data_column(self.db, "session_message", turn["id"]), about)

    def _list_turns(self, table: str, session_id: str, order: str) -> list[Row]:
        if table not in self.tables or (table == "session_message" and "session_v2" not in self.tables):
            return []
        clause = f"WHERE session_id = ? ORDER BY {order}"
        return list(select_rows(self.db, table, "id type time_created", clause, session_id))
