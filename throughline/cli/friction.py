"""The `friction` command."""

import shlex
from typing import TYPE_CHECKING

import click

from throughline.cli.context import (
    CLIContext,
    all_projects_option,
    json_option,
    limit_option,
    project_option,
    since_option,
    tools_option,
    until_option,
)
from throughline.cli.memory_formatting import print_memory
from throughline.cli.terminal import Terminal, format_timestamp
from throughline.errors import InvalidInputError
from throughline.text.formatting import format_count, truncate_text

if TYPE_CHECKING:
    from throughline.insights.corrections import RepeatedInstruction
    from throughline.insights.failing_commands import FailingCommand
    from throughline.insights.friction import CostlyConversation

commands = click.Group()
_MAX_LINE_LENGTH = 140
_MAX_QUOTE_COUNT = 2


@commands.command("friction")
@click.option("--accept", metavar="ID", help="Store this correction as a rule.")
@click.option("--text", help="With --accept, the rule's wording.")
@project_option
@all_projects_option
@tools_option
@since_option
@until_option
@limit_option(default=10)
@json_option
@click.pass_obj
def show_friction(
    cli_context: CLIContext,
    accept: str | None,
    text: str | None,
    project: str | None,
    all_projects: bool,
    tools: tuple[str, ...],
    since: str | None,
    until: str | None,
    limit: int,
    as_json: bool,
) -> None:
    """Show the instructions that you repeat, the commands that keep failing, and the costliest conversations."""
    from throughline.insights.corrections import accept_instruction
    from throughline.insights.friction import build_friction_report
    from throughline.search.retrieval.query import parse_filters

    if text is not None and accept is None:
        raise InvalidInputError("--text rewords an accepted correction, so it requires --accept ID.")
    terminal, filters = cli_context.terminal, parse_filters(tools, None, since, until)
    if accept is not None:
        with cli_context.open_project_transaction(project, all_projects) as db:
            rule = accept_instruction(db, cli_context.workspace.settings, accept, filters, text)
        if as_json:
            terminal.print_json(rule)
        else:
            print_memory(terminal, rule)
        return
    with cli_context.open_project_transaction(project, all_projects) as db:
        report = build_friction_report(db, filters, limit)
    if as_json:
        terminal.print_json(report)
        return
    options = [("--project", project), ("--since", since), ("--until", until), *(("--tool", t) for t in tools)]
    arguments = [word for name, value in options if value for word in (name, value)] + ["--all"] * all_projects
    _print_corrections(terminal, report.corrections, f"{cli_context.command} {shlex.join(['friction', *arguments])}")
    _print_failing_commands(terminal, report.failing_commands)
    _print_costly_conversations(terminal, report.costly_conversations)


def _print_corrections(terminal: Terminal, corrections: list[RepeatedInstruction], command: str) -> None:
    terminal.print_line(("Instructions that you repeat", "bold cyan"))
    for correction in corrections:
        facts = [format_count(correction.conversation_count, "conversation"), ", ".join(correction.projects)]
        facts.append(f"already rule {correction.rule_id}" if correction.rule_id else correction.id)
        terminal.print_line("  ", (correction.text, "bold"), (f"  {' · '.join(filter(None, facts))}", "dim"))
        for evidence in correction.evidence[:_MAX_QUOTE_COUNT]:
            quote = truncate_text(evidence.quote, _MAX_LINE_LENGTH)
            terminal.print_line((f'    {format_timestamp(evidence.at)}  "{quote}"  {evidence.message_id}', "dim"))
    if pending := next((correction for correction in corrections if not correction.rule_id), None):
        terminal.print_line(f"  Make one a rule: {command} --accept {pending.id}")
    terminal.print_line("" if corrections else "  None.\n")


def _print_failing_commands(terminal: Terminal, failing_commands: list[FailingCommand]) -> None:
    terminal.print_line(("Commands that keep failing", "bold cyan"))
    for entry in failing_commands:
        facts = [
            f"{format_count(entry.failure_count, 'failure')} in {entry.conversation_count:,} conversations",
            entry.project or "no project",
            entry.evidence[0].message_id,
        ]
        command = truncate_text(entry.command, _MAX_LINE_LENGTH)
        terminal.print_line("  ", (command, "bold"), (f"  {' · '.join(facts)}", "dim"))
        terminal.print_line(("    Error:  ", "red"), truncate_text(entry.error, _MAX_LINE_LENGTH))
        if entry.replacement:
            terminal.print_line(("    Worked: ", "green"), entry.replacement)
    terminal.print_line("" if failing_commands else "  None.\n")


def _print_costly_conversations(terminal: Terminal, conversations: list[CostlyConversation]) -> None:
    from throughline.insights.usage import format_cost

    terminal.print_line(("Costliest conversations, at list price", "bold cyan"))
    for entry in conversations:
        facts = [format_count(entry.commit_count, "commit"), entry.project or "no project", entry.conversation_id]
        terminal.print_line(f"  {format_cost(entry):>8}  ", entry.title, (f"  {' · '.join(facts)}", "dim"))
    if not conversations:
        terminal.print_line("  No token usage is on record.")
