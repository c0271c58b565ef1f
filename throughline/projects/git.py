"""Runs git commands that only read objects, in a repository whose configuration is untrusted."""

import os
import subprocess
from pathlib import Path

from throughline.errors import UnavailableError

_SAFE_OPTIONS = ("--no-pager", "--no-optional-locks", "-c", "core.fsmonitor=false", "-c", "submodule.recurse=false")


def run_git(root: Path, *arguments: str, timeout: float, stdin: str = "") -> subprocess.CompletedProcess[bytes]:
    """Run git in `root` without a pager, a file system monitor or lazy fetching, whatever its exit status.

    `arguments` must not select a hook, filter, diff driver or signature check. Raises `UnavailableError` if git cannot
    start, or exceeds `timeout` seconds.
    """
    environment = {"PATH": os.environ.get("PATH", os.defpath), "GIT_ALLOW_PROTOCOL": "", "GIT_NO_LAZY_FETCH": "1"}
    try:
        return subprocess.run(
            ["git", *_SAFE_OPTIONS, *arguments],
            cwd=root,
            env=environment,
            input=stdin.encode(),
            capture_output=True,
            timeout=timeout,
            check=False,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise UnavailableError(f"git failed in {root}: {getattr(error, 'strerror', 'timed out')}") from None
