"""The `extract next` and `extract submit` commands, through which the user's own agent extracts memories."""

import sys

import click

from throughline.cli.context import CLIContext, all_projects_option, json_option, project_option
from throughline.errors import InvalidInputError

commands = click.Group()
extract = click.Group("extract", help="Have your own agent extract memories, one batch at a time.")
commands.add_command(extract)


@extract.command("next")
@project_option
@all_projects_option
@json_option
@click.pass_obj
def lease_next_batch(cli_context: CLIContext, project: str | None, all_projects: bool, as_json: bool) -> None:
    """Lease the next batch of conversations, and print the prompt for it."""
    from throughline.memory.extraction.llm.batches import format_batch, lease_agent_batch

    with cli_context.open_project_transaction(project, all_projects, widen=False) as db:
        batch = lease_agent_batch(db, cli_context.workspace.settings.models)
    submit_hint = f"Pipe your JSON to `{cli_context.command} extract submit {batch.batch_id}`."
    cli_context.print_result(batch, as_json, format_batch(batch, submit_hint))


@extract.command("submit")
@click.argument("batch_id", help="The id that `extract next` printed.")
@json_option
@click.pass_obj
def submit_batch(cli_context: CLIContext, batch_id: str, as_json: bool) -> None:
    """Validate and store the model's response to a batch, which is read from stdin."""
    from throughline.memory.extraction.llm.response import MAX_RESPONSE_BYTES, parse_response
    from throughline.memory.extraction.llm.submission import format_submission, submit_response

    if sys.stdin.isatty():
        raise InvalidInputError("The response is read from stdin. Pipe it in, or redirect a file with `<`.")
    response = parse_response(sys.stdin.buffer.read(MAX_RESPONSE_BYTES + 1).decode(errors="replace"))
    with cli_context.open_transaction() as db:
        result = submit_response(db, batch_id, response)
    cli_context.print_result(result, as_json, format_submission(result))
