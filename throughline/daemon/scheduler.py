"""Schedules pending jobs."""

import logging
import threading
import time
from collections import deque

from throughline.daemon.instance import ServiceInstance
from throughline.daemon.subprocesses import JobSubprocess
from throughline.db.workspace import Workspace
from throughline.jobs.runner import JobRunner
from throughline.privacy.logs import describe_error

_SLICE_SECONDS = 1
# Polling interval for work created by commands or other machines, which send no notification.
_POLL_SECONDS = 30
# Delay that batches the turns of an active conversation for embedding.
_DEBOUNCE_SECONDS = 2
_log = logging.getLogger(__name__)


class Scheduler:
    """Runs each pending job in-process for `_SLICE_SECONDS`, and starts a subprocess if work remains."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._instance = ServiceInstance(workspace.home)
        self._runner = JobRunner(workspace)
        self._wake_event = threading.Event()
        self._has_new_memory = False
        # Each event is set when extraction and reflection have run on the messages ingested so far.
        self._flush_requests: deque[threading.Event] = deque()
        self._next_round_at = 0.0
        # Monotonic times, in whole seconds, at which the quiet periods of recently updated conversations end.
        self._quiet_deadlines: set[int] = set()
        self.subprocess = JobSubprocess("work", workspace)

    @property
    def is_idle(self) -> bool:
        """Whether no backlog is being processed and no recent turn awaits extraction."""
        return not self._quiet_deadlines and not self.subprocess.is_running

    def notify_ingested(self, has_new_memory: bool) -> None:
        """Schedule jobs for newly ingested messages; with `has_new_memory`, run reflection immediately."""
        self._next_round_at = min(self._next_round_at, time.monotonic() + _DEBOUNCE_SECONDS)
        self._quiet_deadlines.add(int(time.monotonic() + self._workspace.settings.service.quiet_seconds) + 1)
        if has_new_memory:
            self._has_new_memory = True
            self._wake_event.set()

    def extract_now(self, timeout_seconds: float) -> None:
        """Extract the latest turns without the quiet period, and wait up to `timeout_seconds` for completion."""
        if self._quiet_deadlines and not self._instance.is_paused:
            completed = threading.Event()
            self._flush_requests.append(completed)
            self._wake_event.set()
            completed.wait(timeout_seconds)

    def run(self, stop_event: threading.Event) -> None:
        """Run scheduled jobs until `stop_event` is set."""
        while not stop_event.is_set():
            if self._instance.is_paused:
                self.subprocess.stop()
                self._next_round_at = 0
                stop_event.wait(0.5)
                continue
            try:
                self._run_iteration()
            except Exception as error:
                _log.warning("Pending work failed, and will be tried again: %s", describe_error(error))
            self._wake_event.wait(0.5)

    def _run_iteration(self) -> None:
        self._wake_event.clear()
        flush_requests = [self._flush_requests.popleft() for _ in range(len(self._flush_requests))]
        if flush_requests:
            self._runner.run_step("extraction", _SLICE_SECONDS, skip_quiet_period=True)
        if flush_requests or self._has_new_memory:
            self._has_new_memory = False
            self._runner.run_step("reflection", _SLICE_SECONDS)
        for completed in flush_requests:
            completed.set()
        now = time.monotonic()
        expired = {deadline for deadline in self._quiet_deadlines.copy() if deadline <= now}
        if (expired or now >= self._next_round_at) and not self.subprocess.is_running:
            self._next_round_at = now + _POLL_SECONDS
            if self._runner.run_round(_SLICE_SECONDS):
                self.subprocess.start()
        self._quiet_deadlines -= expired
