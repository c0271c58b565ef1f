"""Imitates Mistral Vibe 3.0.2 and 2.18."""

from pathlib import Path

from tests.adapters.json_files import CWD, PROMPT, REPLY, START, write_json


def build_meta(name, **fields):
    return {
        "session_id": name,
        "start_time": "2026-03-02T09:00:00+00:00",
        "environment": {"working_directory": CWD},
        **fields,
    }


def build_message(key, role, text):
    source = "turn_start" if role == "user" and not key.startswith("imported") else "harness"
    return {
        "id": key,
        "type": "message",
        "createdAt": START,
        "role": role,
        "source": source,
        "content": [{"type": "text", "text": text}],
    }


def write_store(home, name, entries, *, journal=(), context=(), runtime=None):
    directory = home / ".vibe/logs/session/unified" / name
    generation = directory / "generations/0007"
    manifest = {
        "projection_state": {"path": "projection-state.json", "chunks": ["a1"]},
        "checkpoint": {"path": "checkpoint.json", "chunks": ["b2"]},
        "runtime_state": {"path": "runtime-state.json"},
        "recovery_journal_segment": {"path": "journal/0008.jsonl"},
    }
    tokens = {"inputTokens": 900, "cachedInputTokens": 700, "outputTokens": 12}
    write_json(directory / "meta.json", build_meta(name))
    write_json(directory / "chunks/a1.json", entries)
    write_json(directory / "chunks/b2.json", context)
    write_json(
        directory / "journal/0008.jsonl",
        [{"type": "projection_delta", "payload": {"delta": [change]}} for change in journal],
    )
    write_json(generation / "manifest.json", manifest)
    write_json(generation / "runtime-state.json", runtime or {})
    write_json(generation / "projection-state.json", {"snapshot": {"session": {"tokenUsage": tokens}}})
    return write_json(
        directory / "CURRENT", {"generation": "0007", "store_format": "mistral.vibe.unified-session-store/v1"}
    )


def write_legacy_store(home, turns):
    directory = home / ".vibe/logs/session/session_20260302_090000_e2f1"
    write_json(directory / "meta.json", build_meta("e2f1"))
    return write_json(directory / "messages.jsonl", turns)


def write_sample_store(home: Path) -> None:
    write_store(
        home, "b7a3", [build_message("user-1", "user", PROMPT), build_message("assistant-1", "assistant", REPLY)]
    )
    turns = [("m1", "user", PROMPT), ("m2", "assistant", REPLY)]
    write_legacy_store(
        home,
        [{"role": role, "content": text, "injected": False, "message_id": key} for key, role, text in turns],
    )
