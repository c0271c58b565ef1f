"""The `profile`, `promote`, `entities` and `entity` commands."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from throughline.cli.context import (
    CLIContext,
    all_projects_option,
    json_option,
    limit_option,
    projects_option,
)
from throughline.cli.memory import memory_id_argument
from throughline.cli.memory_formatting import print_memory
from throughline.cli.terminal import Terminal, format_timestamp
from throughline.text.formatting import format_count

if TYPE_CHECKING:
    from throughline.memory.schemas import Memory

commands = click.Group()


@commands.command("profile")
@projects_option
@all_projects_option
@limit_option(default=10)
@json_option
@click.pass_obj
def show_profile(
    cli_context: CLIContext, project: tuple[str, ...], all_projects: bool, limit: int, as_json: bool
) -> None:
    """Show how you work: your preferences, what you keep repeating, and how much you let agents do."""
    from throughline.insights.profile import build_profile

    terminal = cli_context.terminal
    with cli_context.open_project_transaction(project, all_projects) as db:
        result = build_profile(db, limit)
    if as_json:
        terminal.print_json(result)
        return
    _print_section(terminal, "In every project", result.personal)
    _print_section(terminal, "In one project", result.in_projects)
    if not result.personal and not result.in_projects:
        terminal.print_line(f"No preferences yet. {cli_context.format_processing_hint()}")
        terminal.print_line(f'`{cli_context.command} remember --personal --category preference "…"` adds one.\n')
    if result.corrections:
        terminal.print_line(("You keep having to say", "bold cyan"))
        for correction in result.corrections:
            terminal.print_line(
                "  ",
                (correction.memory.text, "bold"),
                (f"  in {correction.times} conversations · {correction.memory.id}", "dim"),
            )
        terminal.print_line()
    if result.promotions:
        terminal.print_line(("Said in several projects", "bold cyan"))
        for promotion in result.promotions:
            terminal.print_line("  ", (promotion.memory.text, "bold"))
            for other in promotion.alike:
                terminal.print_line((f"    in {other.project}: {other.text}", "dim"))
            terminal.print_line(
                f"    In {promotion.projects} projects."
                f" To make it personal: {cli_context.command} promote {promotion.memory.id}"
            )
        terminal.print_line()
    terminal.print_line((f"Autonomy{f': {result.autonomy.level}' if result.autonomy.level else ''}", "bold cyan"))
    terminal.print_line("  ", result.autonomy.summary)
    for interruption in result.autonomy.latest_stops:
        terminal.print_line(
            (f"    stopped {format_timestamp(interruption.at)} · message {interruption.message_id}", "dim")
        )


@commands.command("promote")
@memory_id_argument
@json_option
@click.pass_obj
def make_memory_personal(cli_context: CLIContext, reference: str, as_json: bool) -> None:
    """Make a preference personal, so that agents are told of it in every project."""
    from throughline.insights import promotion

    with cli_context.open_transaction() as db:
        promoted = promotion.promote_to_personal(db, cli_context.workspace.settings, reference)
    if as_json:
        cli_context.terminal.print_json(promoted)
    else:
        print_memory(cli_context.terminal, promoted)


@commands.command("entities")
@click.option("--kind", help="library, service, file, person, identifier or name.")
@projects_option
@all_projects_option
@limit_option(default=40)
@json_option
@click.pass_obj
def show_entity_list(
    cli_context: CLIContext, kind: str | None, project: tuple[str, ...], all_projects: bool, limit: int, as_json: bool
) -> None:
    """List the libraries, services, files and people that memories mention."""
    from throughline.insights.entities import list_entities

    with cli_context.open_project_transaction(project, all_projects) as db:
        rows = list_entities(db, kind, limit)
    if as_json:
        cli_context.terminal.print_json(rows)
    elif rows:
        cli_context.terminal.print_table(
            ["Name", "Kind", "Memories", "Holding", "Last said", "Also written"],
            [
                (
                    row.name,
                    row.kind,
                    row.mentions,
                    row.holding,
                    format_timestamp(row.last_said_at),
                    ", ".join(row.aliases),
                )
                for row in rows
            ],
        )
    else:
        cli_context.terminal.print_line(f"No memory here mentions one. {cli_context.format_processing_hint()}")


@commands.command("entity")
@click.argument("name", help="Any of its spellings, or the end of a file's path.")
@projects_option
@all_projects_option
@limit_option(default=10)
@json_option
@click.pass_obj
def show_entity_detail(
    cli_context: CLIContext, name: str, project: tuple[str, ...], all_projects: bool, limit: int, as_json: bool
) -> None:
    """Show current and past memories about a library, service, file or person."""
    from throughline.insights.entities import get_entity_detail

    terminal = cli_context.terminal
    with cli_context.open_project_transaction(project, all_projects) as db:
        detail = get_entity_detail(db, name, limit)
    if as_json:
        terminal.print_json(detail)
        return
    facts = [detail.kind, format_count(detail.mentions, "memory", "memories"), f"{detail.holding:,} holding"]
    facts += [f"also written {', '.join(detail.aliases)}"] if detail.aliases else []
    terminal.print_line((detail.name, "bold"), (f"  {' · '.join(facts)}\n", "dim"))
    _print_section(terminal, "Holds now", detail.holds)
    _print_section(terminal, "Holds instead", detail.instead)
    _print_section(terminal, "No longer holds", detail.history)
    if detail.mentioned_with:
        terminal.print_line(("Mentioned with", "bold cyan"))
        terminal.print_line(
            "  ", ", ".join(f"{related.name} ({related.shared:,})" for related in detail.mentioned_with)
        )


def _print_section(terminal: Terminal, heading: str, memories: Sequence[Memory]) -> None:
    if memories:
        terminal.print_line((heading, "bold cyan"))
        for memory in memories:
            print_memory(terminal, memory, "  ")
        terminal.print_line()
