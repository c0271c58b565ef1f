"""The `fix`, `how`, `blame` and `resume` commands."""

import sys
from typing import TYPE_CHECKING

import click

from throughline.cli.context import (
    CLIContext,
    all_projects_option,
    json_option,
    limit_option,
    projects_option,
)
from throughline.cli.terminal import Terminal, format_timestamp
from throughline.errors import TooLargeError
from throughline.text.formatting import format_count, truncate_text

if TYPE_CHECKING:
    from throughline.history.blame import BlameEntry
    from throughline.history.fixes import Fix

commands = click.Group()

_IGNORE_UNKNOWN_OPTIONS = {"ignore_unknown_options": True}
_DIFF_STYLES = {"-": "red", "+": "green"}
_MATCH_LABELS = {
    "subject": "same commit subject",
    "branch": "committed to its branch",
    "patch": "wrote lines of the patch",
    "line": "wrote the line",
}
_MAX_COMMAND_LENGTH = 200
_MAX_DIFF_COUNT = 3
_MAX_OUTPUT_BYTES = 8 << 20


@commands.command("fix", context_settings=_IGNORE_UNKNOWN_OPTIONS)
@click.argument("error", nargs=-1, help="The error, or - to read an output from stdin. Default: recent fixes.")
@projects_option
@all_projects_option
@limit_option(default=5)
@click.option("--offset", type=click.IntRange(0, 100_000), default=0, help="Skip this many results.")
@click.option("--uncertain", is_flag=True, help="Include fixes whose cause is in doubt.")
@json_option
@click.pass_obj
def show_fixes(
    cli_context: CLIContext,
    error: tuple[str, ...],
    project: tuple[str, ...],
    all_projects: bool,
    limit: int,
    offset: int,
    uncertain: bool,
    as_json: bool,
) -> None:
    """Show how an error was fixed before."""
    from throughline.history.fixes import find_fixes

    text = _read_piped_output() if error == ("-",) else " ".join(error) if error else None
    with cli_context.open_project_transaction(project, all_projects) as db:
        fixes = find_fixes(db, text, limit, offset, uncertain=uncertain)
        has_hidden_fix = not (fixes or uncertain or as_json) and find_fixes(db, text, 1, offset, uncertain=True)
    if as_json:
        cli_context.terminal.print_json({"fixes": fixes})
        return
    for fix_record in fixes:
        _print_fix(cli_context.terminal, fix_record)
    if fixes:
        more = f" --offset {offset + limit} shows the next page." if len(fixes) == limit else ""
        footer = f"`{cli_context.command} thread {fixes[0].failed.message_id}` reads around a fix.{more}"
    elif has_hidden_fix:
        footer = "No certain fix is on record. --uncertain shows what changed before the error went away."
    else:
        footer = f"No fix is on record. `{cli_context.command} search` finds mentions of an error."
    cli_context.terminal.print_line(footer)


@commands.command("how", context_settings=_IGNORE_UNKNOWN_OPTIONS)
@click.argument("command", nargs=-1, required=True, help="A command, or some of its words.")
@projects_option
@all_projects_option
@limit_option(default=10)
@json_option
@click.pass_obj
def show_working_commands(
    cli_context: CLIContext,
    command: tuple[str, ...],
    project: tuple[str, ...],
    all_projects: bool,
    limit: int,
    as_json: bool,
) -> None:
    """List the ways of running a command that worked."""
    from throughline.history.commands import find_working_invocations

    with cli_context.open_project_transaction(project, all_projects) as db:
        runs = find_working_invocations(db, " ".join(command), limit)
    if as_json:
        cli_context.terminal.print_json({"invocations": runs})
        return
    for run in runs:
        failures = f", failed {run.failed}{', the last time too' if run.failing else ''}" if run.failed else ""
        statistics = f"worked {format_count(run.passed, 'time')}{failures} · {format_timestamp(run.last_passed_at)}"
        cli_context.terminal.print_line((run.command, "bold"))
        cli_context.terminal.print_line(
            (f"  {statistics} · {run.tool} · {run.project or 'no project'} · {run.message_id}", "dim")
        )
    if not runs:
        cli_context.terminal.print_line("No such command is on record as having worked.")


@commands.command("blame")
@click.argument("path", help="A file or directory (or a suffix of it), PATH:LINE, a commit, or '#NUMBER' of a PR.")
@projects_option
@all_projects_option
@limit_option(default=10)
@json_option
@click.pass_obj
def show_blame(
    cli_context: CLIContext, path: str, project: tuple[str, ...], all_projects: bool, limit: int, as_json: bool
) -> None:
    """List the conversations behind a file, line, commit or pull request, and why they made the change."""
    from throughline.continuity.codebase.blame import blame_reference

    terminal = cli_context.terminal
    with cli_context.open_project_transaction(project, all_projects) as db:
        result = blame_reference(db, path, limit, cli_context.cwd)
    for notice in result.notices:
        terminal.print_notice(notice)
    if as_json:
        terminal.print_json({"conversations": result.entries})
        return
    for entry in result.entries:
        _print_blame_entry(terminal, entry)
    terminal.print_line(
        f"Read around it: {cli_context.command} thread {result.entries[0].message_id}"
        if result.entries
        else "Nothing was found."
    )


@commands.command("resume")
@click.argument("conversation", metavar="ID", help="The id of a conversation, or of a message in it.")
@json_option
@click.pass_obj
def print_resume_command(cli_context: CLIContext, conversation: str, as_json: bool) -> None:
    """Print the command that reopens a conversation in its own tool."""
    from throughline.conversations.resume import build_resume_command

    with cli_context.open_transaction() as db:
        result = build_resume_command(db, conversation)
    for note in result.notes:
        cli_context.terminal.print_notice(note)
    cli_context.print_result(result, as_json, result.command)


def _print_blame_entry(terminal: Terminal, entry: BlameEntry) -> None:
    from throughline.history.fixes import format_name_list
    from throughline.history.shipped import format_commit, format_pull_request

    facts = [format_timestamp(entry.at), entry.tool, entry.project or "no project", _MATCH_LABELS.get(entry.matched_by)]
    if entry.edits:
        facts.append(f"{format_count(entry.edits, 'edit')} to {format_name_list(entry.files)}")
    elif entry.matched_by == "path":
        facts.append("discussed")
    terminal.print_line((entry.title or "(untitled)", "bold"))
    terminal.print_line((f"  {' · '.join(filter(None, [*facts, entry.message_id]))}", "dim"))
    if entry.request and not entry.request.startswith(entry.title.removesuffix("…")):
        terminal.print_line(("  Asked:  ", "dim"), entry.request)
    if entry.pull_request:
        terminal.print_line(("  PR:     ", "dim"), format_pull_request(entry.pull_request))
    if entry.commit:
        terminal.print_line(("  Commit: ", "dim"), format_commit(entry.commit))
    if entry.reason:
        terminal.print_line(("  Said:   ", "dim"), entry.reason.text)
    terminal.print_line()


def _print_fix(terminal: Terminal, fix: Fix) -> None:
    terminal.print_line((fix.error, "bold"), ("" if fix.certain else "  (uncertain)", "yellow"))
    terminal.print_line(
        (
            f"  {format_timestamp(fix.passed.at)} · {fix.tool} ·"
            f" {fix.project or 'no project'} · {fix.failed.message_id}",
            "dim",
        )
    )
    terminal.print_line(("  Failed: ", "red"), truncate_text(fix.failed.command, _MAX_COMMAND_LENGTH))
    edits = [change for change in fix.changes if change.action == "edit"]
    for change in fix.changes:
        if change.action == "run":
            terminal.print_line(("  Ran:    ", "yellow"), truncate_text(change.text, _MAX_COMMAND_LENGTH))
            continue
        terminal.print_line(("  Edited: ", "yellow"), ", ".join(change.files))
        for line in change.text.splitlines() if change in edits[:_MAX_DIFF_COUNT] else ():
            terminal.print_line((f"            {line[:_MAX_COMMAND_LENGTH]}", _DIFF_STYLES.get(line[:1], "")))
    terminal.print_line(("  Passed: ", "green"), truncate_text(fix.passed.command, _MAX_COMMAND_LENGTH))
    if fix.reason:
        terminal.print_line(("  Why:    " if fix.certain else "  Said:   ", "dim"), fix.reason.text)
    terminal.print_line()


def _read_piped_output() -> str:
    output = sys.stdin.buffer.read(_MAX_OUTPUT_BYTES + 1)
    if len(output) > _MAX_OUTPUT_BYTES:
        raise TooLargeError(f"An output may have {_MAX_OUTPUT_BYTES >> 20} MB at most. Pipe it through `tail` first.")
    return output.decode(errors="replace")
