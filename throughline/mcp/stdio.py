"""The stdio server that a client spawns. It loads no models, and opens the database only on the first tool call."""

import os
import time
import uuid
import warnings
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO, cast

import anyio
from mcp.server.stdio import stdio_server
from mcp.shared.exceptions import MCPDeprecationWarning, MCPError
from pydantic import ValidationError

from throughline.daemon.ipc_client import call_service
from throughline.errors import ThroughlineError
from throughline.mcp.client_directory import WORKSPACE_VARIABLE, find_active_directory, parse_root
from throughline.mcp.handshake import StdioTransport
from throughline.mcp.server import Context, build_server, get_client_tool
from throughline.paths import get_workspace_directory
from throughline.tool_registry import get_tool
from throughline_adapters.contract import Machine

if TYPE_CHECKING:
    from throughline.db.workspace import Workspace

_SERVICE_TIMEOUT_SECONDS = 45
_ROOTS_TIMEOUT_SECONDS = 2


def serve_stdio(transport: StdioTransport, cwd: Path, tool: str | None = None, *, with_files: bool = False) -> None:
    """Serve MCP on `transport` until end of input. `tool` overrides the client's reported name."""
    connection = uuid.uuid4().hex

    async def identify_client(context: Context) -> dict[str, Any]:
        name = tool or get_client_tool(context)
        identity = {
            "tool": name,
            "folder": await _resolve_directory(context, name, cwd),
            "session": _get_session_id(context, name),
        }
        call_id = dict(context.meta or {}).get("claudecode/toolUseId")
        return identity | ({"connection": connection, "call_id": call_id} if with_files else {})

    async def run_server() -> None:
        server = build_server(get_workspace_directory(), _handle_tool_call, identify_client, with_files=with_files)
        client = anyio.wrap_file(cast(TextIO, transport))
        async with stdio_server(client, client) as (reader, writer):
            await server.run(reader, writer, server.create_initialization_options())

    anyio.run(run_server)


def _handle_tool_call(request: dict[str, Any]) -> dict[str, Any]:
    deadline = time.monotonic() + _SERVICE_TIMEOUT_SECONDS
    if reply := call_service("mcp", request, _SERVICE_TIMEOUT_SECONDS):
        return reply
    # The service may still complete the call, so a retry here could duplicate a write.
    if time.monotonic() >= deadline:
        return {"text": "The Throughline service did not answer. Run `throughline doctor`.", "is_error": True}
    from throughline.mcp.dispatch import dispatch_tool_call

    try:
        return dispatch_tool_call(_open_workspace(), request, with_models=False)
    except ThroughlineError as error:
        return {"text": str(error), "is_error": True}


@cache
def _open_workspace() -> Workspace:
    from throughline.db.workspace import Workspace
    from throughline.erasure.redaction import ensure_redacted

    workspace = Workspace.from_environment()
    ensure_redacted(workspace)
    return workspace


async def _resolve_directory(context: Context, tool: str, cwd: Path) -> str | None:
    """Return the client's project directory. Claude Desktop has none, regardless of `cwd`."""
    if tool == "claude-ai":
        return None
    project_directory = os.environ.get("CLAUDE_PROJECT_DIR") if tool in ("claude-code", "mcp") else None
    workspace_directory = parse_root(os.environ.get(WORKSPACE_VARIABLE, ""))
    if directory := project_directory or await _get_first_root(context) or workspace_directory:
        return directory
    if cwd != cwd.parent:
        return str(cwd)
    # Cline's editor extension starts servers in `/`, and has neither roots nor placeholders.
    return await anyio.to_thread.run_sync(find_active_directory, tool, Machine.current()) if tool == "cline" else None


async def _get_first_root(context: Context) -> str | None:
    capabilities = context.session.client_capabilities
    if capabilities and capabilities.roots and context.session.can_send_request:
        with anyio.move_on_after(_ROOTS_TIMEOUT_SECONDS), suppress(MCPError), warnings.catch_warnings():
            # The latest protocol drops roots, but editors that start their servers elsewhere still rely on them.
            warnings.simplefilter("ignore", MCPDeprecationWarning)
            try:
                roots = [str(root.uri) for root in (await context.session.list_roots()).roots]
            except ValidationError as error:
                # The SDK rejects any root that is not a file:// URI, and reports the rejected value.
                roots = [str(detail["input"]) for detail in error.errors() if detail["loc"] == ("roots", 0, "uri")]
            return parse_root(roots[0]) if roots else None
    return None


def _get_session_id(context: Context, tool: str) -> str | None:
    turn = dict(context.meta or {}).get("x-codex-turn-metadata")
    if isinstance(turn, dict):
        return str(turn.get("thread_id") or turn.get("session_id") or "") or None
    # Child processes inherit the variable, so it is read only for the tool that sets it.
    return os.environ.get(get_tool(tool).session_variable or "")
