"""Finds projects that may be one repository, where the evidence is too weak to merge them automatically."""

import os
import shlex
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations

from throughline.db.caller import LOCAL_OWNER
from throughline.db.session import Session
from throughline.projects.checkout import UNKNOWN_COMMIT
from throughline.projects.directories import DirectoryIndex, ProjectDirectory
from throughline.projects.identity import Certainty, strip_port

# The least recently active first, so that the suggested merge keeps the current name.
_PROJECTS = """
    SELECT p.id, p.name FROM projects p LEFT JOIN conversations c ON c.project_id = p.id
    WHERE p.merged_into IS NULL AND NOT p.excluded GROUP BY p.id ORDER BY max(c.ended_at) NULLS LAST, p.name
"""
_WORKTREE_REASON = "the first is a deleted directory that is named like a worktree of the second"

type _Pair = tuple[str, str, str]


@dataclass(frozen=True)
class MergeCandidate:
    """Two projects that may be one repository, and the command that merges them."""

    project: str
    into: str
    reason: str
    command: str

    def format_notice(self) -> str:
        """Return the suggestion that is shown to the user."""
        return f"{self.project} and {self.into} may be one project: {self.reason}. If so, run `{self.command}`."


def find_merge_candidates(db: Session) -> list[MergeCandidate]:
    """Return the candidates that involve a project in the caller's scope. Agents and team members get none."""
    if db.caller.agent or db.caller.owner != LOCAL_OWNER:
        return []
    scope = db.caller.projects
    with db.bypass_scope() as unscoped_db:
        names: dict[str, str] = dict(db.execute(_PROJECTS).fetchall())
        directories = DirectoryIndex(unscoped_db, LOCAL_OWNER)
        pairs = [
            *_pair_by_path(directories),
            *_pair_by_root_commit(directories),
            *_pair_by_remote(db),
            *_pair_by_worktree_name(directories),
        ]
    ranks = {project_id: rank for rank, project_id in enumerate(names)}
    candidates: dict[frozenset[str], MergeCandidate] = {}
    for first_id, second_id, reason in pairs:
        ids = frozenset((first_id, second_id))
        if len(ids) == 2 and ids <= names.keys() and (scope is None or ids.intersection(scope)):
            # A removed worktree is merged into its repository, however recently it was used.
            order = (first_id, second_id) if reason == _WORKTREE_REASON else sorted(ids, key=ranks.__getitem__)
            project, target = (names[project_id] for project_id in order)
            command = shlex.join(["throughline", "projects", "merge", project, target])
            candidates.setdefault(ids, MergeCandidate(project, target, reason, command))
    return sorted(candidates.values(), key=lambda candidate: candidate.command)


def list_merge_notices(db: Session) -> list[str]:
    """Return the notices for a search that found nothing. A search of all projects has missed none."""
    return [candidate.format_notice() for candidate in find_merge_candidates(db)] if db.caller.projects else []


def _get_root_commits(directories: list[ProjectDirectory]) -> set[str]:
    return {
        directory.root_commit
        for directory in directories
        if directory.root_commit and directory.root_commit != UNKNOWN_COMMIT
    }


def _pair_by_path(directories: DirectoryIndex) -> Iterator[_Pair]:
    """Yield projects that were seen in one directory, unless their root commits differ."""
    for same_path in directories.by_path.values():
        for first_id, second_id in combinations(sorted({directory.project_id for directory in same_path}), 2):
            first, second = (
                _get_root_commits(directories.by_project[project_id]) for project_id in (first_id, second_id)
            )
            if not first or not second or first & second:
                yield first_id, second_id, f"both were seen in {same_path[0].path}"


def _pair_by_root_commit(directories: DirectoryIndex) -> Iterator[_Pair]:
    """Yield projects that share a root commit, if every directory of the first is deleted."""
    ids_by_commit = defaultdict(list)
    for project_id, project_directories in directories.by_project.items():
        for commit in _get_root_commits(project_directories):
            ids_by_commit[commit].append(project_id)
    for project_ids in ids_by_commit.values():
        deleted_ids = [
            candidate_id for candidate_id in project_ids if _is_deleted(directories.by_project[candidate_id])
        ]
        for deleted_id in deleted_ids:
            for project_id in project_ids:
                if project_id not in deleted_ids:
                    yield deleted_id, project_id, "they share a root commit, and one's directory no longer exists"


def _pair_by_remote(db: Session) -> Iterator[_Pair]:
    """Yield projects of which one has the other's remote, former or current, with or without a port."""
    projects = db.fetch_named("SELECT identity, coalesce(merged_into, id) AS id FROM projects WHERE has_remote")
    ids_by_remote = defaultdict(list)
    for project in projects:
        ids_by_remote[project.identity].append(project.id)
    for project in projects:
        remote = strip_port(project.identity)
        for other_id in ids_by_remote.get(remote, ()):
            yield project.id, other_id, f"both have had the remote {remote}, ignoring the port"


def _pair_by_worktree_name(directories: DirectoryIndex) -> Iterator[_Pair]:
    """Yield a deleted `api-fix` beside the repository `api`, and a deleted `.../worktrees/.../api` anywhere."""
    repositories = [
        directory for directory in directories.by_id.values() if directory.certainty >= Certainty.BRANCH_NAMED
    ]
    for project_id, project_directories in directories.by_project.items():
        if any(directory.certainty >= Certainty.GIT_DIRECTORY for directory in project_directories):
            continue
        if not project_directories or not _is_deleted(project_directories):
            continue
        path = project_directories[0].path
        worktree_parts = path.partition("/worktrees/")[2].split("/")
        for repository in repositories:
            is_sibling = path.startswith(tuple(repository.path + separator for separator in "-._"))
            is_named_alike = (
                "/worktrees/" not in repository.path and os.path.basename(repository.path) in worktree_parts
            )
            if is_sibling or is_named_alike:
                yield project_id, repository.project_id, _WORKTREE_REASON


def _is_deleted(directories: list[ProjectDirectory]) -> bool:
    return not any(os.path.isdir(directory.path) for directory in directories)
