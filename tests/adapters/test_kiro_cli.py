import pytest

from tests.adapters.archive import Archive
from tests.adapters.json_files import CWD, PROMPT, REPLY, filter_by_type, list_texts_of_kinds, read_file, read_home
from tests.adapters.stores.kiro_cli import build_entry, write_entry_log, write_message_log, write_sample_store
from throughline_adapters.contract import Conversation, Message
from throughline_adapters.kiro_cli.adapter import KiroCLI


@pytest.mark.parametrize("native_id", ["v1", "v2", "v3"])
def test_each_store_yields_same_conversation(tmp_path, native_id):
    write_sample_store(tmp_path)

    conversation = Archive().add(read_home(KiroCLI(), tmp_path)).conversations[native_id]

    prompt, call, result, reply = conversation.messages.values()
    assert (conversation.about.cwd, prompt.kind, prompt.text, reply.text) == (CWD, "prompt", PROMPT, REPLY)
    assert (call.action, call.text, result.call_id, result.exit_code) == ("run", "make import", "c1", 2)


@pytest.mark.parametrize(
    ("reason", "relation", "kind"), [("subagent", "subagent", "injected"), ("rewind", "fork", "prompt")]
)
def test_parent_session_determines_prompt_kind(tmp_path, reason, relation, kind):
    entries = [build_entry(1, "Prompt", "text", PROMPT)]

    records = read_file(
        KiroCLI(), write_entry_log(tmp_path, entries, parent_session_id="p", session_created_reason=reason)
    )

    assert filter_by_type(records, Conversation)[0].relation == relation
    assert list_texts_of_kinds(records, kind) == [PROMPT]


def test_synthetic_user_message_is_injected(tmp_path):
    payload = {"type": "user", "content": "Use tabs.", "_meta": {"kiro": {"syntheticUserMessageReason": "steering"}}}

    assert list_texts_of_kinds(read_file(KiroCLI(), write_message_log(tmp_path, [payload])), "injected") == [
        "Use tabs."
    ]


def test_write_call_has_diff(tmp_path):
    arguments = {"command": "strReplace", "path": "a.py", "oldStr": "one", "newStr": "two"}
    entry = build_entry(1, "AssistantMessage", "toolUse", {"toolUseId": "c1", "name": "write", "input": arguments})

    [call] = filter_by_type(read_file(KiroCLI(), write_entry_log(tmp_path, [entry])), Message)

    assert (call.text, call.files) == ("-one\n+two", (f"{CWD}/a.py",))
