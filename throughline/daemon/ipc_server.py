"""Serves `call_service` requests on the workspace's owner-only Unix socket."""

import logging
import marshal
import socket
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from throughline.daemon.ipc_client import MARSHAL_VERSION, SOCKET_NAME, get_installation_id
from throughline.db.workspace import Workspace
from throughline.paths import get_socket_directory
from throughline.privacy.logs import describe_error

Message = dict[str, Any]
# If a handler returns None, the caller handles the request in its own process.
Handler = Callable[[Message], Message | None]

_MAX_REQUEST_BYTES = 16 << 20
_IDLE_TIMEOUT_SECONDS = 30
# Bounds the database connections used by concurrent hooks.
_MAX_CONCURRENT_REQUESTS = 8
_log = logging.getLogger(__name__)


class IPCServer:
    """Dispatches socket requests to `handlers` by operation name, one thread per connection."""

    def __init__(self, workspace: Workspace, handlers: Mapping[str, Handler], ping: Callable[[], Message]) -> None:
        self._workspace, self._handlers, self._ping = workspace, handlers, ping
        self._installation = get_installation_id()
        self._semaphore = threading.Semaphore(_MAX_CONCURRENT_REQUESTS)
        self.is_outdated = False

    @contextmanager
    def listen_in_background(self) -> Iterator[None]:
        """Accept connections in a background thread, and remove the socket on exit."""
        home = self._workspace.home
        path, link = get_socket_directory(home) / SOCKET_NAME, home / SOCKET_NAME
        path.unlink(missing_ok=True)
        listener = socket.create_server(str(path), family=socket.AF_UNIX, backlog=256)
        threading.Thread(target=self._accept_connections, args=[listener], daemon=True).start()
        link.unlink(missing_ok=True)
        link.symlink_to(path)
        try:
            yield
        finally:
            link.unlink(missing_ok=True)
            path.unlink(missing_ok=True)

    def _accept_connections(self, listener: socket.socket) -> None:
        while True:
            with suppress(ConnectionError):
                threading.Thread(target=self._serve_connection, args=[listener.accept()[0]], daemon=True).start()

    def _serve_connection(self, connection: socket.socket) -> None:
        connection.settimeout(_IDLE_TIMEOUT_SECONDS)
        with connection, connection.makefile("rb") as stream, suppress(OSError, EOFError, ValueError):
            reply = self._dispatch_request(marshal.loads(stream.read(_MAX_REQUEST_BYTES)))
            connection.sendall(marshal.dumps(reply, MARSHAL_VERSION))

    def _dispatch_request(self, request: Message) -> Message | None:
        try:
            if request["operation"] == "ping":
                return self._ping()
            if not self._is_compatible(request):
                return None
            with self._semaphore:
                return self._handlers[request["operation"]](request["payload"])
        except Exception as error:
            _log.warning("A request failed and falls back to the calling process: %s", describe_error(error))
            return None

    def _is_compatible(self, request: Message) -> bool:
        database_url = request["database_url"] or self._workspace.settings.database_url
        same_code = request["installation"] == self._installation and not self.is_outdated
        return same_code and database_url == self._workspace.url
