"""Responds to a client's handshake before importing the SDK, which takes most of a second.

Codex waits one second for the tool list, then starts its turn without it. A test checks that these responses equal
the SDK's. Any other message is passed to the SDK.
"""

import io
import json
import os
from collections import deque
from importlib.metadata import version
from pathlib import Path
from typing import Any, TextIO

from throughline.config import load_settings
from throughline.errors import InvalidInputError
from throughline.mcp.schemas import INSTRUCTIONS, list_tool_definitions

_HANDSHAKE_VERSIONS = ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25")
# This version has no handshake: each request identifies its client.
_STATELESS_VERSION = "2026-07-28"
_META_PREFIX = "io.modelcontextprotocol/"
_REPLAY_ID = "throughline:repeated"
_INVALID_REQUEST = -32600
MAX_MESSAGE_LENGTH = 8_000_000


class StdioTransport(io.TextIOBase):
    """The client stream given to the SDK. It replays the handshake and drops the SDK's duplicate response."""

    def __init__(self, incoming: TextIO, outgoing: TextIO) -> None:
        self._incoming, self._outgoing = incoming, outgoing
        self.sdk_queue: deque[str] = deque()

    @classmethod
    def from_standard_streams(cls) -> StdioTransport:
        """Create a transport on stdin and stdout, and redirect all other stdout writes to stderr."""
        outgoing = os.fdopen(os.dup(1), "w", encoding="utf-8", newline="\n")
        os.dup2(2, 1)
        return cls(os.fdopen(0, encoding="utf-8", errors="replace", closefd=False), outgoing)

    def readline(self, size: int = -1) -> str:  # type: ignore[override]
        return self.sdk_queue.popleft() if self.sdk_queue else self.read_message()

    def read_message(self) -> str:
        """Return the client's next message. An oversized message is rejected without being buffered in full."""
        while len(line := self._incoming.readline(MAX_MESSAGE_LENGTH + 1)) > MAX_MESSAGE_LENGTH:
            error = {
                "code": _INVALID_REQUEST,
                "message": f"A message may have {MAX_MESSAGE_LENGTH:,} characters at most.",
            }
            self.write(json.dumps({"jsonrpc": "2.0", "id": None, "error": error}) + "\n")
            while line and not line.endswith("\n"):
                line = self._incoming.readline(MAX_MESSAGE_LENGTH)
        return line

    def write(self, line: str) -> int:
        if f'"id":"{_REPLAY_ID}"' not in line:
            print(line, end="", file=self._outgoing, flush=True)
        return len(line)


def perform_handshake(transport: StdioTransport, home: Path, *, with_files: bool = False) -> bool:
    """Respond to messages until `tools/list` or a non-handshake request. Return False at end of input."""
    is_initialized = False
    while line := transport.read_message():
        try:
            message = json.loads(line)
            method = message["method"]
            if method == "notifications/initialized":
                transport.sdk_queue.append(line)
                continue
            result = _build_result(method, message.get("params") or {}, is_initialized, home, with_files)
            reply = {"jsonrpc": "2.0", "id": message["id"], "result": result}
        except ValueError, LookupError, TypeError, AttributeError, RecursionError, InvalidInputError:
            result = None
        if result is None:
            transport.sdk_queue.append(line)
            return True
        transport.write(json.dumps(reply) + "\n")
        if method == "initialize":
            is_initialized = True
            transport.sdk_queue.append(json.dumps(message | {"id": _REPLAY_ID}))
        elif method == "tools/list":
            return True
    return False


def _build_result(
    method: str, params: dict[str, Any], is_initialized: bool, home: Path, with_files: bool
) -> dict[str, Any] | None:
    server = {"name": "throughline", "version": version("throughline-memory")}
    features = {
        "capabilities": {"prompts": {"listChanged": False}, "tools": {"listChanged": False}},
        "instructions": INSTRUCTIONS,
    }
    envelope: dict[str, Any] = {}
    if not is_initialized:
        if method == "initialize" and params["protocolVersion"] in _HANDSHAKE_VERSIONS and params["clientInfo"]["name"]:
            return features | {"protocolVersion": params["protocolVersion"], "serverInfo": server}
        if params["_meta"][f"{_META_PREFIX}protocolVersion"] != _STATELESS_VERSION:
            return None
        meta = {f"{_META_PREFIX}serverInfo": server}
        envelope = {"resultType": "complete", "cacheScope": "private", "ttlMs": 0, "_meta": meta}
        if method == "server/discover":
            return envelope | features | {"supportedVersions": [_STATELESS_VERSION]}
    if method == "tools/list":
        return envelope | {"tools": list_tool_definitions(load_settings(home).mcp.projects, with_files)}
    return None
