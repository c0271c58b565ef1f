import pytest

from tests.adapters.json_files import PROMPT, REPLY, filter_by_type, list_texts_of_kinds, read_file, read_home
from tests.adapters.stores.vscode_copilot import build_request, build_snapshot, write_sample_store, write_session
from throughline_adapters.contract import Message, Unreadable
from throughline_adapters.editors import uri_to_path
from throughline_adapters.vscode_copilot.adapter import VSCodeCopilot


def test_vscode_copilot_prefers_log_over_obsolete_snapshot(tmp_path):
    write_sample_store(tmp_path)
    write_session(tmp_path, "5d0c9b1e.json", build_snapshot(build_request({"value": "Stale"})))

    assert list_texts_of_kinds(read_home(VSCodeCopilot(), tmp_path), "prompt", "reply") == [PROMPT, REPLY]


def test_vscode_copilot_skips_only_edit_with_missing_path(tmp_path):
    edits = [{"kind": 0, "v": build_snapshot(build_request())}, {"kind": 1, "k": ["requests", 5, "result"], "v": {}}]

    records = read_file(VSCodeCopilot(), write_session(tmp_path, "a.jsonl", edits))

    assert (len(filter_by_type(records, Unreadable)), list_texts_of_kinds(records, "prompt")) == (1, [PROMPT])


def test_vscode_copilot_inlines_reference_in_confirmation_reply(tmp_path):
    reference = {"kind": "inlineReference", "inlineReference": {"uri": {"path": "/src/load.py"}}}
    confirmation_request = build_request({"value": "See "}, reference, {"value": " first."}, confirmation="Try Again")

    records = read_file(VSCodeCopilot(), write_session(tmp_path, "a.json", build_snapshot(confirmation_request)))

    assert list_texts_of_kinds(records, "prompt", "reply") == ["See `load.py` first."]


def test_vscode_copilot_finished_turn_reuses_keys_of_running_turn(tmp_path):
    terminal = {"commandLine": {"original": "make"}, "terminalCommandState": {"exitCode": 2}}
    part = {"kind": "toolInvocationSerialized", "toolId": "run_in_terminal", "toolSpecificData": terminal}
    metadata = {
        "toolCallRounds": [{"toolCalls": [{"id": "c1", "name": "run_in_terminal", "arguments": '{"command":"make"}'}]}],
        "toolCallResults": {"c1": {"content": [{"value": {"node": {"children": [{"text": "no rule"}]}}}]}},
    }

    running, finished = (
        filter_by_type(read_file(VSCodeCopilot(), write_session(tmp_path, "a.json", build_snapshot(turn))), Message)
        for turn in (build_request(part), build_request(part, result={"metadata": metadata}))
    )

    assert [message.key for message in running] == [message.key for message in finished]
    assert [(message.text, message.exit_code) for message in finished[1:]] == [("make", None), ("no rule", 2)]


@pytest.mark.parametrize(
    ("uri", "path"),
    [
        ("file:///c%3A/My%20Code", "c:/My Code"),
        ("file://server/share", "//server/share"),
        ("vscode-remote://ssh-remote%2Bbox/srv/app", "/srv/app"),
        ("/srv/100%25", "/srv/100%25"),
        ("", None),
    ],
)
def test_uri_to_path_decodes_editor_uri(uri, path):
    assert uri_to_path(uri) == path
