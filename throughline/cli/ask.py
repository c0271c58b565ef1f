"""The `ask` command."""

import click

from throughline.cli.context import CLIContext, all_projects_option, json_option, projects_option
from throughline.cli.terminal import format_timestamp

commands = click.Group()


@commands.command("ask", context_settings={"ignore_unknown_options": True})
@click.argument("question", nargs=-1, required=True)
@projects_option
@all_projects_option
@click.option(
    "--limit", type=click.IntRange(1, 20), default=5, help="Maximum memories, and excerpts, to use (1 to 20)."
)
@json_option
@click.pass_obj
def ask_question(
    cli_context: CLIContext,
    question: tuple[str, ...],
    project: tuple[str, ...],
    all_projects: bool,
    limit: int,
    as_json: bool,
) -> None:
    """Answer with numbered citations. Without a language model, list the current memories and best excerpts."""
    from throughline.memory.answers import answer_question

    with cli_context.open_project_transaction(project, all_projects) as db:
        caller = db.caller
    result = answer_question(cli_context.workspace, caller, " ".join(question), limit)
    for notice in result.notices:
        cli_context.terminal.print_notice(notice)
    if as_json:
        cli_context.terminal.print_json(result)
        return
    print_line = cli_context.terminal.print_line
    if not result.sources:
        print_line("Nothing in the history bears on that.")
    elif result.answer:
        print_line(result.answer, "\n")
    else:
        cli_context.terminal.print_notice(
            "These are the sources. With [models.ask] in config.toml, a model writes an answer."
        )
    any_cited = any(source.cited for source in result.sources)
    for source in (candidate for candidate in result.sources if candidate.cited or not any_cited):
        print_line(f"[{source.number}] ", (source.text, "bold" if source.memory_id else ""))
        origin = f"memory {source.memory_id}" if source.memory_id else f"message {source.message_id}"
        print_line(
            (
                "    " + " · ".join(filter(None, [origin, source.project, format_timestamp(source.at), source.tool])),
                "dim",
            )
        )
        if source.note:
            print_line(f"    {source.note}")
