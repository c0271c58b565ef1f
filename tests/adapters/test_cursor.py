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
from tests.adapters.sqlite_files import insert_rows
from tests.adapters.stores.cursor import (
    STORE,
    USER,
    insert_chat,
    write_cli_session,
    write_sample_store,
    write_transcript,
)
from throughline_adapters.contract import Conversation, Message
from throughline_adapters.cursor.adapter import Cursor


def test_cursor_prefers_database_over_transcript(tmp_path):
    write_sample_store(tmp_path)
    write_transcript(tmp_path, "editor/editor")
    write_transcript(tmp_path, "cli")

    records = read_home(Cursor(), tmp_path)

    assert [(c.native_id, c.cwd) for c in filter_by_type(records, Conversation)] == [
        ("editor", CWD),
        ("cli", CWD),
        ("alone", CWD),
    ]
    assert list_texts_of_kinds(records, "prompt", "reply") == [PROMPT, REPLY] * 3
    assert len({m.key for m in filter_by_type(records, Message) if m.kind == "prompt"}) == 1
    assert [(m.text, m.exit_code) for m in filter_by_type(records, Message) if m.failed] == [("1 failed", 2)]


def test_cursor_rereads_only_changed_chat(tmp_path):
    write_sample_store(tmp_path)
    insert_chat(tmp_path, "other", {"type": 2, "text": "The foo"})
    bookmark = read_file(Cursor(), tmp_path / STORE)[-1]
    insert_rows(
        tmp_path / STORE, "cursorDiskKV", {"key": "bubbleId:other:b9", "value": {"type": 2, "text": "The footer"}}
    )

    assert list_texts_of_kinds(read_file(Cursor(), tmp_path / STORE, bookmark), "prompt", "reply") == ["The footer"]


def test_cursor_resolves_cwd_from_window_workspace(tmp_path):
    insert_chat(tmp_path, "listed", {"type": 1, "text": PROMPT})
    window = write_json(tmp_path / USER / "workspaceStorage/9c/workspace.json", {"folder": f"file://{CWD}"})
    tabs = [{"tabId": "old", "bubbles": [{"type": "ai", "rawText": REPLY}]}]
    insert_rows(
        window.with_name("state.vscdb"),
        "ItemTable",
        {"key": "workbench.panel.composerChatViewPane.1", "value": {"workbench.panel.aichat.view.listed": {}}},
        {"key": "workbench.panel.aichat.view.aichat.chatdata", "value": {"tabs": tabs}},
    )

    records = read_home(Cursor(), tmp_path)

    assert [(c.native_id, c.cwd) for c in filter_by_type(records, Conversation)] == [("listed", CWD), ("old", CWD)]
    assert list_texts_of_kinds(records, "prompt", "reply") == [PROMPT, REPLY]


def test_cursor_cli_keeps_repeated_prompt(tmp_path):
    path = write_cli_session(tmp_path, "cli", *[("user", "<rules>Be brief</rules><user_query>go on</user_query>")] * 2)

    records = read_file(Cursor(), path)

    assert list_texts_of_kinds(records, "prompt") == ["go on", "go on"]
    assert len({message.key for message in filter_by_type(records, Message)}) == 4


def test_cursor_excludes_subagent_task_from_prompts(tmp_path):
    records = read_file(Cursor(), write_transcript(tmp_path, "lead/subagents/scout"))

    assert (records[0].parent, records[0].relation, list_texts_of_kinds(records, "prompt")) == ("lead", "subagent", [])


def test_cursor_reads_plain_text_transcript(tmp_path):
    path = write_transcript(tmp_path, "old").with_suffix(".txt")
    path.write_text(
        f"user:\n<user_query>\n{PROMPT}\n</user_query>\n\nassistant:\n[Thinking] Count them.\n"
        f"[Tool call] Shell\n  command: wc -l rows.csv\n\n[Tool result] Shell\n\nassistant:\n{REPLY}\n"
    )

    texts = list_texts_of_kinds(read_file(Cursor(), path), "prompt", "thinking", "tool_call", "reply")

    assert texts == [PROMPT, "Count them.", "wc -l rows.csv", REPLY]
