"""The service process: the supervisor, the IPC socket and the HTTP server."""

import errno
import logging
import os
import signal
import socket
import threading
import time
from collections.abc import Callable, Mapping
from typing import Any

import uvicorn

from throughline.daemon.instance import compute_code_fingerprint
from throughline.daemon.ipc_server import Handler, IPCServer
from throughline.daemon.lifecycle import ListenAddress, ServiceLock
from throughline.daemon.supervisor import Supervisor
from throughline.db.dsn import get_external_url
from throughline.db.workspace import Workspace
from throughline.errors import InvalidInputError, UnavailableError
from throughline.inference.classifier.service import load_classifier
from throughline.inference.embeddings.factory import preload_embedder

_CHECK_SECONDS, _CODE_CHECK_SECONDS = 1, 30
_SHUTDOWN_TIMEOUT_SECONDS = 1
_log = logging.getLogger(__name__)


def create_listener(address: ListenAddress) -> tuple[socket.socket, str]:
    """Bind `address` and return the listening socket and its URL."""
    host, port = address.host, address.port
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        if error.errno == errno.EADDRINUSE and not address.is_required:
            return create_listener(ListenAddress(host, 0, is_required=True))
        cause = (error.strerror or str(error)).partition(" (")[0]
        raise UnavailableError(
            f"Cannot listen on {host}:{port}: {cause}. Choose another with --port or --host."
        ) from None
    # Connections inherit it. Without it, each reply's body would wait for the client's delayed acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener, ListenAddress(host, listener.getsockname()[1]).url


class Service:
    """Runs the supervisor, the IPC server and the HTTP `app` in one process."""

    def __init__(
        self, workspace: Workspace, lock: ServiceLock, supervisor: Supervisor, handlers: Mapping[str, Handler], app: Any
    ) -> None:
        self._workspace, self._lock, self._supervisor = workspace, lock, supervisor
        self._ipc_server = IPCServer(workspace, handlers, lambda: {"notice": supervisor.notice})
        # The access log is off because a query may hold a secret.
        config = uvicorn.Config(
            app, log_config=None, access_log=False, timeout_graceful_shutdown=_SHUTDOWN_TIMEOUT_SECONDS
        )
        self._http = uvicorn.Server(config)
        self._database_url = get_external_url(workspace.home)
        self._should_restart = False

    def run(self, listener: socket.socket, on_ready: Callable[[], None]) -> bool:
        """Serve until stopped. Return whether to restart because the code or the database URL changed."""
        # Uvicorn re-raises the signal after shutdown, which would skip our cleanup.
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(signal_number, self._http.handle_exit)
        for job in (self._preload_models, self._monitor_environment):
            threading.Thread(target=job, daemon=True).start()
        with self._supervisor.run_in_background(), self._ipc_server.listen_in_background():
            on_ready()
            self._http.run([listener])
        return self._should_restart

    def _preload_models(self) -> None:
        preload_embedder(self._workspace.home)
        load_classifier().judge([("It is cold.", "It is warm.")])

    def _monitor_environment(self) -> None:
        code, check_count = self._lock.code, 0
        while not self._http.should_exit:
            time.sleep(_CHECK_SECONDS)
            check_count += 1
            if check_count % (_CODE_CHECK_SECONDS // _CHECK_SECONDS) == 0:
                code, previous_code = compute_code_fingerprint(), code
                self._ipc_server.is_outdated = code != self._lock.code
                # Restart only after the files stop changing, and not if they were uninstalled.
                self._should_restart = (
                    self._ipc_server.is_outdated and code == previous_code and os.path.exists(__file__)
                )
            try:
                self._should_restart |= get_external_url(self._workspace.home) != self._database_url
            except (InvalidInputError, OSError) as error:
                _log.warning("%s", error)
            # If the workspace directory is deleted, `stop` can no longer find this process.
            if self._should_restart or not self._lock.instance.record_file.exists():
                self._http.should_exit = True
