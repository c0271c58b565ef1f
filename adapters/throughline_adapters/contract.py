"""Defines the adapter protocol and the records that adapters yield.

An adapter only reads. It yields text unchanged: sanitization, redaction and storage happen later.
"""

import os
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Literal, Protocol

from msgspec import Struct, field

Kind = Literal["prompt", "reply", "thinking", "tool_call", "tool_result", "injected", "summary"]
Action = Literal["run", "edit", "read", "plan", "delegate", "other"]
PromptOrigin = Literal["user", "answer", "program"]
ProblemCode = Literal[
    "unreadable",
    "damaged_line",
    "encrypted",
    "permission_denied",
    "locked",
    "truncated",
    "too_large",
    "unknown_format",
    "not_regular_file",
    "adapter_unavailable",
    "misconfigured",
]
Relation = Literal["fork", "resume", "subagent"]

MESSAGE_LIMIT = 32 << 20


class Machine(Struct, frozen=True):
    """The home directory, environment and platform in which to discover sources."""

    home: Path
    environ: Mapping[str, str] = {}
    platform: str = sys.platform

    @classmethod
    def current(cls) -> Machine:
        """Return the `Machine` of this process."""
        return cls(Path.home(), dict(os.environ))

    def folder(self, variable: str, default: Path) -> Path:
        """Return the directory that the environment variable `variable` specifies, or `default`."""
        value = self.environ.get(variable, "")
        if value == "~" or value.startswith("~/"):
            return self.home / value[2:]
        return Path(value) if value else default

    @property
    def xdg_data(self) -> Path:
        return self.folder("XDG_DATA_HOME", self.home / ".local" / "share")

    @property
    def app_config(self) -> Path:
        """The directory in which desktop applications, such as VS Code and its forks, store their state."""
        if self.platform == "darwin":
            return self.home / "Library" / "Application Support"
        if self.platform == "win32":
            return self.folder("APPDATA", self.home / "AppData" / "Roaming")
        return self.folder("XDG_CONFIG_HOME", self.home / ".config")


class Source(Struct, frozen=True):
    """One file or database of a tool. It is read again when it, or a companion, changes."""

    path: Path
    companions: tuple[Path, ...] = ()


class Conversation(Struct, kw_only=True):
    """Starts a conversation: the messages and usage that follow belong to it.

    Yield it again to add fields that appear later, such as a title; a field left as None keeps its value.
    The first one must already have `cwd` and `remote` where the source holds them, because
    exclusion is decided before anything is stored.
    """

    native_id: str
    cwd: str | None = None
    remote: str | None = None
    branch: str | None = None
    title: str | None = None
    started_at: float | None = None
    parent: str | None = None
    relation: Relation | None = None
    # False if this read resumes from a bookmark. True if it yields every message in the source, so that stored messages
    # which it omits are marked as gone.
    whole: bool = True
    # Only for formats that carry other tools' conversations.
    tool: str | None = None
    # Part of its identity, for a tool whose ids may repeat. Give it every time. It is stored unredacted.
    within: str | None = None
    # Only for exports and copies: the project directory if it is not `cwd`, and the public id of an unread parent.
    project_folder: str | None = None
    parent_id: str | None = None


class Message(Struct, gc=False):
    """One part of a conversation, in the order in which it happened.

    `key` is the part's stable id: the same in every read, however the file was split into appends.
    A later message with the same key replaces the earlier one. Set `shared` when the key is unique
    across all of the tool's conversations, so that the copies in forks are stored once.

    A `tool_call` has `tool_name`, `call_id`, `action` and the `files` that it touches. Its text is the
    bare shell command for `run`, a diff with -/+ lines for `edit`, a "- [ ] item" list for `plan`, and
    the task for `delegate`. A `tool_result` has the same `call_id`, `failed`, and a run's `exit_code`.

    `origin` says who wrote a `prompt`. `program`: a script or an agent sent it, as in a headless run.
    `answer`: the user answered the agent's question; what the agent wrote is on lines that start with "> ".
    """

    key: str
    kind: Kind
    text: str
    at: float | None = None  # seconds since the epoch
    shared: bool = False
    tool_name: str | None = None
    call_id: str | None = None
    action: Action | None = None
    files: tuple[str, ...] = ()
    exit_code: int | None = None
    failed: bool = False
    at_guessed: bool = False
    # The source still contains the message, but marks it as rewound.
    gone: bool = False
    origin: PromptOrigin = "user"
    # The working directory at this message, if it is not the conversation's `cwd`.
    cwd: str | None = None
    # Only for exports: it is `gone` because compaction or pruning dropped it, not because of a rewind.
    pruned: bool = False


class Usage(Struct, gc=False):
    """The tokens of one model call. Repeats of a key count once, with the maximum of each count."""

    key: str
    model: str | None
    at: float | None = None
    input_tokens: int = 0  # neither read from the cache nor written to it
    cached_tokens: int = 0  # read from the cache
    cache_write_tokens: int = 0
    output_tokens: int = 0  # reasoning included
    shared: bool = False
    cache_write_1h_tokens: int = 0  # the part of `cache_write_tokens` that is cached for one hour
    service_tier: str | None = None  # such as "fast" or "flex"; None is the standard rate


class Unreadable(Struct):
    """A record or store that could not be read. The reason names the cause and quotes no content."""

    path: Path
    reason: str
    # Selects the advice that `doctor` gives.
    code: ProblemCode = "unreadable"


class Unknown(Struct):
    """A record of an unrecognized type, which may indicate a format change."""

    type: str


class Bookmark(Struct, kw_only=True):
    """The read position in a source. It is the last record of a read, and is passed to the next read.

    It is stored unredacted, so `state` may contain ids, numbers and paths, but never conversation text.
    """

    offset: int = 0
    line: int = 0
    digest: str = ""
    state: dict[str, Any] = field(default_factory=dict)
    # True for a valid store that has no conversation yet, which suppresses the warning.
    blank: bool = False


Record = Conversation | Message | Usage | Unreadable | Unknown | Bookmark


class Adapter(Protocol):
    """Register a class under the entry point group `throughline.adapters`, named after its tool.

    An adapter that reads copies of other tools' conversations also sets `copy_rank`, a positive integer. A conversation
    is stored from its source of lowest rank, and a tool's own files have rank 0.
    """

    tool: str
    # Increment it when the adapter's output changes: existing sources are then read again.
    version: int

    def roots(self, machine: Machine) -> list[Path]:
        """Return the directories in which this tool stores history, whether or not they exist."""
        ...

    def discover(self, machine: Machine) -> Iterator[Source | Unreadable]:
        """Yield the sources on `machine` without reading them."""
        ...

    def recognise(self, path: Path) -> Source | None:
        """Return the source for the regular file at `path` if it has this tool's format, else None."""
        ...

    def read(self, source: Source, after: Bookmark | None) -> Iterator[Record]:
        """Yield the records of `source` that follow `after`. An exception aborts this read, and is reported."""
        ...
