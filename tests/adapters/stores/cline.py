"""Imitates Cline CLI 3.0.76, and a task of the classic extension 3.x."""

from pathlib import Path

from tests.adapters.json_files import CWD, PROMPT, REPLY, START, write_json


def write_session(home, name, messages, **metadata):
    directory = home / ".cline/data/sessions" / name
    write_json(directory / f"{name}.json", {"session_id": name, "cwd": CWD, "model": "small", "metadata": metadata})
    header = {"version": 1, "updated_at": "2026-03-02T09:00:09Z", "agent": "lead", "sessionId": name}
    return write_json(directory / f"{name}.messages.json", {**header, "messages": messages})


def build_turn(number, role, *content, **fields):
    blocks = [{"type": "text", "text": block} if isinstance(block, str) else block for block in content]
    return {"id": f"msg_{number}", "role": role, "content": blocks, "ts": START + number, **fields}


def write_task(home, ui_entries, api_turns):
    directory = home / ".config/Code/User/globalStorage/saoudrizwan.claude-dev/tasks" / str(START)
    if api_turns:
        write_json(directory / "api_conversation_history.json", api_turns)
    if ui_entries:
        entries = [
            {"ts": START + n, "type": "say", "say": say, "text": text} for n, (say, text) in enumerate(ui_entries)
        ]
        write_json(directory / "ui_messages.json", entries)


def build_first_turn(text):
    details = f"<environment_details>\n# Current Working Directory ({CWD}) Files\n</environment_details>"
    return {
        "role": "user",
        "content": [{"type": "text", "text": part} for part in (f"<task>\n{text}\n</task>", details)],
    }


def write_sample_store(home: Path) -> None:
    user_turn = build_turn(1, "user", f'<user_input mode="act">{PROMPT}</user_input>')
    tokens = {"inputTokens": 900, "cacheReadTokens": 700, "outputTokens": 12}
    write_session(home, f"{START}_ab1cd", [user_turn, build_turn(2, "assistant", REPLY, metrics=tokens)])
    answer = f"<attempt_completion>\n<result>\n{REPLY}\n</result>\n</attempt_completion>"
    ui_entries = [
        ("text", PROMPT),
        ("api_req_started", '{"tokensIn":200,"tokensOut":12}'),
        ("completion_result", REPLY),
    ]
    write_task(home, ui_entries, [build_first_turn(PROMPT), {"role": "assistant", "content": answer}])
