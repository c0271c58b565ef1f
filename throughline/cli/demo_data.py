"""A small invented history, which goes through the same ingest as a real one."""

import time
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from throughline.continuity.agents.context import AgentSession, ContextWindow, scope_to_agent
from throughline.continuity.agents.injections import log_injection
from throughline.continuity.briefs.service import compose_brief
from throughline.continuity.handoffs.service import NewHandoff, list_handoffs, save_handoff
from throughline.continuity.tasks.service import NewTask, send_task
from throughline.db.session import Session
from throughline.paths import create_private_directory
from throughline.projects.scope import find_project
from throughline_adapters.contract import Conversation, Message, Usage
from throughline_adapters.plain import encode

_SECONDS_PER_DAY = 86_400
_SECONDS_PER_TURN = 40
_MODELS = {
    "claude-code": "claude-sonnet-4-5",
    "cursor": "claude-sonnet-4-5",
    "codex": "gpt-5",
    "gemini": "gemini-2.5-pro",
}


def write_demo_history(home: Path) -> Path:
    """Write the demo transcript, dated relative to now, unless it exists. Return its path."""
    path = create_private_directory(home) / "history.jsonl"
    if not path.exists():
        conversations = enumerate(_load_demo_data()["conversations"], 1)
        path.write_bytes(b"".join(encode(record for numbered in conversations for record in _build_records(*numbered))))
    return path


def create_demo_handoff_and_task(db: Session) -> None:
    """Create the demo's handoff, task and logged brief, unless they exist."""
    if list_handoffs(db, limit=1):
        return
    demo_data, project = _load_demo_data(), find_project(db, "parcel-api")
    save_handoff(db, project.id, NewHandoff(**demo_data["handoff"]))
    agent_session = AgentSession(send_task(db, project.id, NewTask(**demo_data["task"])).addressee, project)
    with scope_to_agent(db, agent_session):
        brief = compose_brief(db, agent_session, ContextWindow())
        log_injection(db, agent_session, "start", brief.text, brief.items)


def _load_demo_data() -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))


def _build_records(number: int, conversation: dict[str, Any]) -> Iterator[Conversation | Message | Usage]:
    cwd = f"/demo/{conversation['project']}"
    yield Conversation(
        native_id=f"demo-{number}", tool=conversation["tool"], cwd=cwd, title=conversation["title"], branch="main"
    )
    for step, (kind, text, *extra_fields) in enumerate(conversation["turns"], 1):
        key, at = str(step), time.time() - conversation["days_ago"] * _SECONDS_PER_DAY + step * _SECONDS_PER_TURN
        if kind in ("prompt", "reply", "thinking"):
            yield Message(key, kind, text, at)
        else:
            files, text = ((f"{cwd}/{text}",), extra_fields[0]) if kind == "edit" else ((), text)
            output, exit_code = extra_fields if kind == "run" else ("Done.", None)
            yield Message(key, "tool_call", text, at, tool_name=kind, call_id=key, action=kind, files=files)
            yield Message(
                f"{key}:result", "tool_result", output, at, call_id=key, exit_code=exit_code, failed=bool(exit_code)
            )
        if kind != "prompt":
            yield Usage(key, _MODELS[conversation["tool"]], at, 900, 6000 * step, 0, len(text))
