"""Identifies a workspace's service process and checks its health."""

import hashlib
import os
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import msgspec
import psutil

import throughline_adapters
from throughline.daemon.ipc_client import PACKAGE, WANTED_FILE_NAME, send_request

# "starting" also covers a service that is shutting down.
Health = Literal["stopped", "starting", "running", "outdated", "hung"]

_PING_TIMEOUT_SECONDS = 5


@dataclass(frozen=True)
class InstanceRecord:
    """The contents of `service.json`, written by the service."""

    pid: int
    code: str
    # None until the service accepts requests.
    url: str | None = None


@dataclass(frozen=True)
class ServiceStatus:
    """The service's state, as reported by `status`."""

    state: Health
    paused: bool
    pid: int | None = None
    url: str | None = None
    # Why file watching is degraded, if it is.
    notice: str | None = None

    def format_summary(self, command: str = "throughline") -> str:
        """Format the status for display, with `command` as the executable in suggested commands."""
        restart_hint = f"`{command} service start` replaces it."
        sentences = [
            {
                "stopped": f"The service is not running. `{command} up` starts it.",
                "starting": "The service is starting.",
                "running": f"The service is running at {self.url}, as process {self.pid}.",
                "outdated": f"The service is older than the installed code. {restart_hint}",
                "hung": f"The service does not answer. {restart_hint}",
            }[self.state],
            self.paused and f"Reading and pending work are paused, until `{command} service resume`.",
            self.notice,
        ]
        return " ".join(sentence for sentence in sentences if sentence)


class ServiceInstance:
    """The files that identify and control the service of the workspace at `home`."""

    def __init__(self, home: Path) -> None:
        self.home = home
        # The service locks this file for its lifetime.
        self.lock_file = home / "service.lock"
        self.record_file = home / "service.json"
        self.pause_file = home / "paused"
        # Exists from a background start until the user stops the service.
        self.wanted_file = home / WANTED_FILE_NAME
        self.log = home / "service.log"

    @property
    def is_paused(self) -> bool:
        return self.pause_file.exists()

    @property
    def is_processing(self) -> bool:
        """Whether a service does the pending work, so that the user need not run `process`."""
        return not self.is_paused and self.find_process() is not None

    def write_record(self, record: InstanceRecord) -> None:
        """Replace `service.json` atomically with `record`."""
        temporary_file = self.record_file.with_suffix(".new")
        temporary_file.write_bytes(msgspec.json.encode(record))
        temporary_file.replace(self.record_file)

    def find_process(self) -> tuple[InstanceRecord, psutil.Process] | None:
        """Return the service's record and process, or None. Pids are reused, so it must have the lock file open."""
        with suppress(OSError, psutil.Error, msgspec.MsgspecError):
            record = msgspec.json.decode(self.record_file.read_bytes(), type=InstanceRecord)
            process = psutil.Process(record.pid)
            if os.path.realpath(self.lock_file) in (file.path for file in process.open_files()):
                return record, process
        return None

    def get_status(self) -> ServiceStatus:
        """Return the service's status, pinging it if its process exists."""
        match = self.find_process()
        if not match:
            return ServiceStatus("stopped", self.is_paused)
        record, _ = match
        if not record.url:
            return ServiceStatus("starting", self.is_paused, record.pid)
        reply = send_request(str(self.home), {"operation": "ping"}, _PING_TIMEOUT_SECONDS)
        state: Health = (
            "hung" if reply is None else "running" if record.code == compute_code_fingerprint() else "outdated"
        )
        return ServiceStatus(state, self.is_paused, record.pid, record.url, (reply or {}).get("notice"))


def compute_code_fingerprint() -> str:
    """Hash the modification times of all installed files, so that `git pull` in a checkout counts as an upgrade."""
    digest = hashlib.sha256(os.fsencode(sys.prefix))
    for package in (PACKAGE, *throughline_adapters.__path__):
        for directory, subdirectories, names in os.walk(package):
            subdirectories[:] = sorted(name for name in subdirectories if name != "__pycache__")
            for name in sorted(names):
                with suppress(FileNotFoundError):
                    digest.update(os.fsencode(f"{name}:{os.stat(os.path.join(directory, name)).st_mtime_ns}"))
    return digest.hexdigest()[:16]
