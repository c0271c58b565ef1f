"""The `forget` and `audit` commands."""

from typing import TYPE_CHECKING, Any

import click

from throughline.cli.context import ACTOR, CLIContext, json_option, optional_limit_option, project_option, yes_option
from throughline.cli.terminal import format_timestamp
from throughline.text.formatting import format_count, truncate_text

if TYPE_CHECKING:
    from throughline.erasure.report import ErasureResult, Item

commands = click.Group()
_DEFAULT_ENTRY_COUNT = 50
_MAX_TEXT_LENGTH = 120


@commands.command("forget")
@click.argument("kind", help="conversation, memory or project.")
@click.argument("reference", metavar="ID", help="Its id, or a project's name or path.")
@yes_option
@json_option
@click.pass_obj
def erase_item(cli_context: CLIContext, kind: str, reference: str, yes: bool, as_json: bool) -> None:
    """Permanently erase a conversation, memory or project. Ingest never restores it."""
    from throughline.db.caller import Caller
    from throughline.erasure.service import forget_item

    if not yes:
        preview = forget_item(cli_context.workspace, Caller(ACTOR), kind, reference, preview=True, cwd=cli_context.cwd)
        lines = [
            f"Forgetting {kind} “{truncate_text(preview.label, _MAX_TEXT_LENGTH)}”"
            f" erases {_format_erased_counts(preview)}.",
            *_format_items("To erase", preview.erased_items),
            *_format_items("Blanked and retracted, because they contain its text", preview.retracted_memories),
            *_format_items("Current again", preview.restored_memories),
        ]
        if cli_context.is_interactive:  # stdout is for the result
            cli_context.terminal.print_notice("\n".join(lines))
        else:
            cli_context.print_result(preview, as_json, "\n".join(lines))
        cli_context.confirm("Erase it permanently?")
    result = forget_item(cli_context.workspace, Caller(ACTOR), kind, reference, preview=False, cwd=cli_context.cwd)
    lines = [
        f"Erased {_format_erased_counts(result)}. The tool's own files are untouched.",
        *_format_items("Blanked and retracted", result.retracted_memories),
        *_format_items("Current again", result.restored_memories),
    ]
    cli_context.print_result(result, as_json, "\n".join(lines))


@commands.command("audit")
@click.option("--memory", help="Only this memory's entries.")
@project_option
@optional_limit_option
@json_option
@click.pass_obj
def show_audit_log(
    cli_context: CLIContext, memory: str | None, project: str | None, limit: int | None, as_json: bool
) -> None:
    """List who changed what, as the database recorded it. It covers all projects unless one is named."""
    from throughline.memory.audit import read_audit

    with cli_context.open_project_transaction(project, not project) as db:
        entries = read_audit(db, memory, limit or (None if as_json else _DEFAULT_ENTRY_COUNT))
    if as_json:
        cli_context.terminal.print_json(entries)
    else:
        cli_context.terminal.print_table(
            ["at", "actor", "action", "entity", "id", "changes"],
            [
                (
                    format_timestamp(entry.at),
                    entry.actor,
                    entry.action,
                    entry.entity,
                    entry.entity_id,
                    _format_changes(entry.action, entry.changes),
                )
                for entry in entries
            ],
        )


def _format_erased_counts(forgotten: ErasureResult) -> str:
    parts = [format_count(forgotten.memories, "memory", "memories")]
    if forgotten.conversations:
        parts.insert(
            0,
            f"{format_count(forgotten.conversations, 'conversation')} with"
            f" {format_count(forgotten.messages, 'message')}",
        )
    if forgotten.handoffs:
        parts.append(format_count(forgotten.handoffs, "handoff"))
    if forgotten.tasks:
        parts.append(format_count(forgotten.tasks, "task"))
    if forgotten.messages_blanked:
        parts.append(f"the quoted words in {format_count(forgotten.messages_blanked, 'message')}")
    return " and ".join(filter(None, [", ".join(parts[:-1]), parts[-1]]))


def _format_items(heading: str, items: list[Item]) -> list[str]:
    lines = [
        f"  {item.kind:<12}  {item.id[:8]}  {truncate_text(item.project or '-', _MAX_TEXT_LENGTH)}  "
        + truncate_text(item.text or "(no text)", _MAX_TEXT_LENGTH)
        for item in items
    ]
    return ["", f"{heading}:", *lines] if lines else []


def _format_changes(action: str, changes: dict[str, Any]) -> str:
    if action != "update":
        side = "to" if action == "insert" else "from"
        return " ".join(
            str(changes[name][side]) for name in ("status", "category", "state", "kind", "keep") if name in changes
        )
    return "; ".join(
        f"{name} changed"
        if isinstance(change, str)
        else f"{name} {_format_value(change['from'])} → {_format_value(change['to'])}"
        for name, change in changes.items()
    )


def _format_value(value: object) -> str:
    return "none" if value is None else str(value).lower() if isinstance(value, bool) else str(value)
