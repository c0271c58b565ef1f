"""Starts, replaces, pauses and stops the one service of a workspace."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
from filelock import FileLock, Timeout

from throughline.agent_shell import get_user_environment
from throughline.daemon.instance import InstanceRecord, ServiceInstance, ServiceStatus, compute_code_fingerprint
from throughline.errors import UnavailableError
from throughline.paths import create_private_directory, get_workspace_directory, is_demo

# A first start downloads and creates the database.
_START_TIMEOUT_SECONDS = 600
_STOP_TIMEOUT_SECONDS = 5
_MAX_LOG_BYTES = 1 << 20


@dataclass(frozen=True)
class ListenAddress:
    """The host and port that the service listens on."""

    host: str
    port: int
    # Whether the user specified `port`. If not, any free port is used when it is in use.
    is_required: bool = False

    @property
    def url(self) -> str:
        """The URL for connecting from this machine."""
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(self.host, self.host)
        return f"http://[{host}]:{self.port}" if ":" in host else f"http://{host}:{self.port}"


class AlreadyRunningError(Exception):
    """Raised when a healthy service already runs for the workspace."""

    def __init__(self, status: ServiceStatus) -> None:
        self.status = status


class ServiceLock:
    """The exclusive service lock. Other starters block until `publish_url`, so a slow start is not taken for a hang."""

    def __init__(self, instance: ServiceInstance, startup_lock: FileLock) -> None:
        self.instance, self.code = instance, compute_code_fingerprint()
        self._startup_lock = startup_lock
        instance.write_record(InstanceRecord(os.getpid(), self.code))

    def publish_url(self, url: str) -> None:
        """Record the service's `url` and release the startup lock."""
        self.instance.write_record(InstanceRecord(os.getpid(), self.code, url))
        self._startup_lock.release()


@contextmanager
def acquire_service_lock(home: Path, address: ListenAddress) -> Iterator[ServiceLock]:
    """Acquire the service lock, terminating a service that is outdated, hung or not at a required `address`.

    Raises `AlreadyRunningError` if a healthy service holds the lock.
    """
    instance = ServiceInstance(create_private_directory(home))
    startup_lock, lifetime_lock = FileLock(home / "service-start.lock"), FileLock(instance.lock_file)
    try:
        startup_lock.acquire(_START_TIMEOUT_SECONDS)
        status = instance.get_status()
        if status.state == "running" and (status.url == address.url or not address.is_required):
            raise AlreadyRunningError(status)
        _terminate_service(instance)
        lifetime_lock.acquire(_STOP_TIMEOUT_SECONDS)
        try:
            yield ServiceLock(instance, startup_lock)
        finally:
            instance.record_file.unlink(missing_ok=True)
    except Timeout as error:
        raise UnavailableError(
            f"Another process holds {error.lock_file}. Run `throughline stop`, and try again."
        ) from None
    finally:
        lifetime_lock.release()
        startup_lock.release()


def start_service(home: Path) -> ServiceStatus:
    """Start the service in the background unless a healthy one is running, and wait until it accepts requests."""
    instance = ServiceInstance(create_private_directory(home))
    if (status := instance.get_status()).state == "running":
        return status
    child = _spawn_service(instance)
    # Exit status 0 means that the child found another service running.
    while child.poll() is None and not _has_published_url(instance, status):
        time.sleep(0.05)
    if child.poll():
        cause = instance.log.read_text(errors="replace").strip().rpartition("\n")[2].removeprefix("Error: ")
        raise UnavailableError(f"The service did not start: {cause or 'is the disk full?'} (see {instance.log})")
    instance.wanted_file.touch()
    return instance.get_status()


def restart_if_crashed(home: Path) -> None:
    """Restart the service after a crash or reboot, without waiting, unless the user stopped it."""
    instance = ServiceInstance(home)
    if instance.wanted_file.exists() and not instance.find_process():
        _spawn_service(instance)


def stop_service(home: Path) -> bool:
    """Stop the service and its subprocesses. Return False if it was not running."""
    instance = ServiceInstance(home)
    instance.wanted_file.unlink(missing_ok=True)
    return _terminate_service(instance)


def set_paused(home: Path, paused: bool) -> None:
    """Pause or resume ingestion and pending jobs in the service and workers. The state persists across restarts."""
    marker = ServiceInstance(create_private_directory(home)).pause_file
    if paused:
        marker.touch()
    else:
        marker.unlink(missing_ok=True)


def _spawn_service(instance: ServiceInstance) -> psutil.Popen:
    if instance.log.exists() and instance.log.stat().st_size > _MAX_LOG_BYTES:
        instance.log.unlink()
    options, workspace_directory = (
        (["--demo"], get_workspace_directory()) if is_demo(instance.home) else ([], instance.home)
    )
    with instance.log.open("ab") as log:
        return psutil.Popen(
            [sys.executable, "-P", "-m", "throughline", *options, "serve"],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            cwd=instance.home,
            env=get_user_environment() | {"THROUGHLINE_HOME": str(workspace_directory)},
            start_new_session=True,
        )


def _terminate_service(instance: ServiceInstance) -> bool:
    match = instance.find_process()
    if not match:
        return False
    _, process = match
    with suppress(psutil.NoSuchProcess):
        process.terminate()
        deadline = time.monotonic() + _STOP_TIMEOUT_SECONDS
        while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
            if time.monotonic() > deadline:
                process.kill()
            time.sleep(0.02)
    return True


def _has_published_url(instance: ServiceInstance, replaced: ServiceStatus) -> bool:
    match = instance.find_process()
    if not match:
        return False
    record, _ = match
    return bool(record.url) and (record.pid != replaced.pid or replaced.state == "starting")
