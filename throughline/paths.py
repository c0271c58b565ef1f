"""Throughline's directories. Hooks import this module, so it imports only the standard library."""

import os
import stat
import zlib
from pathlib import Path

from throughline.errors import ConflictError

# A Unix socket's whole path may have about 100 bytes.
_MAX_SOCKET_DIRECTORY_BYTES = 80


def get_workspace_directory() -> Path:
    """Return the workspace directory. It ignores XDG variables, which some agents hide from child processes."""
    return Path(os.environ.get("THROUGHLINE_HOME") or "~/.throughline").expanduser().absolute()


def get_demo_directory(workspace_home: Path) -> Path:
    """Return the directory of the demo workspace."""
    return workspace_home / "demo"


def is_demo(workspace_home: Path) -> bool:
    """Return whether `workspace_home` is the demo workspace. Agents read all of it, so it takes no real history."""
    return workspace_home == get_demo_directory(get_workspace_directory())


def get_snapshot_directory(workspace_home: Path) -> Path:
    """Return the directory of the backups taken before migrations."""
    return workspace_home / "snapshots"


def get_cache_directory() -> Path:
    """Return the download cache, which all of the user's workspaces share."""
    from platformdirs import user_cache_path

    return Path(os.environ.get("THROUGHLINE_CACHE") or user_cache_path("throughline")).absolute()


def get_socket_directory(workspace_home: Path) -> Path:
    """Create and return the owner-only directory for a workspace's sockets."""
    directory = workspace_home / "run"
    encoded_path = os.fsencode(directory)
    if len(encoded_path) > _MAX_SOCKET_DIRECTORY_BYTES or b"," in encoded_path or not encoded_path.isascii():
        return create_short_directory(directory, Path("/tmp"))
    create_private_directory(workspace_home)
    return create_private_directory(directory)


def create_short_directory(directory: Path, parent: Path) -> Path:
    """Create a short, owner-only substitute in `parent` for a `directory` whose path Postgres cannot use."""
    substitute = create_private_directory(
        parent / f"throughline-{os.getuid()}-{zlib.crc32(os.fsencode(directory)):08x}"
    )
    status = substitute.lstat()
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.getuid() or status.st_mode & 0o077:
        raise ConflictError(f"{substitute} is open to other users. Remove it, and try again.")
    return substitute


def create_private_directory(directory: Path) -> Path:
    """Create `directory` with mode 0700 if it is missing, and return it."""
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    return directory
