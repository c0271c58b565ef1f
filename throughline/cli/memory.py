"""`memory` and its subcommands."""

from collections.abc import Callable
from operator import attrgetter
from typing import TYPE_CHECKING, Any

import click

from throughline.cli.context import (
    CLIContext,
    all_projects_option,
    json_option,
    optional_limit_option,
    projects_option,
)
from throughline.cli.memory_formatting import print_evidence, print_memories, print_memory, print_tree
from throughline.cli.recall import as_of_option, body_option, category_option, tags_option
from throughline.cli.terminal import format_timestamp

if TYPE_CHECKING:
    from throughline.memory.schemas import Memory

commands = click.Group()
memory = click.Group("memory", help="List, review and correct memories.")
commands.add_command(memory)
memory_id_argument = click.argument("reference", metavar="ID", help="A memory's id, or a prefix of it.")
_DEFAULT_ROW_COUNT = 30


@memory.command("list")
@projects_option
@all_projects_option
@click.option(
    "--status", default="active", help="proposed, active, superseded, merged, stale, retracted, flagged or any."
)
@category_option
@click.option("--tag", help="Only those with this tag.")
@as_of_option
@click.option("--tree", is_flag=True, help="By project and category; --limit then counts in each.")
@click.option(
    "--depth", type=click.IntRange(1, 3), help="Tree depth: 1, a line each; 2, with bodies; 3, with evidence."
)
@optional_limit_option
@json_option
@click.pass_obj
def show_memory_list(
    cli_context: CLIContext,
    project: tuple[str, ...],
    all_projects: bool,
    status: str,
    category: str | None,
    tag: str | None,
    as_of: str | None,
    tree: bool,
    depth: int | None,
    limit: int | None,
    as_json: bool,
) -> None:
    """List memories: pinned ones first, then the latest."""
    from throughline.insights.tree import build_memory_tree
    from throughline.memory.queries import list_memory_ids, load_memories
    from throughline.memory.schemas import Memory
    from throughline.search.retrieval.query import parse_as_of
    from throughline.sync.client.reads import add_server_items

    as_of_time = parse_as_of(as_of)
    row_limit = limit or (None if as_json else _DEFAULT_ROW_COUNT)
    with cli_context.open_project_transaction(project, all_projects) as db:
        ids = list_memory_ids(db, status, [category] if category else [], tag=tag, as_of=as_of_time)
        scopes = build_memory_tree(db, ids, limit) if tree or depth else []
        memories = [] if scopes else load_memories(db, ids[:row_limit])
        # A brief refers to this list for the rules that it omits. Review is local, so other statuses are too.
        if status == "active" and not (tree or depth):
            params = {
                "category": category,
                "tag": tag,
                "as_of": as_of_time and as_of_time.isoformat(),
                "limit": row_limit,
            }
            memories, notices = add_server_items(db, cli_context.home, cli_context.cwd, memories, Memory, params)
            memories = sorted(memories, key=attrgetter("pinned", "said_at"), reverse=True)[:row_limit]
            for notice in notices:
                cli_context.terminal.print_notice(notice)
    if as_json:
        cli_context.terminal.print_json(scopes or memories)
        return
    if scopes:
        print_tree(cli_context.terminal, scopes, depth or 1)
        return
    hint = "" if memories else cli_context.format_processing_hint()
    print_memories(cli_context.terminal, memories, f"No such memories. {hint}")
    if memories and status == "proposed":
        cli_context.terminal.print_line(
            f"\nKeep one with `{cli_context.command} memory approve ID`, or reject it with `memory retract ID`."
        )
    if not limit and len(memories) == row_limit:
        cli_context.terminal.print_line("--limit shows more.")


@memory.command("show")
@memory_id_argument
@json_option
@click.pass_obj
def show_memory_detail(cli_context: CLIContext, reference: str, as_json: bool) -> None:
    """Print a memory with its evidence and earlier wordings."""
    from throughline.sync.client.reads import find_memory_detail

    with cli_context.open_transaction() as db:
        detail = find_memory_detail(db, cli_context.home, reference)
    _print_memory_result(cli_context, detail, as_json)
    if not as_json:
        if detail.body:
            cli_context.terminal.print_line("\n", detail.body, "\n")
        print_evidence(cli_context.terminal, detail)
        for revision in detail.earlier_wordings:
            cli_context.terminal.print_line(f"  Until {format_timestamp(revision.replaced_at)}: {revision.text}")


@memory.command("history")
@memory_id_argument
@optional_limit_option
@json_option
@click.pass_obj
def show_memory_history(cli_context: CLIContext, reference: str, limit: int | None, as_json: bool) -> None:
    """Print what a memory replaced and what replaced it, in the order said."""
    from throughline.memory.queries import list_memory_history

    with cli_context.open_transaction() as db:
        chain = list_memory_history(db, reference)[-(limit or 0) :]
    if as_json:
        cli_context.terminal.print_json(chain)
    else:
        print_memories(cli_context.terminal, chain, "")


@memory.command("edit")
@memory_id_argument
@click.argument("text", required=False, help="The new wording.")
@click.option("--text", "text_option", help="The same as the argument.")
@body_option
@category_option
@tags_option
@click.option("--personal/--no-personal", default=None, help="Visible in all your projects.")
@json_option
@click.pass_obj
def update_memory(
    cli_context: CLIContext,
    reference: str,
    text: str | None,
    text_option: str | None,
    body: str | None,
    category: str | None,
    tags: tuple[str, ...],
    personal: bool | None,
    as_json: bool,
) -> None:
    """Change a memory. Its earlier wording is kept."""
    if text is not None and text_option is not None:
        raise click.UsageError("Give the new wording once: as TEXT or as --text.")
    changes = {
        "text": text_option if text is None else text,
        "body": body,
        "category": category,
        "tags": list(tags) or None,
        "personal": personal,
    }
    if all(value is None for value in changes.values()):
        raise click.UsageError("Give a new text, or one of --body, --category, --tag and --personal.")
    from throughline.memory import lifecycle

    _change_memory(cli_context, reference, lifecycle.edit_memory, as_json, **changes)


@memory.command("approve")
@memory_id_argument
@json_option
@click.pass_obj
def activate_memory(cli_context: CLIContext, reference: str, as_json: bool) -> None:
    """Make a proposed memory active, or confirm that a flagged one still holds."""
    from throughline.memory import lifecycle

    _change_memory(cli_context, reference, lifecycle.approve_memory, as_json)


@memory.command("pin")
@memory_id_argument
@click.option("--off", is_flag=True, help="Unpin the memory.")
@json_option
@click.pass_obj
def set_memory_pin(cli_context: CLIContext, reference: str, off: bool, as_json: bool) -> None:
    """Keep a memory first in briefs, and from fading with disuse."""
    from throughline.memory import lifecycle

    _change_memory(cli_context, reference, lifecycle.pin_memory, as_json, pinned=not off)


@memory.command("supersede")
@memory_id_argument
@click.argument("successor", required=False, help="The replacement: a text, or a memory's full id.")
@click.option("--by", help="The id of the memory that replaces it.")
@json_option
@click.pass_obj
def replace_memory(
    cli_context: CLIContext, reference: str, successor: str | None, by: str | None, as_json: bool
) -> None:
    """Replace a memory by a new text, or by another memory."""
    from throughline.db.ids import is_public_id
    from throughline.memory.service import supersede_memory
    from throughline.memory.store import NewMemory

    if successor and not by and is_public_id(successor):
        by, successor = successor, None
    new_memory = NewMemory(successor, "", "person") if successor else None
    with cli_context.open_transaction() as db:
        result = supersede_memory(db, cli_context.workspace.settings, reference, by=by, new=new_memory)
    _print_memory_result(cli_context, result, as_json)


@memory.command("retract")
@memory_id_argument
@json_option
@click.pass_obj
def withdraw_memory(cli_context: CLIContext, reference: str, as_json: bool) -> None:
    """Withdraw a memory as wrong. The record stays, and old history cannot bring its claim back."""
    from throughline.memory import lifecycle

    _change_memory(cli_context, reference, lifecycle.retract_memory, as_json)


@memory.command("restore")
@memory_id_argument
@json_option
@click.pass_obj
def restore_memory(cli_context: CLIContext, reference: str, as_json: bool) -> None:
    """Bring back a superseded, merged, stale or retracted memory, keeping its edits."""
    from throughline.memory import lifecycle

    _change_memory(cli_context, reference, lifecycle.restore_memory, as_json)


@memory.command("undo")
@memory_id_argument
@json_option
@click.pass_obj
def revert_last_change(cli_context: CLIContext, reference: str, as_json: bool) -> None:
    """Undo the latest change to a memory, whether you or reflection made it."""
    from throughline.memory import lifecycle

    _change_memory(cli_context, reference, lifecycle.undo_last_change, as_json)


def _change_memory(
    cli_context: CLIContext, reference: str, action: Callable[..., Any], as_json: bool, **arguments: Any
) -> None:
    from throughline.memory.service import change_memory

    with cli_context.open_transaction() as db:
        changed = change_memory(db, cli_context.workspace.settings, reference, action, **arguments)
    _print_memory_result(cli_context, changed, as_json)


def _print_memory_result(cli_context: CLIContext, result: Memory, as_json: bool) -> None:
    if as_json:
        cli_context.terminal.print_json(result)
    else:
        print_memory(cli_context.terminal, result)
