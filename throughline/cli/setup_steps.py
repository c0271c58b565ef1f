"""Runs and reports the installer's steps, for `setup`, `uninstall` and `service install|uninstall`."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from click.exceptions import Exit

from throughline.cli.context import CLIContext

if TYPE_CHECKING:
    from throughline.integrations.service import Setup, SetupChange, SetupResult


def run_setup(
    cli_context: CLIContext, apply_steps: Callable[[Setup], None], *, dry_run: bool = False, ask: bool = False
) -> SetupResult:
    """Run `apply_steps` on this machine's installer. With `ask`, first show the changes and ask for confirmation."""
    from throughline.integrations.service import Setup
    from throughline_adapters.contract import Machine

    def run_steps(dry_run: bool) -> SetupResult:
        installer = Setup(cli_context.home, Machine.current(), dry_run=dry_run)
        apply_steps(installer)
        return installer.outcome

    cli_context.require_real_workspace()
    if ask and not dry_run and has_changes(planned := run_steps(dry_run=True)):
        cli_context.terminal.print_notice("\n".join(["This would change:", *map(_format_change, planned.changes)]))
        cli_context.confirm("Go ahead?")
    return run_steps(dry_run)


def print_setup_result(
    cli_context: CLIContext,
    result: SetupResult,
    as_json: bool,
    final_message: str,
    *,
    dry_run: bool = False,
    was_previewed: bool = False,
) -> None:
    """Print the changes in `result`, and exit: with status 1 if a file was left alone."""
    declined = any(change.action == "decline" for change in result.changes)
    if as_json:
        cli_context.terminal.print_json(result)
    else:
        print_line = cli_context.terminal.print_line
        heading = "This would change:" if dry_run else "Done." if was_previewed else "Changed:"
        print_line(heading if has_changes(result) else "Nothing to change.")
        for change in result.changes:
            if dry_run or not was_previewed or change.action == "decline":
                print_line((_format_change(change), "yellow" if change.action == "decline" else ""))
        for step in () if dry_run else result.next_steps:
            print_line((step, "bold"))
        if declined or not dry_run:
            print_line("Correct what was left alone, and run this again." if declined else final_message)
    raise Exit(1 if declined else 0)


def has_changes(result: SetupResult) -> bool:
    """Return whether `result` has a change that was not declined."""
    return any(change.action != "decline" for change in result.changes)


def _format_change(change: SetupChange) -> str:
    if not change.path:
        return f"  {change.tool}: {change.reason or f'{change.action} {change.what}'}"
    path = Path(change.path)
    display_path = Path("~", path.relative_to(Path.home())) if path.is_relative_to(Path.home()) else path
    if change.action == "decline":
        return f"  {change.tool}: {display_path} is left alone, because {change.reason}"
    return f"  {change.tool}: {change.action} {display_path} ({change.what})"
