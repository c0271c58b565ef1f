import errno
import sqlite3
from compression import zstd
from contextlib import closing

import msgspec
import pytest

from throughline_adapters.decoding import DocumentTooLargeError
from throughline_adapters.jsonl import Lines
from throughline_adapters.problems import classify_error


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (PermissionError(errno.EACCES, "Keine Berechtigung"), "permission_denied"),
        (DocumentTooLargeError("any message"), "too_large"),
        (OSError(errno.EFBIG, "any message"), "too_large"),
        (ValueError("the key `permission` is locked"), "unreadable"),
        (sqlite3.OperationalError("raised by an adapter"), "unreadable"),
    ],
)
def test_classify_error_ignores_the_message(error, expected):
    assert classify_error(error) == expected


def test_classify_error_detects_a_locked_database(tmp_path):
    with (
        closing(sqlite3.connect(tmp_path / "db")) as writer,
        closing(sqlite3.connect(tmp_path / "db", timeout=0)) as reader,
    ):
        writer.execute("BEGIN EXCLUSIVE")
        with pytest.raises(sqlite3.OperationalError) as raised:
            reader.execute("SELECT * FROM sqlite_schema")

    assert classify_error(raised.value) == "locked"


def test_lines_keeps_the_records_before_an_incomplete_zstd_frame(tmp_path):
    path = tmp_path / "rollout.jsonl.zst"
    path.write_bytes(zstd.compress(b"1\n") + zstd.compress(b"2\n") + zstd.compress(b"3\n" * 100)[:-4])

    with Lines(path, msgspec.json.Decoder(int)) as lines:
        assert list(lines) == [1, 2]
