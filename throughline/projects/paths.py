"""Normalises and compares directory paths as Linux, macOS, Windows and WSL spell them."""

import os
import re
from pathlib import Path

_WINDOWS_PATH = re.compile(r"(?:\\\\\?\\|/)?([A-Za-z]):(?:[\\/]|$)")
# A drive as Windows, WSL, Cygwin and Git Bash spell it.
_DRIVE = re.compile(r"(?:([a-z]):|/(?:mnt|cygdrive)/([a-z])|/([a-z])(?=/users/))(?=/|$)", re.IGNORECASE)
_WSL_SHARE = re.compile(r"^//(?:\?/UNC/)?wsl(?:\.localhost|\$)/[^/]+", re.IGNORECASE)
_HOME_OR_ABOVE = re.compile(r"(/mnt/[a-z])?/?((home|[Uu]sers)(/[^/]+)?|root|tmp)?")
# Conventional worktree directories: api/.claude/worktrees/*, api/.worktrees/*, api.worktrees/* and api-worktrees/*.
_WORKTREE_SUFFIX = re.compile(r"(?:/\.[\w-]+/worktrees|/\.worktrees|(?<=[^/])[._-]worktrees)/.*")


def normalize_directory(path: str) -> str | None:
    """Return `path` with forward slashes and no symlinks, or None if it is relative."""
    if drive := _WINDOWS_PATH.match(path):
        path = f"{drive[1].upper()}:/{path[drive.end() :]}".replace("\\", "/")
    elif path.startswith("\\\\") or _WSL_SHARE.match(path):
        return path.replace("\\", "/").rstrip("/")
    elif not path.startswith("/"):
        return None
    if os.path.isabs(path):
        path = Path(os.path.realpath(path)).as_posix()
    return path.rstrip("/") or "/"


def canonicalise_path(path: str) -> str:
    """Return a comparison key that is equal for the Windows and WSL spellings of the normalised `path`."""
    path = _WSL_SHARE.sub("", path) or "/"
    if drive := _DRIVE.match(path):
        return f"/mnt/{drive[1] or drive[2] or drive[3]}{path[drive.end() :]}".lower()
    return path.lower() if path.startswith("//") else path


def list_enclosing_paths(path: str) -> list[str]:
    """Return the canonical forms of `path` and its ancestors, innermost first."""
    parts = canonicalise_path(path).split("/")
    return ["/".join(parts[:length]) or "/" for length in range(len(parts), 0, -1)]


def is_subpath(path: str, directory: str) -> bool:
    """Return whether `path` is `directory` or inside it, in any spelling."""
    return canonicalise_path(directory) in list_enclosing_paths(path)


def is_within(path: str, directory: str) -> bool:
    """Return whether `path` can be part of a project at `directory`. A home directory or root contains only itself."""
    path, directory = canonicalise_path(path), canonicalise_path(directory)
    return path == directory or (path.startswith(directory + "/") and not is_home_or_above(directory))


def is_home_or_above(directory: str) -> bool:
    """Return whether `directory` is a home directory or an ancestor of one."""
    directory = canonicalise_path(directory)
    return bool(_HOME_OR_ABOVE.fullmatch(directory)) or directory == normalize_directory(str(Path.home()))


def strip_worktree_suffix(path: str) -> str:
    """Return the main checkout of a conventional worktree `path`, else `path`, as for ~/.codex/worktrees/ab12/api."""
    main_directory = _WORKTREE_SUFFIX.sub("", path)
    return path if main_directory == path or is_home_or_above(main_directory) else main_directory
