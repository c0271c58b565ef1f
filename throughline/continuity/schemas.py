"""The handoff and task records that all interfaces return."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

from throughline.text.authors import LOCAL_OWNER_NAME, format_actor

HANDOFF_OUTCOMES = ("done", "partial", "failed", "abandoned")
HANDOFF_STATUSES = ("open", *HANDOFF_OUTCOMES, "replaced")
UNFINISHED_TASK_STATUSES, FINISHED_TASK_STATUSES = ("waiting", "claimed"), ("done", "failed", "cancelled")
TASK_STATUSES = (*UNFINISHED_TASK_STATUSES, *FINISHED_TASK_STATUSES)
# The addressee of a task that any tool may claim.
ANY_ADDRESSEE = "any"
# The sender or claimant when no tool is named.
USER_ACTOR = "person"
LEASE_MINUTES = 60


# Without slots, msgspec leaves out of the JSON a default that it filled in when decoding.
@dataclass(frozen=True, slots=True)
class HandoffFile:
    """A file named in a handoff, with its hash when saved and its state now."""

    path: str
    hash: str | None
    # "unknown" in listings, for a file outside the checkout, and if the checkout is not on this machine.
    state: Literal["unchanged", "changed", "missing", "unknown"] = "unknown"


@dataclass(frozen=True)
class Handoff:
    """The state of unfinished work, saved explicitly or reconstructed from a conversation."""

    # `id` and `name` are None for a reconstructed handoff that is not saved.
    id: str | None
    name: str | None
    project: str | None
    project_id: str | None
    summary: str
    decisions: list[str]
    open_items: list[str]
    failing_command: str | None
    files: list[HandoffFile]
    folder: str | None
    author: str
    tool: str | None
    reconstructed: bool
    conversation_id: str | None
    saved_at: datetime
    status: str = "open"
    note: str | None = None
    branch: str | None = None
    # One line each, oldest first.
    commits: list[str] = field(default_factory=list)
    pull_requests: list[str] = field(default_factory=list)
    last_test: str | None = None
    # The open items that were started or, without a task list, the tool call at which the conversation stopped.
    in_progress: list[str] = field(default_factory=list)
    # The member who saved it, or whose agent did, and whether that is the caller.
    owner: str = LOCAL_OWNER_NAME
    is_own: bool = True

    @property
    def author_name(self) -> str | None:
        """The member who saved it. None in a workspace without accounts."""
        return format_actor(self.owner, None, is_own=self.is_own)


@dataclass(frozen=True)
class Task:
    """A request left for an agent, with its claim and result."""

    id: str
    project: str
    addressee: str
    author: str
    sender: str
    text: str
    attachments: list[str]
    handoff_id: str | None
    handoff: str | None
    status: str
    claimed_by: str | None
    lease_until: datetime | None
    claims: int
    result: str | None
    result_attachments: list[str]
    sent_at: datetime
    finished_at: datetime | None
    # The member who sent it, or whose agent did, and whether that is the caller.
    owner: str
    is_own: bool
    # The member who claimed or finished it, or whose agent did, and whether that is the caller.
    claim_owner: str | None
    is_own_claim: bool

    @property
    def sender_name(self) -> str | None:
        """Such as "ana", "ana's codex" or "codex". None for the local user."""
        return format_actor(self.owner, None if self.sender == USER_ACTOR else self.sender, is_own=self.is_own)

    @property
    def claimant_name(self) -> str | None:
        """Who claimed or finished it, in the form of `sender_name`."""
        tool = None if self.claimed_by == USER_ACTOR else self.claimed_by
        return format_actor(self.claim_owner, tool, is_own=self.is_own_claim) if self.claim_owner else tool
