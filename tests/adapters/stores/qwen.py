"""Imitates Qwen Code 0.24.4."""

from pathlib import Path

from tests.adapters.json_files import CWD, PROMPT, REPLY, write_json


def build_row(number, kind, *parts, session="3d8e", **fields):
    return {
        "uuid": f"00000000-0000-4000-8000-{number:012}",
        "sessionId": session,
        "timestamp": f"2026-03-02T09:00:{number:02}.000Z",
        "type": kind,
        "cwd": CWD,
        "message": {"parts": [{"text": part} if isinstance(part, str) else part for part in parts]},
        **fields,
    }


def write_chat(home, rows, name="3d8e"):
    return write_json(home / f".qwen/projects/-home-dev-code-ledger/chats/{name}.jsonl", rows)


def write_sample_store(home: Path) -> None:
    function = {"id": "c1", "name": "run_shell_command"}
    failure = {"error": "Output: 41 of 42\nError: (none)\nExit Code: 2\nSignal: (none)"}
    tokens = {"promptTokenCount": 730, "cachedContentTokenCount": 700, "candidatesTokenCount": 12}
    rows = [
        build_row(1, "user", PROMPT, provenance="real_user"),
        build_row(2, "assistant", {"functionCall": function | {"args": {"command": "make import"}}}),
        build_row(3, "tool_result", {"functionResponse": function | {"response": failure}}),
        build_row(4, "assistant", {"text": "One row short.", "thought": True}, REPLY, usageMetadata=tokens),
    ]
    write_chat(home, rows)
    copies = [turn | {"sessionId": "77b0", "forkedFrom": {"sessionId": "3d8e"}} for turn in rows]
    write_chat(home, [*copies, build_row(5, "user", "Try tabs.", session="77b0", provenance="real_user")], "77b0")
