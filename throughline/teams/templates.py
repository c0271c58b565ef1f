"""Team templates: sets of roles that admins save once, and editors apply to any project."""

from collections.abc import Mapping
from dataclasses import dataclass

from throughline.auth.validation import validate_name
from throughline.continuity.agents.addressees import validate_tool_name
from throughline.db.session import Session
from throughline.errors import InvalidInputError, NotFoundError
from throughline.projects.scope import Project
from throughline.teams.roles import Assignment, assign_role, find_role, list_assignments

_TEMPLATES = """
    SELECT template AS name, json_object_agg(role_id, tool ORDER BY role_id) AS roles FROM template_roles
    WHERE template = coalesce(%s, template) GROUP BY template ORDER BY template
"""


@dataclass(frozen=True)
class Template:
    """A named set of roles."""

    name: str
    # The default tool of each role, if it has one.
    roles: dict[str, str | None]


def list_templates(db: Session) -> list[Template]:
    """Return all templates, ordered by name."""
    return db.fetch_rows(Template, _TEMPLATES, [None])


def save_template(db: Session, name: str, roles: Mapping[str, str | None]) -> Template:
    """Create or replace a template. Existing assignments are unchanged."""
    with db.bypass_scope_as_admin():
        name = validate_name(name, "template")
        rows = {find_role(db, role).name: validate_tool_name(tool) if tool else None for role, tool in roles.items()}
        if not rows:
            raise InvalidInputError("A template needs at least one role.")
        db.acquire_lock("templates")
        db.execute("DELETE FROM template_roles WHERE template = %s", [name])
        for role_id, tool in rows.items():
            db.execute(t"INSERT INTO template_roles (template, role_id, tool) VALUES ({name}, {role_id}, {tool})")
        return _find_template(db, name)


def remove_template(db: Session, name: str) -> Template:
    """Delete a template and return it. Existing assignments are unchanged."""
    with db.bypass_scope_as_admin():
        template = _find_template(db, name)
        db.execute("DELETE FROM template_roles WHERE template = %s", [template.name])
        return template


def apply_template(db: Session, project: Project, name: str, assignees: Mapping[str, str | None]) -> list[Assignment]:
    """Assign each role of a template to its entry in `assignees`, or else to its default tool."""
    template = _find_template(db, name)
    overrides = {validate_name(role, "role"): assignee for role, assignee in assignees.items()}
    if unknown_roles := sorted(overrides.keys() - template.roles.keys()):
        raise InvalidInputError(
            f"{template.name} has no role {unknown_roles[0]}. Its roles are: {', '.join(template.roles)}."
        )
    for role, default_tool in template.roles.items():
        if not (assignee := overrides.get(role) or default_tool):
            raise InvalidInputError(
                f"{template.name} leaves {role} open. Name a tool or a member for it, as in {role}=codex."
            )
        assign_role(db, project, role, assignee)
    return list_assignments(db, project)


def _find_template(db: Session, name: str) -> Template:
    name = validate_name(name, "template")
    for template in db.fetch_rows(Template, _TEMPLATES, [name]):
        return template
    raise NotFoundError(f"No template named {name}. `throughline templates` lists them.")
