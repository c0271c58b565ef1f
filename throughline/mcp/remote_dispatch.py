"""Server-side tool dispatch for connected clients, which format and log the returned items."""

from dataclasses import replace
from pkgutil import resolve_name

import msgspec

from throughline.continuity.agents.context import scope_to_agent
from throughline.continuity.agents.injections import ContextItem
from throughline.continuity.codebase.read_cache import ReaderIdentity
from throughline.db.caller import Caller
from throughline.db.workspace import Workspace
from throughline.errors import InvalidInputError
from throughline.mcp.dispatch import ToolContext, format_agent_actor
from throughline.mcp.schemas import TOOLS
from throughline.sync.client.queries import READ_ONLY_TOOLS, TOOLS_WITH_IDS
from throughline.sync.protocol import ToolCall
from throughline.sync.server.projects import create_remote_session

_REMOTE_TOOLS = {tool.name: tool for tool in TOOLS if tool.name in (*READ_ONLY_TOOLS, *TOOLS_WITH_IDS)}


def dispatch_remote_tool_call(workspace: Workspace, caller: Caller, request: ToolCall) -> list[ContextItem]:
    """Run the tool call `request` as `caller` and return its context items."""
    if not (tool := _REMOTE_TOOLS.get(request.name)):
        raise InvalidInputError(f"A server runs only these tools for a connected client: {', '.join(_REMOTE_TOOLS)}.")
    try:
        arguments = msgspec.convert(request.arguments, tool.arguments, strict=False)
    except msgspec.ValidationError as error:
        raise InvalidInputError(f"The arguments are not valid: {str(error)[:300]}.") from None
    with workspace.transaction(replace(caller, actor=format_agent_actor(request.tool, caller.owner))) as db:
        agent_session = create_remote_session(db, request.project, request.tool, request.conversation_id)
        with scope_to_agent(db, agent_session):
            call = ToolContext(workspace, db, agent_session, None, True, ReaderIdentity(None, request.tool, None, None))
            items: list[ContextItem] = resolve_name(tool.handler)(call, arguments)
    return items
