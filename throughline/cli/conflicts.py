"""`conflicts` and its subcommands."""

from typing import TYPE_CHECKING

import click

from throughline.cli.context import (
    CLIContext,
    all_projects_option,
    json_option,
    optional_limit_option,
    projects_option,
    run_by_default,
    yes_option,
)
from throughline.cli.memory_formatting import print_conflict, print_file_edits
from throughline.cli.terminal import Terminal

if TYPE_CHECKING:
    from throughline.memory.conflicts.queries import Conflict

commands = click.Group()
conflicts = click.Group("conflicts", help="Review and resolve conflicts between memories.")
commands.add_command(conflicts)
conflict_id_argument = click.argument("reference", metavar="ID", help="A conflict's id, or a prefix of it.")


@run_by_default(conflicts)
@conflicts.command("list")
@projects_option
@all_projects_option
@click.option("--state", help="open, noted, resolved or any. Default: open and noted.")
@click.option("--kind", help="contradiction, supersession or drift.")
@optional_limit_option
@json_option
@click.pass_obj
def show_conflict_list(
    cli_context: CLIContext,
    project: tuple[str, ...],
    all_projects: bool,
    state: str | None,
    kind: str | None,
    limit: int | None,
    as_json: bool,
) -> None:
    """List the conflicts that have no verdict yet, open ones first."""
    from throughline.memory.conflicts.queries import Conflict, list_conflicts
    from throughline.sync.client.reads import add_server_items

    with cli_context.open_project_transaction(project, all_projects) as db:
        params = {"state": state, "kind": kind, "limit": limit}
        matches, notices = add_server_items(
            db, cli_context.home, cli_context.cwd, list_conflicts(db, state, kind, limit), Conflict, params
        )
    matches = sorted(matches, key=lambda conflict: conflict.state != "open")[:limit]
    for notice in notices:
        cli_context.terminal.print_notice(notice)
    if as_json:
        cli_context.terminal.print_json(matches)
        return
    for conflict in matches:
        print_conflict(cli_context.terminal, conflict)
        cli_context.terminal.print_line()
    if not matches:
        cli_context.terminal.print_line("No conflicts.")
    elif matches[0].state == "open":
        cli_context.terminal.print_line(
            f"Resolve one: {cli_context.command} conflicts resolve {matches[0].id} --keep later|earlier|both"
        )
    if fixable := next((conflict for conflict in matches if conflict.edits), None):
        cli_context.terminal.print_line(f"Apply an edit: {cli_context.command} conflicts fix {fixable.id}")


@conflicts.command("show")
@conflict_id_argument
@json_option
@click.pass_obj
def show_conflict(cli_context: CLIContext, reference: str, as_json: bool) -> None:
    """Print a conflict with both sides' evidence."""
    from throughline.sync.client.reads import find_any_conflict

    with cli_context.open_transaction() as db:
        conflict = find_any_conflict(db, cli_context.home, reference)
    _print_conflict_result(cli_context, conflict, as_json)


@conflicts.command("resolve")
@conflict_id_argument
@click.option("--keep", required=True, help="later, earlier or both.")
@click.option("--note", help="The reason for the verdict.")
@json_option
@click.pass_obj
def record_verdict(cli_context: CLIContext, reference: str, keep: str, note: str | None, as_json: bool) -> None:
    """Resolve a conflict. The verdict applies immediately, and the conflict is not reported again."""
    from throughline.sync.client.reads import resolve_any_conflict

    with cli_context.open_transaction() as db:
        conflict = resolve_any_conflict(db, cli_context.home, reference, keep, note)
    _print_conflict_result(cli_context, conflict, as_json)


@conflicts.command("fix")
@conflict_id_argument
@yes_option
@json_option
@click.pass_obj
def correct_files(cli_context: CLIContext, reference: str, yes: bool, as_json: bool) -> None:
    """Apply the edit that corrects a conflict's memory or instruction file, and resolve the conflict."""
    from throughline.memory.conflicts.queries import find_conflict
    from throughline.memory_files.corrections import apply_file_edits

    with cli_context.open_transaction() as db:
        edits = find_conflict(db, reference).edits
    if edits and not yes:
        terminal = cli_context.terminal
        print_file_edits(Terminal(terminal.err, terminal.err, colour=False) if as_json else terminal, edits)
        cli_context.confirm("Write these edits?")
    with cli_context.open_transaction() as db:
        conflict = apply_file_edits(db, reference)
    positions = ", ".join(f"{edit.path}:{edit.line}" for edit in conflict.edits)
    cli_context.print_result(conflict, as_json, f"Corrected {positions}.")


@conflicts.command("undo")
@conflict_id_argument
@json_option
@click.pass_obj
def withdraw_verdict(cli_context: CLIContext, reference: str, as_json: bool) -> None:
    """Withdraw a verdict."""
    from throughline.memory.conflicts.service import undo_verdict

    with cli_context.open_transaction() as db:
        conflict = undo_verdict(db, reference)
    if conflict:
        _print_conflict_result(cli_context, conflict, as_json)
    else:
        cli_context.print_result(None, as_json, "The verdict is withdrawn. Later changes have ended the conflict.")


def _print_conflict_result(cli_context: CLIContext, conflict: Conflict, as_json: bool) -> None:
    if as_json:
        cli_context.terminal.print_json(conflict)
    else:
        print_conflict(cli_context.terminal, conflict, with_evidence=True)
