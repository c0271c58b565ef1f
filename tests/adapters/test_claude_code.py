import pytest

from tests.adapters.archive import Archive
from tests.adapters.json_files import CWD, PROMPT, REPLY, filter_by_type, list_texts_of_kinds, read_file, read_home
from tests.adapters.stores.claude_code import (
    SESSION,
    build_row,
    build_tool_result,
    build_tool_use,
    write_sample_store,
    write_session,
)
from throughline_adapters.claude_code.adapter import ClaudeCode
from throughline_adapters.contract import Bookmark, Machine, Message, Source, Unknown, Unreadable, Usage

FORK = "5c3e1f77-90ab-4d21-8c55-1e2d3c4b5a02"


def read_rows(home, *rows, name=SESSION):
    return list(ClaudeCode().read(Source(write_session(home, rows, name)), None))


def test_read_parses_complete_session(tmp_path):
    write_sample_store(tmp_path)

    conversations = Archive().add(read_home(ClaudeCode(), tmp_path)).conversations

    main, agent = conversations[SESSION], conversations["agent-a41"]
    assert [(call.action, call.text, call.files) for call in main.filter_by_kind("tool_call")] == [
        ("run", "make import", ()),
        ("edit", "-skip = 2\n+skip = 1", (f"{CWD}/load.py",)),
    ]
    assert [(output.exit_code, output.failed) for output in main.filter_by_kind("tool_result")] == [
        (2, True),
        (None, False),
    ]
    assert [(u.input_tokens, u.cached_tokens, u.output_tokens) for u in main.usage.values()] == [(30, 700, 12)]
    assert (main.about.title, main.about.cwd) == ("Skipped rows", CWD)
    assert (agent.about.parent, agent.list_texts("injected")) == (SESSION, ["Count the rows."])


def test_discover_uses_config_dir_variable(tmp_path):
    write_sample_store(tmp_path / "elsewhere")
    machine = Machine(tmp_path, {"CLAUDE_CONFIG_DIR": "~/elsewhere/.claude"})

    assert len(list(ClaudeCode().discover(machine))) == 2


@pytest.mark.parametrize(
    ("text", "fields", "kind"),
    [
        ("Read the skill.", {"isMeta": True}, "injected"),
        ("Done.", {"promptSource": "system"}, "injected"),
        ("Wake up.", {"origin": {"kind": "cron"}}, "injected"),
        ("Implement the following plan: a", {"planContent": "a"}, "injected"),
        ("<command-name>/model</command-name>\n<command-args>opus</command-args>", {}, "injected"),
        ("[Request interrupted by user]", {}, "injected"),
        ("We got this far.", {"isCompactSummary": True}, "summary"),
        ("This session is being continued from a previous conversation.", {}, "summary"),
        ("Why is <command-name> in my transcript?", {}, "prompt"),
    ],
)
def test_read_classifies_user_role_text(tmp_path, text, fields, kind):
    records = read_rows(tmp_path, build_row(1, "user", text, **fields))

    assert [(message.kind, message.text) for message in filter_by_type(records, Message)] == [(kind, text)]


def test_read_extracts_embedded_prompts(tmp_path):
    skill = "<command-message>fix</command-message>\n<command-name>/fix</command-name>\n"
    queued = {"type": "queued_command", "prompt": "And add a test.", "commandMode": "prompt"}
    refusal = "The user doesn't want to proceed with this tool use. To tell you how to proceed, the user said:\n"

    records = read_rows(
        tmp_path,
        build_row(1, "user", skill + "<command-args>the importer</command-args>"),
        build_row(2, "attachment", None, attachment=queued),
        build_row(3, "attachment", None, attachment=queued | {"commandMode": "task-notification"}),
        build_tool_use(4, "Bash", {"command": "npm i"}),
        build_tool_result(5, refusal + "use pnpm", error=True),
    )

    assert list_texts_of_kinds(records, "prompt") == ["/fix the importer", "And add a test.", "use pnpm"]


@pytest.mark.parametrize(
    ("outcome", "exit_code"),
    [({}, 0), ({"returnCodeInterpretation": "No matches found"}, 1), ({"backgroundTaskId": "b1"}, None)],
)
def test_read_derives_exit_code_of_successful_run(tmp_path, outcome, exit_code):
    records = read_rows(
        tmp_path,
        build_tool_use(1, "Bash", {"command": "x"}),
        build_tool_result(2, "exit code 9", toolUseResult=outcome),
    )

    assert filter_by_type(records, Message)[-1].exit_code == exit_code


def test_read_inlines_persisted_output(tmp_path):
    preview = f"<persisted-output>\nFull output saved to: /old/home/{SESSION}/tool-results/b1.txt\n\nrow 1"
    path = write_session(tmp_path, [build_tool_use(1, "Bash", {"command": "x"}), build_tool_result(2, preview)])
    assert list_texts_of_kinds(read_file(ClaudeCode(), path), "tool_result") == [preview]

    (saved := path.with_suffix("") / "tool-results").mkdir(parents=True)
    (saved / "b1.txt").write_text("row 1\nrow 2")

    assert list_texts_of_kinds(read_file(ClaudeCode(), path), "tool_result") == ["row 1\nrow 2"]


def test_fork_shares_copied_turns_with_parent(tmp_path):
    turns = [build_row(1, "user", PROMPT), build_row(2, "assistant", REPLY)]
    copies = [turns[0] | {"sessionId": FORK}, turns[1] | {"sessionId": FORK, "requestSessionId": SESSION}]
    own = [build_row(3, "user", PROMPT, session=FORK), build_row(4, "assistant", "As before.", session=FORK)]

    archive = Archive().add(read_rows(tmp_path, *copies, *own, name=FORK) + read_rows(tmp_path, *turns))
    archive.drop_copies()

    fork = archive.conversations[FORK]
    assert (fork.about.parent, fork.about.relation) == (SESSION, "fork")
    assert [message.text for message in fork.messages.values()] == [PROMPT, "As before."]


def test_read_separates_interleaved_subagents(tmp_path):
    first, second = (build_row(n, "user", f"Task {n}", isSidechain=True) for n in (2, 3))
    answers = [
        build_row(n, "assistant", f"Did {task['message']['content']}", isSidechain=True, parentUuid=task["uuid"])
        for n, task in ((4, first), (5, second))
    ]

    records = read_rows(
        tmp_path, build_row(1, "user", PROMPT), first, second, *answers, build_row(6, "assistant", REPLY)
    )

    conversations = Archive().add(records).conversations.values()
    assert [
        (stored.about.parent, [message.text for message in stored.messages.values()]) for stored in conversations
    ] == [
        (None, [PROMPT, REPLY]),
        (SESSION, ["Task 2", "Did Task 2"]),
        (SESSION, ["Task 3", "Did Task 3"]),
    ]


def test_read_continues_after_invalid_records(tmp_path):
    blob = {"type": "api-request-blob", "message": {"role": "user", "content": PROMPT}}

    records = read_rows(tmp_path, blob, {"type": "novelty"}, build_row(1, "user", 7), build_row(2, "user", PROMPT))

    assert list_texts_of_kinds(records, "prompt") == [PROMPT]
    assert (filter_by_type(records, Unknown), len(filter_by_type(records, Unreadable))) == ([Unknown("novelty")], 1)


def test_metadata_only_file_is_blank(tmp_path):
    assert read_rows(tmp_path, {"type": "summary", "summary": "Another session"}) == [Bookmark(blank=True)]


def test_read_coerces_non_integer_token_counts(tmp_path):
    usage = {"input_tokens": "30", "output_tokens": 12.0, "cache_read_input_tokens": None}

    records = read_rows(tmp_path, build_row(1, "assistant", REPLY, turn={"usage": usage}))

    (parsed_usage,) = filter_by_type(records, Usage)
    assert (list_texts_of_kinds(records, "reply"), parsed_usage.input_tokens, parsed_usage.output_tokens) == (
        [REPLY],
        30,
        12,
    )
