"""Runs the service's background threads and exposes them to request handlers."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from throughline.daemon.briefs import build_cached_brief, run_brief_loop
from throughline.daemon.push import run_push_loop
from throughline.daemon.scheduler import Scheduler
from throughline.daemon.watcher import Watcher
from throughline.db.workspace import Workspace
from throughline.paths import is_demo
from throughline.projects.checkout import denied_directories
from throughline_adapters.contract import Machine

_FLUSH_TIMEOUT_SECONDS = 1.5


class Supervisor:
    """Owns the watcher, scheduler, push and brief threads."""

    def __init__(self, workspace: Workspace) -> None:
        self._push = partial(run_push_loop, workspace)
        self._workspace = workspace
        self._scheduler = Scheduler(workspace)
        self._watcher = Watcher(workspace, Machine.current(), self._scheduler.notify_ingested)
        self._is_watching = not is_demo(workspace.home)

    @contextmanager
    def run_in_background(self) -> Iterator[None]:
        """Run the background threads for the duration of the `with` block."""
        stop_event = threading.Event()
        watcher_loops = (self._watcher.event_listener.run, self._watcher.run) if self._is_watching else ()
        brief_loop = partial(run_brief_loop, self._workspace, lambda: self.is_up_to_date and self._scheduler.is_idle)
        for loop in (*watcher_loops, self._scheduler.run, self._push, brief_loop):
            threading.Thread(target=loop, args=[stop_event], daemon=True).start()
        try:
            yield
        finally:
            stop_event.set()
            self._watcher.subprocess.stop()
            self._scheduler.subprocess.stop()

    @property
    def is_up_to_date(self) -> bool:
        """Whether the initial scan is complete and no ingest backlog remains."""
        return self._watcher.is_up_to_date

    @property
    def notice(self) -> str | None:
        """A warning if a repository is unreadable or file events are unavailable, else None."""
        if denied_directory := min(denied_directories.copy(), default=None):
            return (
                f"macOS denies the service access to {denied_directory}, so its repository is not recognized. Allow"
                f" {os.path.realpath(sys.executable)} under System Settings > Privacy & Security > Files & Folders."
            )
        watch_error = self._watcher.event_listener.watch_error
        advice = "so new turns are found by polling, more slowly. On Linux, raise fs.inotify.max_user_watches."
        return watch_error and f"The system will not report changed files ({watch_error}), {advice}"

    def queue_path(self, path: str) -> None:
        """Queue `path` for ingestion. A hook may report a transcript outside its tool's roots."""
        if self._is_watching:
            self._watcher.queue_paths([path])

    def flush_recent_turns(self) -> None:
        """Extract the latest turns now, so that the brief after a switch of tools includes them."""
        self._scheduler.extract_now(_FLUSH_TIMEOUT_SECONDS)

    def build_brief(self, request: dict[str, Any]) -> dict[str, Any]:
        """Handle a start hook's {tool, cwd, flush} request for a brief that is not cached."""
        if request["flush"]:
            self.flush_recent_turns()
        return build_cached_brief(self._workspace, request["tool"], request["cwd"])
