import pytest

from tests.adapters.archive import Archive
from tests.adapters.json_files import CWD, PROMPT, START, list_texts_of_kinds, read_home, write_json
from tests.adapters.stores.antigravity import (
    build_call,
    build_request,
    build_step,
    write_history,
    write_sample_store,
    write_transcript,
)
from throughline_adapters.antigravity import Antigravity
from throughline_adapters.contract import Machine, Unreadable


def read_conversation(home, native_id="3d8e"):
    return Archive().add(read_home(Antigravity(), home)).conversations[native_id]


def test_result_is_paired_with_preceding_call(tmp_path):
    write_sample_store(tmp_path)

    conversation = read_conversation(tmp_path)

    [call], [result] = conversation.filter_by_kind("tool_call"), conversation.filter_by_kind("tool_result")
    assert (call.text, result.call_id, result.exit_code, result.failed) == ("make import", call.call_id, 2, True)


def test_first_checkpoint_yields_only_title(tmp_path):
    write_sample_store(tmp_path)

    conversation = read_conversation(tmp_path)

    assert (conversation.about.title, conversation.list_texts("summary")) == ("Importer", [])


@pytest.mark.parametrize(("delay_ms", "expected"), [(900, CWD), (3_600_000, "/srv/other")])
def test_cwd_uses_history_entry_only_near_first_prompt(tmp_path, delay_ms, expected):
    write_history(tmp_path, {"display": PROMPT, "timestamp": START + delay_ms, "workspace": CWD})
    write_transcript(tmp_path, [build_request(PROMPT), build_call("run_command", CommandLine="ls", Cwd="/srv/other")])

    assert read_conversation(tmp_path).about.cwd == expected


def test_subagent_request_is_not_prompt(tmp_path):
    result = build_step("INVOKE_SUBAGENT", 'Created the following subagents:\n{"conversationId":  "77b0"}')
    write_transcript(tmp_path, [build_request(PROMPT), result])
    write_transcript(tmp_path, [build_request("Count the rows.")], "77b0")

    subagent = read_conversation(tmp_path, "77b0")

    assert (subagent.about.parent, subagent.list_texts("prompt")) == ("3d8e", [])


def test_edit_call_has_diff(tmp_path):
    chunks = [{"TargetContent": "one", "ReplacementContent": "two"}]
    write_transcript(tmp_path, [build_call("multi_replace_file_content", TargetFile="/a.py", ReplacementChunks=chunks)])

    [call] = read_conversation(tmp_path).messages.values()

    assert (call.text, call.files) == ("-one\n+two", ("/a.py",))


def test_discover_prefers_full_transcript(tmp_path):
    write_transcript(tmp_path, [build_request("Why does")])
    write_transcript(tmp_path, [build_request(PROMPT)], name="transcript_full.jsonl")

    assert list_texts_of_kinds(read_home(Antigravity(), tmp_path), "prompt") == [PROMPT]


def test_discover_reports_conversation_without_transcript(tmp_path):
    write_json(tmp_path / ".gemini/antigravity/conversations/77b0.pb", "")

    [problem] = Antigravity().discover(Machine(tmp_path))

    assert (type(problem), problem.code) == (Unreadable, "encrypted")
