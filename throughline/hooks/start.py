"""Serves a new conversation's brief from `db.brief_cache`. A cache hit imports only the standard library."""

import json
import marshal
import os
import time

from throughline.daemon.ipc_client import call_service, get_home_directory, get_installation_id
from throughline.db.brief_cache import load_or_build_brief, record_delivery
from throughline.tool_registry import CONTRACTS, is_foreign_payload

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# A hook that waited this long for another's build does not also wait for extraction.
_MAX_WAIT_BEFORE_FLUSH_SECONDS = 0.3
_BUILD_TIMEOUT_SECONDS = 30


def serve_cached_brief(tool: str, raw_payload: bytes, service_timeout_seconds: float) -> bytes | None:
    """Return the output of `tool`'s start hook, or None if the conversation needs a brief of its own."""
    try:
        payload = json.loads(raw_payload)
        cwd = payload.get("cwd") or payload["workspace_roots"][0]
        session = payload.get("session_id") or payload.get("sessionId") or payload.get("conversation_id") or ""
    except ValueError, RecursionError, LookupError, TypeError, AttributeError:
        return None
    home = get_home_directory()
    if not (_is_new_conversation(tool, payload, cwd, session) and os.path.isdir(home)):
        return None

    def build(waited_seconds: float) -> dict[str, Any] | None:
        request = {"tool": tool, "cwd": cwd, "flush": waited_seconds < _MAX_WAIT_BEFORE_FLUSH_SECONDS}
        if brief := call_service("brief", request, service_timeout_seconds):
            return brief
        return _build_in_child_process(tool, cwd)

    hook_pid = os.getpid()
    cache_version = get_installation_id() + os.environ.get("THROUGHLINE_DATABASE_URL", "")
    try:
        brief = load_or_build_brief(home, tool, cwd, cache_version, build)
    finally:
        if os.getpid() != hook_pid:
            os._exit(0)
    if not brief:
        return b""
    if session in brief["native_ids"]:
        return None
    delivery = {key: brief[key] for key in ("project_id", "is_excluded", "sources")}
    record_delivery(
        home, delivery | {"tool": tool, "session": session, "length": len(brief["text"]), "at": time.time()}
    )
    output = CONTRACTS[tool].build_output("start", payload.get("hook_event_name"), brief["text"])
    return json.dumps(output).encode() + b"\n" if output else b""


def _build_in_child_process(tool: str, cwd: str) -> dict[str, Any] | None:
    """Fork, build the brief in the child, and return it in both processes.

    The child outlives the hook's deadline, so that on an overloaded machine it still stores the brief for later hooks.
    """
    import signal
    from contextlib import suppress

    read_descriptor, write_descriptor = os.pipe()
    if os.fork():
        os.close(write_descriptor)
        with open(read_descriptor, "rb") as pipe:
            brief: dict[str, Any] | None = marshal.load(pipe)
        return brief
    os.close(read_descriptor)
    os.setsid()
    signal.alarm(_BUILD_TIMEOUT_SECONDS)
    # The agent waits until every writer has closed the hook's output.
    for descriptor in range(3):
        os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)
    from throughline.hooks.fallback import build_brief_without_service

    brief = build_brief_without_service(tool, cwd)
    with suppress(BrokenPipeError), open(write_descriptor, "wb") as pipe:
        marshal.dump(brief, pipe)
    return brief


def _is_new_conversation(tool: str, payload: dict[str, Any], cwd: object, session: object) -> bool:
    """Return whether `payload` starts a conversation. Some tools also fire the start hook at each prompt."""
    return (
        CONTRACTS[tool].has_binding("start")
        and payload.get("source") in (None, "startup", "new")
        and not payload.keys() & {"prompt", "extra"}
        and not is_foreign_payload(tool, payload)
        and all(isinstance(value, str) and value.isprintable() for value in (cwd, session))
        and os.path.isabs(str(cwd))
    )
