"""Imitates Copilot Chat 0.37 in VS Code 1.109."""

from pathlib import Path

from tests.adapters.json_files import CWD, PROMPT, REPLY, START, write_json


def build_request(*response, **fields):
    return {
        "requestId": "request_1",
        "timestamp": START,
        "message": {"text": PROMPT},
        "response": response,
        **fields,
    }


def build_snapshot(*requests):
    return {"version": 3, "creationDate": START, "sessionId": "5d0c9b1e", "requests": requests}


def write_session(home, name, content):
    window = home / ".config/Code/User/workspaceStorage/9a41c0"
    write_json(window / "workspace.json", {"folder": f"file://{CWD}"})
    return write_json(window / "chatSessions" / name, content)


def write_sample_store(home: Path) -> None:
    edits = [
        {"kind": 0, "v": build_snapshot()},
        {"kind": 2, "k": ["requests"], "v": [build_request({"value": "The header li"}, modelId="copilot/small")]},
        {"kind": 2, "k": ["requests", 0, "response"], "i": 0, "v": [{"value": REPLY}]},
        {"kind": 1, "k": ["requests", 0, "promptTokens"], "v": 900},
    ]
    write_session(home, "5d0c9b1e.jsonl", edits)
