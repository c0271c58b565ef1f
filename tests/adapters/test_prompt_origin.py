import pytest

from tests.adapters.archive import Archive
from tests.adapters.json_files import write_json
from tests.adapters.stores import codex
from tests.adapters.stores.claude_code import build_row, build_tool_result, build_tool_use, write_session
from throughline_adapters.claude_code.adapter import ClaudeCode
from throughline_adapters.codex.adapter import Codex
from throughline_adapters.contract import Source
from throughline_adapters.gemini import Gemini

QUEUED = "Leave the fixtures alone."


def read_messages(adapter, write_rows, rows):
    """Reads `rows` whole and one row at a time, and asserts that both give the same messages."""
    incremental, bookmark = Archive(), None
    for row_count in range(1, len(rows) + 1):
        source = Source(write_rows(rows[:row_count]))
        *records, bookmark = adapter.read(source, bookmark)
        incremental.add(records)
    [conversation] = Archive().add(adapter.read(source, None)).conversations.values()
    assert [each.messages for each in incremental.conversations.values()] == [conversation.messages]
    return list(conversation.messages.values())


def read_claude(home, *rows):
    return read_messages(ClaudeCode(), lambda rows: write_session(home, rows), rows)


def read_codex(home, *rows):
    return read_messages(Codex(), lambda rows: codex.write_rollout(home, rows), rows)


def get_prompts(messages):
    return [(message.origin, message.text) for message in messages if message.kind == "prompt"]


def build_queue_row(second, operation, **fields):
    return {"type": "queue-operation", "operation": operation, "timestamp": f"2026-03-02T09:00:{second:02}Z", **fields}


@pytest.mark.parametrize(
    "text",
    [
        'Another Claude session sent a message:\n<teammate-message teammate_id="a">Go.</teammate-message>\nA note.',
        'Worker 2 sent this:\n<teammate-message teammate_id="a">Go.</teammate-message>',
        "<task-notification>Done.</task-notification>\nFull transcript available at: /tmp/a.output",
        "<system-reminder>Hi.</system-reminder><task-notification>Done.</task-notification>\nRead the output file.",
        "Implement the following plan:\n\n# Always use tabs",
        "Base directory for this skill: /skills/a\n\nAlways use tabs.",
        "Tool loaded.",
    ],
)
def test_claude_code_stores_generated_text_as_injected(tmp_path, text):
    assert [message.kind for message in read_claude(tmp_path, build_row(1, "user", text))] == ["injected"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("<command-name>/plan</command-name>\n<command-args>use S3</command-args>", "/plan use S3"),
        ("<command-args>use S3</command-args>\n<command-name>plan</command-name>", "/plan use S3"),
        ("Implement the following plan:\n\n# A\n\nUser feedback on this plan: skip step 2", "skip step 2"),
        ("Why is there a <teammate-message a> tag?", "Why is there a <teammate-message a> tag?"),
    ],
)
def test_claude_code_keeps_typed_text_beside_generated_text(tmp_path, text, expected):
    assert get_prompts(read_claude(tmp_path, build_row(1, "user", text))) == [("user", expected)]


@pytest.mark.parametrize(
    ("preamble", "fields", "expected"),
    [
        ("", {"entrypoint": "sdk-cli", "promptSource": "sdk"}, "program"),
        ("", {"entrypoint": "sdk-py"}, "program"),
        ("", {"promptSource": "sdk"}, "program"),
        ("", {"entrypoint": "cli"}, "user"),
        ("", {"entrypoint": "claude-vscode", "promptSource": "sdk"}, "user"),
        ("", {"entrypoint": "claude-desktop", "promptSource": "sdk"}, "user"),
        ("", {"entrypoint": "sdk-ts", "origin": {"kind": "human"}}, "user"),
        ("<system_instruction>You run in an app.</system_instruction>\n", {"entrypoint": "sdk-ts"}, "user"),
    ],
)
def test_claude_code_origin_follows_the_entrypoint(tmp_path, preamble, fields, expected):
    messages = read_claude(
        tmp_path, build_row(1, "user", f"{preamble}One.", **fields), build_row(2, "user", "Two.", **fields)
    )

    assert get_prompts(messages) == [(expected, "One."), (expected, "Two.")]


def test_claude_code_answer_includes_the_notes(tmp_path):
    questions = [{"question": "Which?", "options": [{"label": "RQ", "description": "Small."}]}]
    outcome = {"questions": questions, "answers": {"Which?": "RQ"}, "annotations": {"Which?": {"notes": "For now."}}}

    messages = read_claude(
        tmp_path, build_tool_use(1, "AskUserQuestion", {}), build_tool_result(2, "Answered.", toolUseResult=outcome)
    )

    assert get_prompts(messages) == [("answer", "> Which?\nRQ\n> Small.\nFor now.")]


@pytest.mark.parametrize(
    ("later_rows", "expected_count"),
    [
        ([build_queue_row(3, "remove")], 1),
        ([build_queue_row(3, "remove", content=QUEUED, reason="absorbed_mid_turn")], 1),
        ([build_queue_row(3, "dequeue"), build_row(4, "user", QUEUED)], 1),
        (
            [
                build_queue_row(4, "remove"),
                build_row(3, "assistant", "Written late."),
                build_row(4, "attachment", None, attachment={"type": "queued_command", "prompt": QUEUED}),
            ],
            1,
        ),
        ([build_queue_row(3, "popAll", content=QUEUED)], 0),
        ([build_queue_row(3, "remove", content=QUEUED, reason="cancelled")], 0),
    ],
)
def test_claude_code_stores_a_queued_prompt_once_if_it_was_sent(tmp_path, later_rows, expected_count):
    rows = [build_row(1, "user", "Go."), build_queue_row(2, "enqueue", content=QUEUED), *later_rows]

    messages = read_claude(tmp_path, *rows, build_row(9, "assistant", "Done."))

    assert get_prompts(messages) == [("user", "Go.")] + [("user", QUEUED)] * expected_count


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"source": "exec"}, "program"),
        ({"originator": "codex_sdk_ts"}, "program"),
        ({"source": "cli"}, "user"),
        ({"source": "vscode", "originator": "Codex Desktop"}, "user"),
    ],
)
def test_codex_origin_follows_the_source(tmp_path, fields, expected):
    messages = read_codex(tmp_path, codex.build_meta(**fields), codex.build_event("user_message", message="Go."))

    assert get_prompts(messages) == [(expected, "Go.")]


@pytest.mark.parametrize(
    "summary", ["<scratchpad>Checked.</scratchpad>\n<state_snapshot>Done.</state_snapshot>", "We sorted the rows."]
)
def test_gemini_compression_adds_only_a_summary(tmp_path, summary):
    texts = ["Sort.", "Sorted.", summary, "Got it. Thanks for the additional context!", "Sort.", "Sorted.", "Sort."]
    turns = [{"id": f"m{i}", "type": "gemini" if i % 2 else "user", "content": text} for i, text in enumerate(texts)]
    rows = [{"sessionId": "s", "projectHash": "0"}, *turns[:2], {"$set": {"messages": turns[2:6]}}, turns[6]]

    messages = read_messages(Gemini(), lambda rows: write_json(tmp_path / "session.jsonl", rows), rows)

    assert [message.kind for message in messages] == ["prompt", "reply", "summary", "prompt"]
