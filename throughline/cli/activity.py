"""The `timeline` and `usage` commands."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from throughline.cli.context import (
    CLIContext,
    all_projects_option,
    json_option,
    limit_option,
    optional_limit_option,
    projects_option,
    since_option,
    tools_option,
    until_option,
)
from throughline.cli.terminal import Terminal
from throughline.errors import InvalidInputError
from throughline.text.formatting import format_count

if TYPE_CHECKING:
    from throughline.insights.timeline import ConversationDay, TimelineDay
    from throughline.insights.usage import TokenTotals

commands = click.Group()
_MAX_UNSHIPPED_COUNT, _MAX_COMMIT_COUNT = 5, 4
_DEFAULT_GROUP_COUNT = 30
_MISSING_LABELS = {"project": "none", "title": "(untitled)"}


@commands.command("timeline")
@projects_option
@all_projects_option
@tools_option
@since_option
@until_option
@limit_option(default=14)
@json_option
@click.pass_obj
def show_timeline(
    cli_context: CLIContext,
    project: tuple[str, ...],
    all_projects: bool,
    tools: tuple[str, ...],
    since: str | None,
    until: str | None,
    limit: int,
    as_json: bool,
) -> None:
    """Show what was asked, shipped and decided, by day and project."""
    from throughline.insights.timeline import build_timeline
    from throughline.search.retrieval.query import parse_filters

    with cli_context.open_project_transaction(project, all_projects) as db:
        days = build_timeline(db, parse_filters(tools, None, since, until), limit)
    if as_json:
        cli_context.terminal.print_json(days)
        return
    for day in days:
        _print_day(cli_context.terminal, day)
    if not days:
        cli_context.terminal.print_line(
            f"No work is on record for that. `{cli_context.command} ingest` reads your agents' histories."
        )
    elif len(days) == limit:
        cli_context.terminal.print_line("--limit shows more days.")


@commands.command("usage")
@click.option("--daily", is_flag=True, help="Give each day its own rows.")
@click.option("--by", metavar="KEY", help="Group by tool, model, project, branch, conversation, day, week or month.")
@projects_option
@all_projects_option
@tools_option
@since_option
@until_option
@optional_limit_option
@json_option
@click.pass_obj
def show_usage(
    cli_context: CLIContext,
    daily: bool,
    by: str | None,
    project: tuple[str, ...],
    all_projects: bool,
    tools: tuple[str, ...],
    since: str | None,
    until: str | None,
    limit: int | None,
    as_json: bool,
) -> None:
    """Show your agents' tokens and their estimated cost, by tool, model and project."""
    from throughline.insights.usage import list_daily_usage, sum_tokens, summarize_usage, summarize_usage_by
    from throughline.search.retrieval.query import parse_filters

    if daily and by:
        raise InvalidInputError("--daily and --by are mutually exclusive. `--by day` gives one row per day.")
    terminal, filters = cli_context.terminal, parse_filters(tools, None, since, until)
    rows: Sequence[TokenTotals]
    with cli_context.open_project_transaction(project, all_projects) as db:
        if by:
            rows, columns = summarize_usage_by(db, filters, by), {by.capitalize(): "key"}
            columns |= {"Title": "title"} if by == "conversation" else {}
        else:
            days = list_daily_usage(db, filters)
            rows = days if daily else summarize_usage(days)
            columns = {name.capitalize(): name for name in ["day"] * daily + ["tool", "model", "project"]}
    if as_json:
        terminal.print_json(rows[:limit])
        return
    if not rows:
        terminal.print_line(
            f"No tokens are on record for that. `{cli_context.command} ingest` reads your agents' histories."
        )
        return
    totals = sum_tokens(rows)
    visible_rows = rows[: limit or (_DEFAULT_GROUP_COUNT if by else None)]
    cells = [
        [
            *(str(getattr(row, name) or _MISSING_LABELS.get(name, "unknown")) for name in columns.values()),
            *_format_token_cells(row),
        ]
        for row in visible_rows
    ]
    cells.append(["Total", *[""] * (len(columns) - 1), *_format_token_cells(totals)])
    terminal.print_table([*columns, "Input", "Cached", "Output", "Cost"], cells, numbers=4)
    if len(visible_rows) < len(rows):
        terminal.print_line(f"{len(visible_rows):,} of {len(rows):,} rows; --limit shows more.")
    unpriced = (
        f" {format_count(totals.unpriced_tokens, 'token')} have no known price." if totals.unpriced_tokens else ""
    )
    terminal.print_line((f"Costs are estimates at list price, whatever plan you pay for.{unpriced}", "dim"))


def _format_token_cells(tokens: TokenTotals) -> list[str]:
    from throughline.insights.usage import format_cost

    return [f"{tokens.input_tokens:,}", f"{tokens.cached_tokens:,}", f"{tokens.output_tokens:,}", format_cost(tokens)]


def _print_day(terminal: Terminal, day: TimelineDay) -> None:
    from throughline.insights.timeline import format_duration

    terminal.print_line((f"{day.day:%a %Y-%m-%d}", "bold cyan"), (f"  {format_duration(day.minutes)}".rstrip(), "dim"))
    for work in day.work:
        facts = [format_duration(work.minutes), format_count(work.prompts, "prompt"), format_count(work.edits, "edit")]
        terminal.print_line(
            "  ", (work.project or "no project", "bold"), f" in {work.tool}", (f"  {' · '.join(facts)}", "dim")
        )
        _print_conversations(terminal, work.conversations)
    for memory in day.decisions:
        status_prefix = "" if memory.status == "active" else f"since {memory.status} · "
        terminal.print_line(("  Decided: ", "green"), memory.text, (f"  {status_prefix}{memory.id}", "dim"))
    if day.decision_count > len(day.decisions):
        terminal.print_line((f"  and {format_count(day.decision_count - len(day.decisions), 'more decision')}", "dim"))
    terminal.print_line((f"\n⋮ {format_count(day.gap_days, 'day')} without work\n" if day.gap_days else "", "dim"))


def _print_conversations(terminal: Terminal, conversations: list[ConversationDay]) -> None:
    """Print every conversation that shipped something, and the first `_MAX_UNSHIPPED_COUNT` of the others."""
    from throughline.history.shipped import format_commit, format_pull_request

    unshipped_ids = [entry.id for entry in conversations if not entry.commits and not entry.pull_requests]
    hidden_ids = set(unshipped_ids[_MAX_UNSHIPPED_COUNT:])
    for entry in conversations:
        if entry.id in hidden_ids:
            continue
        terminal.print_line("    ", " ".join(entry.request.split()) or "Untitled", (f"  {entry.id}", "dim"))
        for pull_request in entry.pull_requests:
            terminal.print_line(("      PR      ", "green"), format_pull_request(pull_request))
        for commit in entry.commits[:_MAX_COMMIT_COUNT]:
            terminal.print_line(("      Commit  ", "green"), format_commit(commit))
        if hidden_commits := entry.commits[_MAX_COMMIT_COUNT:]:
            terminal.print_line((f"      and {format_count(len(hidden_commits), 'more commit')}", "dim"))
    if hidden_ids:
        terminal.print_line((f"    and {len(hidden_ids):,} more without a commit", "dim"))
