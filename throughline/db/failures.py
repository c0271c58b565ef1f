"""Diagnoses database failures. Every connection imports this module, so it has no heavy imports."""

import errno
import os
import shutil
from pathlib import Path

from throughline.errors import UnavailableError

_MINIMUM_FREE_BYTES = 1 << 20
# libpq reports no SQLSTATE or errno for a failed connection, so these match its message.
_DISK_FULL_MESSAGES = (os.strerror(errno.ENOSPC), os.strerror(errno.EDQUOT))
_DENIED_MESSAGES = (os.strerror(errno.EPERM), os.strerror(errno.EACCES))
_RESTART_MESSAGES = (
    "the database system is",
    "terminating connection",
    # PgBouncer's messages.
    "server conn crashed",
    "server login has been failing",
    "pgbouncer cannot connect to server",
)
_TRANSIENT_MESSAGES = (
    *_RESTART_MESSAGES,
    os.strerror(errno.ENOENT),
    os.strerror(errno.ECONNREFUSED),
    os.strerror(errno.ECONNRESET),
    os.strerror(errno.EAGAIN),
    "closed the connection unexpectedly",
    "too many clients",
)


def is_transient(message: str) -> bool:
    """Return whether a connection error `message` can come from a server that is stopped, restarting or busy."""
    return any(part in message for part in _TRANSIENT_MESSAGES)


def is_restarting(message: str) -> bool:
    """Return whether a connection error `message` comes from a server that is starting or shutting down."""
    return any(part in message for part in _RESTART_MESSAGES)


def check_connect_permission(message: str) -> None:
    """Raise `Unavailable` if a connection error `message` says that the operating system denied the call."""
    if cause := next((part for part in _DENIED_MESSAGES if part in message), None):
        raise UnavailableError(
            f"This process may not connect to the database: {cause}. A sandbox or the socket's permissions deny it. "
            "Run the command outside the sandbox, or use Throughline's MCP tools."
        ) from None


def check_disk_space(home: Path, message: str = "") -> None:
    """Raise `Unavailable` if the disk of `home` is full, or if the server's error `message` says so."""
    # On a full disk the server's log may end before the cause.
    if any(part in message for part in _DISK_FULL_MESSAGES) or shutil.disk_usage(home).free < _MINIMUM_FREE_BYTES:
        raise UnavailableError(
            f"The disk of {home} is full. Nothing was lost: free some space, and try again."
        ) from None


def is_server_executable_deleted(home: Path) -> bool:
    """Return whether the executable that last started the private server of `home` no longer exists.

    Such a server keeps accepting connections, but cannot load pgvector or PL/pgSQL.
    """
    try:
        command_line = (home / "postgres/postmaster.opts").read_bytes()
    except FileNotFoundError:
        return False
    return not os.path.exists(command_line.partition(b' "')[0])
