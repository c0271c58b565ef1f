"""Imitates Cursor 3.12 (chats of version 10), its CLI and its agent transcripts."""

import hashlib
import json
from pathlib import Path

from tests.adapters.json_files import CWD, PROMPT, REPLY, START, write_json
from tests.adapters.sqlite_files import insert_rows

USER = ".config/Cursor/User"
STORE = f"{USER}/globalStorage/state.vscdb"


def insert_chat(home, name, *bubbles, **fields):
    keys = [f"b{9 - number}" for number in range(len(bubbles))]
    data = {"createdAt": START, "fullConversationHeadersOnly": [{"bubbleId": key} for key in keys], **fields}
    rows = [{"key": f"bubbleId:{name}:{key}", "value": bubble} for key, bubble in zip(keys, bubbles, strict=True)]
    insert_rows(home / STORE, "ItemTable", {"key": "theme", "value": "dark"})
    return insert_rows(home / STORE, "cursorDiskKV", {"key": f"composerData:{name}", "value": data}, *rows)


def write_cli_session(home, name, *turns):
    blobs = [json.dumps({"role": role, "content": content}).encode() for role, content in turns]
    root = b"\x18\x96\x01" + b"".join(b"\x0a\x20" + hashlib.sha256(blob).digest() for blob in blobs)
    path = home / ".cursor/chats/0f3a" / name / "store.db"
    insert_rows(path, "blobs", *({"id": hashlib.sha256(b).hexdigest(), "data": b} for b in [root, *reversed(blobs)]))
    meta = {"agentId": name, "createdAt": START, "latestRootBlobId": hashlib.sha256(root).hexdigest()}
    return insert_rows(path, "meta", {"key": "0", "value": json.dumps(meta).encode().hex()})


def write_transcript(home, name):
    read = {"type": "tool_use", "name": "Read", "input": {"path": f"{CWD}/importer.py"}}
    lines = [
        {"role": "user", "message": {"content": [{"type": "text", "text": f"<user_query>\n{PROMPT}\n</user_query>"}]}},
        {"role": "assistant", "message": {"content": [{"type": "text", "text": f"{REPLY}\n\n[REDACTED]"}, read]}},
        {"type": "turn_ended"},
    ]
    return write_json(home / ".cursor/projects/home-dev-code-ledger/agent-transcripts" / f"{name}.jsonl", lines)


def write_sample_store(home: Path) -> None:
    tool = {
        "name": "run_terminal_cmd",
        "rawArgs": '{"command":"make check"}',
        "result": '{"output":"1 failed","exitCodeV2":2}',
    }
    bubbles = [{"type": 1, "text": PROMPT}, {"type": 2, "toolFormerData": tool}, {"type": 2, "text": REPLY}]
    insert_chat(home, "editor", *bubbles, workspaceIdentifier={"uri": {"fsPath": CWD}})
    context = f"<user_info>\nWorkspace Path: {CWD}\n</user_info>"
    write_cli_session(
        home, "cli", ("user", context), ("user", f"<user_query>{PROMPT}</user_query>"), ("assistant", REPLY)
    )
    write_transcript(home, "alone/alone")
