"""Resolves a client's project identity to a server project, without reading the server's file system."""

import re

from throughline.continuity.agents.context import AgentSession
from throughline.db.session import Session, UnscopedSession
from throughline.errors import ForbiddenError, NotFoundError
from throughline.privacy.sanitize import sanitize_unicode
from throughline.projects.identity import Certainty, ProjectIdentity, normalize_remote
from throughline.projects.resolver import ProjectResolver
from throughline.projects.scope import Project

_ABSOLUTE_PATH = re.compile(r"/|[A-Z]:")


def parse_pushed_identity(project: str) -> ProjectIdentity:
    """Parse `project` as an absolute path or a normalized remote.

    A remote gets no directory; otherwise a private directory at the same path could match a shared project.
    """
    project = sanitize_unicode(project)
    if _ABSOLUTE_PATH.match(project):
        return ProjectIdentity(project, project, Certainty.GIT_DIRECTORY)
    return ProjectIdentity(project, None, Certainty.REMOTE)


def identify_pushed_project(directory: str | None, remote: str | None, branch: str | None) -> ProjectIdentity | None:
    """Return the identity of a pushed conversation's project: by `remote`, else by `directory`."""
    if key := remote and normalize_remote(remote):
        return parse_pushed_identity(key)
    return parse_pushed_identity(directory) if directory and _ABSOLUTE_PATH.match(directory) else None


def register_pushed_project(db: UnscopedSession, identity: str) -> str:
    """Return the ID of the project `identity`, creating it if needed. Raise ForbiddenError unless it is granted."""
    project = ProjectResolver(db).register_project(parse_pushed_identity(identity))
    if project.excluded or not project.granted:
        raise ForbiddenError("That project is excluded, or not granted to you.")
    return project.project_id


def find_pushed_project(db: Session, identity: str) -> Project:
    """Return the server's project for a client's `identity`. Raise NotFoundError unless it is granted."""
    with db.bypass_scope() as unscoped_db:
        resolved = ProjectResolver(unscoped_db).find_project(parse_pushed_identity(identity))
        rows = db.fetch_rows(
            Project, "SELECT id, name, identity, excluded FROM projects WHERE id = %s", [resolved.project_id]
        )
    if not rows or resolved.excluded or not resolved.granted:
        raise NotFoundError("The server has no such project that is granted to you.")
    return rows[0]


def create_remote_session(db: Session, project: str, tool: str, conversation_id: str | None) -> AgentSession:
    """Create the session of an agent on a client. Raise NotFoundError unless `project` is granted."""
    with db.bypass_scope():
        conversation_id = conversation_id and db.resolve_pushed_id("conversations", conversation_id)
    return AgentSession(tool, find_pushed_project(db, project), conversation_id)
