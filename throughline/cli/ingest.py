"""The `ingest` command."""

import os
from collections import defaultdict
from pathlib import Path
from typing import TYPE_CHECKING

import click
from click.exceptions import Exit

from throughline.cli.context import CLIContext, json_option
from throughline.paths import is_demo
from throughline.text.formatting import format_count

if TYPE_CHECKING:
    from throughline.ingest.report import IngestReport

commands = click.Group()
_MAX_PROBLEM_COUNT = 20


@commands.command("ingest")
@click.argument(
    "paths",
    nargs=-1,
    type=click.Path(path_type=Path),
    help="Files or directories. Default: every tool's default location.",
)
@click.option("--tool", help="Read only this tool's history.")
@json_option
@click.pass_obj
def ingest_sources(cli_context: CLIContext, paths: tuple[Path, ...], tool: str | None, as_json: bool) -> None:
    """Read what is new in your agents' histories. Exits with 1 if nothing can be read from a given path."""
    from throughline.ingest.service import run_ingest

    paths = tuple(cli_context.cwd / path for path in paths)
    with cli_context.terminal.show_progress("Reading histories") as progress:
        report = run_ingest(cli_context.workspace, paths, tool, progress=progress)
    if report.sources_read:
        store_briefs(cli_context)
    if as_json:
        cli_context.terminal.print_json(report)
    else:
        print_ingest_report(cli_context, report)
        if report.messages_added:
            cli_context.terminal.print_line(
                f'Next: {cli_context.command} search "what you are looking for". {cli_context.format_processing_hint()}'
            )
    if any(os.path.realpath(path) in report.failed_paths for path in paths):
        raise Exit(1)


def ingest_default_sources(cli_context: CLIContext) -> IngestReport | None:
    """Ingest every tool's default location. Return None in the demo workspace, which never takes real history."""
    from throughline.ingest.service import run_ingest

    if is_demo(cli_context.home):
        return None
    with cli_context.terminal.show_progress("Reading histories") as progress:
        return run_ingest(cli_context.workspace, progress=progress)


def store_briefs(cli_context: CLIContext) -> None:
    """Precompute the briefs that a command has invalidated, unless the service is running and will do so."""
    from throughline.daemon.briefs import precompute_briefs
    from throughline.daemon.instance import ServiceInstance

    if not ServiceInstance(cli_context.home).find_process():
        precompute_briefs(cli_context.workspace)


def print_ingest_report(cli_context: CLIContext, report: IngestReport) -> None:
    """Print the problems and counts in `report`."""
    print_line = cli_context.terminal.print_line
    problems, failed_paths = [], set(report.failed_paths)
    damage_by_path = defaultdict(list)
    for problem in report.problems:
        if problem.code == "damaged_line" and problem.path not in failed_paths:
            damage_by_path[problem.path].append(problem.reason)
        else:
            problems.append(problem)
    for problem in problems[:_MAX_PROBLEM_COUNT]:
        print_line(("Problem: ", "yellow"), f"{problem.path}: {problem.reason}")
    if len(problems) > _MAX_PROBLEM_COUNT:
        print_line(
            f"And {len(problems) - _MAX_PROBLEM_COUNT:,} more problems; `{cli_context.command} doctor` lists them."
        )
    if damage_by_path:
        path, reasons = next(iter(damage_by_path.items()))
        print_line(
            f"Skipped damaged lines in {format_count(len(damage_by_path), 'source')}, and read the rest."
            f" The first: {path}: {reasons[0]}"
        )
    if not report.sources_found:
        if not problems:
            print_line(f"No history was found. Name a file or directory, or try `{cli_context.command} demo`.")
        return
    if not report.sources_read:
        print_line(f"Nothing is new in {format_count(report.sources_found, 'source')}.")
        return
    print_line(
        (
            f"Added {format_count(report.conversations_added, 'conversation')}"
            f" and {format_count(report.messages_added, 'message')}",
            "bold",
        ),
        f", from {report.sources_read:,} new or changed of {format_count(report.sources_found, 'source')}.",
    )
    if report.own_calls_skipped:
        print_line(f"Left out {report.own_calls_skipped:,} of Throughline's own calls.")
    if report.conversations_excluded:
        print_line(f"Left out {format_count(report.conversations_excluded, 'conversation')} of excluded projects.")
    if report.unknown_records:
        print_line(
            "Skipped unknown records: ",
            ", ".join(f"{name} ({record_count:,})" for name, record_count in report.unknown_records.items()),
        )
