import pytest

from tests.adapters.archive import Archive
from tests.adapters.json_files import PROMPT, REPLY, filter_by_type, list_texts_of_kinds, read_file, read_home
from tests.adapters.stores.openhands import build_message, write_conversation, write_sample_store
from throughline_adapters.contract import Message, Usage
from throughline_adapters.openhands import OpenHands


def test_command_result_has_exit_code(tmp_path):
    write_sample_store(tmp_path)

    _, call, result, _ = filter_by_type(read_home(OpenHands(), tmp_path), Message)

    assert (call.text, result.call_id, result.exit_code) == ("make import", "c1", 2)


def test_input_tokens_exclude_cached_tokens(tmp_path):
    write_sample_store(tmp_path)

    [usage] = filter_by_type(read_home(OpenHands(), tmp_path), Usage)

    assert (usage.input_tokens, usage.cached_tokens) == (30, 700)


@pytest.mark.parametrize(
    "event",
    [
        build_message("Use tabs.", "environment"),
        build_message("Use tabs.", sender="reviewer"),
        build_message("", extended_content=[{"type": "text", "text": "Use tabs."}]),
        build_message("Missing required parameters for function 'terminal': command"),
    ],
)
def test_generated_user_text_is_injected(tmp_path, event):
    records = read_file(OpenHands(), write_conversation(tmp_path, [event]))

    assert [message.kind for message in filter_by_type(records, Message)] == ["injected"]


def test_subagent_request_is_not_prompt(tmp_path):
    write_sample_store(tmp_path)
    write_conversation(tmp_path, [build_message("Count the rows.")], "3d8e/subagents/77b0")

    subagent = Archive().add(read_home(OpenHands(), tmp_path)).conversations["77b0"]

    assert (subagent.about.parent, subagent.list_texts("prompt")) == ("3d8e", [])


def test_abandoned_branch_is_gone(tmp_path):
    events = [build_message(PROMPT), build_message("Tabs.", parent_id="e0"), build_message("Spaces.", parent_id="e0")]

    messages = filter_by_type(read_file(OpenHands(), write_conversation(tmp_path, events)), Message)

    assert [message.text for message in messages if message.gone] == ["Tabs."]


def test_corrupt_event_does_not_hide_other_events(tmp_path):
    write_sample_store(tmp_path)
    next(tmp_path.rglob("event-00002-*")).write_text("{")

    records = read_home(OpenHands(), tmp_path)

    assert len(Archive().add(records).problems) == 1
    assert list_texts_of_kinds(records, "prompt", "reply") == [PROMPT, REPLY]
