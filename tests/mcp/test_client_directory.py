"""The project of editors that start the MCP server outside it, tested with a client that sends raw JSON-RPC."""

import json
import os
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import quote

import pytest

from throughline.mcp import stdio
from throughline.mcp.client_directory import WORKSPACE_VARIABLE, find_active_directory
from throughline.mcp.handshake import StdioTransport, perform_handshake
from throughline_adapters.contract import Machine


@pytest.fixture
def repository(home, cli):
    directory = home.create_repository("my shop")
    cli.json("remember", "We use Huey for background jobs", cwd=directory)
    return directory


@pytest.fixture
def call_recall(workspace, monkeypatch):
    """Serves each call from a thread, because a new process would spend two seconds importing the SDK."""
    monkeypatch.setattr(stdio, "_open_workspace", lambda: workspace)

    def request_recall(tool, cwd, root=None, **variables):
        """Return the text of a `recall` call. With `root`, the client declares roots and lists that one."""
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        client_socket, server_socket = socket.socketpair()
        client_socket.settimeout(60)
        with client_socket, server_socket, ThreadPoolExecutor() as executor:
            transport = StdioTransport(server_socket.makefile("r"), server_socket.makefile("w"))
            executor.submit(serve_client, transport, workspace.home, Path(cwd), tool)
            try:
                return exchange_messages(client_socket, tool, root)
            finally:
                client_socket.shutdown(socket.SHUT_WR)

    return request_recall


def serve_client(transport, workspace_home, cwd, tool):
    perform_handshake(transport, workspace_home)
    stdio.serve_stdio(transport, cwd, tool)


def exchange_messages(connection, tool, root):
    def send_message(**message):
        connection.sendall(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")

    initialize = {
        "protocolVersion": "2025-06-18",
        "capabilities": {"roots": {}} if root else {},
        "clientInfo": {"name": tool, "version": "1"},
    }
    send_message(id="init", method="initialize", params=initialize)
    send_message(method="notifications/initialized")
    send_message(id="call", method="tools/call", params={"name": "recall", "arguments": {"query": "background jobs"}})
    for message in map(json.loads, connection.makefile()):
        if message.get("method") == "roots/list":
            send_message(id=message["id"], result={"roots": [{"uri": root}]})
        elif message.get("id") == "call":
            return message["result"]["content"][0]["text"]
    pytest.fail("The server exited without a response.")


def write_cline_session(home, name, cwd, age_seconds=0):
    directory = home.path / ".cline/data/sessions" / name
    directory.mkdir(parents=True)
    (directory / f"{name}.json").write_text(json.dumps({"cwd": str(cwd)}))
    (directory / f"{name}.messages.json").write_text(json.dumps({"messages": [{"role": "user", "content": "Hello"}]}))
    for path in directory.iterdir():
        os.utime(path, (path.stat().st_mtime - age_seconds,) * 2)


@pytest.mark.parametrize("template", ["{path}", "vscode-remote://wsl%2Bubuntu{quoted}"])
def test_root_that_is_not_a_file_uri_selects_project(home, repository, call_recall, template):
    root = template.format(path=repository, quoted=quote(str(repository)))

    assert "Huey" in call_recall("cursor", home.path, root)


def test_workspace_variable_selects_project(home, repository, call_recall):
    assert "Huey" in call_recall("cursor", home.path, **{WORKSPACE_VARIABLE: str(repository)})


def test_unexpanded_placeholder_falls_back_to_cwd(repository, call_recall):
    assert "Huey" in call_recall("cursor", repository, "not a path", **{WORKSPACE_VARIABLE: "${workspaceFolder}"})


@pytest.mark.parametrize(("other_age_seconds", "is_selected"), [(600, True), (0, False)])
def test_cline_project_is_that_of_its_only_active_task(home, repository, call_recall, other_age_seconds, is_selected):
    write_cline_session(home, "other", home.create_repository("payroll"), other_age_seconds)
    write_cline_session(home, "current", repository)

    assert ("Huey" in call_recall("cline", "/")) == is_selected


def test_incomplete_cline_transcript_selects_no_project(home):
    write_cline_session(home, "current", home.path)
    (home.path / ".cline/data/sessions/current/current.messages.json").write_text('{"messages": [{"ro')

    assert find_active_directory("cline", Machine.current()) is None
