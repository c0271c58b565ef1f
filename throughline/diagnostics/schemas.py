"""The input and output types of the health checks."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from throughline.daemon.instance import ServiceStatus
from throughline.db.session import UnscopedSession
from throughline.db.workspace import Workspace
from throughline_adapters.contract import Machine


@dataclass(frozen=True)
class CheckContext:
    """The input of a check. A check must not open a workspace transaction, because that may write."""

    workspace: Workspace
    machine: Machine
    # Unscoped and read-only. None where there is no database yet, or it cannot be used.
    db: UnscopedSession | None
    service: ServiceStatus
    # Whether a database exists, even if `db` is None.
    has_database: bool

    @property
    def is_watching(self) -> bool:
        """Whether the service ingests new history by itself."""
        return self.service.state in ("starting", "running") and not self.service.paused


@dataclass(frozen=True)
class Finding:
    """A problem and its fix. With no `fix` it is a note, which does not fail the run."""

    check: str
    text: str
    fix: str | None = None
    paths: tuple[str, ...] = ()
    # The tool that `paths` belong to.
    tool: str | None = None


Check = Callable[[CheckContext], Iterable[Finding]]
