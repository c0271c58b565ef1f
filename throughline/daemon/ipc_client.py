"""IPC client of the service. Every hook and command imports it, so its imports are minimal."""

import _socket
import marshal
import os
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# A symlink in the workspace directory to the socket, whose real path must be short.
SOCKET_NAME = "service.sock"
# It exists from when the user starts the service until the user stops it.
WANTED_FILE_NAME = "service.wanted"
# The socket is owner-only, so both peers are trusted. Importing `json` takes longer than running a search.
MARSHAL_VERSION = 4
PACKAGE = os.path.dirname(os.path.dirname(__file__))


def call_service(operation: str, payload: dict[str, Any], timeout_seconds: float) -> dict[str, Any] | None:
    """Call `operation` in the service.

    Return None on timeout, or if the service uses other code or another database.
    """
    request = {
        "operation": operation,
        "payload": payload,
        "installation": get_installation_id(),
        "database_url": os.environ.get("THROUGHLINE_DATABASE_URL"),
    }
    return send_request(get_home_directory(), request, timeout_seconds)


def get_home_directory() -> str:
    """Return `get_workspace_directory` as a string. Importing pathlib would double a hook's latency."""
    return os.path.expanduser(os.environ.get("THROUGHLINE_HOME") or "~/.throughline")


def send_request(home: str, request: dict[str, Any], timeout_seconds: float) -> dict[str, Any] | None:
    """Send `request` and return the reply, or None on failure. Each side sends one value and closes its end."""
    deadline = time.monotonic() + timeout_seconds
    connection = _socket.socket(_socket.AF_UNIX)
    try:
        connection.settimeout(max(timeout_seconds, 0))
        connection.connect(os.readlink(os.path.join(home, SOCKET_NAME)))
        connection.sendall(marshal.dumps(request, MARSHAL_VERSION))
        connection.shutdown(_socket.SHUT_WR)
        received = bytearray()
        while chunk := connection.recv(1 << 18):
            received += chunk
            connection.settimeout(max(deadline - time.monotonic(), 0))
        reply: dict[str, Any] | None = marshal.loads(received)
    except OSError, EOFError, ValueError:
        return None
    finally:
        connection.close()
    return reply


def get_installation_id() -> str:
    """Return an id that differs between installed copies and changes on upgrade."""
    return f"{os.path.realpath(PACKAGE)}:{os.stat(os.path.join(PACKAGE, '__init__.py')).st_mtime_ns}"
