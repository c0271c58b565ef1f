"""An in-memory index of sources, so that a file change costs one `stat` instead of a full scan."""

import os
import time
from collections import UserDict, defaultdict, deque
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from throughline.config import History
from throughline.ingest.discovery import DiscoveredSource, discover_sources, list_extra_directories, stat_source
from throughline_adapters import registry
from throughline_adapters.contract import Machine

# Maximum fraction of time spent on discovery for a tool that keeps writing non-transcript files.
_MAX_DISCOVERY_TIME_FRACTION = 0.1
_MAX_IGNORED_PATH_COUNT = 10_000
_RECENT_SOURCES_PER_TOOL = 16


def get_roots_by_tool(machine: Machine) -> dict[str, list[Path]]:
    """Return each tool's transcript directories on `machine`."""
    roots = {}
    for tool in registry.list_tools():
        try:
            roots[tool] = registry.adapter(tool).roots(machine)
        except Exception:  # `ingest` and `doctor` report broken adapters
            continue
    return roots


def get_tool_variables(machine: Machine) -> dict[str, str]:
    """Return the environment variables that adapters read to locate transcripts."""
    environment = _RecordingEnvironment(machine.environ)
    recording_machine = Machine(machine.home, environment, machine.platform)
    for tool, roots in get_roots_by_tool(recording_machine).items():
        if not roots:
            next(registry.adapter(tool).discover(recording_machine), None)
    return environment.accessed


class _RecordingEnvironment(UserDict[str, str]):
    def __init__(self, environ: Mapping[str, str]) -> None:
        super().__init__(environ)
        self.accessed: dict[str, str] = {}

    def __getitem__(self, name: str) -> str:
        self.accessed[name] = self.data[name]
        return self.data[name]


class SourceIndex:
    """Maps file paths to discovered sources and their last seen stamps."""

    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        # It takes effect at the next `rescan_all`.
        self.history = History()
        self.roots = get_roots_by_tool(machine)
        self._source_by_id: dict[str, DiscoveredSource] = {}
        self._id_by_path: dict[str, str] = {}
        self._ignored: set[str] = set()
        self._unknown_paths: dict[str, set[str]] = {}
        self._next_discovery_at: dict[str, float] = {}
        self._recent_paths: dict[str, deque[str]] = defaultdict(lambda: deque(maxlen=_RECENT_SOURCES_PER_TOOL))

    @property
    def has_unknown_paths(self) -> bool:
        return bool(self._unknown_paths)

    def rescan_all(self) -> list[DiscoveredSource]:
        """Rediscover and return all sources, rebuilding the index."""
        roots = get_roots_by_tool(self._machine)
        for tool, directory in list_extra_directories(self.history, self._machine):
            if tool in roots:
                roots[tool] = [*roots[tool], directory]
        self.roots = roots
        discovered = discover_sources(machine=self._machine, history=self.history)[0]
        self._source_by_id, self._id_by_path, self._ignored, self._unknown_paths = {}, {}, set(), {}
        for source in sorted(discovered, key=lambda source: source.modified_at):
            self._index_source(source)
        return discovered

    def list_recent_paths(self) -> set[str]:
        """Return the paths of each tool's most recently modified sources that still exist."""
        return {path for paths in self._recent_paths.values() for path in paths if os.path.exists(path)}

    def find_changes(self, paths: Iterable[str]) -> list[tuple[DiscoveredSource, int]]:
        """Return (source, bytes added) for each source that changed at `paths`."""
        candidates: list[DiscoveredSource] = []
        for path in paths:
            indexed = self._source_by_id.get(self._id_by_path.get(path, ""))
            if indexed and (current := stat_source(indexed.tool, indexed.source)):
                candidates.append(current)
            elif path not in self._ignored:
                candidates += self._handle_unknown_path(path)
        for tool in [tool for tool in self._unknown_paths if time.monotonic() >= self._next_discovery_at.get(tool, 0)]:
            candidates += self._rediscover_tool(tool)
        changes = []
        for source in candidates:
            previous = self._source_by_id.get(source.id)
            if not previous or previous.stamp != source.stamp:
                changes.append((source, max(0, source.size - (previous.size if previous else 0))))
                self._index_source(source)
        return changes

    def _handle_unknown_path(self, path: str) -> list[DiscoveredSource]:
        """Queue a `path` under a tool's root for discovery. Scan any other path (from a hook) directly."""
        tools = [tool for tool, roots in self.roots.items() if any(map(Path(path).is_relative_to, roots))]
        for tool in tools:
            self._unknown_paths.setdefault(tool, set()).add(path)
        return discover_sources([Path(path)])[0] if not tools and os.path.isfile(path) else []

    def _rediscover_tool(self, tool: str) -> list[DiscoveredSource]:
        paths = self._unknown_paths.pop(tool)
        files = {path for path in paths if os.path.isfile(path)}
        started = time.thread_time()
        discovered = discover_sources(tool=tool, machine=self._machine, history=self.history)[0]
        self._next_discovery_at[tool] = time.monotonic() + (time.thread_time() - started) / _MAX_DISCOVERY_TIME_FRACTION
        if len(self._ignored) < _MAX_IGNORED_PATH_COUNT:
            self._ignored |= files - {str(source.source.path) for source in discovered}
        return discovered

    def _index_source(self, discovered: DiscoveredSource) -> None:
        self._source_by_id[discovered.id] = discovered
        for path in (discovered.source.path, *discovered.source.companions):
            self._id_by_path[str(path)] = discovered.id
        recent_paths = self._recent_paths[discovered.tool]
        with suppress(ValueError):
            recent_paths.remove(str(discovered.source.path))
        recent_paths.append(str(discovered.source.path))
