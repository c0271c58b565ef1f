"""Imitates GitHub Copilot CLI 1.0.102."""

from pathlib import Path

from tests.adapters.json_files import CWD, PROMPT, REPLY, write_json

SESSION = "5e1f0b6c-7a52-4c1e-8d33-0c9a4be2f710"


def build_event(kind, agent=None, **data):
    return {"type": kind, "data": data} | ({"agentId": agent} if agent else {})


def write_session(home, *events):
    events = [build_event("session.start", sessionId=SESSION, copilotVersion="1.0.102", context={"cwd": CWD}), *events]
    lines = [one | {"id": f"event-{n}", "timestamp": f"2026-03-02T09:00:{n:02}Z"} for n, one in enumerate(events)]
    return write_json(home / ".copilot/session-state" / SESSION / "events.jsonl", lines)


def write_sample_store(home: Path) -> None:
    run = {"toolCallId": "call_1", "name": "bash", "arguments": {"command": "make check"}}
    path = write_session(
        home,
        build_event(
            "user.message", content=PROMPT, transformedContent=f"<current_datetime>now</current_datetime>{PROMPT}"
        ),
        build_event("session.usage_record", usage={"model": "m", "inputTokens": 120, "cacheReadTokens": 100}),
        build_event("assistant.message", content="", toolRequests=[run]),
        build_event(
            "tool.execution_complete",
            toolCallId="call_1",
            result={"content": "1 failed"},
            shellExecution={"exitCode": 2},
        ),
        build_event("assistant.message", content=REPLY),
    )
    path.with_name("workspace.yaml").write_text(f"id: {SESSION}\nname: Skipped rows\n")
