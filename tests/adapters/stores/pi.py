"""Imitates Pi 1.12."""

from pathlib import Path

from tests.adapters.json_files import CWD, PROMPT, REPLY, write_json


def build_entry(number, parent_number, entry_type="message", **fields):
    parent_id = f"{parent_number:08x}" if parent_number else None
    timestamp = f"2026-03-02T09:00:{number:02}.000Z"
    return {"type": entry_type, "id": f"{number:08x}", "parentId": parent_id, "timestamp": timestamp, **fields}


def build_message(number, parent_number, role, *blocks, **fields):
    content = [{"type": "text", "text": block} if isinstance(block, str) else block for block in blocks]
    return build_entry(number, parent_number, message={"role": role, "content": content, **fields})


def write_session(home, entries, session_id="3d8e", **header_fields):
    header = {"type": "session", "version": 3, "id": session_id, "timestamp": "2026-03-02T09:00:00Z", "cwd": CWD}
    path = home / f".pi/agent/sessions/--home-dev-code-ledger--/2026-03-02T09-00-00-000Z_{session_id}.jsonl"
    return write_json(path, [header | header_fields, *entries])


def write_sample_store(home: Path) -> None:
    call = {"type": "toolCall", "id": "c1", "name": "bash", "arguments": {"command": "make import"}}
    output = "41 of 42\n\nCommand exited with code 2"
    tokens = {"input": 30, "output": 12, "cacheRead": 700, "cacheWrite": 9, "cacheWrite1h": 5}
    entries = [
        build_entry(1, None, "model_change", modelId="small"),
        build_message(2, 1, "user", PROMPT),
        build_message(3, 2, "assistant", {"type": "thinking", "thinking": "Run it."}, call),
        build_message(4, 3, "toolResult", output, toolCallId="c1", toolName="bash", isError=True),
        build_message(5, 4, "assistant", REPLY, model="small", usage=tokens),
        build_entry(6, 5, "session_info", name="Importer"),
    ]
    path = write_session(home, entries)
    fork_entries = [*entries, build_message(7, 6, "user", "Try tabs.")]
    write_session(home, fork_entries, "77b0", parentSession=str(path), timestamp="2026-03-02T10:00:00Z")
