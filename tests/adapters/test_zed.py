from tests.adapters.json_files import CWD, PROMPT, REPLY, filter_by_type, list_texts_of_kinds, read_file, read_home
from tests.adapters.stores.zed import STORE, insert_thread, write_sample_store
from throughline_adapters.contract import Conversation, Message, Unreadable
from throughline_adapters.zed import Zed


def test_zed_skips_only_corrupt_thread(tmp_path):
    write_sample_store(tmp_path)
    insert_thread(tmp_path / STORE, "t0", data=b"\x28\xb5\x2f\xfd cut")

    records = read_home(Zed(), tmp_path)

    assert [c.native_id for c in filter_by_type(records, Conversation)] == ["t1"]
    assert ["t0" in problem.reason for problem in filter_by_type(records, Unreadable)] == [True]


def test_zed_converts_tool_calls(tmp_path):
    edit = {"id": "a", "name": "edit_file", "input": {"type": "json", "value": {"path": "ledger/importer.py"}}}
    run = {"id": "b", "name": "terminal", "input": {"command": "make"}}
    results = {"b": {"content": {"Text": 'Command "make" failed with exit code 2.'}}}
    agent = {"Agent": {"content": [{"ToolUse": edit}, {"ToolUse": run}], "tool_results": results}}

    edit_call, shell_call, result = filter_by_type(
        read_file(Zed(), insert_thread(tmp_path / STORE, "t", agent)), Message
    )

    assert (edit_call.files, shell_call.text, result.exit_code) == ((f"{CWD}/importer.py",), "make", 2)


def test_zed_inlines_mention_name_in_prompt(tmp_path):
    mention = {"Mention": {"uri": {"File": {"abs_path": f"{CWD}/importer.py"}}, "content": "import csv"}}
    user_turn = {"User": {"id": "u", "content": [{"Text": "Is "}, mention, {"Text": " too long?"}]}}

    records = read_file(Zed(), insert_thread(tmp_path / STORE, "t", user_turn))

    assert (list_texts_of_kinds(records, "prompt"), list_texts_of_kinds(records, "injected")) == (
        ["Is @importer.py too long?"],
        ["import csv"],
    )


def test_zed_reads_legacy_thread_format(tmp_path):
    path = insert_thread(
        tmp_path / STORE,
        "t",
        {"id": 0, "role": "user", "text": PROMPT},
        {"id": 1, "role": "user", "text": "Here are the tool results.", "tool_results": [{"content": "3 rows"}]},
        {"id": 2, "role": "assistant", "segments": [{"type": "text", "text": REPLY}]},
    )

    assert list_texts_of_kinds(read_file(Zed(), path), "prompt", "tool_result", "reply") == [PROMPT, "3 rows", REPLY]
