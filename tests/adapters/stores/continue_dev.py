"""Imitates Continue CLI 1.5.47."""

from pathlib import Path

from tests.adapters.json_files import CWD, PROMPT, REPLY, START, write_json


def build_item(role, content, **fields):
    return {"message": {"role": role, "content": content}, "contextItems": [], **fields}


def write_sessions(home, **histories):
    """Sessions in the order of their creation."""
    directory = home / ".continue/sessions"
    index = [{"sessionId": name, "dateCreated": str(START + n)} for n, name in enumerate(histories)]
    write_json(directory / "sessions.json", index)
    header = {"title": "Untitled Session", "workspaceDirectory": CWD}
    return [
        write_json(directory / f"{name}.json", {"sessionId": name, **header, "history": history})
        for name, history in histories.items()
    ]


def write_sample_store(home: Path) -> None:
    write_sessions(home, c41e07aa=[build_item("user", PROMPT, editorState=PROMPT), build_item("assistant", REPLY)])
