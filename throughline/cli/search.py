"""The `search` and `related` commands."""

import textwrap
from typing import TYPE_CHECKING

import click

from throughline.cli.context import (
    CLIContext,
    all_projects_option,
    json_option,
    limit_option,
    projects_option,
    since_option,
    tools_option,
    until_option,
)
from throughline.cli.terminal import StyledText, Terminal, format_timestamp

if TYPE_CHECKING:
    from throughline.search.retrieval.hits import Hit, SearchResults

commands = click.Group()


# A query such as --no-verify is words to find, not an option.
@commands.command("search", context_settings={"ignore_unknown_options": True})
@click.argument("query", nargs=-1, required=True, help='A question or words. "Quoted phrases" must occur.')
@projects_option
@all_projects_option
@tools_option
@click.option("--kind", "kinds", multiple=True, help="Only this kind of message, such as prompt.")
@since_option
@until_option
@click.option("--regex", is_flag=True, help="Scan all stored text for a regular expression.")
@click.option("--deep", is_flag=True, help="Rerank the best hits with a slower model.")
@click.option("--explain", is_flag=True, help="Show the parts of each score.")
@click.option(
    "--per-conversation",
    type=click.IntRange(1, 100),
    default=1,
    metavar="N",
    help="Maximum hits from one conversation.",
)
@limit_option(default=10)
@json_option
@click.pass_obj
def search_conversations(
    cli_context: CLIContext,
    query: tuple[str, ...],
    project: tuple[str, ...],
    all_projects: bool,
    tools: tuple[str, ...],
    kinds: tuple[str, ...],
    since: str | None,
    until: str | None,
    regex: bool,
    deep: bool,
    explain: bool,
    per_conversation: int,
    limit: int,
    as_json: bool,
) -> None:
    """Find conversations, from any tool, by their words or their meaning."""
    from throughline.inference.embeddings.factory import load_embedder
    from throughline.inference.reranker import load_reranker
    from throughline.search.retrieval import service as retrieval_service
    from throughline.search.retrieval.query import parse_filters
    from throughline.search.retrieval.regex import search_regex

    text, filters = " ".join(query), parse_filters(tools, kinds, since, until)
    reranker = load_reranker(cli_context.workspace.settings, may_download=True) if deep and not regex else None
    with cli_context.open_project_transaction(project, all_projects) as db:
        if regex:
            results = search_regex(db, text, filters, limit)
        else:
            embedder = load_embedder(cli_context.workspace.settings, is_background=False)
            results = retrieval_service.search_conversations(
                db,
                text,
                filters,
                limit,
                embedder=embedder,
                reranker=reranker,
                explain=explain,
                hits_per_conversation=per_conversation,
            )
    _print_results(cli_context, results, as_json, "" if regex else text)


@commands.command("related")
@click.argument("conversation", help="The id of a conversation, or of a message in it.")
@limit_option(default=10)
@json_option
@click.pass_obj
def show_related_conversations(cli_context: CLIContext, conversation: str, limit: int, as_json: bool) -> None:
    """List the conversations most like one, from every project."""
    from throughline.conversations import related

    with cli_context.open_transaction() as db:
        results = related.find_related_conversations(db, conversation, limit)
    _print_results(cli_context, results, as_json)


def _print_results(cli_context: CLIContext, results: SearchResults, as_json: bool, query_text: str = "") -> None:
    for notice in results.notices:
        cli_context.terminal.print_notice(notice)
    if as_json:
        cli_context.terminal.print_json(results)
    else:
        print_hits(cli_context, results.hits, query_text)


def print_hits(cli_context: CLIContext, hits: list[Hit], query_text: str = "") -> None:
    """Print each hit's title, source and excerpt, highlighting the words of `query_text`."""
    print_line = cli_context.terminal.print_line
    for hit in hits:
        print_line((hit.title or "(untitled)", "bold"))
        print_line(
            (
                f"  {format_timestamp(hit.at)} · {hit.tool} ·"
                f" {hit.project or 'no project'} · {hit.kind} {hit.message_id}",
                "dim",
            )
        )
        if hit.explanation:
            parts = " + ".join(f"{name} {value:.2f}" for name, value in hit.explanation.items())
            print_line((f"  {hit.score:.2f} = {parts}", "cyan"))
        print_excerpt(cli_context.terminal, hit.excerpt, query_text)
    print_line(
        f"Read around a hit: {cli_context.command} thread {hits[0].message_id}" if hits else "Nothing was found."
    )


def print_excerpt(terminal: Terminal, excerpt: str, query_text: str) -> None:
    """Print `excerpt` indented, highlighting the words of `query_text`."""
    from throughline.search.retrieval.query import parse_query
    from throughline.search.retrieval.snippets import find_highlights

    text = textwrap.indent(excerpt, "  ")
    parts: list[StyledText] = []
    offset = 0
    for start, stop in find_highlights(text, parse_query(query_text)) if terminal.has_colour else ():
        parts += [text[offset:start], (text[start:stop], "bold yellow")]
        offset = stop
    terminal.print_line(*parts, text[offset:], "\n")
