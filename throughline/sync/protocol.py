"""Request and response types of the sync protocol, and their size limits.

Every ID in a request is the client's. A project is named by its identity: a normalized remote or a directory.
"""

import io
from collections.abc import Sequence
from compression import zstd
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from throughline.continuity.schemas import LEASE_MINUTES, UNFINISHED_TASK_STATUSES, USER_ACTOR
from throughline.errors import InvalidInputError, TooLargeError
from throughline.memory.lifecycle import MAX_MEMORY_LENGTH
from throughline.sync.nesting import check_nesting_depth
from throughline_adapters.plain import Line

# Maximum size of an upload, compressed and decompressed.
MAX_COMPRESSED_BYTES, MAX_DECOMPRESSED_BYTES = 8 << 20, 32 << 20
MAX_CHUNK_COUNT, MAX_TOMBSTONE_COUNT, MAX_MEMORY_COUNT = 200, 2000, 20_000
_MAX_LINE_COUNT = 200_000
_MAX_ERROR_LENGTH = 200

Id = Annotated[str, Meta(pattern=r"^[0-9a-f]{16}\Z")]
Name = Annotated[str, Meta(min_length=1, max_length=100)]
# Written to the audit log, which accepts no free text.
ToolName = Annotated[str, Meta(pattern=r"^[a-z0-9_-]{1,40}\Z")]
ProjectKey = Annotated[str, Meta(min_length=1, max_length=4096)]
Text = Annotated[str, Meta(max_length=10 * MAX_MEMORY_LENGTH)]
Timestamp = Annotated[datetime, Meta(tz=True)]
TaskAction = Literal["list", "send", "show", "claim", "release", "finish"]
Field = Literal[
    "text", "body", "category", "tags", "pinned", "personal", "approved", "expires_at", "retraction_proposed",
    "standing", "project",
]  # fmt: skip


class StrictStruct(Struct, forbid_unknown_fields=True, omit_defaults=True):
    """Base class of requests. An unknown field is rejected, not ignored, because it could be a deletion."""


class HelloRequest(StrictStruct):
    """Asks the server which of `projects` this machine may push."""

    machine: Id
    projects: Annotated[list[ProjectKey], Meta(max_length=10_000)] = []


@dataclass(frozen=True)
class HelloResponse:
    """The server's response to a `HelloRequest`."""

    member: str
    # The number of uploads that the server has stored from this machine.
    uploads: int
    # The requested projects that the member may not push.
    refused: list[str]


class ConversationChunk(StrictStruct):
    """A conversation's header line and its next messages, in the plain format."""

    id: Id
    lines: Annotated[list[Line], Meta(min_length=1, max_length=_MAX_LINE_COUNT)]
    # Set after a rewrite: every message ID in order, with whether the message was removed from its source.
    order: dict[Id, bool] | None = None
    # The project of each message that was written after a `cd` to another project, by message ID.
    message_projects: dict[Id, ProjectKey] = {}


class Tombstone(StrictStruct):
    """Identifies forgotten data that the server must erase and never store again."""

    kind: Literal["conversation", "own_call", "message", "span", "title", "memory", "memory_row"]
    id: Id
    span_length: Annotated[int, Meta(ge=0, le=8 * MAX_MEMORY_LENGTH)] = 0
    span_digest: Annotated[str, Meta(pattern=r"^[0-9a-f]{0,16}\Z")] = ""


class MemoryChange(StrictStruct):
    """A memory that a user or agent created or changed, which the server cannot derive from the messages."""

    id: Id
    text: Text
    body: Text | None
    category: Name
    tags: Annotated[list[Text], Meta(max_length=100)]
    pinned: bool
    personal: bool
    approved: bool
    expires_at: Timestamp | None
    retraction_proposed: bool
    # Only explicitly set statuses. The server derives the others.
    standing: Literal["proposed", "active", "retracted"]
    retracted_at: Timestamp | None
    author: Literal["person", "agent"]
    confidence: Annotated[float, Meta(ge=0, le=1)]
    tool: Text | None
    said_at: Timestamp
    project: ProjectKey | None
    # (message ID, quoted text) pairs.
    quotes: Annotated[list[tuple[Id, Text]], Meta(max_length=100)]
    # If the server already has the memory it updates only these fields, which preserves changes made elsewhere.
    changed: list[Field]
    # Older clients omit these.
    importance: Literal[1, 2, 3] = 2
    paths: Annotated[list[Text], Meta(max_length=100)] = []
    commands: Annotated[list[Text], Meta(max_length=100)] = []
    is_from_model: bool = False
    question: Text | None = None


class Verdict(StrictStruct):
    """The resolution of a conflict between two memories."""

    earlier_id: Id
    later_id: Id
    # None withdraws the verdict.
    keep: Literal["later", "earlier", "both", "undecided"] | None
    at: Timestamp
    proposed: bool
    note: Text | None


class Upload(StrictStruct):
    """The body of a push request."""

    machine: Id
    tombstones: Annotated[list[Tombstone], Meta(max_length=MAX_TOMBSTONE_COUNT)] = []
    # Conversations removed from their project. A chunk in the same upload assigns the new project.
    moved: Annotated[list[Id], Meta(max_length=MAX_CHUNK_COUNT)] = []
    parts: Annotated[list[ConversationChunk], Meta(max_length=MAX_CHUNK_COUNT)] = []
    memories: Annotated[list[MemoryChange], Meta(max_length=MAX_MEMORY_COUNT)] = []
    verdicts: Annotated[list[Verdict], Meta(max_length=MAX_MEMORY_COUNT)] = []
    # Personal memories to delete. They get no tombstone, so they can be pushed again.
    withdrawn: Annotated[list[Id], Meta(max_length=MAX_MEMORY_COUNT)] = []


@dataclass(frozen=True)
class Receipt:
    """The server's acknowledgement of an `Upload`."""

    uploads: int
    messages_added: int
    # IDs of the chunks not stored because their project is excluded or not granted on the server.
    withheld: list[str]
    # How many memories and verdicts were not stored for the same reason.
    declined: int


class HookRequest(StrictStruct):
    """A hook's request for the memories relevant to `prompt`, or for the brief sections if `prompt` is None."""

    project: ProjectKey
    tool: ToolName
    conversation_id: Id | None
    cause: Name
    begun_at: Timestamp | None
    briefed: bool
    given: list[Name]
    prompt: str | None


class ToolCall(StrictStruct):
    """An MCP tool call forwarded to the server."""

    project: ProjectKey
    tool: ToolName
    conversation_id: Id | None
    name: Name
    arguments: dict[str, Any]


class RecallRequest(StrictStruct):
    """A `recall` in one project, with the arguments of `recall_context`."""

    project: ProjectKey
    question: str
    limit: Annotated[int, Meta(ge=1, le=1_000_000)] = 5
    as_of: Timestamp | None = None
    known_at: Timestamp | None = None


class TaskRequest(StrictStruct):
    """One operation on tasks. Each `action` reads only the fields that its function in the task service takes."""

    action: TaskAction
    id: str | None = None
    # The sender or claimant.
    actor: str = USER_ACTOR
    statuses: Sequence[str] = UNFINISHED_TASK_STATUSES
    addressee: str | None = None
    limit: Annotated[int, Meta(ge=1, le=2**32)] | None = None
    minutes: int = LEASE_MINUTES
    status: str = "done"
    # The task to send, or the result of the one to finish.
    text: str | None = None
    handoff: str | None = None
    attachments: Sequence[str] = ()
    # The client's scope, which the server applies too. None covers all of the member's projects.
    project: ProjectKey | None = None
    is_agent: bool = False


def encode_request(request: StrictStruct) -> bytes:
    """Encode `request` as zstd-compressed JSON."""
    return zstd.compress(msgspec.json.encode(request))


def decode_request[T](body: bytes, encoding: str | None, request_type: type[T], max_bytes: int) -> T:
    """Decode `body` as `request_type`. Raise TooLargeError once it decompresses to more than `max_bytes`."""
    if encoding not in (None, "zstd"):
        raise InvalidInputError("The body's Content-Encoding must be zstd, or left out.")
    try:
        if encoding:
            options: dict[int, int] = {
                zstd.DecompressionParameter.window_log_max: MAX_DECOMPRESSED_BYTES.bit_length() - 1
            }
            with zstd.open(io.BytesIO(body), options=options) as stream:
                # One large read would hold several copies of the output in memory.
                output = io.BytesIO()
                while output.tell() <= max_bytes and (block := stream.read(io.DEFAULT_BUFFER_SIZE)):
                    output.write(block)
            body = output.getvalue()
        if len(body) > max_bytes:
            raise TooLargeError(f"A request may expand to {max_bytes:,} bytes at most. Send less at a time.")
        check_nesting_depth(body)
        return msgspec.json.decode(body, type=request_type)
    except (zstd.ZstdError, EOFError, msgspec.DecodeError, UnicodeError) as error:
        raise InvalidInputError(
            f"The request is malformed, and nothing was stored: {str(error)[:_MAX_ERROR_LENGTH]}."
            " Use the same version of Throughline on both machines."
        ) from None
