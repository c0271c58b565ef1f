"""Discovers sources, and detects which of them changed since they were read."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from throughline.config import History
from throughline.db.ids import compute_public_id
from throughline.db.retries import compute_backoff
from throughline.db.session import Session
from throughline.errors import InvalidInputError, NotFoundError
from throughline.ingest.report import SourceProblem
from throughline.privacy.sanitize import sanitize_unicode
from throughline_adapters import registry
from throughline_adapters.contract import Machine, Source, Unreadable
from throughline_adapters.documents import read_header, starts_with_array
from throughline_adapters.files import find
from throughline_adapters.problems import classify_error

_SKIPPED_DIRECTORIES = frozenset({".git", "node_modules", ".venv", "__pycache__", "site-packages"})
_PROFILE_VARIABLES = {
    "claude-code": "CLAUDE_CONFIG_DIR",
    "cline": "CLINE_DIR",
    "codex": "CODEX_HOME",
    "continue": "CONTINUE_GLOBAL_DIR",
    "copilot-cli": "COPILOT_HOME",
    "cursor": "CURSOR_CONFIG_DIR",
    "goose": "GOOSE_PATH_ROOT",
    "hermes": "HERMES_HOME",
    "opencode": "XDG_DATA_HOME",
    "qwen": "QWEN_HOME",
    "vibe": "VIBE_HOME",
}
_NO_EXTRA_DIRECTORIES = History()


@dataclass(frozen=True)
class DiscoveredSource:
    """A source with its tool, id and file metadata at the time of discovery."""

    tool: str
    source: Source
    id: str
    # Computed before the read, so that the next scan detects a concurrent change.
    stamp: str
    size: int
    modified_at: float


class _StoredSource(NamedTuple):
    id: str
    stamp: str | None
    adapter_version: int | None
    failures: int
    age_seconds: float


def discover_sources(
    paths: Sequence[Path] = (),
    tool: str | None = None,
    machine: Machine | None = None,
    history: History = _NO_EXTRA_DIRECTORIES,
) -> tuple[list[DiscoveredSource], list[SourceProblem]]:
    """Return the sources and problems at `paths`, or else in the tools' default directories and those of `history`."""
    if tool and tool not in registry.list_tools():
        raise InvalidInputError(
            f"{tool!r} is not a tool that Throughline reads. Use one of: {', '.join(sorted(registry.list_tools()))}."
        )
    for path in paths:
        if not os.path.lexists(path):
            raise NotFoundError(f"{path} does not exist.")
    problems: list[SourceProblem] = []
    tools = [name for name in ([tool] if tool else registry.list_tools()) if _try_load_adapter(name, problems)]
    if paths:
        candidates = [
            candidate
            for path in paths
            for candidate in _discover_at_path(Path(os.path.realpath(path)), tools, forced=bool(tool))
        ]
    else:
        machine = machine or Machine.current()
        candidates = list(_discover_on_machine(machine, tools))
        for name, directory in list_extra_directories(history, machine):
            if name in tools:
                candidates += _discover_in_extra_directory(name, directory)
            elif name not in registry.list_tools():
                reason = f"`[history] directories` names {name!r}, which is not one of the tools in docs/tools.md"
                problems.append(SourceProblem(str(directory), reason, "misconfigured"))
    sources_by_id: dict[str, DiscoveredSource] = {}
    for name, candidate in candidates:
        if isinstance(candidate, Unreadable):
            problems.append(
                SourceProblem(sanitize_unicode(str(candidate.path)), candidate.reason, candidate.code, name or None)
            )
        elif discovered := stat_source(name, candidate):
            sources_by_id[discovered.id] = discovered
    return list(sources_by_id.values()), list(dict.fromkeys(problems))


def list_extra_directories(history: History, machine: Machine) -> list[tuple[str, Path]]:
    """Return `(tool, directory)` for each directory that `history` configures, with `~` expanded."""
    return [
        (tool, machine.home / directory.removeprefix("~/"))
        for tool, directories in history.directories.items()
        for directory in directories
    ]


def stat_source(tool: str, source: Source) -> DiscoveredSource | None:
    """Return `source` with its id and file metadata, or None if its file no longer exists."""
    try:
        file_stat = source.path.stat()
    except FileNotFoundError:
        return None
    # The ctime and inode reveal an edit that preserved size and mtime.
    parts = [file_stat.st_size, file_stat.st_mtime_ns, file_stat.st_ctime_ns, file_stat.st_ino]
    for companion in source.companions:
        try:
            companion_stat = companion.stat()
        except OSError:
            continue
        if companion_stat.st_size:
            parts += [companion_stat.st_size, companion_stat.st_mtime_ns]
    source_id = compute_public_id(tool, str(source.path))
    return DiscoveredSource(tool, source, source_id, ":".join(map(str, parts)), file_stat.st_size, file_stat.st_mtime)


def filter_changed_sources(
    db: Session, sources: Sequence[DiscoveredSource], *, back_off: bool = False
) -> list[DiscoveredSource]:
    """Return each of `sources` that is new or modified, failed last time, or has a newer adapter version.

    With `back_off`, an unmodified source that failed is retried with exponential backoff.
    """
    stored_sources = db.fetch_rows(
        _StoredSource,
        t"""
        SELECT id, stamp, adapter_version, failures, date_part('epoch', now() - read_at) AS age_seconds
        FROM sources WHERE id = ANY (string_to_array({_join_ids(sources)}, ','))
        """,
    )
    up_to_date = {
        (stored.id, stored.stamp, stored.adapter_version)
        for stored in stored_sources
        if not stored.failures
        or (back_off and stored.age_seconds < compute_backoff(stored.failures, initial_seconds=2, max_seconds=3600))
    }
    return [
        source
        for source in sources
        if (source.id, source.stamp, registry.adapter(source.tool).version) not in up_to_date
    ]


def count_unread_bytes(db: Session, sources: Sequence[DiscoveredSource]) -> int:
    """Return the total size of the `sources` that were never read."""
    stored_ids = set(
        db.fetch_column("SELECT id FROM sources WHERE id = ANY (string_to_array(%s, ','))", [_join_ids(sources)])
    )
    return sum(source.size for source in sources if source.id not in stored_ids)


def _join_ids(sources: Sequence[DiscoveredSource]) -> str:
    return ",".join(source.id for source in sources)


def _try_load_adapter(tool: str, problems: list[SourceProblem]) -> bool:
    try:
        registry.adapter(tool)
    except Exception as error:  # a third party's broken package must not stop the other tools
        problems.append(SourceProblem(tool, f"its adapter cannot be loaded: {error!r}", "adapter_unavailable", tool))
        return False
    return True


def _discover_on_machine(machine: Machine, tools: list[str]) -> Iterator[tuple[str, Source | Unreadable]]:
    for tool in tools:
        try:
            for candidate in registry.adapter(tool).discover(machine):
                yield tool, candidate
        except Exception as error:
            error_path = getattr(error, "filename", None) or machine.home
            yield (
                tool,
                Unreadable(Path(error_path), f"looking for {tool}'s history failed: {error!r}", classify_error(error)),
            )


def _discover_in_extra_directory(tool: str, directory: Path) -> list[tuple[str, Source | Unreadable]]:
    if not os.path.isdir(directory):
        return [(tool, Unreadable(directory, "this directory of `[history] directories` is missing", "misconfigured"))]
    # Listing a known layout is much faster than opening every file to recognise it.
    profile_environ = {_PROFILE_VARIABLES[tool]: str(directory)} if tool in _PROFILE_VARIABLES else {}
    return list(_discover_on_machine(Machine(directory, profile_environ), [tool])) or _search_directory(
        directory, [tool]
    )


def _discover_at_path(path: Path, tools: list[str], *, forced: bool) -> Iterator[tuple[str, Source | Unreadable]]:
    if not path.is_dir():
        if not path.is_file():
            yield "", Unreadable(path, "not a regular file: a pipe, a device or a broken link", "not_regular_file")
        elif recognised := _recognise_file(path, tools):
            yield recognised
        elif not path.stat().st_size:
            yield "", Unreadable(path, "the file is empty")
        elif forced and tools:
            yield tools[0], Source(path)
        else:
            yield "", Unreadable(path, _explain_unrecognised(path), "unknown_format")
    else:
        problem = Unreadable(path, "the directory holds no history that any adapter recognises")
        yield from _search_directory(path, tools) or [("", problem)]


def _explain_unrecognised(path: Path) -> str:
    form = "it is a JSON array, and " if starts_with_array(read_header(path)) else ""
    return (
        f"not a history that any adapter recognises: {form}the plain format expects one JSON object per line."
        " Add `--tool plain` to see the error in each line"
    )


def _search_directory(path: Path, tools: list[str]) -> list[tuple[str, Source | Unreadable]]:
    # `path` may be a copy of a home directory, where each adapter's `discover` selects its own files.
    candidates = list(_discover_on_machine(Machine(path), tools))
    tool_roots = {root for tool, _ in candidates for root in registry.adapter(tool).roots(Machine(path))}
    for file in find(path, "", skip=_SKIPPED_DIRECTORIES):
        if isinstance(file, Unreadable):
            candidates.append(("", file))
        elif tool_roots.isdisjoint(file.path.parents) and (recognised := _recognise_file(file.path, tools)):
            candidates.append(recognised)
    return candidates


def _recognise_file(path: Path, tools: list[str]) -> tuple[str, Source | Unreadable] | None:
    failure = None
    for tool in tools:
        try:
            if source := registry.adapter(tool).recognise(path):
                return tool, source
        except Exception as error:  # one damaged file, or one faulty adapter, must not stop the rest
            failure = tool, Unreadable(path, f"the file seems damaged: {type(error).__name__} while it was looked at")
    return failure
