import pytest

from tests.adapters.json_files import (
    CWD,
    PROMPT,
    REPLY,
    filter_by_type,
    list_texts_of_kinds,
    read_file,
    read_home,
    write_json,
)
from tests.adapters.stores.cline import build_first_turn, build_turn, write_session, write_task
from throughline_adapters.cline.adapter import Cline
from throughline_adapters.contract import Conversation, Message, Unreadable
from throughline_adapters.decoding import InvalidJSONError


def test_cline_assigns_exit_code_per_command(tmp_path):
    call = {
        "type": "tool_use",
        "id": "c1",
        "name": "run_commands",
        "input": {"commands": ["make", "make test"]},
    }
    results = [
        {"result": "built", "success": True},
        {"result": "2 failed", "error": "Command exited with code 2", "success": False},
    ]
    result = {"type": "tool_result", "tool_use_id": "c1", "name": "run_commands", "content": results}
    path = write_session(tmp_path, "s1", [build_turn(1, "assistant", call), build_turn(2, "user", result)])

    messages = filter_by_type(read_file(Cline(), path), Message)

    codes = {message.call_id: message.exit_code for message in messages[2:]}
    assert [(call.text, codes[call.call_id]) for call in messages[:2]] == [("make", 0), ("make test", 2)]


def test_cline_excludes_injected_messages_from_prompts(tmp_path):
    notice = build_turn(1, "user", "You seem to be looping.", metadata={"kind": "loop_detection_notice"})
    summary = build_turn(2, "user", "Context summary", metadata={"kind": "compaction_summary", "summary": "So far"})
    path = write_session(tmp_path, "s1", [notice, summary])
    child = {"agent": "subagent", "sessionId": "s1__a", "messages": [build_turn(3, "user", "Count the rows")]}
    write_json(path.with_name("a.messages.json"), child)

    records = read_home(Cline(), tmp_path)

    assert (list_texts_of_kinds(records, "prompt"), list_texts_of_kinds(records, "summary")) == ([], ["So far"])
    assert {(c.native_id, c.parent, c.cwd) for c in filter_by_type(records, Conversation)} == {
        ("s1", None, CWD),
        ("s1__a", "s1", CWD),
    }


def test_cline_skips_only_malformed_messages(tmp_path):
    records = read_file(
        Cline(), write_session(tmp_path, "s1", [7, build_turn(1, "user", {"text": 7}), build_turn(2, "user", PROMPT)])
    )

    assert (len(filter_by_type(records, Unreadable)), list_texts_of_kinds(records, "prompt")) == (2, [PROMPT])


def test_cline_raises_on_truncated_manifest(tmp_path):
    path = write_session(tmp_path, "s1", [build_turn(1, "user", PROMPT)])
    path.with_name("s1.json").write_text('{"cwd": "/ho')

    with pytest.raises(InvalidJSONError):
        read_file(Cline(), path)


@pytest.mark.parametrize("has_ui_history", [True, False])
def test_cline_classic_task_distinguishes_feedback_from_tool_output(tmp_path, has_ui_history):
    request = ("api_req_started", "{}")
    api_turns = [
        build_first_turn(PROMPT),
        {
            "role": "assistant",
            "content": "Looking.\n<execute_command>\n<command>cat a.xml</command>\n</execute_command>",
        },
        {
            "role": "user",
            "content": [
                "[execute_command for 'cat a.xml'] Result:",
                "Exit code: 3\nOutput:\n<answer>42</answer>",
            ],
        },
        {
            "role": "assistant",
            "content": f"<attempt_completion><result>{REPLY}</result></attempt_completion>",
        },
        {"role": "user", "content": ["[attempt_completion] Result:", "<feedback>\nAdd a test\n</feedback>"]},
    ]
    write_task(
        tmp_path,
        has_ui_history and [("text", PROMPT), request, request, ("user_feedback", "Add a test"), request],
        api_turns,
    )

    records = read_home(Cline(), tmp_path)

    assert list_texts_of_kinds(records, "prompt", "reply", "tool_call") == [
        PROMPT,
        "Looking.",
        "cat a.xml",
        REPLY,
        "Add a test",
    ]
    call, result = (message for message in filter_by_type(records, Message) if message.call_id)
    assert (result.call_id, result.exit_code) == (call.call_id, 3)
    assert filter_by_type(records, Conversation)[0].cwd == CWD


def test_cline_prompt_key_is_stable_when_api_history_appears(tmp_path):
    write_task(tmp_path, [("text", PROMPT), ("completion_result", REPLY)], None)
    ui_only_records = read_home(Cline(), tmp_path)
    write_task(tmp_path, None, [build_first_turn(PROMPT), {"role": "assistant", "content": REPLY}])

    assert list_texts_of_kinds(ui_only_records, "prompt", "reply") == [PROMPT, REPLY]
    assert {m.key for m in filter_by_type(ui_only_records, Message)} < {
        m.key for m in filter_by_type(read_home(Cline(), tmp_path), Message)
    }
