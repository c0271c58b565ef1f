"""Reads Gemini CLI's transcripts: a change log for each session, or one JSON document in older versions.

A rewind marks its turns as gone. Other removals do not, since compaction and resuming also remove valid history.
"""

import re
from collections.abc import Iterable, Iterator
from hashlib import sha256
from itertools import chain, pairwise
from pathlib import Path, PurePosixPath
from typing import Any

import msgspec
from msgspec import Raw, Struct, field

from throughline_adapters.calls import tool_call
from throughline_adapters.content_keys import compute_fingerprint
from throughline_adapters.contract import (
    Bookmark,
    Conversation,
    Machine,
    Message,
    Record,
    Source,
    Unknown,
    Unreadable,
    Usage,
)
from throughline_adapters.documents import decode_records, has_keys, load_document, load_optional_document, read_header
from throughline_adapters.files import find, open_utf8
from throughline_adapters.gemini_parts import (
    Function,
    Parts,
    convert_function_response,
    convert_parts,
    convert_user_parts,
    join_text_parts,
)
from throughline_adapters.jsonl import Lines
from throughline_adapters.times import parse_timestamp

_NOTICES = ("info", "warning", "error")
_ACKNOWLEDGEMENT = "Got it. Thanks for the "
_COMPRESSION_ACKNOWLEDGEMENT = "Got it. Thanks for the additional context"
_MAX_RECENT_MESSAGES = 400
_REWIND = b'"$rewindTo"'
_ABSOLUTE_PATH = re.compile(rb"(?:/[\w.@+-]{1,100}){2,20}")


class _Thought(Struct, gc=False):
    subject: str | None = None
    description: str | None = None


class _Tokens(Struct, gc=False):
    input: int | None = 0
    cached: int | None = 0
    output: int | None = 0
    thoughts: int | None = 0
    tool: int | None = 0


class _Call(Struct, gc=False):
    id: str | None = None
    name: str = "unknown"
    args: Any = None
    status: str | None = None
    result: Parts = None


class _Row(Struct, gc=False, rename="camel"):
    """The header, a message or a change."""

    session_id: str | None = None
    project_hash: str | None = None
    start_time: str | float | None = None
    kind: str | None = None
    summary: str | None = None
    messages: list[Raw] | None = None

    id: str | None = None
    type: str | None = None
    timestamp: str | float | None = None
    content: Parts = None
    display_content: Parts = None
    thoughts: list[_Thought] | None = None
    tool_calls: list[_Call] | None = None
    tokens: _Tokens | None = None
    model: str | None = None

    header_change: _Row | None = field(default=None, name="$set")
    patch: Raw = field(default=Raw(), name="$patch")
    rewind: Any = field(default=None, name="$rewindTo")


class _Projects(Struct):
    projects: dict[str, str]


class _State(Struct):
    native_id: str = ""
    cwd: str | None = None
    is_agent: bool = False
    # The digest and id of the latest messages, which a compression repeats under new ids.
    recent_messages: list[tuple[str, str]] = []


_ROW_DECODER = msgspec.json.Decoder(_Row, strict=False)
_PROJECTS_DECODER = msgspec.json.Decoder(_Projects)


class Gemini:
    """The adapter for Gemini CLI."""

    tool = "gemini"
    version = 3

    def roots(self, machine: Machine) -> list[Path]:
        home = machine.folder("GEMINI_CLI_HOME", machine.home)
        # Under macOS's sandbox, the client cannot write to the first directory.
        return [home / ".gemini" / "tmp", home / ".cache" / ".gemini" / "tmp"]

    def discover(self, machine: Machine) -> Iterator[Source | Unreadable]:
        for chats in sorted(chats for root in self.roots(machine) for chats in root.glob("*/chats")):
            for source in find(chats, ".jsonl", ".json"):
                # Resuming an old session converts its document into a log, and leaves the document.
                if source.path.suffix == ".jsonl" or not source.path.with_suffix(".jsonl").exists():
                    yield source

    def recognise(self, path: Path) -> Source | None:
        return Source(path) if has_keys(read_header(path), "projectHash", "sessionId") else None

    def read(self, source: Source, after: Bookmark | None) -> Iterator[Record]:
        path = source.path
        if path.suffix == ".json" or read_header(path).partition(b"\n")[0].strip().endswith(b"{"):
            session = _SessionParser(path, _State())
            yield from session.read(load_document(path, _ROW_DECODER), "")
            yield Bookmark(blank=session.blank)
            return
        if after and _has_rewind(path, after.offset):
            after = None
        with Lines(path, _ROW_DECODER, after) as lines:
            session = _SessionParser(path, msgspec.convert(lines.state, _State))
            if not lines.resumed and _has_rewind(path, 0):
                session.rewound_ids = _find_rewound_ids(path)
            for row in lines:
                yield from ((row,) if isinstance(row, Unreadable) else session.read(row, f"line-{lines.number}"))
            lines.state = msgspec.to_builtins(session.state)
            yield (lines.bookmark(blank=session.blank) if session.state.native_id else Bookmark(blank=session.blank))


class _SessionParser:
    def __init__(self, path: Path, state: _State) -> None:
        self.path = path
        self.state = state
        self.header = _Row()
        self.parent = path.parent.name if path.parent.parent.name == "chats" else None
        self.whole = not state.native_id
        self.is_header_emitted = False
        self.blank = True
        self.rewound_ids: set[str] = set()

    def read(self, row: _Row, fallback_key: str) -> Iterator[Record]:
        if row.type in ("user", "gemini"):
            if not self.state.native_id:
                self._identify_session()
            if row.id and (entry := (_compute_digest(row), row.id)) not in self.state.recent_messages[-1:]:
                self.state.recent_messages = [*self.state.recent_messages[1 - _MAX_RECENT_MESSAGES :], entry]
            for record in self._convert_message(row, row.id or fallback_key):
                if not self.is_header_emitted:
                    yield self._emit_header()
                if row.id in self.rewound_ids and isinstance(record, Message):
                    record.gone = True
                yield record
        elif header := row.header_change or (row if row.session_id or row.messages else None):
            if not self.header.session_id and not row.header_change:
                self.header = header
            nested_rows = decode_records(header.messages or (), _ROW_DECODER, self.path)
            yield from self._read_list(
                self._drop_copies(list(nested_rows)) if row.header_change else nested_rows, fallback_key
            )
            if header.summary and self.state.native_id and not self.state.is_agent:
                yield self._emit_header(title=header.summary)
        elif row.type not in _NOTICES and not (row.patch or row.rewind):
            self.blank = False
            yield Unknown(row.type or "a change of unknown kind")

    def _read_list(self, rows: Iterable[_Row | Unreadable | None], key_prefix: str) -> Iterator[Record]:
        """Read a list of messages. The one that the compression's acknowledgement follows is its summary."""
        for number, (row, following) in enumerate(pairwise(chain(rows, [None]))):
            if isinstance(row, Unreadable):
                yield row
            elif row:
                is_summary = isinstance(following, _Row) and _is_compression_acknowledgement(following)
                for record in self.read(row, f"{key_prefix}#{number}"):
                    if is_summary and isinstance(record, Message) and record.kind == "prompt":
                        record.kind = "summary"
                    yield record

    def _drop_copies(self, rows: list[_Row | Unreadable]) -> list[_Row | Unreadable | None]:
        """Replaces with None each row of a new history that repeats, under a new id, a message that it omits."""
        known_ids = {message_id for _, message_id in self.state.recent_messages}
        listed_ids = {row.id for row in rows if isinstance(row, _Row)}
        omitted = {digest for digest, message_id in self.state.recent_messages if message_id not in listed_ids}
        return [
            None
            if isinstance(row, _Row)
            and row.id not in known_ids
            and _compute_digest(row) in omitted
            and not _is_compression_acknowledgement(row)
            else row
            for row in rows
        ]

    def _identify_session(self) -> None:
        state, header = self.state, self.header
        state.native_id = header.session_id or self.path.stem
        state.is_agent = header.kind == "subagent" or (header.kind is None and self.parent is not None)
        state.cwd = _find_project_root(self.path, header.project_hash)

    def _emit_header(self, title: str | None = None) -> Conversation:
        state, header, parent = self.state, self.header, self.parent
        self.is_header_emitted, self.blank = True, False
        return Conversation(
            native_id=state.native_id,
            cwd=state.cwd,
            title=title,
            started_at=parse_timestamp(header.start_time),
            parent=parent if state.is_agent else None,
            relation="subagent" if state.is_agent and parent else None,
            whole=self.whole,
        )

    def _convert_message(self, row: _Row, key: str) -> Iterator[Record]:
        at = parse_timestamp(row.timestamp)
        if row.type == "user":
            yield from convert_user_parts(key, row.content, row.display_content, at, human=not self.state.is_agent)
            return
        parts = convert_parts(row.content)
        thoughts = "\n\n".join(thought.description or thought.subject or "" for thought in row.thoughts or ())
        if thinking := thoughts.strip() or join_text_parts(parts, thought=True):
            yield Message(f"{key}:thinking", "thinking", thinking, at)
        if (reply := join_text_parts(parts)) and (row.model or not reply.startswith(_ACKNOWLEDGEMENT)):
            yield Message(key, "reply", reply, at)
        for index, call in enumerate(row.tool_calls or ()):
            call_id = call.id or f"{key}:{index}"
            yield tool_call(f"{key}:{call_id}", call.name, call.args, call_id=call_id, at=at, cwd=self.state.cwd)
            if result := convert_parts(call.result):
                response = next((part.function_response for part in result if part.function_response), None)
                function = Function(
                    call_id, call.name, response=response.response if response else join_text_parts(result)
                )
                failed = call.status in ("error", "cancelled")
                yield convert_function_response(f"{key}:{call_id}:result", function, at, failed=failed)
        if tokens := row.tokens:
            cached = tokens.cached or 0
            uncached = max(0, (tokens.input or 0) - cached) + (tokens.tool or 0)
            yield Usage(key, row.model, at, uncached, cached, 0, (tokens.output or 0) + (tokens.thoughts or 0))


def _compute_digest(row: _Row) -> str:
    return compute_fingerprint(row.type, join_text_parts(convert_parts(row.content)))


def _is_compression_acknowledgement(row: _Row) -> bool:
    is_canned = row.type == "gemini" and not row.model
    return is_canned and join_text_parts(convert_parts(row.content)).startswith(_COMPRESSION_ACKNOWLEDGEMENT)


def _has_rewind(path: Path, offset: int) -> bool:
    with open_utf8(path) as file:
        file.seek(offset)
        tail = b""
        while block := file.read(1 << 20):
            if _REWIND in tail + block:
                return True
            tail = block[-len(_REWIND) :]
    return False


def _find_rewound_ids(path: Path) -> set[str]:
    """Return the ids of rewound messages. A rewind removes the message that it names and all later ones."""
    live_ids: dict[str, None] = {}
    rewound_ids: set[str] = set()
    with Lines(path, _ROW_DECODER, None) as lines:
        for row in lines:
            if isinstance(row, Unreadable):
                continue
            nested_rows = decode_records((row.header_change or row).messages or (), _ROW_DECODER, path)
            live_ids |= {
                message.id: None for message in (row, *nested_rows) if isinstance(message, _Row) and message.id
            }
            while isinstance(row.rewind, str) and row.rewind in live_ids:
                rewound_ids.add(live_ids.popitem()[0])
    return rewound_ids - live_ids.keys()


def _find_project_root(path: Path, project_hash: str | None) -> str | None:
    """Return the project directory, which no record contains.

    Old versions store only its hash, which is compared with the paths that the session mentions.
    """
    slug_by_root: dict[str, str] = {}
    if project := next((directory.parent for directory in path.parents[:2] if directory.name == "chats"), None):
        if root := read_header(project / ".project_root").decode("utf-8-sig", "replace").strip():
            return root
        if registry := load_optional_document(project.parent.parent / "projects.json", _PROJECTS_DECODER):
            slug_by_root = registry.projects
        for root, slug in slug_by_root.items():
            if slug == project.name:
                return root
    mentioned = {PurePosixPath(raw_path.decode()) for raw_path in _ABSOLUTE_PATH.findall(read_header(path))}
    candidates = {
        *slug_by_root,
        *(str(directory) for mentioned_path in mentioned for directory in (mentioned_path, *mentioned_path.parents)),
    }
    return next((root for root in candidates if sha256(root.encode()).hexdigest() == project_hash), None)
