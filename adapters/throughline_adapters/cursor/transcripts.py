"""Cursor's agent transcripts, in `projects/<slug>/agent-transcripts`. They have no ids or times."""

import os
import re
from collections.abc import Iterator
from itertools import chain
from pathlib import Path, PurePosixPath, PureWindowsPath

from msgspec import Struct
from msgspec.json import Decoder

from throughline_adapters.blocks import Block, Content, convert_blocks
from throughline_adapters.calls import to_absolute_path, tool_call, tool_result
from throughline_adapters.contract import Bookmark, Conversation, Message, Record, Source, Unknown, Unreadable
from throughline_adapters.cursor.cli import split_user_text
from throughline_adapters.decoding import DocumentTooLargeError
from throughline_adapters.documents import MAX_DOCUMENT_BYTES, has_keys, read_header
from throughline_adapters.editors import read_workspace_directory
from throughline_adapters.jsonl import Lines

TRANSCRIPT_DIRECTORY = "agent-transcripts"
_CONTROL_TYPES = ("turn_ended", "error")
_REDACTED_LINE = re.compile(r"^\[REDACTED\]\s*$", re.M)
_MARKER = re.compile(r"^(user:$|assistant:$|\[Thinking\]|\[Tool call\]|\[Tool result\])", re.M)
_ARGUMENT = re.compile(r"^  (\w+): ", re.M)


class _Body(Struct):
    content: Content = None


class _Line(Struct):
    role: str | None = None
    type: str | None = None
    message: _Body | str | None = None


_LINE_DECODER = Decoder(_Line)


def recognise_transcript(path: Path) -> Source | None:
    """Return a source if `path` is a Cursor transcript in JSONL or plain text."""
    header = read_header(path).removeprefix(b"\xef\xbb\xbf").lstrip()
    first_line = header.partition(b"\n")[0]
    if first_line.strip() == b"user:":
        is_match = TRANSCRIPT_DIRECTORY in path.parts or b"<user_query>" in header
    else:
        is_match = has_keys(first_line, "role", "message") and (
            TRANSCRIPT_DIRECTORY in path.parts or b"<user_query>" in first_line
        )
        is_match = is_match and not has_keys(first_line, "uuid")
    return Source(path) if is_match else None


def read_transcript(path: Path, user_directories: list[Path]) -> Iterator[Record]:
    """Yield the transcript's records. The editor's `user_directories` help to resolve its project."""
    parent = path.parent.parent.name if path.parent.name == "subagents" else None
    read_records = _read_plain_text if read_header(path).lstrip().startswith(b"user:") else _read_jsonl
    touched_files = (file for item in read_records(path, True) if isinstance(item, Message) for file in item.files)
    cwd = _find_project_directory(path, touched_files, user_directories)
    pending_header = [
        Conversation(native_id=path.stem, cwd=cwd, parent=parent, relation="subagent" if parent else None)
    ]
    for record in read_records(path, not parent):
        if isinstance(record, Message):
            yield from pending_header
            pending_header = []
            record.files = tuple(to_absolute_path(file, cwd) for file in record.files)
        yield record
    yield Bookmark()


def _read_jsonl(path: Path, human: bool) -> Iterator[Record]:
    with Lines(path, _LINE_DECODER) as lines:
        for line in lines:
            if isinstance(line, Unreadable):
                yield line
            elif line.role in ("user", "assistant") and isinstance(line.message, _Body):
                yield from _convert_turn(str(lines.number), line.role, line.message.content, human)
            elif line.type not in _CONTROL_TYPES:
                yield Unknown(line.type or f"role/{line.role}")


def _convert_turn(turn_key: str, role: str, content: Content, human: bool) -> Iterator[Record]:
    for index, item in enumerate(content if isinstance(content, list) else [content or ""]):
        key, block = f"{turn_key}:{index}", Block("text", item) if isinstance(item, str) else item
        if block.type == "text" and role == "user":
            yield from split_user_text(key, block.text or "", human=human)
        else:
            block.text, block.id = _REDACTED_LINE.sub("", block.text or ""), block.id or key
            yield from convert_blocks(key, role, block)


def _read_plain_text(path: Path, human: bool) -> Iterator[Record]:
    if path.stat().st_size > MAX_DOCUMENT_BYTES:
        raise DocumentTooLargeError(
            f"larger than the limit of {MAX_DOCUMENT_BYTES >> 20} MB for a plain-text transcript"
        )
    _, *segments = _MARKER.split(path.read_text("utf-8-sig", "replace"))
    call_id = None
    for index, (marker, body) in enumerate(zip(segments[::2], segments[1::2], strict=True)):
        key = str(index)
        name, _, rest = body.lstrip(" ").partition("\n")
        if marker == "user:":
            yield from split_user_text(key, body, human=human)
        elif marker == "[Tool call]":
            _, *fields = _ARGUMENT.split(rest)
            call_id, arguments = key, dict(zip(fields[::2], map(str.strip, fields[1::2]), strict=True))
            yield tool_call(key, name.strip(), arguments, call_id=call_id)
        elif marker == "[Tool result]":
            yield tool_result(key, rest.strip(), call_id=call_id, name=name.strip())
        elif text := _REDACTED_LINE.sub("", body).strip():
            yield Message(key, "thinking" if marker == "[Thinking]" else "reply", text)


def _slugify_path(path: object) -> str:
    return re.sub(r"[^a-z0-9]+", "-", str(path).lower()).strip("-")


def _find_project_directory(path: Path, touched_files: Iterator[str], user_directories: list[Path]) -> str | None:
    """Return a known directory whose slug matches the transcript's, since a slug is not reversible."""
    slug = next((directory.parent.name for directory in path.parents if directory.name == TRANSCRIPT_DIRECTORY), "")
    if not (expected_slug := _slugify_path(slug)):
        return None
    ancestors = (
        str(directory)
        for file in touched_files
        for directory in (PurePosixPath(file) if file.startswith("/") else PureWindowsPath(file)).parents
    )
    windows = (
        read_workspace_directory(window)
        for user_directory in user_directories
        for window in user_directory.glob("workspaceStorage/*")
    )
    candidates = chain(ancestors, _find_directories_for_slug("", slug.split("-")), windows)
    return next(
        (directory for directory in candidates if directory and _slugify_path(directory) == expected_slug), None
    )


def _find_directories_for_slug(directory: str, words: list[str]) -> Iterator[str]:
    if not words:
        yield directory
    for count in range(1, len(words) + 1):
        if os.path.isdir(subdirectory := f"{directory}/{'-'.join(words[:count])}") and all(words):
            yield from _find_directories_for_slug(subdirectory, words[count:])
