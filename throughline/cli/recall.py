"""The `process`, `reflect`, `recall` and `remember` commands."""

import click

from throughline.cli.agent_context import AgentCLIContext
from throughline.cli.context import (
    CLIContext,
    all_projects_option,
    json_option,
    limit_option,
    project_option,
    projects_option,
    yes_option,
)
from throughline.cli.ingest import store_briefs
from throughline.cli.llm_formatting import request_consent
from throughline.cli.memory_formatting import print_memories, print_memory
from throughline.cli.search import print_excerpt
from throughline.cli.terminal import format_timestamp
from throughline.text.formatting import format_count

commands = click.Group()
category_option = click.option(
    "--category", help="decision, rule, preference, fix, dead_end, pattern, fact, reference or moment."
)
body_option = click.option("--body", help="A longer text beside the one line.")
tags_option = click.option("--tag", "tags", multiple=True, help="Repeat it for several.")
as_of_option = click.option(
    "--as-of", help="Use the memories that were current at this time, or at the end of this day."
)


@commands.command("recall", context_settings={"ignore_unknown_options": True})
@click.argument("question", nargs=-1, required=True)
@projects_option
@all_projects_option
@as_of_option
@click.option("--known-at", help="What had been recorded by this time or day.")
@limit_option(default=5)
@json_option
@click.pass_obj
def show_recalled_memories(
    cli_context: CLIContext,
    question: tuple[str, ...],
    project: tuple[str, ...],
    all_projects: bool,
    as_of: str | None,
    known_at: str | None,
    limit: int,
    as_json: bool,
) -> None:
    """Show the current memories on a question and what they replaced, then the exchanges that answer it."""
    from throughline.search.retrieval.query import parse_as_of
    from throughline.sync.client.config import get_server_config_path
    from throughline.sync.client.recall import recall_in_scope

    text, as_of_time, known_at_time = " ".join(question), parse_as_of(as_of), parse_as_of(known_at)
    # The server may know a repository that has no history on this machine.
    is_connected = get_server_config_path(cli_context.home).exists()
    with cli_context.open_project_transaction(project, all_projects, widen=not is_connected) as db:
        result = recall_in_scope(
            db, cli_context.workspace, text, limit, as_of=as_of_time, known_at=known_at_time, cwd=cli_context.cwd
        )
    for notice in result.notices:
        cli_context.terminal.print_notice(notice)
    if as_json:
        cli_context.terminal.print_json(result)
        return
    print_memories(cli_context.terminal, result.memories, "No memory fits.")
    if result.excerpts:
        cli_context.terminal.print_line(("\nFrom the conversations, as said at the time:", "bold"))
    for excerpt in result.excerpts:
        source = [format_timestamp(excerpt.at), excerpt.tool, excerpt.project, f"message {excerpt.message_id}"]
        cli_context.terminal.print_line(("  " + " · ".join(filter(None, source)), "dim"))
        print_excerpt(cli_context.terminal, excerpt.text, text)


@commands.command("remember")
@click.argument("text", nargs=-1, required=True)
@project_option
@click.option("--personal", is_flag=True, help="Make it visible in all your projects.")
@category_option
@body_option
@tags_option
@json_option
@click.pass_obj
def add_memory(
    cli_context: CLIContext,
    text: tuple[str, ...],
    project: str | None,
    personal: bool,
    category: str | None,
    body: str | None,
    tags: tuple[str, ...],
    as_json: bool,
) -> None:
    """Store a memory in your own words."""
    from throughline.memory.service import create_memory
    from throughline.memory.store import NewMemory

    new_memory = NewMemory(" ".join(text), category or "", "person", body=body, tags=list(tags), personal=personal)
    new_memory.tool = cli_context.tool if isinstance(cli_context, AgentCLIContext) else None
    with cli_context.open_transaction() as db:
        new_memory.project_id = None if personal and not project else cli_context.get_writable_project(db, project).id
        memory = create_memory(db, cli_context.workspace.settings, new_memory)
    if as_json:
        cli_context.terminal.print_json(memory)
    else:
        print_memory(cli_context.terminal, memory)
        if memory.disputed_by:
            cli_context.terminal.print_line(f"It contradicts another memory: see `{cli_context.command} conflicts`.")


@commands.command("process")
@yes_option
@click.option("--retry", is_flag=True, help="First reset backoff and retry failed work.")
@json_option
@click.pass_obj
def process_pending_work(cli_context: CLIContext, yes: bool, retry: bool, as_json: bool) -> None:
    """Extract memories, reflect, find conflicts and embed, until nothing is pending."""
    from throughline.inference.llm.circuit_breaker import reset_backoff
    from throughline.jobs.priority import prioritize_project
    from throughline.jobs.runner import process_pending

    with cli_context.open_unscoped_transaction() as db:
        prioritize_project(db, cli_context.cwd)
        if retry:
            reset_backoff(db)
    request_consent(cli_context, yes)
    with cli_context.terminal.show_step_progress() as progress:
        result = process_pending(cli_context.workspace, progress)
    store_briefs(cli_context)
    for problem in result.problems:
        cli_context.terminal.print_notice(problem)
    extracted, opened = (
        format_count(result.memories_extracted, "memory", "memories"),
        format_count(result.conflicts_opened, "conflict"),
    )
    lines = [
        f"Found {extracted}, and embedded {format_count(result.passages_embedded, 'passage')}.",
        f"Merged {result.memories_merged:,}, superseded {result.memories_superseded:,}, and opened {opened}.",
    ]
    if result.memories_read_from_files:
        file_memories = format_count(result.memories_read_from_files, "memory", "memories")
        lines.append(f"Read {file_memories} from your agents' memory and instruction files.")
    if result.memories_flagged:
        lines.append(
            f"Flagged {format_count(result.memories_flagged, 'memory', 'memories')} for naming removed code:"
            f" {cli_context.command} memory list --status flagged"
        )
    if result.memories_extracted:
        lines.append(f'Next: {cli_context.command} recall "a question", or {cli_context.command} conflicts list.')
    cli_context.print_result(result, as_json, "\n".join(lines))


@commands.command("reflect")
@click.option("--dry-run", is_flag=True, help="Show what would change, and change nothing.")
@json_option
@click.pass_obj
def run_reflection(cli_context: CLIContext, dry_run: bool, as_json: bool) -> None:
    """Compare new memories with earlier ones: merge, supersede, and find conflicts."""
    from throughline.jobs.reflection import preview_reflection, reflect_pending

    with cli_context.terminal.show_progress("Reflecting") as progress:
        result = (
            preview_reflection(cli_context.workspace) if dry_run else reflect_pending(cli_context.workspace, progress)
        )
    for problem in result.problems:
        cli_context.terminal.print_notice(problem)
    lines = [f"{change.memory_id}  {change.was} → {change.becomes}  {change.text}" for change in result.changes]
    lines.append(
        f"{'Dry run. ' if dry_run else ''}Pairs judged: {result.pairs_judged:,};"
        f" merged: {result.merged:,}; superseded: {result.superseded:,};"
        f" stale: {result.stale:,}; conflicts opened: {result.conflicts_opened:,}."
    )
    cli_context.print_result(result, as_json, "\n".join(lines))
