"""MCP over streamable HTTP. These clients have no working directory, so they name a project from `[mcp] projects`."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.types import Receive, Scope, Send

from throughline.db.caller import Caller
from throughline.db.workspace import Workspace
from throughline.mcp.dispatch import dispatch_tool_call, filter_granted_projects
from throughline.mcp.server import Context, build_server, get_client_tool

PATH = "/mcp"


class MCPEndpoint:
    """The MCP ASGI app. The parent app must validate the token, Host and Origin, and set `state["caller"]`."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # One server per request, so that no state is shared between callers.
        caller = scope["state"]["caller"]
        workspace = scope["app"].state.workspace
        handler = partial(dispatch_tool_call, workspace, owner=caller.owner)
        server = build_server(
            workspace.home, handler, _identify_client, granted=partial(self._filter_granted, workspace, caller)
        )
        sessions = StreamableHTTPSessionManager(server, json_response=True, stateless=True)
        async with sessions.run():
            await sessions.handle_request(scope, receive, send)

    def _filter_granted(self, workspace: Workspace, caller: Caller, names: Sequence[str]) -> Sequence[str]:
        with workspace.transaction(caller) as db:
            return filter_granted_projects(db, names)


async def _identify_client(context: Context) -> dict[str, Any]:
    return {"tool": get_client_tool(context)}
