"""Imitates the transcripts of Antigravity's CLI."""

import json
from pathlib import Path

from tests.adapters.json_files import CWD, PROMPT, REPLY, START, write_json


def build_step(step_type, content="", source="MODEL", **fields):
    return {"source": source, "type": step_type, "created_at": "2026-03-02T09:00:00Z", "content": content, **fields}


def build_request(text):
    content = f"<USER_REQUEST>\n{text}\n</USER_REQUEST>\n<ADDITIONAL_METADATA>\nIt is Monday.\n</ADDITIONAL_METADATA>"
    return build_step("USER_INPUT", content, "USER_EXPLICIT")


def build_call(name, **arguments):
    encoded = {field: json.dumps(value) for field, value in arguments.items()}
    return build_step("PLANNER_RESPONSE", tool_calls=[{"name": name, "args": encoded}])


def write_transcript(home, steps, native_id="3d8e", name="transcript.jsonl"):
    path = home / f".gemini/antigravity-cli/brain/{native_id}/.system_generated/logs/{name}"
    return write_json(path, [{"step_index": index, **step} for index, step in enumerate(steps)])


def write_history(home, *entries):
    write_json(home / ".gemini/antigravity-cli/history.jsonl", entries)


def write_sample_store(home: Path) -> None:
    write_history(home, {"display": PROMPT, "timestamp": START, "workspace": CWD, "conversationId": "3d8e"})
    steps = [
        build_request(PROMPT),
        build_step("EPHEMERAL_MESSAGE", "A reminder.", "SYSTEM"),
        build_call("run_command", CommandLine="make import", Cwd=f"{CWD}/src"),
        build_step("RUN_COMMAND", "Created At: 2026-03-02T09:00:00Z\n\n\tThe command failed with exit code: 2\n"),
        build_step("CHECKPOINT", "{{ CHECKPOINT 0 }}\n# USER Objective:\nImporter\n", "SYSTEM"),
        build_step("PLANNER_RESPONSE", REPLY),
    ]
    write_transcript(home, steps)
