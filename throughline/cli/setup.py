"""The `setup` and `uninstall` commands."""

import sys
from typing import TYPE_CHECKING

import click

from throughline.cli.context import CLIContext, json_option, yes_option
from throughline.cli.ingest import ingest_default_sources
from throughline.cli.llm_formatting import take_extraction_offer
from throughline.cli.service import stop_service_and_database
from throughline.cli.setup_steps import has_changes, print_setup_result, run_setup

if TYPE_CHECKING:
    from throughline.integrations.service import Setup

commands = click.Group()
agents_option = click.option("--tool", "tools", multiple=True, help="Only this tool. Repeat it for several.")
dry_run_option = click.option("--dry-run", is_flag=True, help="Only show what would change.")


@commands.command("setup")
@agents_option
@click.option("--service/--no-service", "with_service", default=True, help="Also start the service.")
@dry_run_option
@yes_option
@json_option
@click.pass_obj
def set_up_agents(
    cli_context: CLIContext, tools: tuple[str, ...], with_service: bool, dry_run: bool, yes: bool, as_json: bool
) -> None:
    """Connect the agents on this machine: MCP, hooks, the skill and the service."""

    def apply_steps(installer: Setup) -> None:
        installer.install_agents(tools)
        if with_service:
            installer.install_service()

    result = run_setup(cli_context, apply_steps, dry_run=dry_run, ask=not yes)
    if not result.tools:
        final_message = "No agent was found. Install one and run this again, or name one with --tool."
    elif has_changes(result):
        final_message = (
            f"Restart your agents. `{cli_context.command} doctor` checks them, and `uninstall` undoes all this."
        )
        if not (dry_run or as_json) and (offer := _prepare_extraction_offer(cli_context, with_service)):
            final_message += f"\n\n{offer}"
    else:
        final_message = f"Already set up: {', '.join(result.tools)}."
    print_setup_result(cli_context, result, as_json, final_message, dry_run=dry_run, was_previewed=not yes)


@commands.command("uninstall")
@agents_option
@dry_run_option
@yes_option
@json_option
@click.pass_obj
def undo_setup(cli_context: CLIContext, tools: tuple[str, ...], dry_run: bool, yes: bool, as_json: bool) -> None:
    """Undo `setup`, and stop everything. Your history and memories are kept."""

    def apply_steps(installer: Setup) -> None:
        installer.uninstall_agents(tools)
        if not tools:
            installer.uninstall_service()

    # Nothing is lost by it, so a script need not say yes.
    ask = not yes and sys.stdin.isatty()
    result = run_setup(cli_context, apply_steps, dry_run=dry_run, ask=ask)
    if not tools and not dry_run:
        stop_service_and_database(cli_context.home)
    final_message = f"Restart any agent that is open. Your data is kept, in {cli_context.home}."
    print_setup_result(cli_context, result, as_json, final_message, dry_run=dry_run, was_previewed=ask)


def _prepare_extraction_offer(cli_context: CLIContext, with_service: bool) -> str | None:
    """Return the offer of extraction. Its total needs the history, which is read only if the service will read it."""
    from throughline.memory.extraction.llm.backlog import format_offer

    if not with_service:
        return format_offer()
    ingest_default_sources(cli_context)
    return take_extraction_offer(cli_context)
