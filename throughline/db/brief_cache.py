"""Precomputed briefs, stored as files so that a start hook needs only the standard library to serve one.

Every commit that changes more than a log deletes them. A hook opens its file before anything else, so the brief that it
reads reflects every change that was committed before the hook started.
"""

import marshal
import os
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    # See `build_cached_brief` in daemon/briefs.py.
    type CachedBrief = dict[str, Any]

# A transaction whose actor has this prefix only logs what was injected, so it invalidates nothing.
HOOK_ACTOR_PREFIX = "hook:"
_BRIEFS, _LOCKS, _DELIVERIES = "briefs/cache", "briefs/locks", "briefs/deliveries"


def invalidate_briefs(home: str | os.PathLike[str]) -> None:
    """Delete every brief that is complete or being built. An empty file stays: its build has not started."""
    for entry in _list_files(home, _BRIEFS):
        try:
            if entry.stat().st_size:
                os.unlink(entry)
        except FileNotFoundError:
            continue


def load_or_build_brief(
    home: str, tool: str, cwd: str, cache_version: str, build: Callable[[float], CachedBrief | None]
) -> CachedBrief | None:
    """Return the brief of `tool` in `cwd`. If none is valid, one process calls `build` and the others wait for it.

    `build` receives the number of seconds that were spent waiting.
    """
    import fcntl
    from _blake2 import blake2b  # `hashlib` would load OpenSSL

    name = blake2b(marshal.dumps([tool, os.path.realpath(cwd), cache_version], 2), digest_size=32).hexdigest()
    path = os.path.join(home, _BRIEFS, name)
    with _open_private_file(path) as file:
        if brief := _read_valid_brief(file.fileno()):
            return brief
        started_at = time.monotonic()
        with _open_private_file(os.path.join(home, _LOCKS, name)) as lock_file:
            fcntl.flock(lock_file, fcntl.LOCK_EX)
            if brief := _read_valid_brief(file.fileno()):
                return brief
            # From here on the file is not empty, so a commit during the build deletes it.
            file.truncate(1)
            try:
                if brief := build(time.monotonic() - started_at):
                    os.pwrite(file.fileno(), marshal.dumps(brief), 0)
            finally:
                if not (brief and brief["is_reusable"]):
                    _delete_file(path)
            return brief


def compute_stamp(path: str) -> tuple[int, int] | None:
    """Return a value that changes when the file at `path` is modified or the directory is replaced."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, 0 if os.path.isdir(path) else status.st_mtime_ns


def record_delivery(home: str, delivery: dict[str, Any]) -> None:
    """Queue the ids of a delivered brief for the injection log."""
    path = os.path.join(home, _DELIVERIES, f"{time.time_ns()}-{os.getpid()}")
    with _open_private_file(f"{path}.tmp") as file:
        marshal.dump(delivery, file)
    os.rename(f"{path}.tmp", path)


def take_deliveries(home: str | os.PathLike[str]) -> list[dict[str, Any]]:
    """Remove and return the queued deliveries, oldest first. Of concurrent callers, only one receives each."""
    deliveries = []
    for path in sorted(entry.path for entry in _list_files(home, _DELIVERIES) if not entry.name.endswith(".tmp")):
        try:
            with open(path, "rb") as file:
                os.unlink(path)
                deliveries.append(marshal.load(file))
        except FileNotFoundError, EOFError:
            continue
    return deliveries


def _read_valid_brief(descriptor: int) -> CachedBrief | None:
    try:
        brief: CachedBrief = marshal.loads(os.pread(descriptor, os.fstat(descriptor).st_size, 0))
    except EOFError, ValueError:
        return None
    is_current = all(compute_stamp(path) == stamp for path, stamp in brief["stamps"].items())
    return brief if is_current and time.time() < brief["expires_at"] else None


def _open_private_file(path: str) -> Any:
    os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
    return open(os.open(path, os.O_RDWR | os.O_CREAT, 0o600), "r+b")


def _delete_file(path: str) -> None:
    try:  # noqa: SIM105 (importing contextlib would slow the hook)
        os.unlink(path)
    except FileNotFoundError:
        pass


def _list_files(home: str | os.PathLike[str], directory: str) -> list[os.DirEntry[str]]:
    try:
        return list(os.scandir(os.path.join(home, directory)))
    except FileNotFoundError:
        return []
