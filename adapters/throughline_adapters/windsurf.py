"""Windsurf: reads the transcripts written for hooks, since its own history is encrypted."""

import difflib
import ntpath
import posixpath
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from typing import Any

from msgspec.json import Decoder

from throughline_adapters.calls import format_as_text, format_diff, tool_call, tool_result
from throughline_adapters.contract import (
    Bookmark,
    Conversation,
    Machine,
    Message,
    Record,
    Source,
    Unknown,
    Unreadable,
)
from throughline_adapters.documents import has_keys, read_header
from throughline_adapters.editors import uri_to_path
from throughline_adapters.files import find
from throughline_adapters.jsonl import Lines
from throughline_adapters.speech import user_messages

_STEP_DECODER = Decoder(dict[str, Any])
_FIRST_STEPS = re.compile(rb'[{,]\s*"type"\s*:\s*"(?:user_input|planner_response)"')
_WINDSURF_PATH = re.compile(r"[/\\]\.(?:windsurf|codeium)[/\\]")
_OUTPUT_FIELDS = ("output", "content", "result")
# `difflib` takes quadratic time in the line count.
_MAX_DIFF_LINES = 1000


class Windsurf:
    """Adapter for Windsurf hook transcripts."""

    tool = "windsurf"
    version = 1

    def roots(self, machine: Machine) -> list[Path]:
        return [machine.home / ".windsurf" / "transcripts"]

    def discover(self, machine: Machine) -> Iterator[Source | Unreadable]:
        transcripts = list(find(self.roots(machine)[0], ".jsonl", depth=0))
        yield from transcripts
        directory, captured = machine.home / ".codeium" / "windsurf", {source.path.stem for source in transcripts}
        if count := sum(path.stem not in captured for path in directory.glob("cascade/*.pb")):
            subject = "1 Windsurf conversation is" if count == 1 else f"{count} Windsurf conversations are"
            yield Unreadable(
                directory / "cascade",
                f"{subject} encrypted and cannot be read. "
                "To capture new ones, add any command under the hook post_cascade_response_with_transcript "
                f"in {directory / 'hooks.json'}",
                "encrypted",
            )

    def recognise(self, path: Path) -> Source | None:
        first_line = read_header(path).lstrip().partition(b"\n")[0]
        is_match = _FIRST_STEPS.search(first_line) and (
            has_keys(first_line, "user_response") or has_keys(first_line, "planner_response")
        )
        return Source(path) if is_match else None

    def read(self, source: Source, after: Bookmark | None) -> Iterator[Record]:
        with Lines(source.path, _STEP_DECODER, after) as lines:
            cwd = _infer_cwd(source.path)
            pending_header = [Conversation(native_id=source.path.stem, cwd=cwd, whole=not lines.resumed)]
            for step in lines:
                for record in [step] if isinstance(step, Unreadable) else _convert_step(str(lines.number), step, cwd):
                    if isinstance(record, Message):
                        yield from pending_header
                        pending_header = []
                    yield record
            yield lines.bookmark()


def _get_payload(step: dict[str, Any]) -> dict[str, Any]:
    payload = step.get(str(step.get("type")))
    return payload if isinstance(payload, dict) else {}


def _infer_cwd(path: Path) -> str | None:
    """Return the first command's directory, or else the common ancestor of all accessed paths."""
    directories = set()
    with Lines(path, _STEP_DECODER) as lines:
        for step in lines:
            if isinstance(step, Unreadable):
                continue
            payload = _get_payload(step)
            if step.get("type") == "run_command" and (cwd := uri_to_path(payload.get("cwd"))):
                return cwd
            if (file := uri_to_path(payload.get("path"))) and not _WINDSURF_PATH.search(file):
                directories.add(file if step["type"] == "list_directory" else ntpath.dirname(file))
    path_module = posixpath if all(directory.startswith("/") for directory in directories) else ntpath
    with suppress(ValueError):  # none at all, or on different drives
        common: str = path_module.commonpath(list(directories))
        return common if path_module.basename(common) else None
    return None


def _convert_step(key: str, step: dict[str, Any], cwd: str | None) -> Iterator[Record]:
    kind, payload, failed = step.get("type"), _get_payload(step), step.get("status") == "error"
    if kind == "user_input":
        yield from user_messages(key, format_as_text(payload.get("user_response")))
    elif kind == "planner_response":
        if text := format_as_text(payload.get("response")).strip():
            yield Message(key, "reply", text)
    elif not isinstance(kind, str) or kind not in step:
        yield Unknown(str(kind))
    else:
        arguments = {name: value for name, value in payload.items() if name not in _OUTPUT_FIELDS}
        if file := uri_to_path(payload.get("path")):
            arguments["path"] = file
        if kind == "code_action":
            text = _diff_contents(
                format_as_text(payload.get("original_content")), format_as_text(payload.get("new_content"))
            )
            files = (file,) if file else ()
            yield Message(key, "tool_call", text or format_as_text(file), None, False, kind, key, "edit", files)
        else:
            yield tool_call(key, kind, arguments, call_id=key, cwd=cwd)
        text = "\n".join(format_as_text(payload[name]) for name in _OUTPUT_FIELDS if payload.get(name))
        declined = payload.get("user_rejected") or "REJECT" in str(payload.get("acknowledgement_type"))
        exit_code = payload.get("exit_code")
        exit_code = exit_code if isinstance(exit_code, int) and not declined else None
        if text or failed or declined or exit_code is not None:
            failed = failed or bool(declined)
            yield tool_result(f"{key}:result", text, call_id=key, name=kind, exit_code=exit_code, failed=failed)


def _diff_contents(before: str, after: str) -> str:
    """Return the changed lines between the full file contents `before` and `after`."""
    old, new = before.splitlines(), after.splitlines()
    for _ in range(2):  # drop the lines that they share at the start, then at the end
        common_count = sum(1 for _ in takewhile(bool, map(str.__eq__, old, new, strict=False)))
        old, new = old[common_count:][::-1], new[common_count:][::-1]
    if max(len(old), len(new)) > _MAX_DIFF_LINES:
        return format_diff("\n".join(old), "\n".join(new))
    return "\n".join(line for line in list(difflib.unified_diff(old, new, n=0))[2:] if line[0] != "@")
