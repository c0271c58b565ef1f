"""Reads and writes Throughline's JSON Lines format, which `export` produces and any tool can generate.

docs/adapters.md describes it.
"""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import asdict
from xxhash import xxh3_64_hexdigest

from throughline_adapters.contract import (
    Action,
    Bookmark,
    Conversation,
    Kind,
    Machine,
    Message,
    PromptOrigin,
    Record,
    Relation,
    Source,
    Unreadable,
    Usage,
)
from throughline_adapters.files import strip_credentials
from throughline_adapters.jsonl import Lines, opening_records
from throughline_adapters.times import parse_timestamp

_Name = Annotated[str, Meta(min_length=1)]
_Count = Annotated[int, Meta(ge=0, lt=1 << 53)]
_Time = str | float | None


class _Line(Struct, kw_only=True, omit_defaults=True):
    # Every line names its conversation, so that a corrupt line cannot misattribute the following lines.
    conversation: _Name


class _ConversationLine(_Line, tag="conversation", kw_only=True):
    tool: _Name | None = None
    cwd: str | None = None
    remote: str | None = None
    branch: str | None = None
    title: str | None = None
    started_at: _Time = None
    parent: str | None = None
    relation: Relation | None = None
    whole: bool = True
    within: str | None = None
    project_folder: str | None = None
    parent_id: Annotated[str, Meta(pattern="^[0-9a-f]{16}$")] | None = None


class _MessageLine(_Line, tag="message", kw_only=True):
    key: _Name | None = None
    kind: Kind
    at: _Time = None
    shared: bool = False
    tool_name: str | None = None
    call_id: str | None = None
    action: Action | None = None
    files: tuple[str, ...] = ()
    exit_code: int | None = None
    failed: bool = False
    at_guessed: bool = False
    gone: bool = False
    origin: PromptOrigin = "user"
    cwd: str | None = None
    pruned: bool = False
    text: str


class _UsageLine(_Line, tag="usage", kw_only=True):
    key: _Name | None = None
    model: str | None = None
    at: _Time = None
    input_tokens: _Count = 0
    cached_tokens: _Count = 0
    cache_write_tokens: _Count = 0
    output_tokens: _Count = 0
    shared: bool = False
    cache_write_1h_tokens: _Count = 0
    service_tier: str | None = None


class _ConversationState(Struct, array_like=True):
    """The fields that a resumed read needs from a conversation's header line. It is persisted as an array."""

    tool: str | None = None
    cwd: str | None = None
    remote: str | None = None
    whole: bool = True
    last_timestamp: float | None = None
    index_at_timestamp: int = 0
    within: str | None = None


Line = _ConversationLine | _MessageLine | _UsageLine
_LINE_DECODER: msgspec.json.Decoder[Line] = msgspec.json.Decoder(Line, strict=False)


class Plain:
    """The adapter for Throughline's own format."""

    tool = "plain"
    version = 1

    def roots(self, machine: Machine) -> list[Path]:
        return []

    def discover(self, machine: Machine) -> Iterator[Source | Unreadable]:
        return iter(())

    def recognise(self, path: Path) -> Source | None:
        return Source(path) if any(opening_records(path, _LINE_DECODER)) else None

    def read(self, source: Source, after: Bookmark | None) -> Iterator[Record]:
        with Lines(source.path, _LINE_DECODER, after) as lines:
            states = msgspec.convert(lines.state, dict[str, _ConversationState])
            current_id = None
            for line in lines:
                if isinstance(line, Unreadable):
                    yield line
                    continue
                fields = asdict(line)
                native_id = fields.pop("conversation")
                time_field = "started_at" if isinstance(line, _ConversationLine) else "at"
                raw_time, fields[time_field] = fields[time_field], parse_timestamp(fields[time_field])
                if raw_time and fields[time_field] is None:
                    yield lines.build_problem(f"`{time_field}` is left out: it is not ISO 8601 or seconds since 1970")
                state = states.get(native_id) or states.setdefault(native_id, _ConversationState())
                if isinstance(line, _ConversationLine):
                    if line.tool and (line.tool, line.within) != (state.tool, state.within):
                        state = states[native_id] = _ConversationState(line.tool)
                    fields["within"] = state.within = line.within or state.within
                    state.cwd, state.remote = (
                        line.cwd or state.cwd,
                        strip_credentials(line.remote) or state.remote,
                    )
                    state.whole = line.whole
                    fields.update(tool=state.tool, cwd=state.cwd, remote=line.remote or state.remote)
                    fields["whole"] = line.whole and not lines.resumed
                    yield Conversation(native_id=native_id, **fields)
                    current_id = native_id
                    continue
                if native_id != current_id:
                    current_id, whole = native_id, state.whole and not lines.resumed
                    inherited_fields = {name: getattr(state, name) for name in ("tool", "cwd", "remote", "within")}
                    yield Conversation(native_id=native_id, whole=whole, **inherited_fields)
                if line.key is None:
                    fields.update(key=_derive_key(fields, state), shared=False)
                if isinstance(line, _UsageLine):
                    yield Usage(**fields)
                elif line.kind.startswith("tool_") or line.text.strip():
                    yield Message(**fields)
            lines.state = msgspec.to_builtins(states)
            yield lines.bookmark()


def encode(records: Iterable[Conversation | Message | Usage]) -> Iterator[bytes]:
    """Encode each of `records` as a newline-terminated line. Reading the lines returns equal records."""
    return (msgspec.json.encode(line) + b"\n" for line in convert_to_lines(records))


def convert_to_lines(records: Iterable[Conversation | Message | Usage]) -> Iterator[Line]:
    """Convert `records`, of which the first must be a `Conversation`, to line structs."""
    conversation = None
    for record in records:
        fields = asdict(record)
        for time_field in fields.keys() & {"at", "started_at"}:
            if fields[time_field] is not None:
                fields[time_field] = datetime.fromtimestamp(fields[time_field], UTC).isoformat().replace("+00:00", "Z")
        line_type: type[Line] = _MessageLine if isinstance(record, Message) else _UsageLine
        if isinstance(record, Conversation):
            line_type, conversation = _ConversationLine, fields.pop("native_id")
        if conversation is None:
            raise ValueError("The first record must be a Conversation.")
        yield line_type(conversation=conversation, **fields)


def convert_to_record(line: Line) -> Conversation | Message | Usage:
    """Convert `line`, which must have an explicit key, to a record. The inverse of `convert_to_lines`."""
    fields = asdict(line)
    native_id = fields.pop("conversation")
    if isinstance(line, _ConversationLine):
        fields["started_at"] = parse_timestamp(line.started_at)
        return Conversation(native_id=native_id, **fields)
    fields["at"] = parse_timestamp(line.at)
    return Message(**fields) if isinstance(line, _MessageLine) else Usage(**fields)


def _derive_key(fields: dict[str, Any], state: _ConversationState) -> str:
    """Derive a key from the content and the index among lines of equal timestamp, so repeats are distinct."""
    state.index_at_timestamp = state.index_at_timestamp + 1 if fields["at"] == state.last_timestamp else 0
    state.last_timestamp = fields["at"]
    content = [fields.get(name) for name in ("at", "kind", "text", "call_id", "model")]
    return f"{xxh3_64_hexdigest(msgspec.json.encode(content))}-{state.index_at_timestamp}"
