"""The private Postgres server. No command owns it: the first to need it starts it, and `stop` stops it."""

import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

import psutil
from filelock import FileLock

from throughline.db.binaries import get_postgres_program
from throughline.db.dsn import PORT, USER
from throughline.db.failures import check_disk_space, is_server_executable_deleted
from throughline.errors import UnavailableError
from throughline.paths import create_private_directory, get_socket_directory

_NOBODY_ID = 65534
_MAX_LOG_BYTES = 1 << 20
_RECOVERY_TIMEOUT_SECONDS = 600
_SHARED_MEMORY_TIMEOUT_SECONDS = 20
# On a full disk, crash recovery fails and restarts indefinitely. A start that takes longer checks for that.
_DISK_CHECK_DELAY_SECONDS = 2
_SETTINGS = {
    "listen_addresses": "",
    "port": PORT,
    "unix_socket_permissions": "0700",
    "timezone": "UTC",
    "jit": "off",
    "random_page_cost": 1.1,
    "work_mem": "32MB",
    "wal_level": "minimal",
    "max_wal_senders": 0,
    "wal_buffers": "16MB",
    "wal_init_zero": "off",
    "max_wal_size": "1GB",
    # Statements and error details quote stored text, which must never reach a log.
    "log_min_error_statement": "panic",
    "log_error_verbosity": "terse",
    "log_checkpoints": "off",
}


class PrivateServer:
    """Controls the Postgres cluster in the workspace directory `home`."""

    def __init__(self, home: Path) -> None:
        self.home = home
        self.data = home / "postgres"
        self.log = home / "postgres.log"

    def start(self) -> None:
        """Start the server if it is not running, and wait until it accepts connections."""
        with FileLock(create_private_directory(self.home) / "postgres.lock"):
            if not self.data.exists():
                self._initialize_cluster()
            if is_server_executable_deleted(self.home) or self._is_socket_deleted():
                self.stop()
            deadline = time.monotonic() + _SHARED_MEMORY_TIMEOUT_SECONDS
            while not self._wait_until_ready(self.find_process() or self._launch_postmaster()):
                # The children of a killed server briefly keep its shared memory attached.
                if "is still in use" not in self._read_log_tail() or time.monotonic() > deadline:
                    check_disk_space(self.home, self._read_log_tail())
                    raise UnavailableError(
                        f"The private database did not start: {self._read_log_tail()} (see {self.log})"
                    )
                time.sleep(0.2)

    def stop(self) -> bool:
        """Shut down cleanly. False if it was not running."""
        process = self.find_process()
        if not process:
            return False
        process.send_signal(signal.SIGINT)
        while _is_alive(process):
            time.sleep(0.02)
        return True

    def find_process(self) -> psutil.Process | None:
        """Return the server process, or None. A pid can be reused after a crash, so its cwd is checked."""
        try:
            process = psutil.Process(int(self._read_pid_file()[0]))
            if process.name().startswith("postgres") and self.data.samefile(process.cwd()):
                return process
        except psutil.Error, OSError, ValueError, IndexError:
            pass
        return None

    def _initialize_cluster(self) -> None:
        # Initialize in a staging directory and rename, so that an existing data directory is always complete.
        for stale_directory in self.home.glob("postgres.new-*"):
            shutil.rmtree(stale_directory, ignore_errors=True)
        staging_directory = create_private_directory(self.home / f"postgres.new-{os.getpid()}")
        options = ["--username", USER, "--auth=trust", "--encoding=UTF8", "--locale=C"]
        if _get_major_version() >= 17:
            options += ["--locale-provider=builtin", "--builtin-locale=C.UTF-8"]
        command = [
            *_build_unprivileged_prefix(staging_directory),
            get_postgres_program("initdb"),
            "-D",
            str(staging_directory),
            *options,
        ]
        result = subprocess.run(
            command, env=_build_environment(), cwd=staging_directory, capture_output=True, errors="replace"
        )
        if result.returncode:
            check_disk_space(self.home, result.stderr)
            raise UnavailableError(
                f"The private database could not be created: {result.stderr.strip()}\n"
                "To use another server, set THROUGHLINE_DATABASE_URL."
            )
        staging_directory.rename(self.data)

    def _launch_postmaster(self) -> psutil.Process:
        self._check_version()
        sockets = get_socket_directory(self.home)
        for stale in (self.data / "postmaster.pid", sockets / f".s.PGSQL.{PORT}.lock"):
            stale.unlink(missing_ok=True)
        quoted = str(sockets).replace('"', '""')
        settings = _SETTINGS | {"unix_socket_directories": f'"{quoted}"'}
        command = [*_build_unprivileged_prefix(self.data), get_postgres_program("postgres"), "-D", str(self.data)]
        if self.log.exists() and self.log.stat().st_size > _MAX_LOG_BYTES:
            self.log.unlink()
        with self.log.open("ab") as log:
            return psutil.Popen(
                command + [f"--{name}={value}" for name, value in settings.items()],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=self.data,
                env=_build_environment(),
                start_new_session=True,
            )

    def _wait_until_ready(self, process: psutil.Process) -> bool:
        started_at = time.monotonic()
        while _is_alive(process):
            state = self._read_state()
            if state == "ready":
                return True
            if state == "stopping":
                while _is_alive(process):
                    time.sleep(0.02)
                return self._wait_until_ready(self._launch_postmaster())
            elapsed_seconds = time.monotonic() - started_at
            if elapsed_seconds > _DISK_CHECK_DELAY_SECONDS:
                check_disk_space(self.home)
            if elapsed_seconds > _RECOVERY_TIMEOUT_SECONDS:
                raise UnavailableError(f"The private database is still recovering. See {self.log}, and try again.")
            time.sleep(0.005)
        return False

    def _read_state(self) -> str:
        return "".join(self._read_pid_file()[7:]).strip()

    def _is_socket_deleted(self) -> bool:
        socket_path = get_socket_directory(self.home) / f".s.PGSQL.{PORT}"
        return self._read_state() == "ready" and not socket_path.exists()

    def _check_version(self) -> None:
        version_file = self.data / "PG_VERSION"
        if not version_file.exists():
            raise UnavailableError(f"{self.data} is not a Postgres data directory. Move it away to start afresh.")
        stored, installed = int(version_file.read_text().split(".")[0]), _get_major_version()
        if stored != installed:
            raise UnavailableError(
                f"{self.data} was made by Postgres {stored}, and these programs are Postgres {installed}. Nothing "
                f"was changed. With THROUGHLINE_PG_BIN naming Postgres {stored}'s programs, run `throughline backup "
                "FILE` and `throughline stop`; then unset it, move that directory away, and run "
                "`throughline restore FILE`."
            )

    def _read_pid_file(self) -> list[str]:
        try:
            return (self.data / "postmaster.pid").read_text(errors="replace").splitlines()
        except FileNotFoundError:
            return []

    def _read_log_tail(self) -> str:
        return " ".join(self.log.read_text(errors="replace").splitlines()[-3:])


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def _build_environment() -> dict[str, str]:
    inherited = {name: os.environ[name] for name in ("PATH", "SYSTEMROOT", "LD_LIBRARY_PATH") if name in os.environ}
    return inherited | {"LC_ALL": "C", "TZ": "UTC"}


def _get_major_version() -> int:
    result = subprocess.run(
        [get_postgres_program("postgres"), "--version"], env=_build_environment(), capture_output=True, text=True
    )
    if result.returncode:
        raise UnavailableError(
            f"Postgres cannot run here: {result.stderr.strip()}. Set THROUGHLINE_DATABASE_URL instead."
        )
    return int(result.stdout.split()[2][:2])


def _build_unprivileged_prefix(data_directory: Path) -> list[str]:
    """Return the command prefix that lets root run Postgres without loosening directory permissions."""
    if os.geteuid() != 0:
        return []
    namespace = ["unshare", "--user", f"--map-user={_NOBODY_ID}"]
    if data_directory.stat().st_uid == 0:
        if shutil.which("unshare") and subprocess.run([*namespace, "true"], capture_output=True).returncode == 0:
            return namespace
        if any(data_directory.iterdir()) or not shutil.which("setpriv"):
            raise UnavailableError(
                "Postgres refuses to run as root, and this system allows no user namespace. "
                "Run Throughline as an ordinary user, or set THROUGHLINE_DATABASE_URL."
            )
        os.chown(data_directory, _NOBODY_ID, _NOBODY_ID)
    # Containers usually forbid user namespaces. Run as nobody, with the capability to traverse root's directories.
    return [
        "setpriv",
        f"--reuid={data_directory.stat().st_uid}",
        f"--regid={_NOBODY_ID}",
        "--clear-groups",
        "--securebits=+no_setuid_fixup",
        "--inh-caps=+dac_override",
        "--ambient-caps=+dac_override",
    ]
