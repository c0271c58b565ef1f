from tests.adapters.json_files import PROMPT, REPLY, filter_by_type, list_texts_of_kinds, read_file
from tests.adapters.stores.continue_dev import build_item, write_sessions
from throughline_adapters.continue_dev import Continue
from throughline_adapters.contract import Conversation, Message


def build_shell_item(call_id, status, output):
    call = {"id": call_id, "function": {"name": "Bash", "arguments": '{"command":"make"}'}}
    state = {"toolCallId": call_id, "toolCall": call, "status": status, "output": [{"content": output}]}
    return {"message": {"role": "assistant", "content": "", "toolCalls": [call]}, "toolCallStates": [state]}


def test_continue_fork_skips_copied_turns_after_parent_is_deleted(tmp_path):
    shared_items = [build_item("user", PROMPT), build_shell_item("c1", "done", "ok")]
    parent, fork = write_sessions(
        tmp_path, a=[*shared_items, build_item("user", "Fix it")], b=[*shared_items, build_item("user", "Explain")]
    )

    first = read_file(Continue(), fork)
    parent.unlink()

    assert (filter_by_type(first, Conversation)[0].parent, list_texts_of_kinds(first, "prompt")) == ("a", ["Explain"])
    assert read_file(Continue(), fork, first[-1]) == first


def test_continue_repeated_prompt_is_not_detected_as_fork(tmp_path):
    history = [build_item("user", PROMPT), build_item("assistant", REPLY)]

    records = read_file(Continue(), write_sessions(tmp_path, a=history, b=history)[1])

    assert (filter_by_type(records, Conversation)[0].parent, list_texts_of_kinds(records, "prompt")) == (None, [PROMPT])


def test_continue_keys_after_compaction_are_distinct(tmp_path):
    before = read_file(
        Continue(), *write_sessions(tmp_path, a=[build_item("user", "continue"), build_item("assistant", REPLY)])
    )
    compacted = [build_item("assistant", "So far", conversationSummary="So far"), build_item("user", "continue")]

    after = filter_by_type(read_file(Continue(), *write_sessions(tmp_path, a=compacted)), Message)

    assert [message.kind for message in after] == ["summary", "injected"]
    assert not {message.key for message in after} & {message.key for message in filter_by_type(before, Message)}


def test_continue_command_without_output_has_no_exit_code(tmp_path):
    failed = build_shell_item("c1", "errored", "Error executing tool Bash: Error (exit code 2): no rule")

    records = read_file(
        Continue(),
        *write_sessions(tmp_path, a=[failed, build_shell_item("c2", "done", "ok"), build_shell_item("c3", "done", "")]),
    )

    assert [m.exit_code for m in filter_by_type(records, Message) if m.kind == "tool_result"] == [2, 0, None]


def test_continue_classifies_highlighted_code_as_injected(tmp_path):
    nodes = [
        {"type": "codeBlock", "attrs": {"item": {"content": "rows = rows[2:]"}}},
        {"type": "paragraph", "content": [{"type": "text", "text": PROMPT}]},
    ]
    user_turn = build_item("user", f"```\nrows = rows[2:]\n```\n{PROMPT}", editorState={"content": nodes})

    records = read_file(Continue(), *write_sessions(tmp_path, a=[user_turn]))

    assert (list_texts_of_kinds(records, "prompt"), list_texts_of_kinds(records, "injected")) == (
        [PROMPT],
        ["rows = rows[2:]"],
    )
