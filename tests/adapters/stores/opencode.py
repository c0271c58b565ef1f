"""Imitates opencode 1.19.5, 2.2.5, and the JSON files before 1.2."""

from pathlib import Path

from tests.adapters.json_files import CWD, PROMPT, REPLY, START, write_json
from tests.adapters.sqlite_files import insert_rows

STORE = ".local/share/opencode/opencode.db"


def insert_session(path, name, at=START, **columns):
    row = {"id": name, "directory": CWD, "title": "Skipped rows", "time_created": at, "time_updated": at}
    insert_rows(path, "session", row | columns)


def insert_turn(path, chat, at, role, *parts, updated=0, **data):
    key = f"msg_{chat}_{at}"
    row = {"session_id": chat, "time_created": at, "time_updated": at + updated}
    insert_rows(path, "message", {"id": key, **row, "data": {"role": role, **data}})
    for number, part in enumerate(parts):
        part = {"type": "text", "text": part} if isinstance(part, str) else part
        insert_rows(path, "part", {"id": f"prt_{key}_{number}", "message_id": key, **row, "data": part})


def insert_exchange(path, chat):
    insert_turn(path, chat, START + 1, "user", PROMPT, summary={"diffs": []})
    state = {"status": "completed", "input": {"command": "make check"}, "output": "1 failed", "metadata": {"exit": 2}}
    run = {"type": "tool", "tool": "bash", "callID": "call_1", "state": state}
    tokens = {"total": 135, "input": 20, "output": 10, "reasoning": 5, "cache": {"read": 100, "write": 0}}
    insert_turn(path, chat, START + 2, "assistant", {"type": "step-start"}, run, REPLY, modelID="m", tokens=tokens)


def insert_session_v2(path, name, at=START, **columns):
    row = {"id": name, "directory": CWD, "title": "Skipped rows", "time_created": at, "time_updated": at}
    insert_rows(path, "session_v2", row | columns)


def insert_message_v2(path, chat, at, kind, **data):
    row = {"id": f"msg_{chat}_{at}", "session_id": chat, "type": kind, "seq": at - START}
    insert_rows(path, "session_message", row | {"time_created": at, "time_updated": at, "data": data})


def write_session_files(home, chat, at, prompts_by_time):
    storage = home / ".local/share/opencode/storage"
    for created, prompt in prompts_by_time.items():
        key = f"msg_{chat}_{created}"
        write_json(storage / f"message/{chat}/{key}.json", {"id": key, "role": "user", "time": {"created": created}})
        write_json(storage / f"part/{key}/prt_{key}_0.json", {"type": "text", "text": prompt})
    return write_json(storage / f"session/p1/{chat}.json", {"id": chat, "directory": CWD, "time": {"created": at}})


def write_sample_store(home: Path) -> None:
    insert_session(home / STORE, "ses_a")
    insert_exchange(home / STORE, "ses_a")
