"""Fixtures: a git repository and real MCP clients."""

import re
import uuid
from contextlib import ExitStack
from functools import partial

import pytest
from anyio.from_thread import start_blocking_portal
from mcp import Client

from throughline.mcp.dispatch import dispatch_tool_call
from throughline.mcp.server import build_server


@pytest.fixture
def repo(home, cli):
    """A git repository, set as the working directory of `cli`."""
    cli.cwd = home.create_repository("ledger", "git@example.com:acme/ledger.git")
    return cli.cwd


class AgentClient:
    def __init__(self, portal, client):
        self.portal, self.client = portal, client

    def __call__(self, tool, /, meta=None, **arguments):
        result = self.portal.call(partial(self.client.call_tool, tool, arguments, meta=meta))
        assert not result.is_error, result.content[0].text
        return result.content[0].text

    def get_error(self, tool, /, **arguments):
        result = self.portal.call(self.client.call_tool, tool, arguments)
        assert result.is_error, result.content[0].text
        return result.content[0].text

    def list_tool_definitions(self):
        return self.portal.call(self.client.list_tools).tools

    def list_prompt_names(self):
        return [prompt.name for prompt in self.portal.call(self.client.list_prompts).prompts]

    def get_prompt(self, prompt, /, **arguments):
        return self.portal.call(self.client.get_prompt, prompt, arguments).messages[0].content.text

    def send_task(self, **arguments):
        return re.search(r"Left task (\w+)", self("tasks", action="send", **arguments))[1]


@pytest.fixture
def connect():
    """A factory of MCP clients, given a server or the command that starts one."""
    with ExitStack() as stack:
        portal = stack.enter_context(start_blocking_portal())
        yield lambda server, **options: AgentClient(
            portal, stack.enter_context(portal.wrap_async_context_manager(Client(server, **options)))
        )


@pytest.fixture
def agent(workspace, repo, connect):
    """A factory of MCP clients connected to an in-process server as a given tool."""

    def connect_agent(tool, directory=repo, *, session=None, with_files=False):
        connection = uuid.uuid4().hex if with_files else None

        async def resolve_client(context):
            return {"tool": tool, "folder": str(directory), "session": session, "connection": connection}

        handler = partial(dispatch_tool_call, workspace, with_models=False)
        return connect(build_server(workspace.home, handler, resolve_client, with_files=with_files))

    return connect_agent
