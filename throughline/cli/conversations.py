"""The `conversations`, `show` and `thread` commands."""

from typing import TYPE_CHECKING

import click

from throughline.cli.context import (
    CLIContext,
    all_projects_option,
    json_option,
    optional_limit_option,
    projects_option,
    since_option,
    tools_option,
    until_option,
)
from throughline.cli.terminal import Terminal, format_timestamp
from throughline.text.formatting import format_count

if TYPE_CHECKING:
    from throughline.conversations.queries import ConversationSummary, StoredMessage, Transcript

commands = click.Group()
full_option = click.option("--full", is_flag=True, help="Do not truncate tool calls and results.")
_DEFAULT_ROW_COUNT = 30
_MAX_PREVIEW_LINE_COUNT = 8
_MAX_PREVIEW_LENGTH = 800
_STYLES = {"prompt": "bold cyan", "reply": "bold green"}


@commands.command("conversations")
@projects_option
@all_projects_option
@tools_option
@since_option
@until_option
@optional_limit_option
@click.option(
    "--subagents/--no-subagents", default=None, help="Give sub-agents their own rows. Default: only with --json."
)
@json_option
@click.pass_obj
def show_conversation_list(
    cli_context: CLIContext,
    project: tuple[str, ...],
    all_projects: bool,
    tools: tuple[str, ...],
    since: str | None,
    until: str | None,
    limit: int | None,
    subagents: bool | None,
    as_json: bool,
) -> None:
    """List conversations, the latest first."""
    from throughline.conversations.queries import list_conversations
    from throughline.search.retrieval.query import parse_filters

    with cli_context.open_project_transaction(project, all_projects) as db:
        filters = parse_filters(tools, None, since, until)
        summaries = list_conversations(db, filters, limit, subagents=as_json if subagents is None else subagents)
    if as_json:
        cli_context.terminal.print_json(summaries)
    elif not summaries:
        cli_context.terminal.print_line(
            f"No conversations. `{cli_context.command} ingest` reads your agents' histories."
        )
    else:
        visible_rows = summaries[: limit or _DEFAULT_ROW_COUNT]
        cli_context.terminal.print_table(
            ["id", "last active", "tool", "project", "title"],
            [
                (
                    row.id,
                    format_timestamp(row.ended_at),
                    row.tool,
                    row.project,
                    _format_title(row),
                )
                for row in visible_rows
            ],
        )
        if len(visible_rows) < len(summaries):
            cli_context.terminal.print_line(f"{len(visible_rows)} of {len(summaries):,}; --limit shows more.")


@commands.command("show")
@click.argument("conversation", metavar="ID", help="An id, an id prefix, or the tool's own id.")
@optional_limit_option
@full_option
@json_option
@click.pass_obj
def show_conversation(cli_context: CLIContext, conversation: str, limit: int | None, full: bool, as_json: bool) -> None:
    """Print one conversation."""
    from throughline.history.shipped import format_commit, format_pull_request
    from throughline.history.transcripts import load_conversation_detail

    with cli_context.open_transaction() as db:
        transcript = load_conversation_detail(db, conversation, limit)
    if as_json:
        cli_context.terminal.print_json(transcript)
        return
    _print_transcript(cli_context.terminal, transcript, full)
    if transcript.shipped.commits or transcript.shipped.pull_requests:
        cli_context.terminal.print_line(("\nShipped", "bold"), (f"  {', '.join(transcript.shipped.branches)}", "dim"))
        for line in [
            *map(format_commit, transcript.shipped.commits),
            *map(format_pull_request, transcript.shipped.pull_requests),
        ]:
            cli_context.terminal.print_line(line)


@commands.command("thread")
@click.argument("message", help="A message's id, as search prints it.")
@click.option("--before", type=click.IntRange(0), default=3, help="Messages before it.")
@click.option("--after", type=click.IntRange(0), default=5, help="Messages after it.")
@full_option
@json_option
@click.pass_obj
def show_thread(cli_context: CLIContext, message: str, before: int, after: int, full: bool, as_json: bool) -> None:
    """Print the conversation around a message."""
    from throughline.conversations.queries import load_thread

    with cli_context.open_transaction() as db:
        excerpt = load_thread(db, message, before, after)
    if as_json:
        cli_context.terminal.print_json(excerpt)
    else:
        _print_transcript(cli_context.terminal, excerpt, full, excerpt.message_id)


def _format_title(summary: ConversationSummary) -> str:
    relation = f"({summary.relation}) " if summary.relation else ""
    subagents = f" (+{format_count(summary.subagent_count, 'sub-agent')})" if summary.subagent_count else ""
    return relation + summary.title + subagents


def _print_transcript(
    terminal: Terminal, transcript: Transcript, full: bool, focused_message_id: str | None = None
) -> None:
    terminal.print_line((transcript.title or "(untitled)", "bold"))
    facts = [
        transcript.id,
        transcript.tool,
        transcript.project or "no project",
        format_count(transcript.message_count, "message"),
    ]
    if transcript.tone:
        facts.append(transcript.tone)
    if transcript.parent_id:
        facts.append(f"{transcript.relation} of {transcript.parent_id}")
    terminal.print_line((" · ".join(facts), "dim"))
    for message in transcript.messages:
        terminal.print_line(
            "\n▶ " if message.id == focused_message_id else "\n",
            (_format_message_label(message), "bold red" if message.failed else _STYLES.get(message.kind, "bold")),
            (f"  {format_timestamp(message.at)}  {message.id}", "dim"),
        )
        is_expanded = full or message.id == focused_message_id or message.kind in ("prompt", "reply")
        terminal.print_line(message.text.rstrip() if is_expanded else _truncate_message(message.text.rstrip()))


def _format_message_label(message: StoredMessage) -> str:
    words = [message.kind, message.tool_name if message.kind == "tool_call" else None]
    if message.kind == "tool_result" and message.failed:
        words.append("failed" if message.exit_code is None else f"exit {message.exit_code}")
    return " ".join(filter(None, [*words, "(gone from its source)" if message.gone else None]))


def _truncate_message(text: str) -> str:
    preview = "\n".join(text[:_MAX_PREVIEW_LENGTH].split("\n")[:_MAX_PREVIEW_LINE_COUNT])
    return text if preview == text else f"{preview}\n… {len(text) - len(preview):,} more characters; --full shows them"
