"""Ingests sources as they change."""

import logging
import os
import queue
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from itertools import chain

from throughline.daemon.file_events import FileEventListener
from throughline.daemon.instance import ServiceInstance
from throughline.daemon.sources import SourceIndex
from throughline.daemon.subprocesses import JobSubprocess
from throughline.db.workspace import Workspace
from throughline.errors import InvalidInputError
from throughline.ingest.batches import INGEST_CALLER
from throughline.ingest.discovery import DiscoveredSource, filter_changed_sources
from throughline.ingest.service import ingest_sources
from throughline.memory.extraction.service import extract_requests
from throughline.privacy.logs import describe_error
from throughline_adapters.contract import Machine

# Larger changes are ingested by a subprocess, so that new turns are not queued behind them.
_MAX_INLINE_BYTES, _MAX_INLINE_SOURCE_COUNT = 8 << 20, 100
# A rescan finds changes that produced no event. Values are (minimum interval in seconds, maximum CPU fraction).
_RESCAN_LIMITS, _POLLING_RESCAN_LIMITS = (60, 0.001), (1, 0.005)
_RETRY_SECONDS = 5
_log = logging.getLogger(__name__)


class Watcher:
    """Ingests small changes in-process and starts a subprocess for a backlog."""

    def __init__(self, workspace: Workspace, machine: Machine, on_ingest: Callable[[bool], None]) -> None:
        """`on_ingest` is called after each ingest, with whether a memory was created."""
        self._workspace, self._on_ingest = workspace, on_ingest
        self._instance = ServiceInstance(workspace.home)
        self._sources = SourceIndex(machine)
        # FSEvents reports no write to a file that stays open, such as a Codex rollout or a SQLite database.
        self._polls_recent_sources = machine.platform == "darwin"
        self._paths: queue.SimpleQueue[list[str]] = queue.SimpleQueue()
        self._next_rescan_at = 0.0
        self._has_scanned = self._has_backlog = False
        self.subprocess = JobSubprocess("ingest", workspace)
        self.event_listener = FileEventListener(
            lambda: chain(*self._sources.roots.values()), self.queue_paths, self.request_rescan
        )

    @property
    def is_up_to_date(self) -> bool:
        return self._has_scanned and not (self._has_backlog or self.subprocess.is_running)

    def queue_paths(self, paths: Iterable[str]) -> None:
        """Queue the absolute paths in `paths` to be checked for changes."""
        self._paths.put([path for path in paths if os.path.isabs(path)])

    def request_rescan(self) -> None:
        """Schedule a full rescan for the next iteration."""
        self._next_rescan_at = 0
        self._paths.put([])

    def run(self, stop_event: threading.Event) -> None:
        """Ingest changes until `stop_event` is set."""
        while not stop_event.is_set():
            paths = self._drain_paths(0.1 if self._sources.has_unknown_paths else 0.5)
            if self._instance.is_paused:
                self.subprocess.stop()
                self._next_rescan_at, self._has_scanned = 0, False
                continue
            try:
                self._run_iteration(paths)
            except Exception as error:
                _log.warning("Reading histories failed, and will be tried again: %s", describe_error(error))
                self._next_rescan_at = 0
                stop_event.wait(_RETRY_SECONDS)

    def _drain_paths(self, timeout_seconds: float) -> set[str]:
        paths: set[str] = set()
        with suppress(queue.Empty):
            paths.update(self._paths.get(timeout=timeout_seconds))
            while True:
                paths.update(self._paths.get_nowait())
        return paths

    def _run_iteration(self, paths: set[str]) -> None:
        with suppress(InvalidInputError):  # while config.toml is invalid, the last valid directories apply
            if (history := self._workspace.settings.history) != self._sources.history:
                self._sources.history, self._next_rescan_at = history, 0
        if self._polls_recent_sources:
            paths |= self._sources.list_recent_paths()
        self._ingest_changes(self._sources.find_changes(paths))
        if time.monotonic() >= self._next_rescan_at:
            self._rescan_sources()
        if self.subprocess.has_finished():
            self._next_rescan_at = min(self._next_rescan_at, time.monotonic() + _RETRY_SECONDS)
            self._notify_ingested()
        if self._has_backlog and not self.subprocess.is_running:
            self._has_backlog = False
            self.subprocess.start()

    def _rescan_sources(self) -> None:
        self._next_rescan_at = float("inf")
        started = time.thread_time()
        discovered = self._sources.rescan_all()
        with self._workspace.transaction(INGEST_CALLER) as db:
            pending = filter_changed_sources(db, discovered, back_off=True)
        min_interval, cpu_fraction = _POLLING_RESCAN_LIMITS if self.event_listener.watch_error else _RESCAN_LIMITS
        # Another rescan may have been requested during this one.
        self._next_rescan_at = min(
            self._next_rescan_at, time.monotonic() + max(min_interval, (time.thread_time() - started) / cpu_fraction)
        )
        # A running subprocess is ingesting most of these, and ingesting them here would block on its locks.
        if not self.subprocess.is_running:
            self._ingest_changes([(source, source.size) for source in pending])
        self._has_scanned = True

    def _ingest_changes(self, changes: Sequence[tuple[DiscoveredSource, int]]) -> None:
        """Ingest `changes` newest first, up to the inline limits. The remainder is a backlog."""
        inline_sources: list[DiscoveredSource] = []
        remaining_bytes = _MAX_INLINE_BYTES
        for candidate, added_bytes in sorted(changes, key=lambda change: -change[0].modified_at):
            if added_bytes <= remaining_bytes and len(inline_sources) < _MAX_INLINE_SOURCE_COUNT:
                inline_sources.append(candidate)
                remaining_bytes -= added_bytes
        self._has_backlog |= len(inline_sources) < len(changes)
        # Given several large files, ingest starts a process for each, however few bytes were added.
        groups = (
            [inline_sources]
            if sum(source.size for source in inline_sources) <= _MAX_INLINE_BYTES
            else [[source] for source in inline_sources]
        )
        reports = [ingest_sources(self._workspace, group, back_off=True) for group in groups if group]
        if any(report.messages_added or report.messages_changed for report in reports):
            self._notify_ingested()

    def _notify_ingested(self) -> None:
        self._on_ingest(extract_requests(self._workspace) > 0)
