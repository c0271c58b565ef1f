from compression import zstd

from tests.adapters.archive import Archive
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
from tests.adapters.stores.codex import (
    OLD_THREAD,
    THREAD,
    build_call,
    build_event,
    build_item,
    build_line,
    build_meta,
    build_output,
    build_response,
    write_rollout,
    write_sample_store,
)
from throughline_adapters.codex.adapter import Codex
from throughline_adapters.contract import Conversation, Machine, Message


def read_lines(home, *lines):
    return read_file(Codex(), write_rollout(home, lines))


def test_read_yields_each_record_once_in_both_formats(tmp_path):
    write_sample_store(tmp_path)
    write_json(tmp_path / ".codex/session_index.jsonl", [{"id": THREAD, "thread_name": "Skipped rows"}])

    conversations = Archive().add(read_home(Codex(), tmp_path)).conversations

    for stored in conversations.values():
        codes = {result.call_id: result.exit_code for result in stored.filter_by_kind("tool_result")}
        runs = [(run.text, codes[run.call_id]) for run in stored.filter_by_kind("tool_call") if run.action == "run"]
        assert (stored.list_texts("prompt"), stored.list_texts("reply"), runs) == (
            [PROMPT],
            [REPLY],
            [("make import", 2)],
        )
    assert [usage.input_tokens for usage in conversations[THREAD].usage.values()] == [30]
    assert [usage.input_tokens for usage in conversations[OLD_THREAD].usage.values()] == [40, 60]
    assert conversations[THREAD].about.title == "Skipped rows"


def test_mixed_format_rollout_keeps_repeated_turn(tmp_path):
    old = [build_response("user", "yes"), build_event("user_message", message="yes")]
    new = [build_response("user", "yes"), build_item("UserMessage", content=[{"text": "yes"}])]
    both = [build_event("agent_message", message="Sure?"), build_item("AgentMessage", content=[{"text": "Sure?"}])]

    records = read_lines(tmp_path, build_meta(), *old, *old, *both, *new)

    (stored,) = Archive().add(records).conversations.values()
    assert [message.text for message in stored.messages.values()] == ["yes", "yes", "Sure?", "yes"]


def test_read_parses_rollout_without_envelopes(tmp_path):
    turns = [build_response("user", f"<environment_context><cwd>{CWD}</cwd></environment_context>")]
    turns += [build_response("user", PROMPT), build_response("assistant", REPLY)]
    header = {"id": THREAD, "timestamp": "2025-08-01T09:00:00Z", "instructions": None}

    records = read_lines(tmp_path, header, {"record_type": "state"}, *(turn["payload"] for turn in turns))

    assert list_texts_of_kinds(records, "prompt", "reply") == [PROMPT, REPLY]
    assert [(conversation.native_id, conversation.cwd) for conversation in filter_by_type(records, Conversation)] == [
        (THREAD, CWD)
    ]


def test_subagent_contains_only_its_injected_task(tmp_path):
    parent = "019cadb0-0000-7000-8000-5e1f00000000"
    spawned = {"subagent": {"thread_spawn": {"parent_thread_id": parent}}}
    copied = [
        build_meta(parent),
        build_event("task_started", turn_id=parent),
        build_event("user_message", message=PROMPT),
    ]
    own = [build_event("task_started", turn_id=OLD_THREAD), build_event("user_message", message="Count the rows.")]

    records = read_lines(tmp_path, build_meta(source=spawned, forked_from_id=parent), *copied, *own)

    assert (records[0].parent, records[0].relation) == (parent, "subagent")
    assert [(m.kind, m.text) for m in filter_by_type(records, Message)] == [("injected", "Count the rows.")]


def test_compaction_is_classified_as_summary(tmp_path):
    compaction = [build_response("assistant", "So far."), build_line("compacted", message="So far.")]

    records = read_lines(tmp_path, build_meta(history_mode="paginated"), *compaction)

    assert [(m.kind, m.text) for m in filter_by_type(records, Message)] == [("summary", "So far.")]


def test_prompt_excludes_ide_context(tmp_path):
    text = f"# Context from my IDE setup:\n\n## Open tabs:\n- load.py\n\n## My request for Codex:\n{PROMPT}\n"

    records = read_lines(
        tmp_path, build_meta(), build_response("user", text), build_event("user_message", message=text)
    )

    assert list_texts_of_kinds(records, "prompt") == [PROMPT]


def test_shell_apply_patch_is_classified_as_edit(tmp_path):
    patch = "*** Begin Patch\n*** Update File: load.py\n-a\n+b\n*** End Patch"
    envelope = '{"output":"Success.","metadata":{"exit_code":0}}'

    records = read_lines(
        tmp_path,
        build_meta(),
        build_call("c", "shell", command=["apply_patch", patch], workdir="src"),
        build_output("c", envelope),
    )

    edit, result = filter_by_type(records, Message)
    assert (edit.action, edit.text, edit.files) == ("edit", patch, (f"{CWD}/src/load.py",))
    assert (result.text, result.exit_code) == ("Success.", 0)


def test_read_decompresses_archived_rollout(tmp_path):
    plain = write_rollout(tmp_path, [build_meta(), build_event("user_message", message=PROMPT)])
    (archive := tmp_path / "moved/archived_sessions").mkdir(parents=True)
    (archive / f"{plain.name}.zst").write_bytes(zstd.compress(plain.read_bytes()))

    (source,) = Codex().discover(Machine(tmp_path, {"CODEX_HOME": str(archive.parent)}))

    assert list_texts_of_kinds(list(Codex().read(source, None)), "prompt") == [PROMPT]


def test_read_strips_credentials_from_remote(tmp_path):
    git = {"repository_url": "https://dev:hunter2@example.com/ledger.git"}

    records = read_lines(tmp_path, build_meta(git=git), build_event("user_message", message=PROMPT))

    assert records[0].remote == "https://example.com/ledger.git"
    assert "hunter2" not in repr(records)


def test_read_converts_inter_agent_communication(tmp_path):
    records = read_lines(
        tmp_path, build_meta(), build_line("inter_agent_communication", author="/root", content="Count rows.")
    )

    assert list_texts_of_kinds(records, "injected") == ["Count rows."]


def test_read_skips_bookkeeping_records(tmp_path):
    lines = [
        build_item("Extension", kind="web.search", action={"type": "search"}),
        build_line("response_item", type="context_compaction"),
        build_event("sub_agent_activity", kind="started"),
        build_line("security_risk_score", scores={}),
    ]

    (bookmark,) = read_lines(tmp_path, build_meta(), *lines)

    assert bookmark.blank
