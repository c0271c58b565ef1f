"""Roles and their assignments. Admins define roles; editors assign them to a tool or member in a project."""

from dataclasses import dataclass

from throughline.auth.accounts import get_member_id
from throughline.auth.validation import validate_name
from throughline.continuity.agents.addressees import (
    MEMBER_PREFIX,
    ROLE_PREFIX,
    list_tool_names,
    require_project_access,
    resolve_addressee,
)
from throughline.continuity.schemas import ANY_ADDRESSEE
from throughline.db.session import Session
from throughline.errors import ConflictError, InvalidInputError, NotFoundError
from throughline.privacy.sanitize import sanitize_text
from throughline.projects.scope import Project

# The instructions must fit in a brief alongside the project's sections.
MAX_INSTRUCTIONS_LENGTH = 600

_ASSIGNMENTS = """
    SELECT p.name AS project, a.role_id AS role, a.tool, o.name AS member
    FROM assignments a JOIN projects p ON p.id = a.project_id LEFT JOIN owners o ON o.id = a.member_id
    WHERE p.id = coalesce(%s, p.id) ORDER BY 1, 2, 3, 4
"""


@dataclass(frozen=True)
class Role:
    """Named instructions that are added to the brief of each assignee."""

    name: str
    instructions: str


@dataclass(frozen=True)
class Assignment:
    """A role assigned to a tool or a member in one project."""

    project: str
    role: str
    # Exactly one of `tool` and `member` is None.
    tool: str | None
    member: str | None


def list_roles(db: Session) -> list[Role]:
    """Return all roles, ordered by name."""
    return db.fetch_rows(Role, "SELECT id AS name, instructions FROM roles ORDER BY id")


def find_role(db: Session, name: str) -> Role:
    """Return the role `name`, or raise NotFoundError."""
    name = validate_name(name, "role")
    for role in db.fetch_rows(Role, "SELECT id AS name, instructions FROM roles WHERE id = %s", [name]):
        return role
    raise NotFoundError(f"Role {name} does not exist. Create it with `throughline roles save {name} INSTRUCTIONS`.")


def save_role(db: Session, name: str, instructions: str) -> Role:
    """Create a role, or replace its instructions."""
    with db.bypass_scope_as_admin():
        role = Role(validate_name(name, "role"), " ".join(sanitize_text(instructions).split()))
        if role.name in (ANY_ADDRESSEE, "claude", *list_tool_names()):
            raise InvalidInputError(f"A task for {role.name} means a tool. Choose another name for the role.")
        if not 0 < len(role.instructions) <= MAX_INSTRUCTIONS_LENGTH:
            raise InvalidInputError(
                f"A role's instructions have 1 to {MAX_INSTRUCTIONS_LENGTH} characters, so that they fit in a brief."
                " Put longer text in a file, and refer to its path."
            )
        db.execute(
            "INSERT INTO roles VALUES (%s, %s) ON CONFLICT (id) DO UPDATE SET instructions = excluded.instructions",
            [role.name, role.instructions],
        )
        return role


def remove_role(db: Session, name: str) -> Role:
    """Delete a role with its assignments and template entries. Raise ConflictError if it has unfinished tasks."""
    with db.bypass_scope_as_admin():
        role = find_role(db, name)
        if db.fetch_value(
            "SELECT true FROM tasks WHERE addressee = %s AND finished_at IS NULL", [ROLE_PREFIX + role.name]
        ):
            raise ConflictError(f"There are unfinished tasks for {role.name}. Finish or cancel them first.")
        db.execute("DELETE FROM roles WHERE id = %s", [role.name])
        return role


def list_assignments(db: Session, project: Project | None = None) -> list[Assignment]:
    """Return the assignments of `project`, or of all visible projects if it is None."""
    return db.fetch_rows(Assignment, _ASSIGNMENTS, [project and project.id])


def assign_role(db: Session, project: Project, role: str, assignee: str) -> list[Assignment]:
    """Assign `role` to `assignee`, a tool or member name. Return the project's assignments."""
    row = _build_assignment_row(db, project, role, assignee)
    require_project_access(db, resolve_addressee(db, assignee), project.id)
    with db.bypass_scope():
        db.execute(
            "INSERT INTO assignments (project_id, role_id, tool, member_id)"
            " VALUES (%(project)s, %(role)s, %(tool)s, %(member)s) ON CONFLICT DO NOTHING",
            row,
        )
    return list_assignments(db, project)


def unassign_role(db: Session, project: Project, role: str, assignee: str) -> list[Assignment]:
    """Remove `role` from `assignee`. Return the project's remaining assignments."""
    row = _build_assignment_row(db, project, role, assignee)
    with db.bypass_scope():
        cursor = db.execute(
            "DELETE FROM assignments WHERE (project_id, role_id) = (%(project)s, %(role)s)"
            " AND (tool = %(tool)s OR member_id = %(member)s)",
            row,
        )
        if not cursor.rowcount:
            raise NotFoundError(f"{project.name} has no such assignment. `throughline roles assignments` lists them.")
    return list_assignments(db, project)


def _build_assignment_row(db: Session, project: Project, role: str, assignee: str) -> dict[str, str | None]:
    """Check that the caller may assign roles in `project`, and return the assignment's query parameters."""
    db.require_user("assign roles")
    db.require_editor(project_id=project.id)
    row: dict[str, str | None] = {"project": project.id, "role": find_role(db, role).name}
    addressee = resolve_addressee(db, assignee)
    if addressee.startswith(MEMBER_PREFIX):
        return row | {"tool": None, "member": get_member_id(db, addressee.removeprefix(MEMBER_PREFIX))}
    if addressee not in list_tool_names():
        raise InvalidInputError(f"A role is given to a tool or a member, and {addressee} is neither.")
    return row | {"tool": addressee, "member": None}
