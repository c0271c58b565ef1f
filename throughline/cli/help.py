"""Help output: the everyday commands for `--help`, every command for `--help-all`, and parameter descriptions."""

from functools import partial
from typing import override

import click

EVERYDAY_COMMAND_GROUPS = {
    "Get started": "demo up setup status doctor",
    "Search your history": "search fix",
    "Work with memories": "recall remember memory conflicts handoff",
}
COMMAND_GROUPS = {
    "Start here": "up setup search recall remember conflicts",
    "Explore history": "ask fix how blame conversations show thread related resume timeline usage friction",
    "Manage memories": "memory extract rule profile promote entities entity projects forget audit",
    "Pass work between agents": "handoff task brief mcp hook",
    "Operate the service": "demo status doctor ingest process reflect serve worker service token stop uninstall",
    "Export and back up": "export backup restore db",
    "Share with a team": "connect push disconnect accounts tokens teams roles templates",
}
_SHOW_ALL_KEY = "throughline.show_all_commands"


class GroupedHelpGroup(click.Group):
    """The root command, whose help lists commands under headings."""

    @override
    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        show_all = _SHOW_ALL_KEY in ctx.meta
        groups = COMMAND_GROUPS if show_all else EVERYDAY_COMMAND_GROUPS
        width = max(map(len, " ".join(groups.values()).split()))
        for title, names in groups.items():
            with formatter.section(title):
                formatter.write_dl(
                    [(name.ljust(width), self.commands[name].get_short_help_str(200)) for name in names.split()]
                )
        if not show_all:
            formatter.write_paragraph()
            formatter.write_text(f"`throughline --help-all` lists all {len(self.commands)} commands.")


def print_full_help(context: click.Context, _: click.Parameter, is_requested: bool) -> None:
    """Print the root help with every command and exit, if `--help-all` was passed."""
    if is_requested:
        context.meta[_SHOW_ALL_KEY] = True
        click.echo(context.get_help())
        context.exit()


def simplify_parameter_help(command: click.Command) -> None:
    """Describe the parameters of `command` and its subcommands by name, as in `--tool TOOL`.

    Click would print types and numeric bounds, and has no setting to omit them.
    """
    for parameter in command.params:
        parameter.get_help_record = partial(_build_help_record, parameter)  # type: ignore[method-assign]
    for subcommand in getattr(command, "commands", {}).values():
        simplify_parameter_help(subcommand)


def get_default(parameter: click.Parameter) -> object:
    """Return the default that `parameter` declares, or None."""
    return parameter.to_info_dict()["default"]


def _build_help_record(parameter: click.Parameter, context: click.Context) -> tuple[str, str]:
    label, description = parameter.make_metavar(context), getattr(parameter, "help", None) or ""
    if isinstance(parameter, click.Option):
        flags = " / ".join([", ".join(sorted(parameter.opts, key=len)), *parameter.secondary_opts])
        placeholder = parameter.metavar or parameter.opts[0].lstrip("-").upper()
        label = flags if parameter.is_flag else f"{flags} {placeholder}"
        description += " Required." if parameter.required else ""
    if default := get_default(parameter):
        description += f" Default: {'yes' if default is True else default}."
    return label, description.strip()
