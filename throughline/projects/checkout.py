"""Reads a git checkout on this machine: its remote, its fingerprint, its root commit and its worktrees."""

import errno
import os
import re
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from throughline.projects.paths import is_within

_REMOTE_URL = re.compile(r'^\s*\[remote "([^"]+)"\](?:(?!^\s*\[).)*?^\s*url\s*=\s*"?([^"\r\n]+)', re.M | re.S)
_ROOT_COMMIT_TIMEOUT_SECONDS = 2
# Stored when git fails or times out, so that it is not run again for the same checkout.
UNKNOWN_COMMIT = "unknown"
# The directories that macOS privacy protection has prevented this process from reading.
denied_directories: set[str] = set()


@dataclass(frozen=True)
class GitCheckout:
    top_directory: str
    # Shared by all worktrees of the repository.
    git_directory: Path
    remote_url: str
    # Both come from `description`, which git writes once, at `init` or `clone`. Its mtime survives a restore from
    # backup. Its inode and ctime survive a move but no copy, so they identify this checkout and no other.
    created_ns: int | None
    fingerprint: str | None

    @property
    def main_directory(self) -> str:
        return (self.git_directory.parent if self.git_directory.name == ".git" else self.git_directory).as_posix()

    def read_root_commit(self) -> str | None:
        """Return the first-parent root of HEAD, None if there is no commit yet, or `UNKNOWN_COMMIT`."""
        # A transcript names this repository, so its configuration is untrusted. `rev-list` runs no configured
        # command except to fetch a missing object, which the empty GIT_ALLOW_PROTOCOL forbids.
        environment = {"PATH": os.environ.get("PATH", os.defpath), "GIT_ALLOW_PROTOCOL": "", "GIT_NO_LAZY_FETCH": "1"}
        arguments = ["rev-list", "--max-parents=0", "--first-parent", "--ignore-missing", "HEAD", "--"]
        try:
            output = subprocess.check_output(
                ["git", f"--git-dir={self.git_directory}", *arguments],
                env=environment,
                stdin=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                timeout=_ROOT_COMMIT_TIMEOUT_SECONDS,
                text=True,
            )
        except OSError, subprocess.SubprocessError:
            return UNKNOWN_COMMIT
        return output.strip() or None

    def list_worktrees(self) -> list[str]:
        """Return the directories of the registered worktrees, including deleted ones that are not pruned yet."""
        directories = []
        for pointer in self.git_directory.glob("worktrees/*/gitdir"):
            with suppress(OSError, ValueError):
                git_file = pointer.parent / pointer.read_text(encoding="utf-8").strip()
                directories.append(git_file.resolve().parent.as_posix())
        return directories


def find_checkout(directory: str) -> GitCheckout | None:
    """Return the checkout that contains `directory`, without running git."""
    if not os.path.isabs(directory):
        return None
    for top in (Path(directory), *Path(directory).parents):
        if not is_within(directory, top.as_posix()):
            break
        try:
            git_directory = _resolve_common_directory(top / ".git")
            config = (git_directory / "config").read_text(encoding="utf-8", errors="replace")
        except PermissionError as error:
            # File modes cause EACCES. After EPERM, a repository further up could be mistaken for this one.
            if error.errno == errno.EPERM:
                denied_directories.add(directory)
                return None
            continue
        except OSError, ValueError:
            continue
        denied_directories.discard(directory)
        remotes = dict(_REMOTE_URL.findall(config))
        remote_url = remotes.get("origin") or next(iter(remotes.values()), "")
        try:
            stat = (git_directory / "description").stat()
        except OSError:
            return GitCheckout(top.as_posix(), git_directory, remote_url, None, None)
        fingerprint = f"{stat.st_ino}:{stat.st_ctime_ns}"
        return GitCheckout(top.as_posix(), git_directory, remote_url, stat.st_mtime_ns, fingerprint)
    return None


def _resolve_common_directory(git: Path) -> Path:
    if git.is_file():
        git = git.parent / git.read_text(encoding="utf-8").removeprefix("gitdir:").strip()
    if (git / "commondir").is_file():
        git = git / (git / "commondir").read_text(encoding="utf-8").strip()
    return git.resolve()
