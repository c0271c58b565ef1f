"""The memory types that every interface returns, and the valid categories and statuses."""

from dataclasses import dataclass
from datetime import datetime
from pathlib import PurePath
from typing import Literal

from throughline.text.authors import format_actor
from throughline.text.formatting import format_date

type ExtractorName = Literal["classifier", "llm", "explicit", "fix", "manual", "file"]

CATEGORIES = ("decision", "rule", "preference", "fix", "dead_end", "pattern", "fact", "reference", "moment")
STATUSES = ("proposed", "active", "superseded", "merged", "stale", "retracted")
# Categories that require a user's own statement.
USER_ONLY_CATEGORIES = ("rule", "preference")
# These record what happened, so they neither expire nor are contradicted.
EVENT_CATEGORIES = ("fix", "dead_end", "moment")


@dataclass(frozen=True)
class Evidence:
    """A verbatim quote from the message that supports a memory."""

    conversation_id: str
    message_id: str
    tool: str
    at: datetime
    quote: str


@dataclass(frozen=True)
class FileEvidence:
    """The place in a client's memory file, or in an instruction file, that states a memory."""

    path: str
    line: int
    quote: str
    # The whole lines that contain `quote`.
    line_text: str
    # "memory" or "instructions".
    kind: str
    # The client that owns the file; None for a file in a repository.
    tool: str | None
    loaded_by: list[str]
    # When the line was found to be rewritten or deleted.
    removed_at: datetime | None


@dataclass(frozen=True)
class MissingReference:
    """A path, symbol, script or dependency that a memory names and that the commit `removed_in` removed."""

    kind: str
    name: str
    removed_in: str
    removed_at: datetime


@dataclass(frozen=True)
class ReplacedMemory:
    """A summary of a superseded memory."""

    id: str
    text: str
    tool: str | None
    said_at: datetime
    ended_at: datetime | None


@dataclass(frozen=True)
class Memory:
    """A stored memory with its status, links and evidence."""

    id: str
    text: str
    body: str | None
    category: str
    status: str
    project: str | None
    personal: bool
    pinned: bool
    # The member who stated it, or whose agent did.
    owner: str
    # Whether `owner` is the caller.
    is_own: bool
    author: str
    confidence: float
    tags: list[str]
    # From 1 (nice to know) to 3 (an agent that lacks it annoys the user or breaks something).
    importance: int
    # The files or directories, and the commands, that it is limited to.
    paths: list[str]
    commands: list[str]
    extractor: ExtractorName
    tool: str | None
    said_at: datetime
    # The latest `said_at` of this memory and those merged into it.
    last_said_at: datetime
    expires_at: datetime | None
    ended_at: datetime | None
    recorded_at: datetime
    superseded_by: str | None
    merged_into: str | None
    retraction_proposed: bool
    disputed_by: list[str]
    replaces: list[ReplacedMemory]
    # Includes the evidence of memories merged into this one.
    evidence: list[Evidence]
    files: list[FileEvidence]
    # If there are any, the memory is flagged: it ranks lower and is not injected until the user reviews it.
    missing_references: list[MissingReference]

    @property
    def author_name(self) -> str | None:
        """Such as "ana", "ana's agent" or "an agent". None for a line of a file or a statement of the local user."""
        is_agent = self.author == "agent" and self.extractor != "file"
        name = format_actor(self.owner, "agent" if is_agent else None, is_own=self.is_own)
        return "an agent" if name == "agent" else name


def format_replacement_note(memory: Memory) -> str | None:
    """Describe what `memory` superseded, such as: replaced “We use Celery” on 2026-03-20 in codex."""
    if not memory.replaces:
        return None
    replaced = " and ".join(f"“{predecessor.text}”" for predecessor in memory.replaces[:2])
    latest = memory.replaces[0]
    if latest.said_at > memory.said_at:
        # A verdict kept the earlier memory.
        return f"kept over {replaced} on {format_date(latest.ended_at or latest.said_at)}"
    return f"replaced {replaced} on {format_date(memory.said_at)}" + (f" in {memory.tool}" if memory.tool else "")


def format_tool_name(tool: str) -> str:
    """Return the product name of `tool`, such as "Claude Code"."""
    return tool.replace("-", " ").title().replace("Vscode", "VS Code").replace(" Cli", " CLI")


def format_file_source(file: FileEvidence) -> str:
    """Name the source of `file`, such as "Claude Code's memory" or "AGENTS.md"."""
    return f"{format_tool_name(file.tool)}'s {file.kind}" if file.tool else PurePath(file.path).name


def format_missing_references(memory: Memory) -> str | None:
    """Describe what was removed, such as: path src/jobs.py was removed in 1a2b3c4d on 2026-04-01."""
    descriptions = [
        f"{item.kind} {item.name} was removed in {item.removed_in[:8]} on {format_date(item.removed_at)}"
        for item in memory.missing_references[:3]
    ]
    return "; ".join(descriptions) or None
