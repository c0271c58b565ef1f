"""The MCP protocol layer. It lists tools and prompts, and passes each call to a handler as plain JSON."""

from collections.abc import Awaitable, Callable, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import anyio
from mcp import types
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.shared.exceptions import MCPError

from throughline.config import load_settings
from throughline.errors import InvalidInputError
from throughline.mcp.prompts import PROMPTS
from throughline.mcp.schemas import INSTRUCTIONS, list_tool_definitions
from throughline.tool_registry import identify_client_tool

Context = ServerRequestContext[Any]
# Maps a `ToolRequest` to {text, is_error}. It may block.
ToolCallHandler = Callable[[dict[str, Any]], dict[str, Any]]
# Returns the `tool`, `folder` and `session` fields of a `ToolRequest`.
ClientIdentifier = Callable[[Context], Awaitable[dict[str, Any]]]


def build_server(
    home: Path,
    handler: ToolCallHandler,
    identify_client: ClientIdentifier,
    *,
    with_files: bool = False,
    granted: Callable[[Sequence[str]], Sequence[str]] = tuple,
) -> Server[Any]:
    """Build a server that passes tool calls to `handler`.

    `granted` filters the allowed project names to those that the caller may see. It may block.
    """

    async def list_tools(context: Context, _: types.PaginatedRequestParams | None) -> types.ListToolsResult:
        try:
            projects = await anyio.to_thread.run_sync(granted, load_settings(home).mcp.projects)
        except InvalidInputError:  # the first call reports it, where the model will see it
            projects = ()
        return types.ListToolsResult(
            tools=[types.Tool.model_validate(definition) for definition in list_tool_definitions(projects, with_files)]
        )

    async def call_tool(context: Context, params: types.CallToolRequestParams) -> types.CallToolResult:
        request = {"name": params.name, "arguments": params.arguments or {}} | await identify_client(context)
        reply = await anyio.to_thread.run_sync(handler, request, abandon_on_cancel=True)
        return types.CallToolResult(content=[types.TextContent(text=reply["text"])], is_error=reply["is_error"])

    async def list_prompts(context: Context, _: types.PaginatedRequestParams | None) -> types.ListPromptsResult:
        return types.ListPromptsResult(prompts=[prompt.to_mcp_prompt(name) for name, prompt in PROMPTS.items()])

    async def get_prompt(context: Context, params: types.GetPromptRequestParams) -> types.GetPromptResult:
        if not (prompt := PROMPTS.get(params.name)):
            raise MCPError(types.INVALID_PARAMS, f"There is no such prompt. Use one of: {', '.join(PROMPTS)}.")
        name = (params.arguments or {}).get("name", "") if prompt.takes_name else ""
        text = f"{prompt.cue} Call it “{name}”." if name else prompt.cue
        if request := prompt.build_tool_request(name):
            reply = await anyio.to_thread.run_sync(
                handler, request | await identify_client(context), abandon_on_cancel=True
            )
            if reply["is_error"]:
                raise MCPError(types.INVALID_PARAMS, reply["text"])
            text = f"{prompt.cue}\n{reply['text']}"
        return types.GetPromptResult(messages=[types.PromptMessage(role="user", content=types.TextContent(text=text))])

    return Server(
        "throughline",
        version=version("throughline-memory"),
        instructions=INSTRUCTIONS,
        on_list_tools=list_tools,
        on_call_tool=call_tool,
        on_list_prompts=list_prompts,
        on_get_prompt=get_prompt,
    )


def get_client_tool(context: Context) -> str:
    """Return the tool name of the connected client."""
    params = context.session.client_params
    return identify_client_tool(params.client_info.name if params else "")
