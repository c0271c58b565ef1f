"""Roles and team templates, which admins define, and assignments, which a project's editors make."""

from throughline.projects.scope import get_writable_project
from throughline.teams import roles, templates
from throughline.web.api.routing import PaginationDependency, ProjectQuery, RequestBody, create_router
from throughline.web.dependencies import RequestDependency

router = create_router("roles")


class SaveRoleRequest(RequestBody):
    """A role's instructions."""

    instructions: str


class SaveTemplateRequest(RequestBody):
    """Maps each role to its default tool, or null."""

    roles: dict[str, str | None]


class ApplyTemplateRequest(RequestBody):
    """The target project. `assignees` overrides a role's default tool with a tool or member."""

    project: str
    assignees: dict[str, str] = {}  # noqa: RUF012 - pydantic copies it


@router.get("/roles")
def list_roles(context: RequestDependency, page: PaginationDependency) -> list[roles.Role]:
    """List roles."""
    with context.open_transaction() as db:
        return page.slice_items(roles.list_roles(db))


@router.put("/roles/{role}")
def save_role(context: RequestDependency, role: str, request_body: SaveRoleRequest) -> roles.Role:
    """Make a role, or replace its instructions. Admins only."""
    with context.open_transaction() as db:
        return roles.save_role(db, role, request_body.instructions)


@router.delete("/roles/{role}")
def remove_role(context: RequestDependency, role: str) -> roles.Role:
    """Delete a role and its assignments. Admins only."""
    with context.open_transaction() as db:
        return roles.remove_role(db, role)


@router.get("/assignments")
def list_assignments(
    context: RequestDependency, page: PaginationDependency, project: ProjectQuery = None
) -> list[roles.Assignment]:
    """List role assignments."""
    with context.open_project_transaction(project) as db:
        return page.slice_items(roles.list_assignments(db))


@router.put("/assignments/{role}/{assignee}")
def assign_role(context: RequestDependency, role: str, assignee: str, project: str) -> list[roles.Assignment]:
    """Assign a role to a tool or member, and return the project's assignments."""
    with context.open_transaction() as db:
        return roles.assign_role(db, get_writable_project(db, project), role, assignee)


@router.delete("/assignments/{role}/{assignee}")
def unassign_role(context: RequestDependency, role: str, assignee: str, project: str) -> list[roles.Assignment]:
    """Remove an assignment, and return the project's assignments."""
    with context.open_transaction() as db:
        return roles.unassign_role(db, get_writable_project(db, project), role, assignee)


@router.get("/templates")
def list_templates(context: RequestDependency, page: PaginationDependency) -> list[templates.Template]:
    """List team templates."""
    with context.open_transaction() as db:
        return page.slice_items(templates.list_templates(db))


@router.put("/templates/{template}")
def save_template(context: RequestDependency, template: str, request_body: SaveTemplateRequest) -> templates.Template:
    """Make a set of roles, or replace it. Admins only."""
    with context.open_transaction() as db:
        return templates.save_template(db, template, request_body.roles)


@router.delete("/templates/{template}")
def remove_template(context: RequestDependency, template: str) -> templates.Template:
    """Delete a template, keeping the assignments created from it. Admins only."""
    with context.open_transaction() as db:
        return templates.remove_template(db, template)


@router.post("/templates/{template}/apply")
def apply_template(
    context: RequestDependency, template: str, request_body: ApplyTemplateRequest
) -> list[roles.Assignment]:
    """Assign all of a template's roles in a project."""
    with context.open_transaction() as db:
        return templates.apply_template(
            db, get_writable_project(db, request_body.project), template, request_body.assignees
        )
