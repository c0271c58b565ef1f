import os
import shutil
import sqlite3
from contextlib import closing

import pytest

from tests.adapters.json_files import filter_by_type
from tests.adapters.sqlite_files import execute_statement
from throughline_adapters.contract import Conversation, Unreadable
from throughline_adapters.sqlite import open_read_only, read_changed_chats


@pytest.fixture
def writer(tmp_path):
    with closing(sqlite3.connect(tmp_path / "a ?#%.db", isolation_level=None)) as db:
        db.executescript(
            """PRAGMA journal_mode = WAL; CREATE TABLE chat (text); CREATE TABLE credential (secret);
            INSERT INTO chat VALUES ('hello')"""
        )
        yield db


def read_chats(directory):
    with open_read_only(directory / "a ?#%.db", ["chat"]) as db:
        return db.execute("SELECT text FROM chat").fetchall()


def test_snapshot_includes_wal_rows(writer, tmp_path):
    assert read_chats(tmp_path) == [("hello",)]


def test_reading_closed_database_creates_no_files(writer, tmp_path):
    writer.close()

    assert read_chats(tmp_path) == [("hello",)]
    assert [path.name for path in tmp_path.glob("a *")] == ["a ?#%.db"]


def test_snapshot_in_read_only_directory_includes_wal(writer, tmp_path, tmp_path_factory, monkeypatch):
    copy = tmp_path_factory.mktemp("copy") / "backup"
    shutil.copytree(tmp_path, copy, ignore=shutil.ignore_patterns("*-shm"))
    before = {path: path.read_bytes() for path in copy.glob("a *")}
    copy.chmod(0o555)
    monkeypatch.setattr(os, "access", lambda *_: False)  # root may write anywhere

    assert read_chats(copy) == [("hello",)]
    assert {path: path.read_bytes() for path in copy.glob("a *")} == before


def test_concurrent_write_fails_lockless_read(writer, tmp_path):
    writer.close()

    with pytest.raises(sqlite3.OperationalError, match="changed"), open_read_only(tmp_path / "a ?#%.db", ["chat"]):
        execute_statement(tmp_path / "a ?#%.db", "INSERT INTO chat VALUES (zeroblob(9000))")


def test_snapshot_denies_unlisted_tables(writer, tmp_path):
    with (
        open_read_only(tmp_path / "a ?#%.db", ["chat"]) as db,
        pytest.raises(sqlite3.DatabaseError, match="prohibited"),
    ):
        db.execute("SELECT secret FROM credential")


def test_read_changed_chats_skips_unchanged_valid_chats(tmp_path):
    def read(chat):
        yield Conversation(native_id=chat)
        if chat == "damaged":
            yield Unreadable(tmp_path, "not valid JSON")

    *_, bookmark = read_changed_chats({"same": 1, "edited": 1, "damaged": 1}, None, read)
    records = read_changed_chats({"same": 1, "edited": 2, "damaged": 1, "new": 1}, bookmark, read)

    assert [c.native_id for c in filter_by_type(records, Conversation)] == ["edited", "damaged", "new"]
