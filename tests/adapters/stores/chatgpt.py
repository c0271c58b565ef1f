"""Imitates a ChatGPT export of March 2026."""

import json
import zipfile
from pathlib import Path

from tests.adapters.json_files import PROMPT, REPLY, START


def build_node(number, parent, role, text, **fields):
    content = {"content_type": "text", "parts": [text]}
    message = {"author": {"role": role}, "create_time": START / 1000 + number, "content": content, **fields}
    return {"id": f"node-{number}", "parent": f"node-{parent}", "message": message}


def build_chat(*nodes, current=None, name="8e2b"):
    mapping = {"node-0": {"parent": None, "message": None}} | {node["id"]: node for node in nodes}
    return {
        "id": name,
        "title": "Importer",
        "create_time": START / 1000,
        "current_node": current,
        "mapping": mapping,
    }


def write_archive(path, *shards):
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as export:
        export.writestr("user.json", '{"email": "dev@example.com"}')
        for number, shard in enumerate(shards):
            export.writestr(f"conversations-{number:03}.json", json.dumps(shard))
    return path


def write_sample_store(home: Path) -> None:
    write_archive(
        home / "Downloads/chatgpt.zip",
        [build_chat(build_node(1, 0, "user", PROMPT), build_node(2, 1, "assistant", REPLY))],
    )
