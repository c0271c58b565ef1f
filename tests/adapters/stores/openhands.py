"""Imitates the OpenHands SDK 1.73."""

from pathlib import Path

from tests.adapters.json_files import CWD, PROMPT, REPLY, write_json


def build_message(text, source="user", **fields):
    message = {"content": [{"type": "text", "text": text}]}
    return {"kind": "MessageEvent", "source": source, "llm_message": message, **fields}


def write_conversation(home, events, relative_path="3d8e"):
    directory = home / ".openhands/conversations" / relative_path
    for index, event in enumerate(events):
        defaults = {"id": f"e{index}", "timestamp": f"2026-03-02T09:00:{index:02}"}
        write_json(directory / f"events/event-{index:05}-e{index}.json", defaults | event)
    tokens = {"model": "small", "response_id": "r1", "prompt_tokens": 730, "cache_read_tokens": 700}
    statistics = {"usage_to_metrics": {"agent": {"token_usages": [tokens]}}}
    state = {"id": directory.name, "workspace": {"working_dir": CWD}, "stats": statistics}
    return write_json(directory / "base_state.json", state)


def write_sample_store(home: Path) -> None:
    call = {"tool_name": "terminal", "tool_call_id": "c1"}
    observation = {"content": [{"type": "text", "text": "41 of 42"}], "exit_code": 2}
    events = [
        {"kind": "SystemPromptEvent", "source": "agent"},
        build_message(PROMPT),
        {"kind": "ActionEvent", "action": {"command": "make import"}, **call},
        {"kind": "ObservationEvent", "observation": observation, **call},
        {"kind": "ActionEvent", "tool_name": "finish", "action": {"message": REPLY}},
    ]
    write_conversation(home, events)
