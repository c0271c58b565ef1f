"""A command that an agent runs in its shell: it has an MCP client's scope and authority."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, override

from throughline.cli.context import ACTOR, CLIContext
from throughline.errors import ForbiddenError, InvalidInputError, NotFoundError

if TYPE_CHECKING:
    from throughline.db.session import Session
    from throughline.projects.scope import Project

# Every other command is refused. These reach the database only through the scoped transactions below, or report counts.
_ALLOWED_COMMANDS = {
    *("search", "recall", "ask", "fix", "how", "blame", "conversations", "show", "thread", "related", "resume"),
    *("timeline", "usage", "profile", "entities", "entity", "brief", "status", "demo", "mcp", "hook", "remember"),
    *("memory list", "memory show", "memory history", "memory supersede", "memory retract"),
    "friction",
    *("conflicts list", "conflicts show", "rule list", "rule check", "handoff", "task", "extract"),
}
# Their options name arbitrary files or consent to a model's cost.
_ALLOWED_WITHOUT_OPTIONS = {"ingest", "process", "conflicts"}


def require_agent_command(arguments: Sequence[str], variable: str) -> None:
    """Raise `ForbiddenError` unless an agent may run `arguments`. `variable` identified the agent's shell."""
    words = list(arguments[1:] if arguments and arguments[0] == "--demo" else arguments)
    if (
        not words
        or words in (["--version"], ["--help-all"])
        or (words[-1] == "--help" and all(map(str.isalpha, words[:-1])))
    ):
        return
    if words[0] in _ALLOWED_COMMANDS or " ".join(words[:2]) in _ALLOWED_COMMANDS:
        return
    if words[0] in _ALLOWED_WITHOUT_OPTIONS and words[1:] in ([], ["--json"]):
        return
    raise ForbiddenError(
        f"An agent cannot run this command (${variable} shows that this is an agent's shell). Agents read and record"
        " within their project; administration and approval are the user's. Ask the user to run it in their own"
        " terminal."
    )


@dataclass
class AgentCLIContext(CLIContext):
    """Limits every transaction to the project of `cwd` and to personal memories, and writes as the agent."""

    tool: str = field(kw_only=True)

    @property
    @override
    def is_interactive(self) -> bool:
        """False even on a pseudo-terminal, where the agent could answer in the user's place."""
        return False

    @override
    @contextmanager
    def open_transaction(self) -> Iterator[Session]:
        from throughline.db.caller import Caller
        from throughline.projects.scope import find_project_at, scope_to_project

        with self.workspace.transaction(Caller(f"{ACTOR}:{self.tool}", projects=(), agent=True)) as db:
            project = find_project_at(db, self.cwd)
            if project and project.excluded:
                raise ForbiddenError("The user has excluded this project from Throughline.")
            with db.act_as(scope_to_project(db.caller, project)):
                yield db

    @override
    @contextmanager
    def open_project_transaction(
        self, project: str | Sequence[str] | None, all_projects: bool = False, *, widen: bool = True
    ) -> Iterator[Session]:
        if all_projects:
            raise ForbiddenError("An agent reads only the project of its working directory. Leave out --all.")
        with self.open_transaction() as db:
            for reference in [project] if isinstance(project, str) else project or ():
                self._require_own_project(db, reference)
            yield db

    @override
    def get_writable_project(self, db: Session, project: str | None) -> Project:
        self._require_own_project(db, project)
        return super().get_writable_project(db, None)

    def _require_own_project(self, db: Session, reference: str | None) -> None:
        """Raise `ForbiddenError` unless `reference` is the agent's project. Unknown names get the same error."""
        from throughline.projects.scope import find_project

        with suppress(InvalidInputError, NotFoundError):
            if not reference or (find_project(db, reference, self.cwd).id,) == db.caller.projects:
                return
        raise ForbiddenError("An agent uses only the project of its working directory. Leave out --project.")
