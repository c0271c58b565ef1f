"""Starts the service at login through a systemd user unit or a launchd agent."""

import os
import plistlib
import shutil
import subprocess
import sys
import zlib
from dataclasses import dataclass
from pathlib import Path

from throughline.daemon.instance import ServiceInstance
from throughline.daemon.sources import get_tool_variables
from throughline.errors import UnavailableError
from throughline.integrations.executable import Executable
from throughline.integrations.installer import InstallTarget
from throughline_adapters.contract import Machine

_COMMAND_TIMEOUT_SECONDS = 30
# KillMode=process: the service may have started the private database, which other processes share and `stop` shuts
# down.
_UNIT_TEMPLATE = """[Unit]
Description=Throughline

[Service]
ExecStart={command} serve
{environment}Restart=on-failure
RestartSec=10
KillMode=process

[Install]
WantedBy=default.target
"""
# The variables that locate `git`, `node` and the agents' programs, and that configure downloads and API calls.
_INHERITED_VARIABLES = (
    *("TZ", "PATH", "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY"),
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS", "HF_ENDPOINT", "HF_HUB_OFFLINE", "HF_HUB_DISABLE_XET"),
)
# Relative to the home directory. A launchd agent does not inherit the terminal's permission to read these.
_MACOS_PROTECTED_DIRECTORIES = ("Desktop", "Documents", "Downloads", "Library/Mobile Documents", "Library/CloudStorage")


@dataclass(frozen=True)
class ServiceManager:
    """A platform's service definition and the commands that control it."""

    definition: InstallTarget
    # Succeeds if this service manager is running for the current user.
    probe_command: list[str]
    enable_commands: list[list[str]]
    disable_commands: list[list[str]]
    # A directory that the service needs and that this manager's processes cannot read.
    unreadable_directory: Path | None = None

    def is_available(self) -> bool:
        """Return whether `probe_command` succeeds."""
        return bool(shutil.which(self.probe_command[0])) and _run_command(self.probe_command).returncode == 0

    def enable(self) -> None:
        """Register and start the service from the current definition. Raises UnavailableError on failure."""
        self.disable()
        for command in self.enable_commands:
            if (result := _run_command(command)).returncode:
                raise UnavailableError(f"`{' '.join(command)}` failed: {result.stderr.strip() or result.returncode}")

    def disable(self) -> None:
        """Stop and unregister the service. Failures are ignored, since they occur when it is not registered."""
        for command in self.disable_commands:
            _run_command(command)


def get_service_manager(machine: Machine, home: Path, executable: Executable) -> ServiceManager:
    """Return the service manager for the platform of `machine`."""
    name = "throughline"
    if "THROUGHLINE_HOME" in executable.variables:
        name += f"-{zlib.crc32(os.fsencode(home)):08x}"
    # Service managers do not inherit the shell environment.
    inherited = {key: value for key, value in machine.environ.items() if key.upper() in _INHERITED_VARIABLES}
    variables = dict(sorted((get_tool_variables(machine) | inherited | executable.variables).items()))
    if machine.platform == "darwin":
        return _create_launchd_manager(machine, name, executable, variables, home)
    return _create_systemd_manager(machine, name, executable, variables)


def _create_systemd_manager(
    machine: Machine, name: str, executable: Executable, variables: dict[str, str]
) -> ServiceManager:
    environment = "".join(f"Environment={_quote_for_systemd(f'{key}={value}')}\n" for key, value in variables.items())
    unit, systemctl = f"{name}.service", ["systemctl", "--user"]
    path = machine.folder("XDG_CONFIG_HOME", machine.home / ".config") / "systemd" / "user" / unit
    return ServiceManager(
        InstallTarget(
            path,
            "systemd unit",
            text=_UNIT_TEMPLATE.format(command=_quote_for_systemd(executable.path), environment=environment),
        ),
        probe_command=[*systemctl, "show-environment"],
        enable_commands=[[*systemctl, "daemon-reload"], [*systemctl, "enable", "--now", unit]],
        disable_commands=[[*systemctl, "disable", "--now", unit]],
    )


def _create_launchd_manager(
    machine: Machine, name: str, executable: Executable, variables: dict[str, str], home: Path
) -> ServiceManager:
    agent = {
        "Label": name,
        "ProgramArguments": [executable.path, "serve"],
        "EnvironmentVariables": variables,
        "RunAtLoad": True,
        "KeepAlive": {"SuccessfulExit": False},
        "AbandonProcessGroup": True,
        "StandardErrorPath": str(ServiceInstance(home).log),
    }
    path = machine.home / "Library" / "LaunchAgents" / f"{name}.plist"
    domain = f"gui/{os.getuid()}"
    return ServiceManager(
        InstallTarget(path, "launchd agent", text=plistlib.dumps(agent).decode()),
        probe_command=["launchctl", "print", domain],
        enable_commands=[["launchctl", "bootstrap", domain, str(path)]],
        disable_commands=[["launchctl", "bootout", f"{domain}/{name}"]],
        unreadable_directory=_find_protected_directory(machine, [executable.path, sys.prefix, __file__, home]),
    )


def _find_protected_directory(machine: Machine, paths: list[str | Path]) -> Path | None:
    """Return the macOS privacy-protected directory that contains one of `paths`, or None."""
    for name in _MACOS_PROTECTED_DIRECTORIES:
        directory = machine.home / name
        if any(Path(path).resolve().is_relative_to(machine.home.resolve() / name) for path in paths):
            return directory
    return None


def _quote_for_systemd(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n").replace("%", "%%") + '"'


def _run_command(command: list[str]) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", timeout=_COMMAND_TIMEOUT_SECONDS
        )
    except subprocess.TimeoutExpired:
        return subprocess.CompletedProcess(command, 1, "", "timed out")
