"""Imitates Goose at schema version 15."""

from pathlib import Path

from tests.adapters.json_files import CWD, PROMPT, REPLY, START
from tests.adapters.sqlite_files import insert_rows

STORE = ".local/share/goose/sessions/sessions.db"
SESSION = "20260302_1"


def insert_turn(path, number, role, block, **visibility):
    block = {"type": "text", "text": block} if isinstance(block, str) else block
    row = {"id": number, "session_id": SESSION, "role": role, "content_json": [block]}
    insert_rows(path, "messages", row | {"created_timestamp": START // 1000 + number, "metadata_json": visibility})


def write_sample_store(home: Path) -> None:
    path = home / STORE
    session = {"id": SESSION, "name": "Skipped rows", "working_dir": CWD, "created_at": "2026-03-02 09:00:00"}
    insert_rows(path, "sessions", session | {"accumulated_input_tokens": 300, "accumulated_output_tokens": 30})
    call = {"status": "success", "value": {"name": "developer__shell", "arguments": {"command": "make check"}}}
    output = [{"type": "text", "text": "1 failed\nCommand exited with code 2"}] * 2
    result = {"status": "success", "value": {"content": output, "isError": True}}
    insert_turn(path, 1, "user", PROMPT)
    insert_turn(path, 2, "assistant", {"type": "toolRequest", "id": "call_1", "toolCall": call})
    insert_turn(path, 3, "user", {"type": "toolResponse", "id": "call_1", "toolResult": result})
    insert_turn(path, 4, "assistant", REPLY)
