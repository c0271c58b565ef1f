import pytest

from tests.adapters.json_files import write_json
from tests.adapters.stores import codex
from tests.adapters.stores.claude_code import build_row
from tests.adapters.test_prompt_origin import read_claude, read_codex, read_messages
from throughline_adapters.qwen import Qwen

TWO_TURNS = [("user", None), ("assistant", 1), ("user", 2), ("assistant", 3)]


def build_rows(links):
    """Each link is a role and the number of the parent row. A row's text is its own number."""
    return [
        build_row(number, role, str(number), parentUuid=parent and build_row(parent, "", "")["uuid"])
        for number, (role, parent) in enumerate(links, 1)
    ]


def get_gone_texts(messages):
    return [message.text for message in messages if message.gone]


@pytest.mark.parametrize(
    ("links", "expected"),
    [
        pytest.param([*TWO_TURNS, ("user", 4)], [], id="linear"),
        pytest.param([*TWO_TURNS, ("user", 2)], ["3", "4"], id="last turn"),
        pytest.param([*TWO_TURNS, ("attachment", 2), ("user", 5)], ["3", "4"], id="through an attachment"),
        pytest.param([*TWO_TURNS, ("user", None)], ["1", "2", "3", "4"], id="first turn"),
        pytest.param([*TWO_TURNS, ("user", 2), ("user", 2)], ["3", "4", "5"], id="twice"),
        pytest.param([*TWO_TURNS, ("user", 99)], [], id="missing parent"),
        pytest.param([*TWO_TURNS, ("user", 1)], [], id="stale parent"),
        pytest.param([*TWO_TURNS, ("assistant", 3), ("user", 4)], [], id="parallel calls"),
    ],
)
def test_claude_code_marks_only_abandoned_turns_as_gone(tmp_path, links, expected):
    assert get_gone_texts(read_claude(tmp_path, *build_rows(links))) == expected


def test_claude_code_compaction_is_not_a_rewind(tmp_path):
    rows = build_rows([*TWO_TURNS, ("system", None), ("user", 2)])
    rows[4]["subtype"] = "compact_boundary"

    assert get_gone_texts(read_claude(tmp_path, *rows)) == []


def test_qwen_rewind_row_marks_later_turns_as_gone(tmp_path):
    rows = build_rows([*TWO_TURNS, ("system", 2)])
    rows = [each | {"message": {"parts": [{"text": each["message"]["content"]}]}} for each in rows]
    rows[4]["subtype"] = "rewind"

    messages = read_messages(Qwen(), lambda rows: write_json(tmp_path / "chat.jsonl", rows), rows)

    assert get_gone_texts(messages) == ["3", "4"]


@pytest.mark.parametrize(
    ("turn_counts", "expected"),
    [([0], []), ([1], ["c", "C"]), ([2], ["b", "B", "c", "C"]), ([1, 1], ["b", "B", "c", "C"]), ([9], list("aAbBcC"))],
)
def test_codex_rollback_marks_that_many_turns_as_gone(tmp_path, turn_counts, expected):
    rows = [codex.build_meta()]
    for text in "abc":
        rows += [
            codex.build_event("user_message", message=text),
            codex.build_event("agent_message", message=text.upper()),
        ]
    rows += [codex.build_event("thread_rolled_back", num_turns=turn_count) for turn_count in turn_counts]

    messages = read_codex(tmp_path, *rows, codex.build_event("user_message", message="d"))

    assert get_gone_texts(messages) == expected
