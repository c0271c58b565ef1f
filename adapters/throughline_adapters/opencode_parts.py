"""Converts the sessions, messages and parts of opencode, whichever store holds them."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from msgspec import Struct, field
from msgspec.json import Decoder

from throughline_adapters.calls import format_as_text, tool_call, tool_result
from throughline_adapters.chat_completions import to_token_count
from throughline_adapters.contract import Conversation, Message, Record, Unknown, Unreadable, Usage
from throughline_adapters.decoding import InvalidJSONError, decode_json
from throughline_adapters.speech import user_messages
from throughline_adapters.sqlite import Row
from throughline_adapters.times import parse_timestamp

_BOOKKEEPING = {"step-start", "step-finish", "patch", "snapshot", "compaction", "file", "agent", "retry"}
_DEFAULT_TITLE_PREFIXES = ("New session - ", "Child session - ")


class _Cache(Struct):
    read: Any = 0
    write: Any = 0


class Tokens(Struct):
    """The token counts of one model call."""

    total: Any = None
    input: Any = 0
    output: Any = 0
    reasoning: Any = 0
    cache: _Cache | None = None


class _Turn(Struct, rename={"model": "modelID"}):
    role: str
    model: str | None = None
    tokens: Tokens | None = None
    summary: Any = None  # true on a compaction, but an object of diffs on a user's turn


class _ToolMetadata(Struct):
    exit: Any = None


class _ToolState(Struct):
    status: str = ""
    input: Any = None
    output: Any = None
    error: Any = None
    metadata: _ToolMetadata | None = None


class _Part(Struct, rename={"call_id": "callID"}):
    type: str
    text: str | None = None
    prompt: str | None = None
    synthetic: bool | None = None
    ignored: bool | None = None
    tool: str = "unknown"
    call_id: str | None = None
    state: _ToolState = field(default_factory=_ToolState)


_TURN_DECODER, _PART_DECODER = Decoder(_Turn), Decoder(_Part)


def build_conversation(session: Row, forked_from: str | None) -> Conversation:
    """Convert a row of a session table. `forked_from` is the id of the session whose turns it copied."""
    title = session["title"] or ""
    return Conversation(
        native_id=session["id"],
        cwd=session["directory"] or None,
        title=None if title.startswith(_DEFAULT_TITLE_PREFIXES) else title or None,
        started_at=parse_timestamp(session["time_created"]),
        parent=session["parent_id"] or forked_from,
        relation="subagent" if session["parent_id"] else "fork" if forked_from else None,
    )


def convert_turn(
    path: Path, key: str, raw_turn: bytes, raw_parts: Iterable[tuple[str, bytes]], at: float | None, about: Conversation
) -> Iterator[Record]:
    """Convert the JSON of a version 1 message, and of its parts by id, in the store at `path`."""
    try:
        turn = decode_json(raw_turn, _TURN_DECODER)
    except InvalidJSONError as error:
        yield Unreadable(path, f"message {key}: {error}")
        return
    for part_id, raw_part in raw_parts:
        try:
            yield from _convert_part(part_id, decode_json(raw_part, _PART_DECODER), turn, at, about)
        except InvalidJSONError as error:
            yield Unreadable(path, f"part {part_id}: {error}")
    yield from convert_tokens(key, turn.model, at, turn.tokens)


def convert_tokens(key: str, model: str | None, at: float | None, tokens: Tokens | None) -> Iterator[Usage]:
    """Yield the usage of one call, unless `tokens` is missing or zero."""
    if tokens:
        cache = tokens.cache or _Cache()
        uncached, cached, written, output = map(to_token_count, (tokens.input, cache.read, cache.write, tokens.output))
        # Some versions include reasoning in `output`; then `total` equals the sum without it.
        if tokens.total != uncached + cached + written + output:
            output += to_token_count(tokens.reasoning)
        if uncached or cached or output:
            yield Usage(key, model, at, uncached, cached, written, output)


def _convert_part(key: str, part: _Part, turn: _Turn, at: float | None, conversation: Conversation) -> Iterator[Record]:
    if part.type == "tool":
        state = part.state
        yield tool_call(key, part.tool, state.input, call_id=part.call_id, at=at, cwd=conversation.cwd)
        if state.status in ("completed", "error"):
            code = state.metadata.exit if state.metadata else None
            yield tool_result(
                f"{key}:result",
                format_as_text(state.output or state.error),
                call_id=part.call_id,
                at=at,
                name=part.tool,
                exit_code=code if isinstance(code, int) else None,
                failed=state.status == "error",
            )
    elif part.type in ("text", "reasoning", "subtask"):
        text = (part.text or part.prompt or "").strip()
        is_generated = part.synthetic or part.ignored or part.type == "subtask"
        if is_generated or turn.role == "user":
            yield from user_messages(key, text, at, human=not is_generated and conversation.relation != "subagent")
        elif text and part.type == "reasoning":
            yield Message(key, "thinking", text, at)
        elif text:
            yield Message(key, "summary" if turn.summary is True else "reply", text, at)
    elif part.type not in _BOOKKEEPING:
        yield Unknown(f"part/{part.type}")
