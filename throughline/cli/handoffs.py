"""`handoff` and its subcommands."""

from typing import TYPE_CHECKING

import click

from throughline.cli.context import (
    CLIContext,
    all_projects_option,
    json_option,
    limit_option,
    project_option,
    projects_option,
)
from throughline.cli.terminal import format_timestamp
from throughline.text.formatting import truncate_text

if TYPE_CHECKING:
    from throughline.continuity.schemas import Handoff

commands = click.Group()
handoff = click.Group("handoff", help="Carry unfinished work from one agent to the next.")
commands.add_command(handoff)

name_argument = click.argument("name", help="A handoff's name, or the start of its id.")
optional_name_argument = click.argument(
    "name", required=False, help="Default: the latest open one, else one rebuilt from the latest conversation."
)
conversation_option = click.option("--conversation", help="Rebuild it from this conversation: an id, or `latest`.")
status_option = click.option("--status", default="any", help="open, done, partial, failed, abandoned, replaced or any.")


@handoff.command("save")
@click.argument("name", help="What to call it. It replaces an open one of this name.")
@click.option("--summary", help="Default: rebuilt from the latest conversation.")
@click.option("--decision", "decisions", multiple=True, help="A decision made. Repeatable.")
@click.option("--open", "open_items", multiple=True, help="Something still to do. Repeatable.")
@click.option("--file", "files", multiple=True, help="A file to watch. Repeatable. Default: those not committed.")
@project_option
@json_option
@click.pass_obj
def create_handoff(
    cli_context: CLIContext,
    name: str,
    summary: str | None,
    decisions: tuple[str, ...],
    open_items: tuple[str, ...],
    files: tuple[str, ...],
    project: str | None,
    as_json: bool,
) -> None:
    """Save the state of unfinished work."""
    from throughline.continuity.handoffs.service import NewHandoff, save_handoff

    new_handoff = NewHandoff(name, summary, decisions, open_items, files)
    with cli_context.open_transaction() as db:
        saved = save_handoff(db, cli_context.get_writable_project(db, project).id, new_handoff, cli_context.cwd)
    _print_handoff(cli_context, saved, as_json)
    if not as_json:
        cli_context.terminal.print_notice(
            f"Saved in {saved.project}. `{cli_context.command} handoff to TOOL` starts an agent with it."
        )


@handoff.command("resume")
@optional_name_argument
@conversation_option
@click.option("--full", is_flag=True, help="Print all of it, however long.")
@project_option
@all_projects_option
@json_option
@click.pass_obj
def show_handoff(
    cli_context: CLIContext,
    name: str | None,
    conversation: str | None,
    full: bool,
    project: str | None,
    all_projects: bool,
    as_json: bool,
) -> None:
    """Print a handoff in about 300 tokens, and say which of its files have changed since."""
    from throughline.continuity.handoffs.service import resume_handoff

    with cli_context.open_project_transaction(project, all_projects, widen=False) as db:
        resumed = resume_handoff(db, name, cli_context.cwd, conversation=conversation)
    _print_handoff(cli_context, resumed, as_json, full=full)


@handoff.command("to")
@click.argument("tool", help="The agent to start, such as codex.")
@optional_name_argument
@conversation_option
@project_option
@all_projects_option
@json_option
@click.pass_obj
def print_launch_command(
    cli_context: CLIContext,
    tool: str,
    name: str | None,
    conversation: str | None,
    project: str | None,
    all_projects: bool,
    as_json: bool,
) -> None:
    """Print the shell command that starts another tool with a handoff. It is not run."""
    from throughline.continuity.handoffs.launch import build_launch_command
    from throughline.continuity.handoffs.service import resume_handoff

    with cli_context.open_project_transaction(project, all_projects, widen=False) as db:
        launched = build_launch_command(
            db, resume_handoff(db, name, cli_context.cwd, conversation=conversation), tool, cli_context.cwd
        )
    cli_context.print_result(launched, as_json, launched.command)
    if not as_json:
        cli_context.terminal.print_notice("Nothing was started. Run the command above in your terminal.")


@handoff.command("list")
@status_option
@projects_option
@all_projects_option
@limit_option(default=30)
@json_option
@click.pass_obj
def show_handoff_list(
    cli_context: CLIContext, status: str, project: tuple[str, ...], all_projects: bool, limit: int, as_json: bool
) -> None:
    """List handoffs, the latest first."""
    from throughline.continuity.handoffs.service import list_handoffs

    with cli_context.open_project_transaction(project, all_projects, widen=False) as db:
        matches = list_handoffs(db, status, limit)
    _print_handoff_list(
        cli_context, matches, as_json, f"No such handoffs. `{cli_context.command} handoff save NAME` makes one."
    )


@handoff.command("search")
@click.argument("query", help="Words from its name, summary, items or files.")
@status_option
@projects_option
@all_projects_option
@limit_option(default=10)
@json_option
@click.pass_obj
def find_handoffs(
    cli_context: CLIContext,
    query: str,
    status: str,
    project: tuple[str, ...],
    all_projects: bool,
    limit: int,
    as_json: bool,
) -> None:
    """Find handoffs, the best match first."""
    from throughline.continuity.handoffs.search import search_handoffs

    with cli_context.open_project_transaction(project, all_projects, widen=False) as db:
        matches = search_handoffs(db, query, status, limit)
    _print_handoff_list(cli_context, matches, as_json, "No handoff matches.")


@handoff.command("outcome")
@name_argument
@click.argument("result", metavar="OUTCOME", help="done, partial, failed, abandoned, or open again.")
@click.option("--note", help="What happened.")
@project_option
@json_option
@click.pass_obj
def record_outcome(
    cli_context: CLIContext, name: str, result: str, note: str | None, project: str | None, as_json: bool
) -> None:
    """Record how the work ended, which takes the handoff out of briefs."""
    from throughline.continuity.handoffs.service import set_handoff_outcome

    with cli_context.open_project_transaction(project, widen=False) as db:
        marked = set_handoff_outcome(db, name, result, note)
    cli_context.print_result(marked, as_json, f"Handoff “{marked.name}” is marked {marked.status}.")


def _print_handoff(cli_context: CLIContext, result: Handoff, as_json: bool, *, full: bool = False) -> None:
    from throughline.continuity.handoffs.formatting import RESUME_TOKENS, format_handoff

    cli_context.print_result(result, as_json, format_handoff(result, None if full else RESUME_TOKENS))


def _print_handoff_list(cli_context: CLIContext, handoffs: list[Handoff], as_json: bool, empty_message: str) -> None:
    if as_json or not handoffs:
        cli_context.print_result(handoffs, as_json, empty_message)
        return
    cli_context.terminal.print_table(
        ["id", "name", "status", "project", "saved", "summary"],
        [
            (
                str(item.id)[:8],
                item.name,
                item.status,
                item.project,
                format_timestamp(item.saved_at),
                truncate_text(item.summary, 120),
            )
            for item in handoffs
        ],
    )
