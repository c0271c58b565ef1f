import json
from hashlib import sha256

import pytest

from tests.adapters.archive import Archive
from tests.adapters.json_files import CWD, PROMPT, REPLY, filter_by_type, list_texts_of_kinds, read_file, read_home
from tests.adapters.stores.gemini import HEADER, build_message, build_shell_call, write_sample_store, write_session
from throughline_adapters.contract import Machine, Message
from throughline_adapters.gemini import Gemini


def test_compacted_session_retains_each_turn_once(tmp_path):
    write_sample_store(tmp_path)

    (conversation,) = Archive().add(read_home(Gemini(), tmp_path)).conversations.values()

    kinds = ["prompt", "injected", "tool_call", "tool_result", "reply", "summary"]
    assert [stored.kind for stored in conversation.messages.values()] == kinds
    assert [(u.input_tokens, u.cached_tokens, u.output_tokens) for u in conversation.usage.values()] == [(30, 700, 12)]
    assert (conversation.about.cwd, conversation.about.title) == (CWD, "Skipped rows")


def test_discover_uses_home_variable(tmp_path):
    write_sample_store(tmp_path / "moved")

    assert len(list(Gemini().discover(Machine(tmp_path, {"GEMINI_CLI_HOME": "~/moved"})))) == 1


@pytest.mark.parametrize(
    ("output", "exit_code"),
    [
        ("Output: no\nExit Code: 2\nProcess Group PGID: 5", 2),
        ("Output: the log says\nExit Code: 2\nand goes on\nProcess Group PGID: 5", 0),
        ("Output: (empty)\nSignal: 9\nProcess Group PGID: 5", None),
    ],
)
def test_exit_code_is_parsed_from_footer_only(tmp_path, output, exit_code):
    records = read_file(Gemini(), write_session(tmp_path, [build_shell_call(output)]))

    assert filter_by_type(records, Message)[-1].exit_code == exit_code


def test_referenced_files_are_classified_as_injected(tmp_path):
    parts = [{"text": "Explain @load.py"}, {"text": "\n--- Content from referenced files ---"}, {"text": "skip = 2"}]

    records = read_file(Gemini(), write_session(tmp_path, [build_message("u1", "user", parts)]))

    assert list_texts_of_kinds(records, "prompt") == ["Explain @load.py"]
    assert "skip = 2" in list_texts_of_kinds(records, "injected")[0]


def test_partly_invalid_legacy_document_resolves_cwd_by_hash(tmp_path):
    turns = [build_message("u1", "user", PROMPT), 7, build_message("g1", "gemini", f"{REPLY} See {CWD}/src/load.py")]
    document = HEADER | {"projectHash": sha256(CWD.encode()).hexdigest(), "messages": turns}
    (path := tmp_path / "renamed").write_text(json.dumps(document, indent=2))

    archive = Archive().add(read_file(Gemini(), path))

    conversation = archive.conversations["6f1c"]
    assert (conversation.about.cwd, len(conversation.messages), len(archive.problems)) == (CWD, 2, 1)


def test_discover_finds_sessions_written_under_macos_sandbox(tmp_path):
    write_sample_store(tmp_path / ".cache")

    assert PROMPT in list_texts_of_kinds(read_home(Gemini(), tmp_path), "prompt")
