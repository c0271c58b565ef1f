"""Imitates Hermes Agent 0.19.0."""

from pathlib import Path

from tests.adapters.json_files import CWD, PROMPT, REPLY, START
from tests.adapters.sqlite_files import insert_rows

STORE = ".hermes/state.db"


def insert_session(path, name, offset_seconds=0, **columns):
    insert_rows(path, "sessions", {"id": name, "source": "cli", "started_at": START / 1000 + offset_seconds} | columns)


def insert_turn(path, number, chat, offset_seconds, role, content, **columns):
    row = {"id": number, "session_id": chat, "role": role, "content": content, "tool_calls": None}
    insert_rows(
        path, "messages", row | {"timestamp": START / 1000 + offset_seconds, "active": 1, "compacted": 0} | columns
    )


def write_sample_store(home: Path) -> None:
    path = home / STORE
    insert_session(path, "s1", cwd=CWD, model="m", input_tokens=20, cache_read_tokens=100, output_tokens=15)
    run = {"id": "call_1", "function": {"name": "terminal", "arguments": '{"command": "make check"}'}}
    insert_turn(path, 1, "s1", 1, "user", PROMPT)
    insert_turn(path, 2, "s1", 3, "assistant", "", tool_calls=[run])
    insert_turn(path, 3, "s1", 5, "tool", {"output": "1 failed", "exit_code": 2}, tool_call_id="call_1")
    insert_turn(path, 4, "s1", 7, "assistant", REPLY)
