"""Imitates Entire's checkpoint branch."""

import json
import subprocess
from pathlib import Path

from tests.adapters.json_files import CWD, PROMPT, REPLY

BRANCH = "refs/heads/entire/checkpoints/v1"
SESSION = "5aa2b091-5781-4a31-b2e4-41f20f6356d5"


def build_transcript(*texts):
    rows = [
        {
            "type": ("user", "assistant")[index % 2],
            "uuid": f"{SESSION}-{index}",
            "parentUuid": f"{SESSION}-{index - 1}" if index else None,
            "sessionId": SESSION,
            "cwd": CWD,
            "timestamp": f"2026-03-02T09:00:{index:02}Z",
            "message": {"content": text},
        }
        for index, text in enumerate(texts)
    ]
    return "".join(f"{json.dumps(row)}\n" for row in rows)


def commit_checkpoints(repository, *transcripts, ref=BRANCH):
    """Replace `ref` with a checkpoint for each of `transcripts`, which are lists of chunks."""
    stream = f"commit {ref}\ncommitter dev <dev@example.com> 1 +0000\ndata 0\n"
    for index, chunks in enumerate(transcripts):
        files = {f"full.jsonl{f'.{number:03}' if number else ''}": chunk for number, chunk in enumerate(chunks)}
        files["metadata.json"] = json.dumps({"session_id": SESSION, "agent": "Claude Code"})
        for name, content in files.items():
            stream += f"M 644 inline ab/{index:010}/0/{name}\ndata {len(content.encode())}\n{content}\n"
    subprocess.run(["git", "init", "-q", repository], check=True)
    subprocess.run(["git", "fast-import", "--quiet", "--force"], input=stream.encode(), cwd=repository, check=True)


def write_sample_store(home: Path) -> None:
    commit_checkpoints(home, [build_transcript(PROMPT, REPLY)])
