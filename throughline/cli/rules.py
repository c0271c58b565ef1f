"""`rule` and its subcommands."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import click
from click.exceptions import Exit

from throughline.cli.context import (
    CLIContext,
    all_projects_option,
    json_option,
    optional_limit_option,
    project_option,
    projects_option,
)
from throughline.cli.memory_formatting import print_memories
from throughline.cli.terminal import format_timestamp
from throughline.text.formatting import format_count

if TYPE_CHECKING:
    from throughline.continuity.codebase.checkouts import Checkout
    from throughline.db.session import Session

commands = click.Group()
rule = click.Group("rule", help="Make rules, and keep instruction files consistent with them.")
commands.add_command(rule)

files_argument = click.argument("files", nargs=-1, help="Default: the instruction files at the project's root.")


@rule.command("list")
@projects_option
@all_projects_option
@optional_limit_option
@json_option
@click.pass_obj
def show_rule_list(
    cli_context: CLIContext, project: tuple[str, ...], all_projects: bool, limit: int | None, as_json: bool
) -> None:
    """List the active rules, oldest first."""
    from throughline.continuity.rules.service import list_rules

    with cli_context.open_project_transaction(project, all_projects, widen=False) as db:
        active_rules = list_rules(db)[:limit]
    if as_json:
        cli_context.terminal.print_json(active_rules)
    else:
        print_memories(
            cli_context.terminal, active_rules, f"No rules. `{cli_context.command} remember --category rule` makes one."
        )


@rule.command("promote")
@click.argument("source", help="A memory's id, or a handoff's name.")
@click.option(
    "--decision", "numbers", multiple=True, type=int, help="Only the handoff's decision of this number, from 1."
)
@project_option
@json_option
@click.pass_obj
def create_rules(
    cli_context: CLIContext, source: str, numbers: tuple[int, ...], project: str | None, as_json: bool
) -> None:
    """Make a rule of a decision, or of a handoff's decisions."""
    from throughline.continuity.rules.service import promote_to_rules

    with cli_context.open_project_transaction(project) as db:
        created_rules = promote_to_rules(db, cli_context.workspace.settings, source, numbers)
    if as_json:
        cli_context.terminal.print_json(created_rules)
    else:
        print_memories(cli_context.terminal, created_rules, "")


@rule.command("sync")
@files_argument
@click.option("--dry-run", is_flag=True, help="Show what would change, and write nothing.")
@project_option
@json_option
@click.pass_obj
def write_rules(
    cli_context: CLIContext, files: tuple[str, ...], dry_run: bool, project: str | None, as_json: bool
) -> None:
    """Write the rules into a marked section of AGENTS.md or CLAUDE.md, and leave the rest of the file alone."""
    from throughline.continuity.rules.service import sync_rules

    with _open_checkout(cli_context, project) as (db, checkout):
        synced = sync_rules(db, checkout, files, dry_run=dry_run)
    changed = "would change" if dry_run else "written"
    lines = [
        f"{file.path}: {format_count(file.rules, 'rule')}, {changed if file.changed else 'no change'}"
        for file in synced
    ]
    cli_context.print_result(synced, as_json, "\n".join(lines))


@rule.command("check")
@files_argument
@click.option("--strict", is_flag=True, help="Exit with status 1 if any line is stale.")
@project_option
@json_option
@click.pass_obj
def check_rules(
    cli_context: CLIContext, files: tuple[str, ...], strict: bool, project: str | None, as_json: bool
) -> None:
    """Report the lines of instruction files that conflict with current memories."""
    from throughline.continuity.rules.checks import check_instruction_files
    from throughline.memory.reflection.service import load_reflection_models

    with _open_checkout(cli_context, project) as (db, checkout):
        checked = check_instruction_files(db, checkout, load_reflection_models(cli_context.workspace.settings), files)
    lines = []
    for stale in checked.findings:
        current_memory = (
            stale.memory
            and f": {stale.memory.text} ({format_timestamp(stale.memory.said_at)}, memory {stale.memory.id})"
        )
        lines += [f"{stale.path}:{stale.line}: {stale.text}", f"  {stale.reason}{current_memory or ''}"]
    verdict = f"{format_count(len(checked.findings), 'stale line')} in {', '.join(checked.files)}."
    cli_context.print_result(
        checked, as_json, "\n".join([*lines, verdict]) if checked.files else "No instruction file is here."
    )
    if strict and checked.findings:
        raise Exit(1)


@contextmanager
def _open_checkout(cli_context: CLIContext, project: str | None) -> Iterator[tuple[Session, Checkout]]:
    from throughline.continuity.codebase.checkouts import require_checkout
    from throughline.projects.scope import scope_to_project

    with cli_context.open_transaction() as db:
        selected = cli_context.get_writable_project(db, project)
        with db.act_as(scope_to_project(db.caller, selected)):
            yield db, require_checkout(db, selected.id, cli_context.cwd / (project or ""), cli_context.cwd)
