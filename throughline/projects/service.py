"""Lists, renames, merges and excludes projects."""

from dataclasses import dataclass
from datetime import datetime

from throughline.db.locks import ARCHIVE_LOCK
from throughline.db.session import Session, UnscopedSession
from throughline.errors import ConflictError, InvalidInputError
from throughline.privacy.sanitize import sanitize_text
from throughline.projects.exclusion import list_nested_project_ids, refresh_exclusions
from throughline.projects.reconciliation import merge_into
from throughline.projects.resolver import assign_project_names
from throughline.projects.scope import Project

_MAX_NAME_LENGTH = 100


@dataclass(frozen=True)
class ProjectSummary:
    """A project with its conversation count and latest activity."""

    id: str
    name: str
    identity: str
    excluded: bool
    conversations: int
    tools: list[str]
    last_active_at: datetime | None


def list_projects(db: Session, limit: int | None = None) -> list[ProjectSummary]:
    """Return the visible projects, most recently active first. An unscoped session also gets excluded ones."""
    return db.fetch_rows(
        ProjectSummary,
        """
        SELECT p.id, p.name, p.identity, p.excluded, count(c.id) AS conversations,
               array_remove(array_agg(DISTINCT c.tool), NULL) AS tools, max(c.ended_at) AS last_active_at
        FROM projects p LEFT JOIN conversations c ON c.project_id = p.id AND c.message_count > 0
        WHERE p.merged_into IS NULL
        GROUP BY p.id ORDER BY last_active_at DESC NULLS LAST, p.name LIMIT %s
        """,
        [limit],
    )


def rename_project(db: UnscopedSession, project: Project, name: str) -> str:
    """Rename `project`, and return `name` as it is stored."""
    name = " ".join(sanitize_text(name).split())
    if not 0 < len(name) <= _MAX_NAME_LENGTH:
        raise InvalidInputError(f"A project's name has 1 to {_MAX_NAME_LENGTH} characters.")
    db.acquire_lock("projects")
    if db.fetch_value(
        "SELECT true FROM projects WHERE name = %s AND id <> %s AND merged_into IS NULL", [name, project.id]
    ):
        raise ConflictError(f"A project named {name!r} already exists. Choose another name, or merge the two.")
    db.execute("UPDATE projects SET name = %s, renamed = true WHERE id = %s", [name, project.id])
    assign_project_names(db)
    return name


def merge_project(db: UnscopedSession, project: Project, target: Project) -> None:
    """Merge `project` into `target`."""
    if project.id == target.id:
        raise InvalidInputError(f"Both names mean {target.name}. Name two projects.")
    db.acquire_lock(ARCHIVE_LOCK)
    db.acquire_lock("projects")
    merge_into(db, project.id, target.id)
    refresh_exclusions(db)
    assign_project_names(db)


def set_excluded(db: UnscopedSession, project: Project, excluded: bool) -> list[str]:
    """Exclude or include `project` and the projects inside it, and return the names of those now in that state.

    Including it leaves a separate exclusion inside it in force.
    """
    db.acquire_lock(ARCHIVE_LOCK)
    db.acquire_lock("projects")
    nested_ids = list_nested_project_ids(db, project.id)
    set_rule = "UPDATE projects SET exclusion_rule = %s WHERE id = %s"
    db.execute(set_rule, [excluded or None, project.id])
    if excluded:
        db.execute("UPDATE projects SET exclusion_rule = NULL WHERE id = ANY (%s) AND NOT exclusion_rule", [nested_ids])
    refresh_exclusions(db)
    if not excluded and db.fetch_value("SELECT excluded FROM projects WHERE id = %s", [project.id]):
        db.execute(set_rule, [False, project.id])  # an exception to an enclosing exclusion
        refresh_exclusions(db)
    return db.fetch_column(
        "SELECT name FROM projects WHERE id = ANY (%s) AND excluded = %s ORDER BY id <> %s, name",
        [[project.id, *nested_ids], excluded, project.id],
    )


def assign_conversation(db: UnscopedSession, conversation_id: str, project: Project) -> int:
    """Move a conversation and its sub-agents to `project`, and return how many moved.

    Later ingests keep the assignment. Sharing is per project, so a moved conversation becomes private.
    """
    db.require_user("move a conversation")
    db.acquire_lock(ARCHIVE_LOCK)
    return db.execute(
        """
        WITH RECURSIVE family AS (
            SELECT id, owner_id FROM conversations WHERE id = %(id)s
            UNION SELECT c.id, c.owner_id FROM conversations c
            JOIN family f ON (c.parent_id, c.owner_id) = (f.id, f.owner_id) WHERE c.relation = 'subagent')
        UPDATE conversations SET project_id = %(project)s::text,
            team_may_read = team_may_read AND project_id IS NOT DISTINCT FROM %(project)s::text
        WHERE id IN (SELECT id FROM family)
        """,
        {"id": conversation_id, "project": project.id},
    ).rowcount
