"""Imitates Amp's thread documents."""

from pathlib import Path

from tests.adapters.json_files import CWD, PROMPT, REPLY, START, write_json


def build_message(role, block, **fields):
    return {"role": role, "content": [{"type": "text", "text": block} if isinstance(block, str) else block], **fields}


def write_thread(home, messages, **fields):
    tree = {"uri": f"file://{CWD}", "repository": {"url": "https://example.com/ledger", "ref": "refs/heads/main"}}
    messages = [{"messageId": index, **message} for index, message in enumerate(messages)]
    thread = {"v": 9, "id": "T-3d8e", "created": START, "messages": messages, "env": {"initial": {"trees": [tree]}}}
    return write_json(home / ".local/share/amp/threads/T-3d8e.json", thread | fields)


def write_sample_store(home: Path) -> None:
    run = {"status": "done", "result": {"output": "41 of 42", "exitCode": 2}}
    tokens = {"model": "small", "inputTokens": 30, "outputTokens": 12, "cacheReadInputTokens": 700}
    messages = [
        build_message("user", PROMPT, meta={"sentAt": START}),
        build_message("assistant", {"type": "tool_use", "id": "c1", "name": "Bash", "input": {"cmd": "make import"}}),
        build_message("user", {"type": "tool_result", "toolUseID": "c1", "run": run}),
        build_message("assistant", REPLY, usage=tokens),
    ]
    write_thread(home, messages)
