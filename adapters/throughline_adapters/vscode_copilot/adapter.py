"""GitHub Copilot Chat in VS Code: a session is a snapshot, or a log of edits to one."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct, field
from msgspec.json import Decoder

from throughline_adapters.contract import Bookmark, Conversation, Machine, Record, Source, Unknown, Unreadable
from throughline_adapters.decoding import InvalidJSONError
from throughline_adapters.documents import has_keys, load_document, read_header
from throughline_adapters.editors import list_user_directories, read_workspace_directory, uri_to_path
from throughline_adapters.files import find
from throughline_adapters.jsonl import Lines
from throughline_adapters.times import parse_timestamp
from throughline_adapters.vscode_copilot.requests import Request, convert_request

_REPLACE, _SET, _PUSH, _DELETE = range(4)
_GLOBAL_SESSION_DIRECTORIES = ("emptyWindowChatSessions", "transferredChatSessions")


class _Edit(Struct):
    kind: int
    path: list[str | int] = field(default_factory=list, name="k")
    value: Any = field(default=None, name="v")
    truncate_at: int | None = field(default=None, name="i")


class _Session(Struct, rename="camel"):
    requests: list[Any]
    session_id: str | None = None
    creation_date: Any = None
    custom_title: str | None = None
    computed_title: str | None = None
    working_directory: Any = None


_EDIT_DECODER = Decoder(_Edit)
_SESSION_DECODER = Decoder(_Session)


class VSCodeCopilot:
    """Adapter for GitHub Copilot Chat sessions in VS Code."""

    tool = "vscode-copilot"
    version = 2

    def roots(self, machine: Machine) -> list[Path]:
        return [
            root
            for user_directory in list_user_directories(machine, "Code", "Code - Insiders", "VSCodium")
            for root in (
                user_directory / "workspaceStorage",
                *(user_directory / "globalStorage" / name for name in _GLOBAL_SESSION_DIRECTORIES),
            )
        ]

    def discover(self, machine: Machine) -> Iterator[Source | Unreadable]:
        for root in self.roots(machine):
            for directory in (
                [root] if root.name in _GLOBAL_SESSION_DIRECTORIES else sorted(root.glob("*/chatSessions"))
            ):
                for source in find(directory, ".json", ".jsonl", depth=0):
                    if isinstance(source, Unreadable) or _prefer_log(source.path) == source.path:
                        yield source

    def recognise(self, path: Path) -> Source | None:
        header = read_header(path)
        signature_keys = ("responderUsername", "initialLocation", "creationDate")
        is_match = has_keys(header, "requests") and any(has_keys(header, key) for key in signature_keys)
        return Source(_prefer_log(path)) if is_match else None

    def read(self, source: Source, after: Bookmark | None) -> Iterator[Record]:
        path = source.path
        problems: list[Unreadable | Unknown] = []
        is_log = path.suffix == ".jsonl" or has_keys(read_header(path)[:40], "kind", "v")
        session = _replay_log(path, problems) if is_log else load_document(path, _SESSION_DECODER)
        requests = []
        for number, request in enumerate(session.requests, 1):
            try:
                requests.append(msgspec.convert(request, Request))
            except msgspec.ValidationError as error:
                problems.append(Unreadable(path, f"request {number}: unexpected shape: {error}"))
        yield from problems
        if requests:
            cwd = uri_to_path(session.working_directory) or read_workspace_directory(path.parent.parent)
            yield Conversation(
                native_id=session.session_id or requests[0].request_id or path.stem,
                cwd=cwd,
                title=session.custom_title or session.computed_title,
                started_at=parse_timestamp(session.creation_date),
            )
            for number, request in enumerate(requests):
                yield from convert_request(request.request_id or str(number), request, cwd)
        yield Bookmark(blank=not requests and not problems)


def _prefer_log(path: Path) -> Path:
    """Return the session's log if it exists: the editor leaves the obsolete snapshot beside it."""
    log = path.with_suffix(".jsonl")
    return log if path.suffix == ".json" and log.is_file() else path


def _replay_log(path: Path, problems: list[Unreadable | Unknown]) -> _Session:
    """Replay the log from its first line, since any edit may change an earlier request."""
    state: Any = None
    with Lines(path, _EDIT_DECODER) as lines:
        for edit in lines:
            if isinstance(edit, Unreadable):
                problems.append(edit)
            elif edit.kind == _REPLACE:
                state = edit.value
            elif edit.kind not in (_SET, _PUSH, _DELETE):
                problems.append(Unknown(f"edit/{edit.kind}"))
            else:
                try:
                    _apply_edit(edit, state)
                except LookupError, TypeError, ValueError, AttributeError:
                    problems.append(lines.build_problem("the edit's path does not exist"))
    try:
        return msgspec.convert(state, _Session)
    except msgspec.ValidationError as error:
        raise InvalidJSONError(f"the log does not start with a complete session: {error}") from None


def _apply_edit(edit: _Edit, state: Any) -> None:
    *parents, last_key = edit.path
    for step in parents:
        state = state[step]
    if edit.kind == _PUSH:
        items = (state.get(last_key) if isinstance(state, dict) else state[last_key]) or []
        if edit.truncate_at is not None:
            del items[edit.truncate_at :]
        items.extend(edit.value or ())
        state[last_key] = items
    else:
        state[last_key] = edit.value if edit.kind == _SET else None
