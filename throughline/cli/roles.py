"""The `roles` and `templates` commands."""

from typing import TYPE_CHECKING

import click

from throughline.cli.context import (
    CLIContext,
    all_projects_option,
    json_option,
    optional_limit_option,
    project_option,
    projects_option,
    run_by_default,
)

if TYPE_CHECKING:
    from throughline.teams.roles import Assignment
    from throughline.teams.templates import Template

commands = click.Group()
roles = click.Group("roles", help="Define roles, and give them to tools or members.")
templates = click.Group("templates", help="Keep sets of roles, and apply them to projects.")
commands.add_command(roles)
commands.add_command(templates)
assignee_argument = click.argument("assignee", help="A tool, such as codex, or a member.")


@run_by_default(roles)
@roles.command("list")
@optional_limit_option
@json_option
@click.pass_obj
def list_roles(cli_context: CLIContext, limit: int | None, as_json: bool) -> None:
    """List the roles, with their instructions."""
    from throughline.teams import roles

    with cli_context.open_transaction() as db:
        rows = roles.list_roles(db)[:limit]
    lines = "\n".join(f"{role.name}: {role.instructions}" for role in rows)
    cli_context.print_result(
        rows, as_json, lines or f"No roles. `{cli_context.command} roles save NAME INSTRUCTIONS` makes one."
    )


@roles.command("save")
@click.argument("role")
@click.argument("instructions", nargs=-1, required=True)
@json_option
@click.pass_obj
def save_role(cli_context: CLIContext, role: str, instructions: tuple[str, ...], as_json: bool) -> None:
    """Create a role, or replace its instructions. They join the brief of whoever has the role."""
    from throughline.teams import roles

    with cli_context.open_transaction() as db:
        saved = roles.save_role(db, role, " ".join(instructions))
    cli_context.print_result(
        saved, as_json, f"Saved. Next: {cli_context.command} roles assign {saved.name} TOOL_OR_MEMBER"
    )


@roles.command("remove")
@click.argument("role")
@json_option
@click.pass_obj
def remove_role(cli_context: CLIContext, role: str, as_json: bool) -> None:
    """Delete a role and its assignments."""
    from throughline.teams import roles

    with cli_context.open_transaction() as db:
        removed = roles.remove_role(db, role)
    cli_context.print_result(removed, as_json, f"Removed {removed.name}.")


@roles.command("assignments")
@projects_option
@all_projects_option
@optional_limit_option
@json_option
@click.pass_obj
def show_assignments(
    cli_context: CLIContext, project: tuple[str, ...], all_projects: bool, limit: int | None, as_json: bool
) -> None:
    """List who has which role."""
    from throughline.teams.roles import list_assignments

    with cli_context.open_project_transaction(project, all_projects) as db:
        rows = list_assignments(db)[:limit]
    _print_assignments(cli_context, rows, as_json)


@roles.command("assign")
@click.argument("role")
@assignee_argument
@project_option
@json_option
@click.pass_obj
def add_assignment(cli_context: CLIContext, role: str, assignee: str, project: str | None, as_json: bool) -> None:
    """Give a tool or a member a role in a project."""
    from throughline.teams import roles

    with cli_context.open_transaction() as db:
        rows = roles.assign_role(db, cli_context.get_writable_project(db, project), role, assignee)
    _print_assignments(cli_context, rows, as_json)


@roles.command("unassign")
@click.argument("role")
@assignee_argument
@project_option
@json_option
@click.pass_obj
def remove_assignment(cli_context: CLIContext, role: str, assignee: str, project: str | None, as_json: bool) -> None:
    """Take a role from a tool or a member."""
    from throughline.teams import roles

    with cli_context.open_transaction() as db:
        rows = roles.unassign_role(db, cli_context.get_writable_project(db, project), role, assignee)
    _print_assignments(cli_context, rows, as_json)


@run_by_default(templates)
@templates.command("list")
@optional_limit_option
@json_option
@click.pass_obj
def list_templates(cli_context: CLIContext, limit: int | None, as_json: bool) -> None:
    """List the templates, with their roles."""
    from throughline.teams import templates

    with cli_context.open_transaction() as db:
        rows = templates.list_templates(db)[:limit]
    lines = "\n".join(map(_format_template, rows))
    cli_context.print_result(rows, as_json, lines or f"No templates. `{cli_context.command} templates save` makes one.")


@templates.command("save")
@click.argument("template")
@click.argument(
    "role_arguments", nargs=-1, required=True, metavar="ROLE[=TOOL]...", help="Each role, and its usual tool."
)
@json_option
@click.pass_obj
def save_template(cli_context: CLIContext, template: str, role_arguments: tuple[str, ...], as_json: bool) -> None:
    """Create a template, or replace it."""
    from throughline.teams import templates

    with cli_context.open_transaction() as db:
        saved = templates.save_template(db, template, _parse_role_arguments(role_arguments))
    cli_context.print_result(saved, as_json, _format_template(saved))


@templates.command("remove")
@click.argument("template")
@json_option
@click.pass_obj
def remove_template(cli_context: CLIContext, template: str, as_json: bool) -> None:
    """Delete a template. The assignments made from it stay."""
    from throughline.teams import templates

    with cli_context.open_transaction() as db:
        removed = templates.remove_template(db, template)
    cli_context.print_result(removed, as_json, f"Removed {removed.name}.")


@templates.command("apply")
@click.argument("template")
@click.argument("role_arguments", nargs=-1, metavar="[ROLE=WHO]...", help="A tool or a member, in place of the usual.")
@project_option
@json_option
@click.pass_obj
def assign_template_roles(
    cli_context: CLIContext, template: str, role_arguments: tuple[str, ...], project: str | None, as_json: bool
) -> None:
    """Assign all of a template's roles in a project."""
    from throughline.teams.templates import apply_template

    with cli_context.open_transaction() as db:
        rows = apply_template(
            db, cli_context.get_writable_project(db, project), template, _parse_role_arguments(role_arguments)
        )
    _print_assignments(cli_context, rows, as_json)


def _parse_role_arguments(role_arguments: tuple[str, ...]) -> dict[str, str | None]:
    return {role: assignee or None for role, _, assignee in (argument.partition("=") for argument in role_arguments)}


def _format_template(template: Template) -> str:
    return f"{template.name}: " + " ".join(f"{role}={tool}" if tool else role for role, tool in template.roles.items())


def _print_assignments(cli_context: CLIContext, rows: list[Assignment], as_json: bool) -> None:
    if rows and not as_json:
        cli_context.terminal.print_table(
            ["project", "role", "held by"], [(row.project, row.role, row.tool or row.member) for row in rows]
        )
    else:
        cli_context.print_result(rows, as_json, f"Nobody has a role. `{cli_context.command} roles assign` gives one.")
