"""Subprocesses that process a backlog at low priority and release their memory on exit.

A low-priority thread would hold the GIL while waiting for a CPU.
"""

import logging
import os
import subprocess
import sys
import threading
import time
from contextlib import closing
from typing import Literal

import psutil

from throughline.daemon.instance import ServiceInstance
from throughline.db.workspace import Workspace
from throughline.errors import ThroughlineError
from throughline.ingest.discovery import discover_sources
from throughline.ingest.service import ingest_sources
from throughline.jobs.runner import JobRunner
from throughline.privacy.logs import configure_logging, describe_error

Job = Literal["ingest", "work"]

_NICENESS = 10
_SLICE_SECONDS = 3
_POLL_SECONDS = 3


class JobSubprocess:
    """Controls the subprocess for one `job`."""

    def __init__(self, job: Job, workspace: Workspace) -> None:
        self._job, self._workspace = job, workspace
        self._process: subprocess.Popen[bytes] | None = None

    @property
    def is_running(self) -> bool:
        return bool((process := self._process) and process.poll() is None)

    def start(self) -> None:
        """Start the subprocess, killing any previous one."""
        self.stop()
        environment = {"THROUGHLINE_HOME": str(self._workspace.home), "THROUGHLINE_DATABASE_URL": self._workspace.url}
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, self._job],
            # Never written to. The pipe closes when the parent exits for any reason, which ends the subprocess.
            stdin=subprocess.PIPE,
            env=os.environ | {name: value or "" for name, value in environment.items()},
        )

    def has_finished(self) -> bool:
        """Return True once for each subprocess that exits without being stopped."""
        finished = self._process is not None and not self.is_running
        if finished:
            self.stop()
        return finished

    def stop(self) -> None:
        """Kill the subprocess. Its open transaction is rolled back and retried later."""
        process, self._process = self._process, None
        if process:
            with process:
                process.kill()


def run_worker_loop(workspace: Workspace) -> None:
    """Run pending jobs at low priority until the process is terminated."""
    _lower_priority()
    configure_logging()
    runner, instance = JobRunner(workspace), ServiceInstance(workspace.home)
    while True:
        try:
            if not instance.is_paused and runner.run_round(_SLICE_SECONDS):
                continue
        except ThroughlineError as error:
            logging.warning("Pending work failed, and will be tried again: %s", describe_error(error))
        time.sleep(_POLL_SECONDS)


def _lower_priority() -> None:
    process = psutil.Process()
    process.nice(getattr(psutil, "BELOW_NORMAL_PRIORITY_CLASS", max(_NICENESS, process.nice())))


def _exit_with_parent() -> None:
    os.read(0, 1)
    os._exit(1)


def _run_job(job: str) -> None:
    _lower_priority()
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    with closing(Workspace.from_environment()) as workspace:
        if job == "ingest":
            ingest_sources(workspace, discover_sources(history=workspace.settings.history)[0], back_off=True)
        else:
            runner = JobRunner(workspace)
            while runner.run_round(_SLICE_SECONDS):
                pass


if __name__ == "__main__":
    configure_logging()
    try:
        _run_job(sys.argv[1])
    except KeyboardInterrupt:
        pass
    except Exception as error:
        logging.warning("Backlog processing failed and will be retried: %s", describe_error(error))
