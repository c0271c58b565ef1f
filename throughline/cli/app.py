"""Assembles the command tree, and converts errors to messages and exit statuses."""

import os
import signal
import sys
from collections.abc import Sequence
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from typing import override

import click

from throughline.agent_shell import get_agent_tool, get_agent_variable
from throughline.cli.agent_context import AgentCLIContext, require_agent_command
from throughline.cli.context import CLIContext
from throughline.cli.help import GroupedHelpGroup, print_full_help, simplify_parameter_help
from throughline.cli.terminal import Terminal
from throughline.db.read_retry import retry_read
from throughline.errors import ThroughlineError

# Read-only commands that do not read stdin. They are repeated while the database restarts.
_RETRIED_COMMANDS = {
    *("search", "recall", "related", "conversations", "thread", "timeline", "usage", "blame"),
    *("memory list", "memory show", "conflicts list", "conflicts show"),
}
# Each module has a group called `commands`. `help.py` says where its commands are listed.
_MODULES = [
    "service",
    "setup",
    "demo",
    "ingest",
    "search",
    "history",
    "recall",
    "extract",
    "ask",
    "memory",
    "conflicts",
    "profile",
    "activity",
    "friction",
    "handoffs",
    "tasks",
    "rules",
    "forget",
    "agents",
    "conversations",
    "projects",
    "push",
    "team",
    "roles",
    "export",
    "backup",
    "doctor",
    "workspace",
]


class _RootGroup(GroupedHelpGroup):
    """The root command."""

    @override
    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:  # Click would exit with 1, which `doctor` and others use for findings
            ctx.exit(128 + signal.SIGINT)


def run_cli(arguments: Sequence[str], cli_context: CLIContext | None = None) -> int:
    """Run one command line, and return its exit status."""
    owns_workspace = cli_context is None
    cli_context = cli_context or CLIContext(_create_standard_terminal(), _get_working_directory())
    # The demo's workspace holds only invented data, so an agent reads all of it.
    if (tool := get_agent_tool()) and list(arguments[:1]) not in (["demo"], ["--demo"]):
        cli_context = AgentCLIContext(cli_context.terminal, cli_context.cwd, cli_context.opened, tool=tool)
    try:
        if variable := get_agent_variable():
            require_agent_command(arguments, variable)
        # A command that has its module's name, such as `search`, starts faster without the other modules.
        root_command = build_cli(arguments[0]) if arguments and arguments[0] in _MODULES else build_cli()
        run_command = partial(root_command.main, tuple(arguments), prog_name="throughline", obj=cli_context)
        if {" ".join(arguments[:1]), " ".join(arguments[:2])} & _RETRIED_COMMANDS:
            retry_read(run_command)
        else:
            run_command()
    except SystemExit as exit_request:
        return int(exit_request.code or 0)
    except ThroughlineError as error:
        cli_context.terminal.print_notice(f"Error: {error}")
    except OSError as error:
        cli_context.terminal.print_notice(
            f"Error: {error.strerror or error}{f': {error.filename}' if error.filename else ''}"
        )
    finally:
        # The threads of an open connection pool cannot be joined at interpreter shutdown.
        if owns_workspace and cli_context.opened:
            cli_context.opened.close()
    return 1


@cache
def build_cli(only_module: str | None = None) -> click.Group:
    """Build the root command from the modules in `_MODULES`, or from `only_module`."""

    @click.group(cls=_RootGroup)
    @click.option("--demo", is_flag=True, help="Use the workspace that `demo` fills.")
    @click.version_option(package_name="throughline-memory", message="%(version)s", help="Print the version.")
    @click.option("--help-all", is_flag=True, expose_value=False, callback=print_full_help, help="List every command.")
    @click.pass_obj
    def root_command(cli_context: CLIContext, demo: bool) -> None:
        """One memory for all your coding agents: what is current, who said it, and what it replaced."""
        if demo:
            cli_context.switch_to_demo()

    for module in [only_module] if only_module else _MODULES:
        root_command.commands.update(import_module(f"throughline.cli.{module}").commands.commands)
    simplify_parameter_help(root_command)
    return root_command


def _create_standard_terminal() -> Terminal:
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(encoding="utf-8", errors="replace")  # type: ignore[union-attr]
    return Terminal(sys.stdout, sys.stderr)


def _get_working_directory() -> Path:
    try:
        return Path.cwd()
    except FileNotFoundError:
        # Do not fall back to a real directory: `ingest .` would read all of it.
        return Path(os.sep, "(deleted directory)")
