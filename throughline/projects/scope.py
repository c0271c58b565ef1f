"""Resolves a name, path or working directory to the caller's scope, for every interface."""

import os
import shlex
from dataclasses import dataclass, replace
from pathlib import Path

from throughline.db.caller import LOCAL_OWNER, Caller, create_system_caller
from throughline.db.session import Session
from throughline.errors import ConflictError, InvalidInputError, NotFoundError
from throughline.privacy.sanitize import sanitize_unicode
from throughline.projects.identity import Certainty, ProjectIdentity, identify_project
from throughline.projects.paths import normalize_directory
from throughline.projects.resolver import ProjectResolver, assign_project_names


@dataclass(frozen=True)
class Project:
    """A project as the interfaces see it."""

    id: str
    name: str
    identity: str
    excluded: bool
    # False for a repository of which nothing is stored yet.
    stored: bool = True


def find_project(db: Session, reference: str, cwd: Path | None = None, *, create: bool = False) -> Project:
    """Return the project whose name, id, remote or path is `reference`.

    `cwd` anchors a relative path, and `create` stores a directory's project if it is new.
    A project that is not granted to the caller is treated as nonexistent.
    """
    reference = sanitize_unicode(reference)
    # A directory on disk may hold another repository than the one that was stored under its path.
    is_local_directory = db.caller.owner == LOCAL_OWNER and os.path.isabs(reference) and os.path.isdir(reference)
    if is_local_directory and (project := find_project_at(db, reference, create=create)):
        return project
    with db.act_as(create_system_caller(db.caller.actor, db.caller.owner)):
        matches = db.fetch_rows(
            Project,
            "SELECT DISTINCT t.id, t.name, t.identity, t.excluded"
            " FROM projects p JOIN projects t ON t.id = coalesce(p.merged_into, p.id)"
            " WHERE (%(reference)s IN (t.name, p.id, p.identity)"
            " OR right(p.identity, length(%(reference)s) + 1) = '/' || %(reference)s)"
            " AND (t.id = ANY ((SELECT granted_projects())::text[])) IS NOT FALSE ORDER BY t.name",
            {"reference": reference},
        )
    matches = [project for project in matches if project.name == reference] or matches
    if len(matches) > 1:
        raise InvalidInputError(f"{reference!r} could be {' or '.join(project.name for project in matches)}. Name one.")
    if matches:
        return matches[0]
    path = os.path.expanduser(reference)
    if cwd and os.path.isdir(cwd / path):
        path = str(cwd / path)
    if project := find_project_at(db, path, create=create):
        return project
    raise NotFoundError(f"No project named {reference!r}. `throughline projects` lists them.")


def get_writable_project(db: Session, reference: str, cwd: Path | None = None) -> Project:
    """Return the project for `reference`, storing it if it is new. Raise `ConflictError` if it is excluded."""
    project = find_project(db, reference, cwd, create=True)
    require_included(project)
    return project


def require_included(project: Project | None, *, is_agent: bool = False) -> None:
    """Raise `Refused` if `project` is excluded. An agent is told neither its name nor how to include it."""
    if not project or not project.excluded:
        return
    if is_agent:
        raise ConflictError("The user has excluded this project from Throughline, so nothing is recalled or recorded.")
    raise ConflictError(
        f"{project.name} is excluded. `throughline projects include {shlex.quote(project.name)}` ends that."
    )


def find_project_at(db: Session, directory: str | Path, *, create: bool = False) -> Project | None:
    """Return the project of `directory`, or None. A repository is a project even before it is stored."""
    identity = _identify_for_caller(db.caller, sanitize_unicode(str(directory)))
    if not identity:
        return None
    if create:
        db.require_editor()
    with db.act_as(create_system_caller(db.caller.actor, db.caller.owner)) as unscoped_db:
        resolver = ProjectResolver(unscoped_db)
        resolved = resolver.register_project(identity) if create else resolver.find_project(identity)
        if not resolved.granted:
            return None
        if create:
            assign_project_names(db)
        stored = db.fetch_rows(
            Project, "SELECT id, name, identity, excluded FROM projects WHERE id = %s", [resolved.project_id]
        )
    if stored:
        return replace(stored[0], excluded=resolved.excluded)
    return _build_unstored_project(identity, resolved.project_id, resolved.excluded)


def scope_to_included_projects(caller: Caller, projects: list[Project]) -> Caller:
    """Return `caller` scoped to `projects`, or unchanged if there are none. An excluded one is refused."""
    for project in projects:
        require_included(project, is_agent=caller.agent)
    return replace(caller, projects=tuple(project.id for project in projects)) if projects else caller


def scope_to_project(caller: Caller, project: Project | None) -> Caller:
    """Return `caller` scoped to `project`, or to no project if that is None or excluded."""
    return replace(caller, projects=(project.id,) if project and not project.excluded else ())


def _identify_for_caller(caller: Caller, directory: str) -> ProjectIdentity | None:
    """Identify `directory`. A team member's directories are on another machine, so this disk is not read for them."""
    if caller.owner == LOCAL_OWNER:
        return identify_project(directory)
    path = normalize_directory(directory)
    return ProjectIdentity(path, path, Certainty.FOLDER) if path else None


def _build_unstored_project(identity: ProjectIdentity, project_id: str, excluded: bool) -> Project | None:
    if identity.certainty < Certainty.GIT_DIRECTORY and not excluded:
        return None
    return Project(project_id, identity.key.rsplit("/", 1)[-1], identity.key, excluded, stored=False)
