"""Imitates Roo Code 3.46."""

from pathlib import Path

from tests.adapters.json_files import CWD, PROMPT, REPLY, START, write_json

TASK = "7f1c2a90-54be-4c1d-9a10-3be0c4d1e2f3"


def write_task(store, **item):
    directory = store / "tasks" / TASK
    write_json(directory / "history_item.json", {"id": TASK, "task": PROMPT, "workspace": CWD, **item})
    tokens = '{"tokensIn":900,"cacheReads":700,"tokensOut":12}'
    ui_entries = [("text", PROMPT), ("api_req_started", tokens), ("completion_result", REPLY)]
    entries = [{"ts": START + n, "type": "say", "say": say, "text": text} for n, (say, text) in enumerate(ui_entries)]
    write_json(directory / "ui_messages.json", entries)
    answer = {"type": "tool_use", "id": "toolu_1", "name": "attempt_completion", "input": {"result": REPLY}}
    api_turns = [
        {"role": "user", "ts": START + 1, "content": f"<user_message>\n{PROMPT}\n</user_message>"},
        {"role": "assistant", "ts": START + 2, "content": [answer]},
    ]
    write_json(directory / "api_conversation_history.json", api_turns)


def write_sample_store(home: Path) -> None:
    write_task(home / ".config/Code/User/globalStorage/rooveterinaryinc.roo-cline")
