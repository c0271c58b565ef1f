"""A file in the plain format, as another tool might write it: with no keys."""

from pathlib import Path

from tests.adapters.json_files import CWD, PROMPT, REPLY, write_json


def build_message(kind, text, conversation="c1", **fields):
    return {"type": "message", "conversation": conversation, "kind": kind, "text": text, **fields}


def write_sample_store(home: Path) -> None:
    lines = [
        {"type": "conversation", "conversation": "c1", "cwd": CWD},
        build_message("prompt", PROMPT),
        {"type": "conversation", "conversation": "c2", "tool": "other-agent", "title": "Small talk"},
        build_message("prompt", "go on", "c2"),
        build_message("reply", REPLY),
        build_message("prompt", "go on", "c2"),
        {"type": "usage", "conversation": "c1", "model": "small", "output_tokens": 12},
    ]
    write_json(home / "Downloads/history.jsonl", lines)
