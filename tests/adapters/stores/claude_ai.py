"""Imitates a claude.ai export of March 2026."""

from pathlib import Path

from tests.adapters.json_files import PROMPT, REPLY, write_json


def build_turn(number, sender, text, parent=None, **fields):
    return {
        "uuid": f"turn-{number}",
        "sender": sender,
        "text": text,
        "content": [{"type": "text", "text": text}],
        "created_at": f"2026-03-02T09:00:{number:02}.000000Z",
        "parent_message_uuid": None if parent is None else f"turn-{parent}",
        **fields,
    }


def build_chat(*turns, uuid="3c9d"):
    return {"uuid": uuid, "name": "Importer", "created_at": "2026-03-02T09:00:00Z", "chat_messages": turns}


def write_sample_store(home: Path) -> None:
    write_json(
        home / "Downloads/claude/conversations.json",
        [build_chat(build_turn(1, "human", PROMPT, 0), build_turn(2, "assistant", REPLY, 1))],
    )
