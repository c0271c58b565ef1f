import pytest

from tests.adapters.archive import Archive
from tests.adapters.json_files import START, filter_by_type, read_file, read_home
from tests.adapters.stores.amp import build_message, write_sample_store, write_thread
from throughline_adapters.amp import Amp
from throughline_adapters.contract import Message


def test_command_result_has_exit_code(tmp_path):
    write_sample_store(tmp_path)

    _, call, result, _ = filter_by_type(read_home(Amp(), tmp_path), Message)

    assert (call.text, result.call_id, result.text, result.exit_code) == ("make import", "c1", "41 of 42", 2)


@pytest.mark.parametrize(
    ("text", "fields", "relation"),
    [
        ("Continuing work from thread T-77b0. Use tabs.", {}, "resume"),
        ("Use tabs.", {"mainThreadID": "T-77b0"}, "subagent"),
    ],
)
def test_agent_written_request_is_injected(tmp_path, text, fields, relation):
    path = write_thread(tmp_path, [build_message("user", text)], **fields)

    thread = Archive().add(read_file(Amp(), path)).conversations["T-3d8e"]

    assert (thread.about.parent, thread.about.relation, thread.list_texts("injected")) == ("T-77b0", relation, [text])


def test_edited_prompt_has_new_key(tmp_path):
    keys = set()
    for sent_at in (START, START + 5000):
        path = write_thread(tmp_path, [build_message("user", "Use tabs.", meta={"sentAt": sent_at})])
        keys |= {message.key for message in filter_by_type(read_file(Amp(), path), Message)}

    assert len(keys) == 2
