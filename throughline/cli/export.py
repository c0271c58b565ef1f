"""The `export` command."""

import os
from collections.abc import Iterable
from enum import StrEnum
from functools import partial
from pathlib import Path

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
from throughline.cli.terminal import escape_control_characters
from throughline.errors import ConflictError, InvalidInputError, NotFoundError
from throughline.text.formatting import format_count

commands = click.Group()


class ExportFormat(StrEnum):
    MARKDOWN = "markdown"
    HTML = "html"
    JSONL = "jsonl"


_FORMATS_BY_SUFFIX = {
    ".md": ExportFormat.MARKDOWN,
    ".markdown": ExportFormat.MARKDOWN,
    ".html": ExportFormat.HTML,
    ".htm": ExportFormat.HTML,
    ".jsonl": ExportFormat.JSONL,
}


@commands.command("export")
@click.argument("ids", nargs=-1, help="Conversations. Default: all in the project.")
@click.option(
    "--output",
    "-o",
    type=click.Path(path_type=Path),
    help="A .md, .html or .jsonl file, or a directory. Default: stdout.",
)
@click.option(
    "--format",
    "output_format",
    type=click.Choice(ExportFormat, case_sensitive=False),
    help="markdown, html or jsonl. Default: from the suffix of --output, else markdown.",
)
@click.option("--speech-only", is_flag=True, help="Only prompts and replies.")
@click.option("--force", is_flag=True, help="Replace files that exist.")
@projects_option
@all_projects_option
@tools_option
@since_option
@until_option
@optional_limit_option
@json_option
@click.pass_obj
def export_conversations(
    cli_context: CLIContext,
    ids: tuple[str, ...],
    output: Path | None,
    output_format: ExportFormat | None,
    speech_only: bool,
    force: bool,
    project: tuple[str, ...],
    all_projects: bool,
    tools: tuple[str, ...],
    since: str | None,
    until: str | None,
    limit: int | None,
    as_json: bool,
) -> None:
    """Write conversations as Markdown, as an HTML page, or as JSON Lines that `ingest` reads back."""
    from throughline.conversations.export import build_file_name, select_conversations, serialize_conversations
    from throughline.search.retrieval.query import parse_filters

    output = None if output == Path("-") else output
    if as_json and not output:
        raise InvalidInputError(
            "--json reports on the files written. Add --output, or use --format jsonl for the data itself."
        )
    suffix_format = _FORMATS_BY_SUFFIX.get(output.suffix.lower()) if output else None
    output_format = output_format or suffix_format or ExportFormat.MARKDOWN
    is_jsonl = output_format is ExportFormat.JSONL
    with cli_context.open_project_transaction(project, all_projects or bool(ids and not project)) as db:
        filters = parse_filters(tools, None, since, until)
        conversations = select_conversations(db, ids, filters, limit, speech_only=speech_only)
        if not conversations:
            raise NotFoundError(
                f"No conversation matches, so nothing was written. `{cli_context.command} ingest` reads new ones."
            )
        serialize = partial(serialize_conversations, db, export_format=output_format, speech_only=speech_only)
        if not output:
            chunks = serialize(conversations)
            cli_context.terminal.out.writelines(chunks if is_jsonl else map(escape_control_characters, chunks))
            return
        target = cli_context.cwd / output
        if is_jsonl or (suffix_format and not target.is_dir()):
            files = {target: serialize(conversations)}
        else:
            suffix = ".html" if output_format is ExportFormat.HTML else ".md"
            files = {target / build_file_name(summary, suffix): serialize([summary]) for summary in conversations}
        if special_path := next((path for path in files if path.exists() and not path.is_file()), None):
            raise InvalidInputError(f"{special_path} is not a regular file. Name one with --output.")
        if not force and (existing_path := next(filter(os.path.lexists, files), None)):
            raise ConflictError(f"{existing_path} exists. Choose another --output, or replace it with --force.")
        for path, chunks in files.items():
            _write_private_file(path, chunks)
    result = {"conversations": len(conversations), "files": list(map(str, files))}
    cli_context.print_result(result, as_json, f"Wrote {format_count(len(conversations), 'conversation')} to {target}.")


def _write_private_file(path: Path, chunks: Iterable[str]) -> None:
    """Write `chunks` to `path` atomically, with mode 0600."""
    from tempfile import TemporaryDirectory

    path.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=path.parent, prefix=".export-") as directory:
        temporary_path = Path(directory, "draft")
        temporary_path.touch(0o600)
        with temporary_path.open("w", encoding="utf-8", newline="") as file:
            file.writelines(chunks)
        temporary_path.replace(path)
