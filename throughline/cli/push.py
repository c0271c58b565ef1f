"""The `connect`, `push` and `disconnect` commands."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import click
from click.exceptions import Exit

from throughline.cli.context import CLIContext, json_option, yes_option
from throughline.cli.ingest import ingest_default_sources
from throughline.errors import InvalidInputError
from throughline.text.formatting import format_count

if TYPE_CHECKING:
    from throughline.sync.client.config import ServerConfig
    from throughline.sync.client.push import PushResult
    from throughline.sync.client.setup import ConnectionSummary

commands = click.Group()


@commands.command("connect")
@click.argument("url", required=False, help="The server. Leave it out to keep the present one.")
@click.option("--name", help="Sign in as this member. Without it, a token is asked for.")
@click.option("--project", multiple=True, help="Push this project too. Initial default: this directory's.")
@click.option("--all", "all_projects", is_flag=True, help="Push every project, including future ones.")
@click.option("--without", multiple=True, help="Stop pushing this project.")
@click.option("--keep-pushing/--no-keep-pushing", default=None, help="Have the service push by itself. Default: yes.")
@click.option("--read/--no-read", default=None, help="Have hooks and MCP read from the server. Default: yes.")
@click.option("--insecure", is_flag=True, help="Allow plain HTTP to another machine.")
@yes_option
@json_option
@click.pass_obj
def configure_connection(
    cli_context: CLIContext,
    url: str | None,
    name: str | None,
    project: tuple[str, ...],
    all_projects: bool,
    without: tuple[str, ...],
    keep_pushing: bool | None,
    read: bool | None,
    insecure: bool,
    yes: bool,
    as_json: bool,
) -> None:
    """Connect this machine to a server, or change what it pushes. Without arguments, show the connection."""
    from msgspec.structs import replace

    from throughline.sync.client.config import create_server_config, require_server_config
    from throughline.sync.client.setup import (
        authenticate_with_password,
        authenticate_with_token,
        connect_to_server,
        describe_connection,
    )

    previous_config = (
        create_server_config(cli_context.home, url, insecure=insecure)
        if url
        else require_server_config(cli_context.home)
    )
    if not (url or name or project or all_projects or without) and keep_pushing is None and read is None:
        _print_connection(cli_context, describe_connection(cli_context.workspace, []), as_json)
        return
    server_config = replace(
        previous_config,
        projects=_select_project_ids(cli_context, previous_config, project, without, all_projects),
        keep_pushing=previous_config.keep_pushing if keep_pushing is None else keep_pushing,
        read=previous_config.read if read is None else read,
    )
    if url or name or server_config.sends_more_than(previous_config):
        _confirm_push(cli_context, server_config, yes)
    if name:
        server_config = authenticate_with_password(server_config, name, cli_context.prompt_for_secret("Password"))
    elif url:
        server_config = authenticate_with_token(server_config, cli_context.prompt_for_secret("Token"))
    _print_connection(cli_context, connect_to_server(cli_context.workspace, server_config), as_json)


@commands.command("push")
@json_option
@click.pass_obj
def push_to_server(cli_context: CLIContext, as_json: bool) -> None:
    """Read what is new in your agents' histories, and send the server what it lacks of the chosen projects."""
    from throughline.sync.client.config import require_server_config
    from throughline.sync.client.push import push_changes

    server_config = require_server_config(cli_context.home)
    ingest_default_sources(cli_context)
    with cli_context.terminal.show_progress("Pushing") as progress:
        pushed = push_changes(cli_context.workspace, progress)
    sent = _format_push_counts(pushed)
    cli_context.print_result(
        pushed,
        as_json,
        f"Pushed {sent} to {server_config.url}." if sent else f"Nothing to push to {server_config.url}.",
    )
    _print_problems(cli_context, pushed.problems)
    if pushed.problems:
        raise Exit(1)


@commands.command("disconnect")
@json_option
@click.pass_obj
def remove_connection(cli_context: CLIContext, as_json: bool) -> None:
    """Stop pushing to the server and reading from it. What was pushed stays there."""
    from throughline.sync.client.setup import disconnect_from_server

    server_config, revoked = disconnect_from_server(cli_context.home)
    token = "This machine's token is revoked." if revoked else "The token is gone from here, but is not revoked."
    text = f"Disconnected from {server_config.url}. {token} What was pushed stays there, until you forget it there."
    cli_context.print_result({"url": server_config.url, "token_revoked": revoked}, as_json, text)


def _select_project_ids(
    cli_context: CLIContext,
    server_config: ServerConfig,
    added: Sequence[str],
    removed: Sequence[str],
    all_projects: bool,
) -> tuple[str, ...] | None:
    from throughline.projects.scope import find_project, find_project_at
    from throughline.sync.client.push import list_selected_projects

    if all_projects and (added or removed):
        raise InvalidInputError(
            "--all goes with neither --project nor --without. `projects exclude` keeps one project out."
        )
    ingest_default_sources(cli_context)
    if all_projects or (server_config.projects is None and not removed):
        return None
    with cli_context.open_transaction() as db:
        ids = {*(server_config.projects or ()), *(project.id for project in list_selected_projects(db, server_config))}
        if not (added or server_config.member):
            if not find_project_at(db, cli_context.cwd):
                raise InvalidInputError(
                    "This directory is in no project. Choose what to push with --project, or --all."
                )
            added = [str(cli_context.cwd)]
        ids |= {cli_context.get_writable_project(db, project).id for project in added}
        return tuple(sorted(ids - {find_project(db, project, cli_context.cwd).id for project in removed}))


def _confirm_push(cli_context: CLIContext, server_config: ServerConfig, yes: bool) -> None:
    from throughline.sync.client.push import list_selected_projects
    from throughline.sync.client.setup import NOTICE

    with cli_context.open_transaction() as db:
        names = ", ".join(project.name for project in list_selected_projects(db, server_config)) or "none so far"
    future = ", and every project that you work in from now on" if server_config.projects is None else ""
    cli_context.terminal.print_notice(f"Projects to push to {server_config.url}: {names}{future}.\n{NOTICE}")
    if not yes:
        cli_context.confirm("Go ahead?")


def _print_connection(cli_context: CLIContext, connection: ConnectionSummary, as_json: bool) -> None:
    unsent = _format_push_counts(connection.waiting)
    lines = [
        f"Connected to {connection.url} as {connection.member}.",
        f"Projects: {'all' if connection.all_projects else ', '.join(connection.projects) or 'none'}.",
        f"The service {'pushes by itself while it runs' if connection.keep_pushing else 'does not push'}."
        f" Briefs, recall and tasks come from {'the server' if connection.read else 'this machine'}.",
        f"Waiting: {unsent}. Next: {cli_context.command} push" if unsent else "Nothing is waiting.",
    ]
    cli_context.print_result(connection, as_json, "\n".join(lines))
    _print_problems(cli_context, connection.problems)


def _format_push_counts(pushed: PushResult) -> str:
    counts = [
        (pushed.conversations, "conversation", None),
        (pushed.messages, "message", None),
        (pushed.memories, "memory", "memories"),
        (pushed.verdicts, "verdict", None),
        (pushed.tombstones, "tombstone", None),
    ]
    return ", ".join(format_count(*entry) for entry in counts if entry[0])


def _print_problems(cli_context: CLIContext, problems: list[str]) -> None:
    for problem in problems:
        cli_context.terminal.print_notice(f"Problem: {problem}")
