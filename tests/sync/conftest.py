"""Fixtures: a server on a loopback socket, and client machines with their own home directory and database."""

import io
import os
import socket
import sys
import threading
from contextlib import ExitStack, contextmanager
from itertools import count
from unittest import mock

import psycopg
import pytest
import uvicorn

from tests.serving import PASSWORD
from tests.support import CLIRunner, Home
from throughline.db.workspace import Workspace
from throughline.hooks.handlers import handle_hook
from throughline.mcp.dispatch import dispatch_tool_call

REMOTE = "git@git.example.com:acme/ledger.git"
KEYWORDS_ONLY = '[embedding]\nprovider = "none"\n'


class LiveServer:
    """Serves the `server` fixture's app on loopback, and records the request paths."""

    def __init__(self, app):
        self.paths, self._app, self._port = [], app, 0
        self.start()
        self.url = f"http://127.0.0.1:{self._port}"

    def start(self):
        listener = socket.create_server(("127.0.0.1", self._port))
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._port = listener.getsockname()[1]
        self._http = uvicorn.Server(uvicorn.Config(self._serve, interface="asgi3", lifespan="off", log_config=None))
        self._thread = threading.Thread(target=self._http.run, args=[[listener]])
        self._thread.start()

    def stop(self):
        self._http.should_exit = True
        self._thread.join()

    async def _serve(self, scope, receive, send):
        self.paths.append(scope["path"])
        await self._app(scope, receive, send)


class Laptop(CLIRunner):
    """A client machine whose commands run in its checkout of the `ledger` project."""

    def __init__(self, directory, conninfo, url):
        self.home, self.url = Home(directory), url
        checkout = self.home.create_repository("ledger", REMOTE)
        self.home.write_settings(KEYWORDS_ONLY)
        super().__init__(checkout, Workspace(directory / ".throughline", conninfo))
        self.sql = psycopg.connect(conninfo, autocommit=True)

    def __call__(self, *arguments, cwd=None):
        with self._patch_home():
            return super().__call__(*arguments, cwd=cwd)

    def patch_stdin(self, secret):
        return mock.patch.object(sys, "stdin", io.StringIO(secret + "\n"))

    def connect(self, name, *options):
        with self.patch_stdin(PASSWORD):
            return self.json("connect", self.url, "--name", name, "--yes", *options)

    def write_prompt(self, text, day="03-02", tool="claude", cwd=None):
        return getattr(self.home, f"create_{tool}_transcript")(cwd or self.cwd, f"2026-{day}T09:00Z").prompt(text)

    def process_sources(self):
        self.json("ingest")
        self.json("process")
        return {memory["text"]: memory["id"] for memory in self.json("memory", "list", "--status", "any", "--all")}

    def call_hook(self, event, session, cwd=None, **payload):
        payload |= {"session_id": session, "cwd": str(cwd or self.cwd)}
        return handle_hook(self.workspace, {"event": event, "tool": "codex", "payload": payload})["text"]

    def call_tool_text(self, name, **arguments):
        with self._patch_home():
            request = {"name": name, "arguments": arguments, "tool": "codex", "folder": str(self.cwd)}
            return dispatch_tool_call(self.workspace, request)["text"]

    @contextmanager
    def _patch_home(self):
        with mock.patch.dict(os.environ, HOME=str(self.home.path)):
            yield


@pytest.fixture
def live_server(home, server, stub_classifier):
    home.write_settings(KEYWORDS_ONLY)
    live_server = LiveServer(server.app)
    yield live_server
    live_server.stop()


@pytest.fixture
def laptop(live_server, database_pool, tmp_path):
    """A factory that creates one client machine per call."""
    numbers = count()
    with ExitStack() as cleanup:

        def create_machine():
            conninfo = cleanup.enter_context(database_pool.borrow_database())
            machine = Laptop(tmp_path / f"laptop_{next(numbers)}", conninfo, live_server.url)
            cleanup.callback(machine.sql.close)
            cleanup.callback(machine.workspace.close)
            return machine

        yield create_machine


@pytest.fixture
def team(server):
    """Clients of two editors who are granted the ledger."""
    server.add_member("admin")
    return [server.add_member(name, projects=[REMOTE]) for name in ("ana", "ben")]
