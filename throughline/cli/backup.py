"""The `backup` and `restore` commands."""

import sys
from pathlib import Path

import click

from throughline.cli.context import CLIContext, json_option
from throughline.errors import InvalidInputError
from throughline.text.formatting import format_count

commands = click.Group()
_STANDARD_INPUT = Path("-")


@commands.command("backup")
@click.argument("file", type=click.Path(path_type=Path))
@click.option("--force", is_flag=True, help="Replace the file if it exists.")
@json_option
@click.pass_obj
def create_backup(cli_context: CLIContext, file: Path, force: bool, as_json: bool) -> None:
    """Write the whole database to a file that only you can read."""
    from throughline.db.backup import write_backup

    if file == _STANDARD_INPUT:
        raise InvalidInputError("Name a file. A backup redirected from stdout would be readable by other users.")
    file = cli_context.cwd / file
    write_backup(cli_context.workspace.conninfo, cli_context.home, file, replace=force)
    size = file.stat().st_size
    cli_context.print_result({"file": str(file), "bytes": size}, as_json, f"Wrote {file} ({size / 1e6:,.1f} MB).")


@commands.command("restore")
@click.argument("file", type=click.Path(path_type=Path), help="A file written by `backup`, or - for standard input.")
@json_option
@click.pass_obj
def restore_workspace(cli_context: CLIContext, file: Path, as_json: bool) -> None:
    """Restore a backup into an empty workspace."""
    from throughline.db.restore import restore_backup, restore_stream

    if file == _STANDARD_INPUT:
        restore_stream(cli_context.workspace, sys.stdin.buffer)
    else:
        restore_backup(cli_context.workspace, cli_context.cwd / file)
    with cli_context.open_unscoped_transaction() as db:
        conversations, memories = (
            db.fetch_value(f"SELECT count(*) FROM {table}") for table in ("conversations", "memory_chunks")
        )
    message = (
        f"Restored {format_count(conversations, 'conversation')} and {format_count(memories, 'memory', 'memories')}."
    )
    cli_context.print_result({"conversations": conversations, "memories": memories}, as_json, message)
