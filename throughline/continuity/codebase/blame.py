"""Resolves the argument of `blame`, using the project's checkout if this machine has one."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from throughline.continuity.codebase.checkouts import Checkout, find_checkout
from throughline.db.session import Session
from throughline.errors import TooLargeError
from throughline.history.attribution import blame_commit, blame_line, blame_pull_request
from throughline.history.blame import BlameEntry, blame_path, to_repository_path
from throughline.history.repository import LocalCommit, read_commit, read_line
from throughline.privacy.sanitize import sanitize_unicode
from throughline.projects.scope import find_project_at
from throughline.text.formatting import format_date

_MAX_REFERENCE_LENGTH = 4096
_PULL_REQUEST = re.compile(r"[#!](\d{1,9})|(https?://\S+/(?:pull|pull-requests|merge_requests)/(\d{1,9}))(?:[/#?]\S*)?")
_LINE = re.compile(r"(.+?)(?::|#L)(\d{1,9})(?:[:-]L?\d+)?:?")
_HASH = re.compile(r"[0-9a-fA-F]{4,64}")
_REVISION = re.compile(r"HEAD|[\w./-]+(?:[~^]\d*)+")


@dataclass(frozen=True)
class BlameResult:
    """The matching conversations, and notices about how the reference was resolved."""

    entries: list[BlameEntry]
    notices: list[str] = field(default_factory=list)


def blame_reference(db: Session, reference: str, limit: int, cwd: Path | None = None) -> BlameResult:
    """List the conversations behind `reference`: a path, `PATH:LINE`, a commit, `#NUMBER` or a pull request URL."""
    if len(reference) > _MAX_REFERENCE_LENGTH:
        raise TooLargeError(f"The path has {len(reference):,} characters; the maximum is {_MAX_REFERENCE_LENGTH:,}.")
    reference = sanitize_unicode(reference).strip()
    if match := _PULL_REQUEST.fullmatch(reference):
        return BlameResult(blame_pull_request(db, int(match[1] or match[3]), limit, match[2]))
    if match := _LINE.fullmatch(reference):
        return _blame_line_reference(db, match[1], int(match[2]), limit, cwd)
    is_hash = _HASH.fullmatch(reference)
    if is_hash or _REVISION.fullmatch(reference):
        commits = (read_commit(checkout.root, reference) for checkout in _iterate_checkouts(db, cwd))
        if commit := next(filter(None, commits), None):
            return _build_result(blame_commit(db, commit.hash, commit, limit), commit)
        if is_hash and (entries := blame_commit(db, reference.lower(), None, limit)):
            return BlameResult(entries)
    return BlameResult(blame_path(db, to_repository_path(reference, cwd) if cwd else reference, limit))


def _blame_line_reference(db: Session, path: str, line_number: int, limit: int, cwd: Path | None) -> BlameResult:
    for checkout in _iterate_checkouts(db, cwd):
        if (real_path := checkout.resolve_path(path)) and real_path.is_file():
            relative_path = checkout.to_relative_path(real_path)
            line = read_line(checkout.root, relative_path, line_number)
            return _build_result(blame_line(db, relative_path, line, limit), line.commit)
    notice = f"{path} is in no checkout on this machine, so the results cover the whole file."
    return BlameResult(blame_path(db, to_repository_path(path, cwd) if cwd else path, limit), [notice])


def _iterate_checkouts(db: Session, cwd: Path | None) -> Iterator[Checkout]:
    """Yield the checkout of each project in scope, starting with the project that contains `cwd`."""
    project_ids = db.fetch_column("SELECT id FROM visible_projects ORDER BY id")
    current = find_project_at(db, cwd) if cwd else None
    project_ids.sort(key=lambda project_id: not current or project_id != current.id)
    return filter(None, (find_checkout(db, project_id, cwd) for project_id in project_ids))


def _build_result(entries: list[BlameEntry], commit: LocalCommit | None) -> BlameResult:
    if entries or not commit:
        return BlameResult(entries)
    return BlameResult(
        [], [f"No recorded conversation made commit {commit.hash[:7]} of {format_date(commit.authored_at)}."]
    )
