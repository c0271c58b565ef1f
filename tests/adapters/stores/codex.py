"""Imitates Codex 0.177.4, which writes items, and 0.118.0, which writes message events."""

import json
from pathlib import Path

from tests.adapters.json_files import CWD, PROMPT, REPLY, write_json

THREAD = "019cadc0-1000-7000-8000-5e1f00000001"
OLD_THREAD = "019cadc0-2000-7000-8000-5e1f00000002"


def build_line(outer, second=0, /, **payload):
    return {"timestamp": f"2026-03-02T09:00:{second:02}.000Z", "type": outer, "payload": payload}


def build_meta(thread=THREAD, **fields):
    return build_line("session_meta", id=thread, cwd=CWD, **fields)


def build_event(name, second=0, /, **fields):
    return build_line("event_msg", second, type=name, **fields)


def build_item(name, **fields):
    return build_event("item_completed", item={"type": name, **fields})


def build_response(role, text):
    return build_line("response_item", type="message", role=role, content=[{"type": "input_text", "text": text}])


def build_call(call_id, name, **arguments):
    return build_line(
        "response_item", type="function_call", call_id=call_id, name=name, arguments=json.dumps(arguments)
    )


def build_output(call_id, text):
    return build_line("response_item", type="function_call_output", call_id=call_id, output=text)


def build_token_count(total, last):
    usage = {"input_tokens": last, "cached_input_tokens": 60, "output_tokens": 5}
    return build_event("token_count", info={"total_token_usage": {"input_tokens": total}, "last_token_usage": usage})


def write_rollout(home, lines, thread=THREAD):
    return write_json(home / f".codex/sessions/2026/03/02/rollout-2026-03-02T09-00-00-{thread}.jsonl", lines)


def write_sample_store(home: Path) -> None:
    script = 'text(await tools.exec_command({"cmd": "make import"}));'
    tokens = {"input_tokens": 730, "cached_input_tokens": 700, "output_tokens": 12}
    items = [
        build_meta(history_mode="paginated", git={"repository_url": "https://example.com/dev/ledger.git"}),
        build_response("user", f"<environment_context><cwd>{CWD}</cwd></environment_context>"),
        build_response("user", PROMPT),
        build_item("UserMessage", id="u1", content=[{"type": "text", "text": PROMPT}]),
        build_line("response_item", type="custom_tool_call", call_id="c1", name="exec", input=script),
        build_line("token_usage_record", response_id="r1", model="gpt-5.5", usage=tokens),
        build_item("CommandExecution", id="e1", command=["/bin/bash", "-lc", "make import"], exit_code=2),
        build_line("response_item", type="custom_tool_call_output", call_id="c1", output="Script completed"),
        build_token_count(730, 730),
        build_item("AgentMessage", id="a1", content=[{"type": "Text", "text": REPLY}]),
        build_response("assistant", REPLY),
    ]
    write_rollout(home, items)
    events = [
        build_meta(OLD_THREAD),
        build_response("user", PROMPT),
        build_event("user_message", message=PROMPT),
        build_call("c1", "exec_command", cmd="make import"),
        build_output("c1", "Chunk ID: 1\nWall time: 1.0 seconds\nProcess running with session ID 7\nOutput:\n"),
        build_token_count(100, 100),
        build_token_count(100, 100),
        build_call("c2", "write_stdin", session_id=7, chars=""),
        build_output("c2", "Chunk ID: 2\nWall time: 0.2 seconds\nProcess exited with code 2\nOutput:\n41 of 42"),
        build_event("agent_message", message=REPLY),
        build_response("assistant", REPLY),
        build_token_count(220, 120),
    ]
    write_rollout(home, events, OLD_THREAD)
