"""Imitates Claude Code 2.1.358."""

from pathlib import Path

from tests.adapters.json_files import CWD, PROMPT, REPLY, write_json

SESSION = "0b9d7c1e-5a42-4c6f-9e13-7d2f8a6b4c01"


def build_row(number, role, content, *, session=SESSION, turn=None, **fields):
    return {
        "type": role,
        "uuid": f"00000000-0000-4000-8000-{number:012}",
        "sessionId": session,
        "timestamp": f"2026-03-02T09:{number // 60:02}:{number % 60:02}.000Z",
        "cwd": CWD,
        "gitBranch": "main",
        "message": {"role": role, "content": content, **(turn or {})},
        **fields,
    }


def build_tool_use(number, name, arguments, **fields):
    block = {"type": "tool_use", "id": f"toolu_{number}", "name": name, "input": arguments}
    return build_row(number, "assistant", [block], **fields)


def build_tool_result(number, text, *, error=False, **fields):
    block = {"type": "tool_result", "tool_use_id": f"toolu_{number - 1}", "content": text, "is_error": error}
    return build_row(number, "user", [block], **fields)


def write_session(home, rows, name=SESSION):
    return write_json(home / ".claude/projects/-home-dev-code-ledger" / f"{name}.jsonl", rows)


def write_sample_store(home: Path) -> None:
    tokens = {"input_tokens": 30, "cache_read_input_tokens": 700, "output_tokens": 12}
    call = {"id": "msg_01LedgerImporterReply", "model": "claude-sonnet-4-5", "usage": tokens}
    rows = [
        {"type": "permission-mode", "permissionMode": "default", "sessionId": SESSION},
        build_row(1, "user", PROMPT, promptSource="typed"),
        build_row(2, "assistant", [{"type": "thinking", "thinking": "Run the import first."}], turn=call),
        build_tool_use(3, "Bash", {"command": "make import"}, turn=call),
        build_tool_result(4, "Exit code 2\n41 of 42 rows", error=True),
        build_tool_use(5, "Edit", {"file_path": f"{CWD}/load.py", "old_string": "skip = 2", "new_string": "skip = 1"}),
        build_tool_result(6, "The file has been updated."),
        build_row(7, "assistant", [{"type": "text", "text": REPLY}]),
        {"type": "ai-title", "aiTitle": "Skipped rows", "sessionId": SESSION},
    ]
    write_session(home, rows)
    agent = {"isSidechain": True, "agentId": "a41"}
    delegated = [build_row(8, "user", "Count the rows.", **agent), build_row(9, "assistant", "There are 42.", **agent)]
    write_session(home, delegated, f"{SESSION}/subagents/agent-a41")
