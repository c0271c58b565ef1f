import json
import tracemalloc

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from throughline_adapters import truncation
from throughline_adapters.contract import MESSAGE_LIMIT, Unreadable
from throughline_adapters.jsonl import Lines

ANY = msgspec.json.Decoder()


def read_lines(path, content=None, after=None):
    if content is not None:
        path.write_bytes(content)
    with Lines(path, ANY, after) as lines:
        return [record.reason if isinstance(record, Unreadable) else record for record in lines], lines.bookmark()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "log.jsonl"


@pytest.mark.parametrize(
    ("line", "value"),
    [
        (b'\xef\xbb\xbf["a"]\r', "a"),
        (b'["\\ud83d \\ud83d\\ude80 \\\\ud83d"]', "\ufffd 🚀 \\ud83d"),
        (b'["a\xffb"]', "a\ufffdb"),
        (b'["a\tb"]', "a\tb"),
        (b"[NaN]", None),
        (b'\x00\x00["a"]', "a"),
        ('["a\u2028b"]'.encode(), "a\u2028b"),
    ],
)
def test_lines_repairs_malformed_json(path, line, value):
    assert read_lines(path, line + b"\n")[0] == [[value]]


def test_invalid_line_is_reported_by_number(path):
    (first, problem, last), _ = read_lines(path, b'[1]\n\n{"secret\n[2]\n')

    assert (first, last) == ([1], [2])
    assert problem.startswith("line 3: not valid JSON") and "secret" not in problem


def test_partial_line_is_read_once_complete(path):
    content = '["first"]\n["café"]\n'.encode()

    records, bookmark = read_lines(path, content[:-4])

    assert (records, read_lines(path, content, bookmark)[0]) == ([["first"]], [["café"]])


def test_file_with_only_partial_line_is_reported(path):
    (problem,), bookmark = read_lines(path, b'\n{"a": ')

    assert problem.startswith("line 2: not valid JSON")
    assert read_lines(path, b'\n{"a": 1}\n', bookmark)[0] == [{"a": 1}]


def test_edit_before_bookmark_causes_full_read(path):
    _, bookmark = read_lines(path, b"[1]\n[2]\n")

    assert read_lines(path, b"[3]\n[2]\n", bookmark)[0] == [[3], [2]]


def test_oversized_text_is_truncated_in_bounded_memory(path):
    with path.open("wb") as file:
        file.write(b'{"text": "head ')
        file.writelines([b"row\\n" * 200_000] * 100)
        file.write(b' tail", "after": 1}\n[2]\n')

    tracemalloc.start()
    (problem, record, following), bookmark = read_lines(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()

    assert (problem, record["after"], following) == (f"line 1: {truncation.TRUNCATION_REASON}", 1, [2])
    assert record["text"].startswith("head row\n") and record["text"].endswith("row\n tail")
    assert peak < 2 * MESSAGE_LIMIT < bookmark.offset == path.stat().st_size


def test_oversized_record_is_skipped(path, monkeypatch):
    monkeypatch.setattr(truncation, "_MAX_LINE_BYTES", 0)

    (problem, following), _ = read_lines(path, b"[" + b"1," * 5_000_000 + b"1]\n[2]\n")

    assert ("larger than" in problem, following) == (True, [2])


@given(st.lists(st.text('a"\\\n/ué🚀', max_size=150), max_size=3), st.integers(16, 40), st.booleans())
def test_truncation_never_splits_character_or_escape(texts, block, escaped):
    raw = json.dumps(texts, ensure_ascii=escaped).encode()
    line = truncation.TruncatingLineBuffer()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(truncation, "MESSAGE_LIMIT", 60)
        for start in range(0, len(raw), block):
            line.feed(raw[start : start + block])

    for text, decoded in zip(texts, ANY.decode(line.finish()), strict=True):
        head, marker, tail = decoded.partition(" [... the middle is left out ...] ")
        assert text.startswith(head) and text.endswith(tail)
        assert line.is_truncated if marker else decoded == text
