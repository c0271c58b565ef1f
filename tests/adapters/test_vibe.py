import gzip

import pytest

from tests.adapters.json_files import (
    PROMPT,
    REPLY,
    filter_by_type,
    list_texts_of_kinds,
    read_file,
    read_home,
    write_json,
)
from tests.adapters.stores.vibe import build_message, build_meta, write_legacy_store, write_store
from throughline_adapters.contract import Conversation, Message
from throughline_adapters.vibe.adapter import Vibe


def test_vibe_replays_journal_of_live_session(tmp_path):
    journal = [
        {"op": "append_entry", "entry": build_message("a1", "assistant", "The head")},
        {"op": "append_entry", "entry": build_message("a2", "assistant", "Withdrawn")},
        {"op": "replace_entry", "id": "a1", "entry": build_message("a1", "assistant", REPLY)},
        {"op": "remove_entry", "id": "a2"},
    ]
    path = write_store(tmp_path, "s1", [build_message("u1", "user", PROMPT)], journal=journal)

    assert list_texts_of_kinds(read_file(Vibe(), path), "prompt", "reply") == [PROMPT, REPLY]
    assert path.parent / "journal/0008.jsonl" in Vibe().recognise(path).companions


def test_vibe_reads_saved_tool_output(tmp_path):
    state = {
        "status": "completed",
        "outputText": "<system>Saved to /elsewhere/tool-results/bash-1.json.</system>",
    }
    detail = {"toolName": "file_system.bash", "input": {"command": "make"}}
    path = write_store(tmp_path, "s1", [{"id": "e1", "type": "effect", "detail": detail, "state": state}])
    write_json(path.parent / "tool-results/bash-1.json", {"returncode": 2, "stdout": "no rule"})

    assert [(m.text, m.exit_code) for m in filter_by_type(read_file(Vibe(), path), Message)] == [
        ("make", None),
        ("no rule", 2),
    ]


def test_vibe_compaction_yields_summary_without_repeating_prompt(tmp_path):
    context = [
        {"source": "history", "message": {"content": PROMPT}},
        {"source": "injection", "message": {"content": "<compaction_summary>So far</compaction_summary>"}},
    ]
    entries = [build_message("u1", "user", PROMPT), {"id": "c1", "type": "checkpoint", "kind": "compaction"}]

    records = read_file(Vibe(), write_store(tmp_path, "s1", entries, context=context))

    assert [(m.kind, m.text) for m in filter_by_type(records, Message)] == [
        ("prompt", PROMPT),
        ("summary", "So far"),
    ]


def test_vibe_fork_skips_imported_turns_if_parent_exists(tmp_path):
    entries = [build_message("imported-1", "user", PROMPT), build_message("u2", "user", "Explain")]
    fork = write_store(tmp_path, "s2", entries, runtime={"import_provenance": {"source": {"session_id": "s1"}}})
    orphaned = read_file(Vibe(), fork)
    write_store(tmp_path, "s1", [build_message("u1", "user", PROMPT)])

    assert (list_texts_of_kinds(orphaned, "prompt"), list_texts_of_kinds(read_file(Vibe(), fork), "prompt")) == (
        [PROMPT, "Explain"],
        ["Explain"],
    )
    assert filter_by_type(orphaned, Conversation)[0].parent == "s1"


def test_vibe_raises_on_missing_chunk(tmp_path):
    path = write_store(tmp_path, "s1", [build_message("u1", "user", PROMPT)])
    chunk = path.parent / "chunks/a1.json"
    chunk.unlink()

    with pytest.raises(FileNotFoundError):
        next(Vibe().read(Vibe().recognise(path), None))


def test_vibe_reads_compressed_chunk(tmp_path):
    path = write_store(tmp_path, "s1", [build_message("u1", "user", PROMPT)])
    chunk = path.parent / "chunks/a1.json"
    chunk.with_suffix(".json.gz").write_bytes(gzip.compress(chunk.read_bytes()))
    chunk.unlink()

    assert list_texts_of_kinds(read_file(Vibe(), path), "prompt") == [PROMPT]


def test_vibe_reads_legacy_formats(tmp_path):
    result = {"role": "tool", "name": "bash", "tool_call_id": "c1", "content": "stdout: \nreturncode: 1"}
    write_legacy_store(tmp_path, [{"role": "user", "content": "Plan mode is on", "injected": True}, result])
    turns = [{"role": "system", "content": "Be brief"}, {"role": "user", "content": PROMPT}]
    write_json(tmp_path / ".vibe/logs/session/session_1.json", {"metadata": build_meta("v1"), "messages": turns})

    messages = filter_by_type(read_home(Vibe(), tmp_path), Message)

    assert [(m.kind, m.exit_code) for m in messages] == [
        ("prompt", None),
        ("injected", None),
        ("tool_result", 1),
    ]
