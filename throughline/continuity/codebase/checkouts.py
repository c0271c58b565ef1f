"""Locates a project's checkout on this machine, and confines paths to it."""

import hashlib
import os
from collections.abc import Container
from dataclasses import dataclass
from pathlib import Path

from throughline.db.caller import LOCAL_OWNER
from throughline.db.session import Session, UnscopedSession
from throughline.errors import NotFoundError
from throughline.privacy.sanitize import sanitize_unicode
from throughline.projects.identity import Certainty, identify_project
from throughline.projects.paths import is_home_or_above, is_within
from throughline.projects.resolver import ProjectResolver
from throughline.projects.scope import find_project_at

_MAX_HASHED_BYTES = 64 << 20


@dataclass(frozen=True)
class Checkout:
    """A working copy of a project on this machine."""

    project_id: str
    root: Path
    # Base of relative paths: the caller's directory if it is inside `root`, else `root`.
    cwd: Path

    def resolve_path(self, path: str) -> Path | None:
        """Resolve `path`, following symlinks. Return None if the result is outside `root`."""
        path = sanitize_unicode(path)
        base_directory = (
            self.cwd if os.path.lexists(self.cwd / path) or not os.path.lexists(self.root / path) else self.root
        )
        real_path = Path(os.path.realpath(base_directory / os.path.expanduser(path)))
        return real_path if real_path.is_relative_to(self.root) else None

    def to_relative_path(self, real_path: Path) -> str:
        """Return `real_path` relative to `root`, with forward slashes."""
        return real_path.relative_to(self.root).as_posix()


def find_checkout(db: Session, project_id: str, *directories: Path | str | None) -> Checkout | None:
    """Return the project's checkout from the first matching one of `directories`, else from a stored directory."""
    if not _has_local_files(db):
        return None
    with db.bypass_scope():
        stored_directories = db.fetch_column(
            "SELECT path FROM project_directories WHERE project_id = %s AND owner_id = current_owner()"
            " ORDER BY certainty DESC, length(path), path",
            [project_id],
        )
    for directory in [*filter(None, directories), *stored_directories]:
        identity = identify_project(str(directory)) if os.path.isdir(directory) else None
        project = identity and find_project_at(db, directory)
        if identity and identity.directory and project and project.id == project_id and not project.excluded:
            real_directory = Path(os.path.realpath(directory))
            ancestors = [ancestor for ancestor in stored_directories if is_within(real_directory.as_posix(), ancestor)]
            root = ancestors[0] if ancestors and identity.certainty < Certainty.GIT_DIRECTORY else identity.directory
            return Checkout(project_id, Path(root), real_directory)
    return None


def list_checkouts(db: UnscopedSession, project_ids: Container[object] | None = None) -> list[Checkout]:
    """Return one checkout on this machine for each included project, or each of `project_ids`.

    A main checkout is preferred to a worktree.
    """
    resolver = ProjectResolver(db)
    checkouts = []
    for project_id, directories in resolver.directories.by_project.items():
        if project_ids is not None and project_id not in project_ids:
            continue
        paths = {directory.path for directory in directories if not is_home_or_above(directory.path)}
        for path in sorted(paths, key=lambda path: (not os.path.isdir(f"{path}/.git"), len(path), path)):
            identity = identify_project(path) if os.path.isdir(path) else None
            project = identity and resolver.find_project(identity)
            if (
                identity
                and identity.directory
                and project
                and project.project_id == project_id
                and not project.excluded
            ):
                root = Path(os.path.realpath(identity.directory))
                checkouts.append(Checkout(project_id, root, root))
                break
    return checkouts


def find_checkout_roots(db: Session, project_ids: Container[object]) -> dict[str | None, Path]:
    """Return the root of one checkout for each of `project_ids` that has one, which the caller must have in scope."""
    if not _has_local_files(db):
        return {}
    with db.bypass_scope() as unscoped_db:
        return {checkout.project_id: checkout.root for checkout in list_checkouts(unscoped_db, project_ids)}


def _has_local_files(db: Session) -> bool:
    # A member's paths refer to another machine, so they must not resolve to the server's files.
    return db.caller.owner == LOCAL_OWNER


def require_checkout(db: Session, project_id: str, *directories: Path | None) -> Checkout:
    """Return the result of `find_checkout`, or raise `NotFoundError` if there is none."""
    if checkout := find_checkout(db, project_id, *directories):
        return checkout
    raise NotFoundError("This project's files are not on this machine. Run the command inside a checkout of it.")


def hash_file(real_path: Path) -> str | None:
    """Return the file's SHA-256, or None unless it is a readable regular file.

    Above `_MAX_HASHED_BYTES`, size and mtime replace the hash.
    """
    try:
        if not real_path.is_file():
            return None
        if (status := real_path.stat()).st_size > _MAX_HASHED_BYTES:
            return f"{status.st_size}:{status.st_mtime_ns}"
        with real_path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return None
