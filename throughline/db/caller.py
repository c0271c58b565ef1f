"""Who a transaction acts for, and what it may see."""

from dataclasses import dataclass
from typing import NewType

LOCAL_OWNER = "local"


@dataclass(frozen=True)
class Caller:
    """The identity and scope of a transaction. Build one with `projects.scope`; the `visible_*` views enforce it."""

    # Written to the audit, so it is never free text: "cli", "mcp:codex", "reflection".
    actor: str
    owner: str = LOCAL_OWNER
    # Project ids, or None for all that the owner may see.
    projects: tuple[str, ...] | None = None
    # An agent never sees unassigned conversations or proposed memories, and its words are not the user's.
    agent: bool = False
    # False only for Throughline's own background work, which bypasses row security.
    scoped: bool = True
    # True only for that background work too. Anyone else's writes pass `check_write`, even inside `bypass_scope()`.
    trusted: bool = False


SystemCaller = NewType("SystemCaller", Caller)


def create_system_caller(actor: str, owner: str = LOCAL_OWNER) -> SystemCaller:
    """Return a trusted, unscoped caller for background work."""
    return SystemCaller(Caller(actor, owner, scoped=False, trusted=True))
