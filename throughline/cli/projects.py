"""`projects` and its subcommands."""

import click

from throughline.cli.context import CLIContext, json_option, optional_limit_option, run_by_default
from throughline.cli.terminal import format_timestamp
from throughline.text.formatting import format_count

commands = click.Group()
projects = click.Group("projects", help="List, rename, merge and exclude projects.")
commands.add_command(projects)
project_argument = click.argument("project", help="A name or a path.")


@run_by_default(projects)
@projects.command("list")
@optional_limit_option
@json_option
@click.pass_obj
def show_project_list(cli_context: CLIContext, limit: int | None, as_json: bool) -> None:
    """List projects, the latest first."""
    from throughline.projects.service import list_projects

    with cli_context.open_unscoped_transaction() as db:
        rows = list_projects(db, limit)
    if as_json:
        cli_context.terminal.print_json(rows)
    elif not rows:
        cli_context.terminal.print_line(f"No projects. `{cli_context.command} ingest` reads your agents' histories.")
    else:
        cli_context.terminal.print_table(
            ["name", "conversations", "last active", "tools", "identity"],
            [
                (
                    row.name,
                    "excluded" if row.excluded else row.conversations,
                    format_timestamp(row.last_active_at),
                    ", ".join(row.tools),
                    row.identity,
                )
                for row in rows
            ],
        )


@projects.command("rename")
@project_argument
@click.argument("name")
@json_option
@click.pass_obj
def set_project_name(cli_context: CLIContext, project: str, name: str, as_json: bool) -> None:
    """Rename a project."""
    from throughline.projects import scope
    from throughline.projects.service import rename_project

    with cli_context.open_unscoped_transaction() as db:
        target = scope.find_project(db, project, cli_context.cwd, create=True)
        name = rename_project(db, target, name)
    cli_context.print_result({"id": target.id, "name": name}, as_json, f"Renamed {target.name} to {name}.")


@projects.command("merge")
@project_argument
@click.argument("into", help="A name or a path.")
@json_option
@click.pass_obj
def merge_into_project(cli_context: CLIContext, project: str, into: str, as_json: bool) -> None:
    """Make one project part of another, now and for later conversations."""
    from throughline.memory.reassignment import merge_projects
    from throughline.projects import scope

    with cli_context.open_unscoped_transaction() as db:
        merged, target = (scope.find_project(db, name, cli_context.cwd, create=True) for name in (project, into))
        merge_projects(db, cli_context.workspace.settings, merged, target)
    cli_context.print_result(
        {"merged": merged.id, "into": target.id}, as_json, f"{merged.name} is now part of {target.name}."
    )


@projects.command("exclude")
@project_argument
@json_option
@click.pass_obj
def add_exclusion(cli_context: CLIContext, project: str, as_json: bool) -> None:
    """Stop reading a project and its subdirectories, and hide what is stored of them."""
    names = _set_excluded(cli_context, project, True)
    text = f"Excluded {', '.join(names)}. What is already stored is hidden; `throughline forget project` erases it."
    cli_context.print_result({"excluded": names}, as_json, text)


@projects.command("include")
@project_argument
@json_option
@click.pass_obj
def remove_exclusion(cli_context: CLIContext, project: str, as_json: bool) -> None:
    """Include an excluded project again."""
    names = _set_excluded(cli_context, project, False)
    text = f"Included {', '.join(names)}. The next ingest reads what was left out."
    cli_context.print_result({"included": names}, as_json, text)


@projects.command("reassign")
@click.argument("conversation")
@project_argument
@json_option
@click.pass_obj
def move_conversation(cli_context: CLIContext, conversation: str, project: str, as_json: bool) -> None:
    """Move a conversation, with its sub-agents, to a project."""
    from throughline.memory.reassignment import reassign_conversation
    from throughline.projects import scope

    with cli_context.open_unscoped_transaction() as db:
        target = scope.find_project(db, project, cli_context.cwd, create=True)
        moved = reassign_conversation(db, cli_context.workspace.settings, conversation, target)
    cli_context.print_result(
        {"moved": moved, "project": target.name},
        as_json,
        f"Moved {format_count(moved, 'conversation')} to {target.name}.",
    )


def _set_excluded(cli_context: CLIContext, project: str, excluded: bool) -> list[str]:
    from throughline.projects import scope
    from throughline.projects.service import set_excluded

    with cli_context.open_unscoped_transaction() as db:
        return set_excluded(db, scope.find_project(db, project, cli_context.cwd, create=True), excluded)
