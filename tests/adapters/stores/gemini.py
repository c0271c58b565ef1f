"""Imitates Gemini CLI 0.72.0."""

from pathlib import Path

from tests.adapters.json_files import CWD, PROMPT, REPLY, write_json

HEADER = {"sessionId": "6f1c", "projectHash": "9a", "startTime": "2026-03-02T09:00:00.000Z", "kind": "main"}


def build_message(key, role, content, **fields):
    return {"id": key, "timestamp": "2026-03-02T09:00:01.000Z", "type": role, "content": content, **fields}


def build_shell_call(output=None):
    call = {"id": "c1", "name": "run_shell_command", "args": {"command": "make import"}, "status": "scheduled"}
    if output is not None:
        call |= {"status": "success", "result": [{"functionResponse": {"response": {"output": output}}}]}
    tokens = {"input": 730, "cached": 700, "output": 8, "thoughts": 4}
    return build_message("g1", "gemini", "", model="gemini-2.5-pro", tokens=tokens, toolCalls=[call])


def write_session(home, rows):
    path = write_json(home / ".gemini/tmp/ledger/chats/session-2026-03-02T09-00-6f1c.jsonl", [HEADER, *rows])
    (path.parent.parent / ".project_root").write_text(CWD)
    return path


def write_sample_store(home: Path) -> None:
    rows = [
        build_message("u1", "user", [{"text": f"<hook_context>Deploys are weekly.</hook_context>\n\n{PROMPT}"}]),
        build_shell_call(),
        build_shell_call(
            "<untrusted_context>\nOutput: 41 of 42\nExit Code: 2\nProcess Group PGID: 5\n</untrusted_context>"
        ),
        build_message("g2", "gemini", REPLY, model="gemini-2.5-pro"),
        {"$set": {"summary": "Skipped rows"}},
        build_message("u2", "user", [{"text": "<state_snapshot>The importer is mended.</state_snapshot>"}]),
        build_message("g3", "gemini", [{"text": "Got it. Thanks for the additional context!"}]),
        {"$patch": {"removeIds": ["u1", "g1", "g2"]}},
    ]
    write_session(home, rows)
