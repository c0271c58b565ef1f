"""Teams, their members and their project grants. Every function requires an admin."""

import re
from dataclasses import dataclass

from throughline.auth.accounts import get_member_id
from throughline.auth.validation import validate_name
from throughline.db.session import Session, UnscopedSession
from throughline.errors import ConflictError, NotFoundError
from throughline.privacy.sanitize import sanitize_unicode
from throughline.projects.identity import Certainty, ProjectIdentity, normalize_remote
from throughline.projects.resolver import ProjectResolver, assign_project_names
from throughline.projects.scope import find_project

_BARE_REMOTE = re.compile(r"[\w-]+(\.[\w-]+)+(:\d+)?/\S+")
_MAX_REMOTE_LENGTH = 500
_TEAMS = """
    SELECT t.id AS name,
           ARRAY(SELECT name FROM memberships JOIN owners o ON o.id = member_id WHERE team_id = t.id ORDER BY 1)
               AS members,
           ARRAY(SELECT name FROM grants JOIN projects p ON p.id = project_id WHERE team_id = t.id ORDER BY 1)
               AS projects
    FROM teams t WHERE t.id = coalesce(%s, t.id) ORDER BY 1
"""


@dataclass(frozen=True)
class Team:
    """A team, with the names of its members and granted projects."""

    name: str
    members: list[str]
    projects: list[str]


def list_teams(db: Session) -> list[Team]:
    """Return all teams, ordered by name."""
    with db.bypass_scope_as_admin():
        return db.fetch_rows(Team, _TEAMS, [None])


def add_team(db: Session, name: str) -> Team:
    """Create an empty team. Raise ConflictError if `name` is taken."""
    with db.bypass_scope_as_admin():
        name = validate_name(name, "team")
        if not db.execute("INSERT INTO teams VALUES (%s) ON CONFLICT DO NOTHING", [name]).rowcount:
            raise ConflictError(f"A team named {name} already exists.")
        return _find_team(db, name)


def remove_team(db: Session, name: str) -> Team:
    """Delete a team with its memberships and grants, and return it."""
    with db.bypass_scope_as_admin():
        team = _find_team(db, name)
        db.execute("DELETE FROM teams WHERE id = %s", [team.name])
        return team


def add_team_member(db: Session, team: str, member: str) -> Team:
    """Add `member` to `team`, and return the updated team."""
    with db.bypass_scope_as_admin():
        query = "INSERT INTO memberships (team_id, member_id) VALUES (%s, %s) ON CONFLICT DO NOTHING"
        db.execute(query, [_find_team(db, team).name, get_member_id(db, member)])
        return _find_team(db, team)


def remove_team_member(db: Session, team: str, member: str) -> Team:
    """Remove `member` from `team`, and return the updated team."""
    with db.bypass_scope_as_admin():
        query = "DELETE FROM memberships WHERE team_id = %s AND member_id = %s"
        db.execute(query, [_find_team(db, team).name, get_member_id(db, member)])
        return _find_team(db, team)


def grant_project(db: Session, team: str, project: str) -> Team:
    """Grant `project` to `team`. An unknown remote creates its project, so that members can push to it."""
    with db.bypass_scope_as_admin() as unscoped_db:
        query = "INSERT INTO grants (team_id, project_id) VALUES (%s, %s) ON CONFLICT DO NOTHING"
        db.execute(
            query, [_find_team(db, team).name, _resolve_project_id(unscoped_db, sanitize_unicode(project).strip())]
        )
        return _find_team(db, team)


def revoke_project(db: Session, team: str, project: str) -> Team:
    """Revoke the grant of `project` from `team`, and return the updated team."""
    with db.bypass_scope_as_admin():
        query = "DELETE FROM grants WHERE team_id = %s AND project_id = %s"
        db.execute(query, [_find_team(db, team).name, find_project(db, _parse_remote(project) or project).id])
        return _find_team(db, team)


def _find_team(db: Session, name: str) -> Team:
    name = validate_name(name, "team")
    for team in db.fetch_rows(Team, _TEAMS, [name]):
        return team
    raise NotFoundError(f"Team {name} does not exist. Create it with `throughline teams add {name}`.")


def _resolve_project_id(db: UnscopedSession, reference: str) -> str:
    remote = _parse_remote(reference)
    if not remote or len(remote) > _MAX_REMOTE_LENGTH:
        return find_project(db, reference, create=True).id
    db.acquire_lock("projects")
    project = ProjectResolver(db).register_project(ProjectIdentity(remote, None, Certainty.REMOTE))
    assign_project_names(db)
    return project.project_id


def _parse_remote(reference: str) -> str | None:
    return normalize_remote(f"https://{reference}" if _BARE_REMOTE.fullmatch(reference) else reference)
