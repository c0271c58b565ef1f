"""Imitates the three stores of Kiro CLI."""

from pathlib import Path

from tests.adapters.json_files import CWD, PROMPT, REPLY, START, write_json
from tests.adapters.sqlite_files import insert_rows

COMMAND = {"command": "make import"}


def build_entry(number, kind, block_kind, block_data):
    data = {"message_id": f"m{number}", "content": [{"kind": block_kind, "data": block_data}]}
    return {"version": "v1", "kind": kind, "data": data}


def write_entry_log(home, entries, **metadata):
    write_json(home / ".kiro/sessions/cli/v2.json", {"session_id": "v2", "cwd": CWD, **metadata})
    return write_json(home / ".kiro/sessions/cli/v2.jsonl", entries)


def write_message_log(home, payloads):
    write_json(home / ".kiro/sessions/9f2c/v3/session.json", {"id": "v3", "workspacePaths": [CWD]})
    rows = [
        {"id": f"e{index}", "timestamp": "2026-03-02T09:00:00Z", "payload": payload}
        for index, payload in enumerate(payloads)
    ]
    return write_json(home / ".kiro/sessions/9f2c/v3/messages.jsonl", rows)


def write_sample_store(home: Path) -> None:
    output = {"exit_status": "exit status: 2", "stdout": "41 of 42", "stderr": ""}
    result = {"toolUseId": "c1", "content": [{"kind": "json", "data": output}], "status": "success"}
    entries = [
        build_entry(1, "Prompt", "text", PROMPT),
        build_entry(2, "AssistantMessage", "toolUse", {"toolUseId": "c1", "name": "shell", "input": COMMAND}),
        build_entry(3, "ToolResults", "toolResult", result),
        build_entry(4, "AssistantMessage", "text", REPLY),
    ]
    write_entry_log(home, entries, session_created_reason="subagent")

    payloads = [
        {"type": "user", "content": PROMPT},
        {"type": "tool_call", "toolCallId": "c1", "toolName": "execute_bash", "args": COMMAND},
        {"type": "tool_result", "toolCallId": "c1", "content": "Output:\n41 of 42\n\nExit Code: 2", "success": True},
        {"type": "assistant", "operationType": "Say", "content": REPLY},
    ]
    write_message_log(home, payloads)

    results = [{"tool_use_id": "c1", "content": [{"Json": output | {"exit_status": "2"}}], "status": "Success"}]
    history = [
        {
            "user": {"content": {"Prompt": {"prompt": PROMPT}}, "timestamp": "2026-03-02T09:00:00Z"},
            "assistant": {"ToolUse": {"tool_uses": [{"id": "c1", "name": "execute_bash", "args": COMMAND}]}},
        },
        {
            "user": {"content": {"ToolUseResults": {"tool_use_results": results}}},
            "assistant": {"Response": {"content": REPLY}},
        },
    ]
    row = {"conversation_id": "v1", "key": CWD, "value": {"history": history}, "created_at": START, "updated_at": START}
    insert_rows(home / ".local/share/kiro-cli/data.sqlite3", "conversations_v2", row)
