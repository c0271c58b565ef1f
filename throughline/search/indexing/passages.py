"""Derives passages from messages, and stores them with their terms."""

import re
import struct
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import islice
from typing import Any, NamedTuple, get_args

import msgspec
import numpy as np
from numpy.typing import NDArray

from throughline.db.bulk import copy_rows, to_postgres_timestamp
from throughline.db.session import Session, UnscopedSession
from throughline.text.commit_messages import find_commit_message_spans
from throughline.text.tokenizer import pack_term_ids
from throughline_adapters.contract import Kind

SPEECH_KINDS = frozenset({"prompt", "reply", "thinking", "summary"})
# A passage has the kind of its message, except for a commit message or a plan inside a tool call.
TOOL_CALL_PROSE_KINDS = ("commit", "plan")
PASSAGE_KINDS: tuple[str, ...] = (*get_args(Kind), *TOOL_CALL_PROSE_KINDS)
CHUNK_BYTES = 1200
# Marks each join between parts of a text that were not adjacent.
OMISSION = " … "
# Index only the head (the command) and tail (the result) of tool text. `search --regex` scans the rest.
_HEAD_BYTES, _TAIL_BYTES = 600, 400
_EXTRA_BYTES = 400
_TOKEN_BYTES = bytes(range(33, 256))
_MAX_SCAN_BYTES = 100_000
# The output of a failed call is indexed in full up to this size. Beyond it, only its error lines are.
_MAX_FAILURE_BYTES = 12_000
_MAX_ERROR_LINE_COUNT = 20
_ERROR_CONTEXT_BYTES = 120
_FAILURE_WORD = rb"rror|ERROR|xception|FAIL|ailed|panic|fatal|denied|not found"
# Stricter than `_FAILURE_WORD`, so that source code in a command's output seldom matches.
_ERROR_LABEL = (
    rb"(?:Error|Exception|[\n :\]]error|fatal|panic|[Ff]ailed)(?:\[\w+\]| [A-Z]+\d+)?: "
    rb"|[\n \[=](?:ERROR|FATAL|FAIL|ERR!)|level\W{1,3}(?:error|fatal)"
    rb"|ermission denied|onnection refused|command not found|No such file|egmentation fault"
    rb"|\n(?:E  |[Ee]rror )|: (?:[Cc]annot|[Uu]nable to|[Ff]ailed to|unsupported|undefined|invalid) "
)
# How an agent's read tool prints a file.
_NUMBERED_LINE = re.compile(r" *\d+(?:\t|→)".encode())
_PLAN_ARGUMENT = re.compile(rb"(?:\A|\A\w+: [^\n]*\n)plan: ")
_PLAN_APPROVAL = b"User has approved your plan"
# The bytes of message `m` for passage `p`. For an abridged passage, they are the input of `abridge_tool_text`.
PASSAGE_BYTES_SQL = t"""
    CASE WHEN p.stop - p.start <= {_MAX_SCAN_BYTES:l}
         THEN substring(convert_to(m.text, 'UTF8') FROM p.start + 1 FOR p.stop - p.start)
         ELSE convert_to(left(m.text, {_MAX_SCAN_BYTES:l}) || right(m.text, {2 * _TAIL_BYTES:l}), 'UTF8') END
"""
_PASSAGE_BATCH_SIZE = 10_000
_MESSAGE_BATCH_SIZE = 200
_ARRAY_HEADER = struct.Struct(">5i")
_INT4_OID = 23
_COLUMNS = {
    "conversation_id": "text",
    "position": "int4",
    "piece": "int4",
    "start": "int4",
    "stop": "int4",
    "at": "int8",
    "kind": "text",
    "term_count": "int4",
    "terms": "bytea",
    "frequencies": "bytea",
}


class MessageText(msgspec.Struct, gc=False):
    """The message fields needed to derive passages."""

    conversation_id: str
    position: int
    kind: str
    at: int  # see `to_postgres_timestamp`
    text: bytes
    files: list[str] | None
    failed: bool


class PassageText(NamedTuple):
    """A passage's kind, its byte range in the message, and the text that is indexed."""

    kind: str
    start: int
    stop: int
    text: bytes


def store_passages(db: Session, messages: Iterable[MessageText]) -> None:
    """Split `messages` into passages and bulk-insert those that contain a term."""
    headers: list[tuple[Any, ...]] = []
    packed: list[bytes] = []
    for message in messages:
        for piece, (kind, start, stop, text) in enumerate(split_passages(message)):
            if terms := pack_term_ids(text):
                headers.append((message.conversation_id, message.position, piece, start, stop, message.at, kind))
                packed.append(terms)
            if len(headers) == _PASSAGE_BATCH_SIZE:
                copy_rows(db, "passages", _COLUMNS, _build_copy_rows(headers, packed))
                headers, packed = [], []
    if headers:
        copy_rows(db, "passages", _COLUMNS, _build_copy_rows(headers, packed))


def rebuild_passages(db: UnscopedSession, conversation_id: str, positions: Sequence[int] | None = None) -> None:
    """Rebuild the passages of the messages at `positions` (default: all)."""
    is_selected = t"conversation_id = {conversation_id}"
    if positions is not None:
        is_selected += t" AND position = ANY ({list(positions)}::int[])"
    db.execute(t"DELETE FROM passages WHERE {is_selected:q}")
    with db.connection.cursor("messages_to_index") as cursor:
        cursor.execute(t"SELECT position, kind, at, text, files, failed FROM messages WHERE {is_selected:q}")
        while rows := cursor.fetchmany(_MESSAGE_BATCH_SIZE):
            store_passages(
                db,
                (
                    MessageText(
                        conversation_id, position, kind, to_postgres_timestamp(at.timestamp()), text.encode(), *rest
                    )
                    for position, kind, at, text, *rest in rows
                ),
            )
    db.execute(
        "UPDATE conversations SET embedded_position = least(embedded_position, %s) WHERE id = %s",
        [min(positions or [0]), conversation_id],
    )
    db.execute("SELECT refresh_conversations(%s)", [[conversation_id]])


def split_passages(message: MessageText) -> list[PassageText]:
    """Split `message` into passages. A passage's index in the list is its `piece`.

    Speech is split into consecutive chunks. For tool text, the first passage abridges the whole message, and the
    others are its commit messages, its plan, or the errors between its head and tail.
    """
    kind, text = message.kind, message.text
    if kind in SPEECH_KINDS:
        return [PassageText(kind, start, stop, text[start:stop]) for start, stop in _split_span(text, 0, len(text))]
    passages = [PassageText(kind, 0, len(text), abridge_tool_text(text, message.files, message.failed))]
    for span_kind, span_start, span_stop in _find_notable_spans(message):
        spans = _split_span(text, span_start, span_stop)
        passages += (PassageText(span_kind, start, stop, text[start:stop]) for start, stop in spans)
    return passages


def abridge_tool_text(text: bytes, files: list[str] | None, failed: bool) -> bytes:
    """Return the head and tail of `text`, a failure's error lines and `files`, with `OMISSION` at each join."""
    parts = [text]
    if len(text) > _HEAD_BYTES + _TAIL_BYTES:
        # Cut between words: a value of 256 must not read as 2.
        head = text[: _HEAD_BYTES + 1].rstrip(_TOKEN_BYTES) or text[:_HEAD_BYTES]
        tail = text[-_TAIL_BYTES - 1 :].lstrip(_TOKEN_BYTES) or text[-_TAIL_BYTES:]
        parts = [head, *(_collect_error_lines(text) if failed else ()), tail]
    if files:
        parts.append(" ".join(files).encode()[-_EXTRA_BYTES:])
    return OMISSION.encode().join(parts)


def _collect_error_lines(text: bytes) -> Iterator[bytes]:
    """Yield the error lines between the head and tail of `text`, until they exceed `_EXTRA_BYTES`."""
    size = 0
    for start, stop in _find_lines(_FAILURE_WORD, text, min(len(text), _MAX_SCAN_BYTES) - _TAIL_BYTES):
        yield text[start:stop]
        if (size := size + stop - start) > _EXTRA_BYTES:
            return


def _find_notable_spans(message: MessageText) -> Iterator[tuple[str, int, int]]:
    """Yield the passage kind and byte range of each part of a tool's text that is indexed in full."""
    text = message.text
    if message.kind == "tool_call" and not message.files:
        if b"commit" in text:
            # Latin-1 keeps character offsets equal to byte offsets.
            yield from (("commit", *span) for span in find_commit_message_spans(text.decode("latin-1")))
        if plan := _PLAN_ARGUMENT.match(text):
            yield "plan", plan.end(), len(text)
    elif message.kind == "tool_result" and len(text) > _HEAD_BYTES + _TAIL_BYTES:
        if text.startswith(_PLAN_APPROVAL) or (message.failed and len(text) <= _MAX_FAILURE_BYTES):
            yield "tool_result", _find_line_start(text, _HEAD_BYTES), len(text)
        elif not _NUMBERED_LINE.match(text):
            # A pipe hides the exit code, so output that did not fail may still report an error.
            pattern = _FAILURE_WORD if message.failed else _ERROR_LABEL
            lines = _find_lines(pattern, text, len(text) - _TAIL_BYTES + _ERROR_CONTEXT_BYTES)
            yield from (("tool_result", *span) for span in islice(lines, _MAX_ERROR_LINE_COUNT))


def _find_lines(pattern: bytes, text: bytes, stop: int) -> Iterator[tuple[int, int]]:
    """Yield the byte range of each distinct line that matches `pattern` between the head of `text` and `stop`."""
    seen_lines = set()
    position = _HEAD_BYTES - _ERROR_CONTEXT_BYTES
    while position < stop and (match := _compile_pattern(pattern).search(text, position, stop)):
        start = _find_line_start(text, match.start() + 1)
        line_end = text.find(b"\n", match.end(), max_end := match.end() + 3 * _ERROR_CONTEXT_BYTES)
        if line_end < 0:
            line_end = len(text) if len(text) <= max_end else max(text.rfind(b" ", match.end(), max_end), match.end())
        if (line := text[start:line_end]) not in seen_lines:
            seen_lines.add(line)
            yield start, line_end
        position = line_end


@cache
def _compile_pattern(pattern: bytes) -> Any:
    """Compile `pattern` with RE2, which scans several times faster than `re`. Searching seldom needs its import."""
    import re2

    return re2.compile(pattern)


def _find_line_start(text: bytes, offset: int) -> int:
    """Return the start of the line at `offset`, or of a word at most `_ERROR_CONTEXT_BYTES` before it."""
    min_start = max(offset - _ERROR_CONTEXT_BYTES, 0)
    return text.rfind(b"\n", min_start, offset) + 1 or text.find(b" ", min_start, offset) + 1 or min_start


def _split_span(text: bytes, start: int, end: int) -> Iterator[tuple[int, int]]:
    while end - start > CHUNK_BYTES:
        stop = start + CHUNK_BYTES
        for boundary in (b"\n\n", b"\n", b". ", b" ", "。".encode()):
            if (boundary_index := text.rfind(boundary, start + CHUNK_BYTES // 2, stop)) >= 0:
                stop = boundary_index + len(boundary)
                break
        while text[stop] & 0xC0 == 0x80:  # UTF-8 continuation byte
            stop -= 1
        yield start, stop
        start = stop
    yield start, end


def _build_copy_rows(headers: list[tuple[Any, ...]], packed: list[bytes]) -> Iterator[tuple[Any, ...]]:
    """Count all passages' terms with one sort, and encode them in Postgres's binary `int4[]` format."""
    lengths = np.fromiter(map(len, packed), np.int64, len(packed)) // 4
    keys = np.repeat(np.arange(len(packed), dtype=np.uint64) << np.uint64(32), lengths)
    keys |= np.frombuffer(b"".join(packed), ">u4")
    keys, counts = np.unique(keys, return_counts=True)
    stops = np.cumsum(np.bincount((keys >> np.uint64(32)).astype(np.int64))).tolist()
    # Each element is a length prefix (4) followed by the value.
    elements = ((keys & np.uint64(0xFFFFFFFF)) | np.uint64(4 << 32)).astype(">u8").tobytes()
    frequencies = np.minimum(counts, 255).astype(np.uint8).tobytes()
    start = 0
    for header, length, stop in zip(headers, lengths.tolist(), stops, strict=True):
        terms = _ARRAY_HEADER.pack(1, 0, _INT4_OID, stop - start, 1) + elements[start * 8 : stop * 8]
        yield (*header, length, terms, frequencies[start:stop])
        start = stop


def unpack_terms(arrays: Iterable[bytes]) -> NDArray[np.int32]:
    """Decode and concatenate term arrays in `array_send` format."""
    elements = b"".join([array[_ARRAY_HEADER.size :] for array in arrays])
    return np.frombuffer(elements, ">i4")[1::2].astype(np.int32)
