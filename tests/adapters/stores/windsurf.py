"""Imitates the transcripts that Windsurf's post_cascade_response_with_transcript hook turns on."""

from pathlib import Path

from tests.adapters.json_files import CWD, PROMPT, REPLY, write_json


def build_step(kind, **payload):
    return {"status": "done", "type": kind, kind: payload}


def write_transcript(home, *steps):
    return write_json(home / ".windsurf/transcripts/w1.jsonl", [build_step("user_input", user_response=PROMPT), *steps])


def write_sample_store(home: Path) -> None:
    run = build_step("run_command", command="make check", cwd=CWD, exit_code=2, output="1 failed")
    write_transcript(home, run, build_step("planner_response", response=REPLY))
