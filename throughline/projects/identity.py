"""Which repository a directory belongs to: its remote, else its common git directory, else its path."""

import re
from dataclasses import dataclass, replace
from enum import IntEnum

from throughline.db.ids import compute_public_id
from throughline.projects.checkout import GitCheckout, find_checkout
from throughline.projects.paths import canonicalise_path, normalize_directory, strip_worktree_suffix

_URL = re.compile(
    r"[a-z][a-z0-9+.-]*://(?:[^/]*@)?(?P<host>\[[^/\]]+\]|[^/:]+)(?::(?P<port>\d*))?/+(?P<path>.+)", re.IGNORECASE
)
_SCP = re.compile(r"(?:[^/@]+@)?(?P<host>[^/:\\]{2,}):(?!//)/*(?P<path>.+)")
_DEFAULT_PORTS = (None, "", "22", "80", "443", "9418")
_PORT = re.compile(r"^([^/]+):\d+(?=/)")


class Certainty(IntEnum):
    """The strength of the evidence that a directory is a repository."""

    FOLDER = 0
    BRANCH_NAMED = 1
    GIT_DIRECTORY = 2
    REMOTE = 3


@dataclass(frozen=True)
class ProjectIdentity:
    """The key that identifies a project, and the evidence for it."""

    # A normalised remote, or a directory.
    key: str
    # Where it was seen: the top of the checkout where that is known.
    directory: str | None
    certainty: Certainty
    # Set if the repository is on this machine's disk.
    checkout: GitCheckout | None = None
    # Set if `directory` was inferred from the path of a removed worktree.
    removed_worktree: str | None = None

    @property
    def has_remote(self) -> bool:
        return self.certainty is Certainty.REMOTE

    @property
    def project_id(self) -> str:
        return compute_public_id("project", self.key if self.has_remote else canonicalise_path(self.key))

    @property
    def directories(self) -> list[str]:
        """`directory` and, for a worktree, the other directory that is known to be part of the repository."""
        paths = (self.directory, self.checkout and self.checkout.main_directory, self.removed_worktree)
        return list(dict.fromkeys(path for path in paths if path))


def identify_project(cwd: str | None, remote: str | None = None, branch: str | None = None) -> ProjectIdentity | None:
    """Return the identity of `cwd`. A recorded `remote` wins over the disk, which may hold another repository now."""
    recorded_remote = normalize_remote(remote) if remote else None
    directory = normalize_directory(cwd) if cwd else None
    if not directory:
        return ProjectIdentity(recorded_remote, None, Certainty.REMOTE) if recorded_remote else None
    disk_identity = _identify_on_disk(directory)
    if disk_identity and recorded_remote in (None, disk_identity.key):
        return disk_identity
    if (main_directory := strip_worktree_suffix(directory)) != directory:
        main = identify_project(main_directory, remote, branch)
        return main and replace(main, removed_worktree=directory)
    if recorded_remote:
        return ProjectIdentity(recorded_remote, directory, Certainty.REMOTE)
    # Claude Code records the branch "HEAD" outside any repository too.
    has_branch = branch not in (None, "", "HEAD")
    return ProjectIdentity(directory, directory, Certainty.BRANCH_NAMED if has_branch else Certainty.FOLDER)


def normalize_remote(remote: str) -> str | None:
    """Return host[:port]/path, without protocol, credentials or a default port. Return None for a local path."""
    match = _URL.fullmatch(remote.strip()) or _SCP.fullmatch(remote.strip())
    if not match:
        return None
    port = match.groupdict().get("port")
    authority = match["host"] if port in _DEFAULT_PORTS else f"{match['host']}:{port}"
    path = re.split("[?#]", match["path"])[0].rstrip("/").removesuffix(".git")
    return f"{authority}/{path}".lower()


def strip_port(remote_key: str) -> str:
    """Return `remote_key` without its port."""
    return _PORT.sub(r"\1", remote_key)


def _identify_on_disk(directory: str) -> ProjectIdentity | None:
    checkout = find_checkout(directory)
    if not checkout:
        return None
    if remote := normalize_remote(checkout.remote_url):
        return ProjectIdentity(remote, checkout.top_directory, Certainty.REMOTE, checkout)
    return ProjectIdentity(checkout.main_directory, checkout.top_directory, Certainty.GIT_DIRECTORY, checkout)
