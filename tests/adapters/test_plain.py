import msgspec

from tests.adapters.archive import Archive
from tests.adapters.json_files import CWD, PROMPT, filter_by_type, list_texts_of_kinds, read_file, write_json
from tests.adapters.stores.plain import build_message, write_sample_store
from throughline_adapters.contract import Conversation, Message, Unreadable, Usage
from throughline_adapters.plain import Plain, encode

AT = 1772442000.123456


def test_encode_round_trips_every_field(tmp_path):
    fields = {"cwd": CWD, "remote": "git@example.com:dev/ledger.git", "branch": "main", "title": "Rows"}
    fields |= {"within": "w", "project_folder": "/srv", "parent_id": "0123456789abcdef"}
    records = [
        Conversation(native_id="c", **fields, started_at=AT, parent="p", relation="fork", whole=False, tool="codex"),
        Message(
            "k",
            "tool_call",
            " é\u2028\n",
            AT,
            True,
            "Bash",
            "c1",
            "run",
            ("/a", "/b"),
            2,
            True,
            True,
            True,
            origin="program",
            pruned=True,
            cwd="/srv/other",
        ),
        Usage("u", "small", AT, 1, 2, 3, 4, True, 2, "fast"),
    ]
    for record in records:
        assert all(getattr(record, field.name) != field.default for field in msgspec.structs.fields(record))
    (path := tmp_path / "export.jsonl").write_bytes(b"".join(encode(records)))

    assert read_file(Plain(), path)[:-1] == records


def test_two_tools_may_use_the_same_id(tmp_path):
    records = [
        Conversation(native_id="1", tool="codex", cwd=CWD),
        Message("k", "prompt", "one"),
        Conversation(native_id="1", tool="zed"),
        Message("k", "prompt", "two"),
    ]
    (path := tmp_path / "export.jsonl").write_bytes(b"".join(encode(records)))

    assert read_file(Plain(), path)[:-1] == records


def test_keyless_repeated_lines_are_retained_per_conversation(tmp_path):
    write_sample_store(tmp_path)

    conversations = Archive().add(read_file(Plain(), tmp_path / "Downloads/history.jsonl")).conversations

    assert (conversations["c1"].list_texts("prompt"), conversations["c2"].list_texts("prompt")) == (
        [PROMPT],
        ["go on", "go on"],
    )


def test_deleting_dated_line_preserves_other_keys(tmp_path):
    lines = [build_message("prompt", f"Turn {number}", at=AT + number) for number in range(3)]

    before = filter_by_type(read_file(Plain(), write_json(tmp_path / "a.jsonl", lines)), Message)

    assert filter_by_type(read_file(Plain(), write_json(tmp_path / "a.jsonl", lines[1:])), Message) == before[1:]


def test_problem_identifies_invalid_field_of_line(tmp_path):
    lines = [build_message("user", "Hello"), build_message("prompt", PROMPT, at="yesterday")]

    records = read_file(Plain(), write_json(tmp_path / "a.jsonl", lines))

    wrong_kind, wrong_time = (problem.reason for problem in filter_by_type(records, Unreadable))
    assert wrong_kind.startswith("line 1:") and "$.kind" in wrong_kind
    assert wrong_time.startswith("line 2: `at`")
    assert list_texts_of_kinds(records, "prompt") == [PROMPT]
