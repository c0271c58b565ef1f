"""Aider: a Markdown log inside each repository, with a section for every launch."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from itertools import pairwise
from pathlib import Path
from typing import BinaryIO

import xxhash

from throughline_adapters.calls import format_diff, to_absolute_path, tool_call
from throughline_adapters.content_keys import compute_fingerprint
from throughline_adapters.contract import (
    Bookmark,
    Conversation,
    Machine,
    Message,
    Record,
    Source,
    Unreadable,
    Usage,
)
from throughline_adapters.documents import MAX_DOCUMENT_BYTES, read_header
from throughline_adapters.files import open_utf8
from throughline_adapters.speech import user_messages
from throughline_adapters.sqlite import read_changed_chats

_READ_BLOCK_BYTES = 1 << 20
_HEADER_PREFIX = re.compile(rb"# aider chat started at ")
_HEADER = re.compile(rb"(?:\xef\xbb\xbf)?\s*# aider chat started at (\d{4}-\d\d-\d\d \d\d:\d\d:\d\d)\s*?\n")
_MARKED_LINES = re.compile(r"\n(?:(?:####(?: .*)?\n)+|(?:>(?: .*)?\n)+)")
_MODEL = re.compile(r"\n> (?:Main model|Models?): (\S+)")
_THINKING = re.compile(r"<(thinking-content-\w+)>")
_EDIT = re.compile(r"<<<<<{1,5} SEARCH\n(.*?)^={5,9}\n(.*?)^>{5,9} REPLACE$", re.M | re.S)
_TOKEN_COUNT = re.compile(r"\b([\d,]{1,15}(?:\.\d+)?)(k?) (sent|cache hit|cache write|received)")
_COMMAND = re.compile(r"/([a-z-]+)(?:\s+|\Z)|!\s*")
_CHAT_COMMANDS = ("ask", "code", "architect", "context", "help")


class Aider:
    """Adapter for aider's `.aider.chat.history.md`."""

    tool = "aider"
    version = 2

    def roots(self, machine: Machine) -> list[Path]:
        return []

    def discover(self, machine: Machine) -> Iterator[Source | Unreadable]:
        """Yield the configured history file. Aider has no repository index, so other logs need an explicit path."""
        path = machine.folder("AIDER_CHAT_HISTORY_FILE", machine.home / ".aider.chat.history.md")
        if path.is_absolute() and path.is_file():
            yield Source(path)

    def recognise(self, path: Path) -> Source | None:
        return Source(path) if _HEADER.match(read_header(path)) else None

    def read(self, source: Source, after: Bookmark | None) -> Iterator[Record]:
        with open_utf8(source.path) as file:
            sections, cwd = _index_sections(file), str(source.path.absolute().parent)

            def read_section(name: str) -> Iterator[Record]:
                start, end, _ = sections[name]
                if end - start > MAX_DOCUMENT_BYTES:
                    yield Unreadable(
                        source.path, f"the chat of {name} is over {MAX_DOCUMENT_BYTES >> 20} MB", "too_large"
                    )
                    return
                file.seek(start)
                text = file.read(end - start).decode(errors="replace")
                yield from _parse_section(name, text.replace("\r\n", "\n") if "\r" in text else text, cwd)

            if not sections and file.tell() > 1:
                yield Unreadable(source.path, "no chat header found: the file is not an aider history")
            yield from read_changed_chats(sections, after, read_section)


def _index_sections(file: BinaryIO) -> dict[str, tuple[int, int, int]]:
    """Map each section name to `(start, end, hash)`, ignoring an incomplete last line."""
    starts: dict[str, int] = {}
    digests = [xxhash.xxh3_64()]
    offset = 0
    while block := file.read(_READ_BLOCK_BYTES) + file.readline():
        lines, consumed = block[: block.rfind(b"\n") + 1], 0
        for prefix_match in _HEADER_PREFIX.finditer(lines):
            start = lines.rfind(b"\n", 0, prefix_match.start()) + 1
            if header := _HEADER.match(lines, start, lines.index(b"\n", start) + 1):
                digests[-1].update(lines[consumed:start])
                digests.append(xxhash.xxh3_64())
                name, consumed = header[1].decode(), start
                starts[f"{name} ({len(starts) + 1})" if name in starts else name] = offset + start
        digests[-1].update(lines[consumed:])
        offset += len(lines)
    spans = zip(starts, pairwise([*starts.values(), offset]), digests[1:], strict=True)
    return {name: (start, end, digest.intdigest()) for name, (start, end), digest in spans}


def _split_passages(text: str) -> Iterator[tuple[str, str]]:
    """Yield `(role, text)` pairs, where `role` is "input", "output" or "reply".

    Headings and quotes in a reply resemble the markers. Aider ends its own lines with two spaces (unless an
    editor trimmed them) and writes two empty lines between a reply and the next input.
    """
    line_ending = "  \n" if "  \n" in text else "\n"
    consumed = position = text.find("\n") + 1
    is_banner = True
    while run := _MARKED_LINES.search(text, position - 1):
        start, end = run.start() + 1, run.end()
        is_input, position = text[start] == "#", end
        # A reply follows an empty line, so a marker that directly follows aider's own lines is aider's too.
        is_own_output = not is_input and (is_banner or start == consumed)
        is_continued = is_own_output or (text[end : end + 1] not in ("\n", "", ">") and start - consumed < 2)
        if is_continued and not text.endswith(line_ending, 0, end):
            # Only the first line of multi-line output has a marker.
            end = position = (
                text.find(line_ending, end) + len(line_ending) if text.find(line_ending, end) > 0 else len(text)
            )
        gap = "\n\n\n" if is_input else "\n\n"
        is_inside_reply = not is_banner and start - consumed > 2 and not text.endswith(gap, 0, start)
        if is_inside_reply or not text.endswith(line_ending, 0, end):
            continue
        is_banner = is_banner and not is_input
        if reply := text[consumed:start].strip():
            yield "reply", reply
        marker = "####" if is_input else ">"
        lines = text[start + len(marker) : end].replace("  \n", "\n").replace(f"\n{marker}\n", f"\n{marker} \n")
        yield "input" if is_input else "output", lines.replace(f"\n{marker} ", "\n").strip()
        consumed = end
    if reply := text[consumed:].strip():
        yield "reply", reply


def _parse_section(name: str, text: str, cwd: str) -> Iterator[Record]:
    model = banner[1] if (banner := _MODEL.search(text)) else None
    first_prompt_hash = reply = last_question = ""
    for index, (role, passage) in enumerate(_split_passages(text)):
        if not first_prompt_hash:
            # What precedes the first input is a banner, which echoes the command line and any key in it.
            if role != "input" or passage in ("", "<blank>"):
                continue
            # Sections started in the same second share a name. Hash only the basename, so that moving the repository
            # does not change conversation ids.
            first_prompt_hash = compute_fingerprint(os.path.basename(cwd) + "\n" + passage.partition("\n")[0])
            yield Conversation(native_id=name, within=first_prompt_hash, cwd=cwd, started_at=_parse_local_time(name))
        key = str(index)
        if role == "reply":
            thinking, reply = _split_thinking(passage)
            if thinking:
                yield Message(f"{key}:thinking", "thinking", thinking)
            if reply:
                yield Message(key, "reply", reply)
            last_question = ""
        elif role == "output":
            yield from _parse_output(key, passage, reply, model, cwd)
        # Aider logs a question again after /ask, and the architect's reply as the editor's input.
        elif passage not in (last_question, "<blank>") and not _equal_ignoring_whitespace(passage, reply):
            command = _COMMAND.match(passage)
            argument = passage[command.end() :] if command else ""
            last_question = argument if command and command[1] in _CHAT_COMMANDS else ""
            if command and argument and command[1] in (None, "run", "test"):
                yield tool_call(key, "shell", {"command": argument}, call_id=key)
            else:
                yield from user_messages(key, last_question or passage, human=bool(last_question) or not command)


def _split_thinking(passage: str) -> tuple[str, str]:
    thinking_parts, reply_parts, consumed = [], [], 0
    while (open_tag := _THINKING.search(passage, consumed)) and (
        end := passage.find(f"</{open_tag[1]}>", open_tag.end())
    ) > 0:
        reply_parts.append(passage[consumed : open_tag.start()])
        thinking_parts.append(passage[open_tag.end() : end].strip())
        consumed = end + len(open_tag[0]) + 1
    return "\n\n".join(thinking_parts).strip(), "".join([*reply_parts, passage[consumed:]]).strip()


def _equal_ignoring_whitespace(left: str, right: str) -> bool:
    return left[:1] == right[:1] and left.split() == right.split()


def _parse_local_time(name: str) -> float | None:
    with suppress(ValueError, OverflowError):
        return datetime.fromisoformat(name[:19]).timestamp()
    return None


def _parse_output(key: str, passage: str, reply: str, model: str | None, cwd: str) -> Iterator[Record]:
    notices = []
    for index, line in enumerate(passage.split("\n")):
        if line.startswith("Tokens: "):
            counts = {
                name: round(float(digits.replace(",", "") or 0) * (1000 if thousands else 1))
                for digits, thousands, name in _TOKEN_COUNT.findall(line)
            }
            cached, cache_writes = counts.get("cache hit", 0), counts.get("cache write", 0)
            uncached = max(0, counts.get("sent", 0) - cached - cache_writes)
            yield Usage(f"{key}:{index}", model, None, uncached, cached, cache_writes, counts.get("received", 0))
        elif (file := line.removeprefix("Applied edit to ")) != line:
            call_id = f"{key}:{index}"
            changes, files = _extract_file_diff(reply, file) or line, (to_absolute_path(file, cwd),)
            yield Message(call_id, "tool_call", changes, tool_name="edit", call_id=call_id, action="edit", files=files)
        else:
            notices.append(line)
    yield from user_messages(key, "\n".join(notices), human=False)


def _extract_file_diff(reply: str, file: str) -> str:
    """Return the diff for `file`. A SEARCH/REPLACE block follows its file name or a block for the same file."""
    changes, current_file, consumed = [], "", 0
    for block in _EDIT.finditer(reply):
        preceding_lines = [line for line in reply[consumed : block.start()].split("\n") if line and line[:3] != "```"]
        current_file, consumed = preceding_lines[-1] if preceding_lines else current_file, block.end()
        if file in current_file:
            changes.append(format_diff(block[1], block[2]))
    return "\n".join(changes)
