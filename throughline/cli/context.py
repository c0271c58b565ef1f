"""The state of one CLI run, and the options that many commands share.

Commands do all I/O through this context, so that the service and the tests can run them in-process.
"""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from throughline.cli.terminal import Terminal
from throughline.errors import ConflictError, InvalidInputError, validate_choice
from throughline.paths import get_demo_directory, get_workspace_directory, is_demo
from throughline.tool_registry import TOOLS, resolve_tool_alias

if TYPE_CHECKING:
    from throughline.db.session import Session, UnscopedSession
    from throughline.db.workspace import Workspace
    from throughline.projects.scope import Project

ACTOR = "cli"

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, and nothing else, on stdout.")
limit_option = partial(click.option, "--limit", type=click.IntRange(1, 1_000_000), help="Maximum number of results.")
optional_limit_option = click.option(
    "--limit", type=click.IntRange(1, 1_000_000_000), help="Maximum number of results."
)
project_option = click.option("--project", help="A name or a path. Default: this directory's project.")
projects_option = click.option(
    "--project", multiple=True, help="A name or a path. Repeat it for several. Default: this directory's project."
)
all_projects_option = click.option("--all", "all_projects", is_flag=True, help="Cover every project.")
tools_option = click.option(
    "--tool",
    "tools",
    multiple=True,
    callback=lambda context, _, tools: context.obj.validate_tools(tools),
    help="Only this tool. Repeat it for several.",
)
since_option = click.option("--since", help="From this local date or time, or this long ago: 12h, 3d, 2w.")
until_option = click.option("--until", help="Up to and including this date, or up to this time.")
yes_option = click.option("--yes", is_flag=True, help="Do not ask for confirmation.")


@dataclass
class CLIContext:
    """The terminal, working directory and lazily opened workspace of one CLI run."""

    terminal: Terminal
    cwd: Path
    opened: Workspace | None = None
    # The command prefix for this workspace, used in suggested commands.
    command: str = "throughline"
    # Whether the workspace is known to be under the present redaction rules.
    is_redacted: bool = False

    @property
    def home(self) -> Path:
        """The workspace directory. Reading it does not start the database."""
        return self.opened.home if self.opened else get_workspace_directory()

    @property
    def workspace(self) -> Workspace:
        """The workspace, opened and brought under the current redaction rules on first use."""
        if self.opened is None:
            from throughline.db.workspace import Workspace

            self.opened = Workspace.from_environment()
        if not self.is_redacted:
            from throughline.erasure.redaction import ensure_redacted

            ensure_redacted(self.opened)
            self.is_redacted = True
        return self.opened

    @property
    def is_interactive(self) -> bool:
        """Whether the user can be asked a question."""
        return self.terminal.err.isatty() and sys.stdin.isatty()

    def switch_to_demo(self) -> None:
        """Use the demo workspace, which has its own private server and so never touches a real database."""
        from throughline.db.workspace import Workspace

        self.opened, self.command = (
            Workspace(get_demo_directory(get_workspace_directory())),
            "throughline --demo",
        )

    def require_real_workspace(self) -> None:
        """Raise `ConflictError` in the demo workspace. Commands that connect or serve an agent call it."""
        if is_demo(self.home):
            raise ConflictError("The demo is never connected to agents. Run this without --demo.")

    def confirm(self, question: str) -> None:
        """Ask `question`, and raise `ConflictError` unless the user confirms. Call it when `--yes` is absent."""
        if not self.is_interactive:
            raise ConflictError("Nothing was changed. Run it again with --yes to go ahead.")
        if not click.confirm(question, err=True):
            raise ConflictError("Nothing was changed.")

    def prompt_for_secret(self, label: str, *, twice: bool = False) -> str:
        """Read a secret from a hidden prompt or stdin. Arguments would be visible to other users and shell history."""
        if sys.stdin.isatty():
            return str(click.prompt(label, hide_input=True, confirmation_prompt=twice, err=True))
        return sys.stdin.readline().rstrip("\r\n")

    def get_writable_project(self, db: Session, project: str | None) -> Project:
        """Return `project`, or else the project of `cwd`, which is stored if it is a new repository."""
        from throughline.projects.scope import find_project_at, get_writable_project

        if not project and not find_project_at(db, self.cwd):
            raise InvalidInputError(
                "This directory is in no project. Name one with --project; a path starts a new one."
            )
        return get_writable_project(db, project or str(self.cwd), self.cwd)

    def validate_tools(self, tools: tuple[str, ...]) -> tuple[str, ...]:
        """Return `tools`, or raise `InvalidInputError` if one has neither an adapter nor a stored conversation."""
        if other_tools := [tool for tool in tools if resolve_tool_alias(tool) not in TOOLS]:
            from throughline.conversations.queries import list_tools
            from throughline_adapters import registry

            with self.open_transaction() as db:
                choices = tuple(sorted({*registry.list_tools(), *list_tools(db)}))
            for tool in other_tools:
                validate_choice(tool, choices, "tool")
        return tools

    def format_processing_hint(self) -> str:
        """Return a sentence on how memories are found: by the running service, or else by `process`."""
        from throughline.daemon.instance import ServiceInstance

        if ServiceInstance(self.home).is_processing:
            return f"The service finds memories in the background; `{self.command} status` shows its progress."
        return f"`{self.command} process` finds the memories in your history."

    def print_result(self, value: object, as_json: bool, text: str) -> None:
        """Print `value` as JSON if `as_json`, otherwise print `text`."""
        if as_json:
            self.terminal.print_json(value)
        else:
            self.terminal.print_line(text)

    @contextmanager
    def open_transaction(self) -> Iterator[Session]:
        """Open a transaction over everything that the user may see, as for a command that takes an id."""
        from throughline.db.caller import Caller

        with self.workspace.transaction(Caller(ACTOR)) as db:
            yield db

    @contextmanager
    def open_unscoped_transaction(self) -> Iterator[UnscopedSession]:
        """Open an administrative transaction that bypasses row-level security."""
        from throughline.db.caller import create_system_caller

        with self.workspace.transaction(create_system_caller(ACTOR)) as db:
            yield db

    @contextmanager
    def open_project_transaction(
        self, project: str | Sequence[str] | None, all_projects: bool = False, *, widen: bool = True
    ) -> Iterator[Session]:
        """Open a transaction scoped to the named projects, else to the project of `cwd`, else to all projects.

        An implicit scope is reported on stderr. With `widen`, a repository with no stored data counts as no
        project.
        """
        from throughline.projects.scope import find_project, find_project_at, scope_to_included_projects

        if project and all_projects:
            raise InvalidInputError("--project and --all contradict each other. Give one.")
        with self.open_transaction() as db:
            references = [project] if isinstance(project, str) else project or []
            selected = [find_project(db, reference, self.cwd) for reference in references if reference]
            if not selected and not all_projects:
                current = find_project_at(db, self.cwd)
                selected = [current] if current and (current.stored or current.excluded or not widen) else []
                self.terminal.print_notice(
                    f"In project {selected[0].name}; --all covers every project." if selected else "In all projects."
                )
            with db.act_as(scope_to_included_projects(db.caller, selected)):
                yield db


def run_by_default(group: click.Group) -> Callable[[click.Command], click.Command]:
    """Return a decorator that makes `group` run a command, with its options, when no subcommand is given."""

    def set_default(command: click.Command) -> click.Command:
        def run_unless_subcommand(context: click.Context, /, **options: Any) -> None:
            if not context.invoked_subcommand:
                context.invoke(command, **options)
                return
            for option in group.params:
                if context.get_parameter_source(str(option.name)) is ParameterSource.COMMANDLINE:
                    raise click.UsageError(f"Put {option.opts[0]} after `{context.invoked_subcommand}`.")

        group.params, group.callback = list(command.params), click.pass_context(run_unless_subcommand)
        group.invoke_without_command, group.no_args_is_help = True, False
        return command

    return set_default
