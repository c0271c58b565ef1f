"""Imitates Zed's thread documents of version 0.3.0."""

import json
from compression import zstd
from pathlib import Path

from tests.adapters.json_files import CWD, PROMPT, REPLY
from tests.adapters.sqlite_files import insert_rows

STORE = ".local/share/zed/threads/threads.db"


def insert_thread(path, name, *messages, **columns):
    document = json.dumps({"version": "0.3.0", "messages": messages}).encode()
    data = zstd.compress(document, options={zstd.CompressionParameter.content_size_flag: False})
    row = {"id": name, "summary": "Skipped rows", "updated_at": "2026-03-02T09:10:00.123456789+00:00"}
    return insert_rows(path, "threads", row | {"data_type": "zstd", "data": data, "folder_paths": CWD} | columns)


def write_sample_store(home: Path) -> None:
    user_turn = {"User": {"id": "u1", "content": [{"Text": PROMPT}]}}
    insert_thread(
        home / STORE, "t1", user_turn, "Resume", {"Agent": {"content": [{"Text": REPLY}], "tool_results": {}}}
    )
