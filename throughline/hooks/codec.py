"""Decodes hook input and encodes hook output, so that the hook process need not import `json`."""

import json
from collections.abc import Callable
from typing import Any

from throughline.tool_registry import CONTRACTS

# From {event, tool, payload} to {text}.
HookHandler = Callable[[dict[str, Any]], dict[str, Any]]


def build_hook_response(request: dict[str, Any], answer: HookHandler) -> dict[str, Any]:
    """Pass an {event, tool, input} request to `answer` and return {output}, empty unless `input` is a JSON object."""
    try:
        payload = json.loads(request["input"].decode("utf-8-sig", "replace"), strict=False)
    except ValueError, RecursionError:
        payload = None
    if not isinstance(payload, dict):
        return {"output": b""}
    event, tool = request["event"], request["tool"]
    text = answer({"event": event, "tool": tool, "payload": payload})["text"]
    output = CONTRACTS[tool].build_output(event, payload.get("hook_event_name"), text)
    return {"output": json.dumps(output).encode() + b"\n" if output else b""}
