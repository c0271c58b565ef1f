"""The `doctor` command."""

from typing import TYPE_CHECKING

import click
from click.exceptions import Exit

from throughline.cli.context import CLIContext, json_option, limit_option
from throughline.text.formatting import format_count

if TYPE_CHECKING:
    from throughline.diagnostics.schemas import Finding

commands = click.Group()
_DEFAULT_PATH_COUNT = 3


@commands.command("doctor")
@click.option("--repair", is_flag=True, help="First rebuild passages and their index. Messages and memories stay.")
@limit_option(default=_DEFAULT_PATH_COUNT)
@json_option
@click.pass_obj
def run_doctor(cli_context: CLIContext, repair: bool, limit: int, as_json: bool) -> None:
    """Check the archive, the service and each agent's connection. Exits with 1 on a finding."""
    from throughline.db.workspace import Workspace
    from throughline.diagnostics import index_checks
    from throughline.diagnostics.service import run_diagnostics

    if repair:
        with cli_context.open_unscoped_transaction() as db:
            repaired = index_checks.repair_indexes(db)
        cli_context.terminal.print_notice(
            f"Rebuilt the index, and the passages of {format_count(repaired.messages_indexed, 'message')}."
        )
    # Not `cli_context.workspace`, which would create or migrate the database.
    diagnosis = run_diagnostics(cli_context.opened or Workspace.from_environment())
    if as_json:
        cli_context.terminal.print_json(diagnosis)
    else:
        print_findings(cli_context, diagnosis.notes + diagnosis.findings, limit)
        cli_context.terminal.print_line(
            "\n", "Nothing is wrong." if diagnosis.ok else f"{format_count(len(diagnosis.findings), 'finding')}."
        )
    raise Exit(0 if diagnosis.ok else 1)


def print_findings(cli_context: CLIContext, findings: list[Finding], max_path_count: int = _DEFAULT_PATH_COUNT) -> None:
    """Print each finding with its tool, its first `max_path_count` paths and its fix."""
    print_line = cli_context.terminal.print_line
    for finding in findings:
        text = f"{finding.tool}: {finding.text}" if finding.tool else finding.text
        print_line(("!! ", "bold red") if finding.fix else ("ok ", "green"), (f"{finding.check:9}", "bold"), text)
        for path in finding.paths[:max_path_count]:
            print_line((f"{'':14}{path}", "dim"))
        if (omitted_count := len(finding.paths) - max_path_count) > 0:
            print_line((f"{'':14}and {omitted_count:,} more; `doctor --limit` shows them", "dim"))
        if finding.fix:
            print_line(f"{'':12}Fix: ", finding.fix.replace("`throughline ", f"`{cli_context.command} "))
