"""Plans and applies the changes of `setup` and `uninstall`."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Literal

import tomlkit

from throughline.config import get_settings_path, load_settings
from throughline.daemon import lifecycle
from throughline.daemon.instance import ServiceInstance
from throughline.errors import InvalidInputError, UnavailableError
from throughline.integrations.agents import TOOLS, list_agent_integrations
from throughline.integrations.autostart import get_service_manager
from throughline.integrations.config_merge import UnsafeEditError
from throughline.integrations.executable import Executable
from throughline.integrations.installer import (
    FileEdit,
    InstallManifest,
    InstallTarget,
    apply_edit,
    plan_install,
    plan_uninstall,
    write_atomically,
)
from throughline.paths import create_private_directory
from throughline_adapters.contract import Machine

SERVICE_TOOL_NAME = "service"


@dataclass(frozen=True)
class SetupChange:
    """One planned, applied or declined change."""

    tool: str
    action: Literal["create", "edit", "delete", "start", "decline"]
    what: str
    path: str | None = None
    # Set if `action` is "decline".
    reason: str | None = None


@dataclass
class SetupResult:
    """The tools, changes and manual next steps of one run."""

    tools: list[str] = field(default_factory=list)
    changes: list[SetupChange] = field(default_factory=list)
    next_steps: list[str] = field(default_factory=list)


class Setup:
    """Installs and uninstalls the integrations. With `dry_run`, changes are only reported.

    A real run rereads each file, since agents can rewrite theirs at any time.
    """

    def __init__(self, home: Path, machine: Machine, *, dry_run: bool) -> None:
        self._home, self._dry_run = home, dry_run
        self._manifest = InstallManifest.load(home)
        self.program = Executable.find_current(home, self._manifest.program)
        self._manifest.program = self.program.path
        self.agents = list_agent_integrations(machine, self.program)
        self._manager = get_service_manager(machine, home, self.program)
        self.outcome = SetupResult()

    def install_agents(self, tools: Sequence[str] = ()) -> None:
        """Configure `tools`, or every installed agent if `tools` is empty."""
        _validate_tool_names(tools)
        self._persist_database_urls()
        for tool in tools or TOOLS:
            installations = [agent for agent in self.agents if agent.tool == tool]
            for agent in [agent for agent in installations if agent.is_installed] or (
                installations[:1] if tools else []
            ):
                self.outcome.tools += [] if tool in self.outcome.tools else [tool]
                edited = [self._apply_target(tool, target, partial(plan_install, tool)) for target in agent.targets]
                if agent.next_step and any(edited):
                    self.outcome.next_steps.append(agent.next_step)
                for target in agent.obsolete_targets:
                    if str(target.path) in self._manifest.files:
                        self._apply_target(tool, target, plan_uninstall)

    def uninstall_agents(self, tools: Sequence[str] = ()) -> None:
        """Remove Throughline's entries from `tools`, or from every agent if `tools` is empty."""
        _validate_tool_names(tools)
        # Several agents can share one skill file.
        retained_paths = {
            target.path
            for agent in self.agents
            if tools and agent.tool not in tools and agent.is_configured(self._manifest)
            for target in agent.targets
        }
        for tool, target in self._list_targets():
            if (not tools or tool in tools) and target.path not in retained_paths:
                self._apply_target(tool, target, plan_uninstall)

    def install_service(self) -> None:
        """Start the service, and register it to start at login if a service manager is available."""
        self._persist_database_urls()
        unreadable_directory = self._manager.unreadable_directory
        is_managed = not unreadable_directory and self._manager.is_available()
        is_new = is_managed and self._apply_target(
            SERVICE_TOOL_NAME, self._manager.definition, partial(plan_install, SERVICE_TOOL_NAME)
        )
        if not is_new and ServiceInstance(self._home).get_status().state in ("running", "starting"):
            return None
        self.outcome.changes.append(
            SetupChange(SERVICE_TOOL_NAME, "start", "now and at each login" if is_managed else "now")
        )
        if self._dry_run:
            return None
        cause = (
            f"Throughline is in {unreadable_directory}, which macOS does not let a login service read"
            if unreadable_directory
            else "No service manager is available"
        )
        if is_managed:
            lifecycle.stop_service(self._home)
            try:
                return self._manager.enable()
            except UnavailableError as error:
                cause = str(error)
        try:
            lifecycle.start_service(self._home)
        except UnavailableError as error:
            self.outcome.changes[-1] = SetupChange(SERVICE_TOOL_NAME, "decline", "start", reason=str(error))
        else:
            self.outcome.next_steps.append(f"{cause}, so after a reboot your agents' hooks start the service.")

    def uninstall_service(self) -> None:
        """Unregister and stop the service."""
        definition = self._manager.definition
        if not self._dry_run and definition.path.exists() and self._manager.is_available():
            self._manager.disable()
        self._apply_target(SERVICE_TOOL_NAME, definition, plan_uninstall)
        if not self._dry_run:
            lifecycle.stop_service(self._home)

    def _apply_target(
        self, tool: str, target: InstallTarget, plan_edit: Callable[[InstallTarget, InstallManifest], FileEdit]
    ) -> bool:
        """Plan and apply one edit, and return whether the file changes.

        A failure is recorded as declined, not raised.
        """
        # A dry run would otherwise report a shared file once per agent.
        if any(change.path == str(target.path) for change in self.outcome.changes):
            return False
        try:
            edit = plan_edit(target, self._manifest)
            if not self._dry_run and (edit.before != edit.after or not edit.undo_record):
                apply_edit(edit, self._manifest, self._home)
        except (UnsafeEditError, OSError) as error:
            reason = getattr(error, "strerror", None) or str(error)
            self.outcome.changes.append(SetupChange(tool, "decline", target.description, str(target.path), reason))
            return False
        if edit.before == edit.after:
            return False
        action: Literal["create", "edit", "delete"]
        action = "create" if edit.before is None else "delete" if edit.after is None else "edit"
        self.outcome.changes.append(SetupChange(tool, action, target.description, str(target.path)))
        return True

    def _list_targets(self) -> list[tuple[str, InstallTarget]]:
        """List the current targets, plus manifest files that were located through a since-changed variable."""
        targets = [(agent.tool, target) for agent in self.agents for target in agent.targets]
        current_paths = {str(target.path) for _, target in targets}
        return targets + [
            (record.tool, InstallTarget(Path(path), record.holds, text="" if record.is_whole else None))
            for path, record in self._manifest.files.items()
            if record.tool != SERVICE_TOOL_NAME and path not in current_paths
        ]

    def _persist_database_urls(self) -> None:
        """Copy THROUGHLINE_DATABASE_URL and THROUGHLINE_DIRECT_DATABASE_URL to config.toml.

        Agents and service managers may not forward the variables, and their passwords must stay out of those files.
        """
        path = get_settings_path(self._home)
        for key in ("database_url", "direct_database_url"):
            variable = f"THROUGHLINE_{key.upper()}"
            url = os.environ.get(variable)
            change = SetupChange("throughline", "edit", f"{key}, from {variable}", str(path))
            if not url or getattr(load_settings(self._home), key) or change in self.outcome.changes:
                continue
            self.outcome.changes.append(change)
            if not self._dry_run:
                create_private_directory(self._home)
                existing_text = path.read_text(encoding="utf-8-sig") if path.exists() else ""
                write_atomically(path.resolve(), (tomlkit.dumps({key: url}) + existing_text).encode())


def _validate_tool_names(tools: Sequence[str]) -> None:
    if unknown := [tool for tool in tools if tool not in TOOLS]:
        raise InvalidInputError(f"{unknown[0]!r} is not a tool that can be set up. Use one of: {', '.join(TOOLS)}.")
