"""The configuration files of each supported agent, and the entries to install in them."""

import json
import shutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from importlib.resources import files
from pathlib import Path
from typing import Any

from throughline.integrations.config_merge import ENTRY_NAME, ConfigEntry
from throughline.integrations.executable import Executable
from throughline.integrations.installer import Component, InstallManifest, InstallTarget, is_installed_in
from throughline.mcp.client_directory import WORKSPACE_VARIABLE
from throughline.tool_registry import CONTRACTS, TIMEOUT_SECONDS
from throughline_adapters.contract import Machine
from throughline_adapters.editors import list_user_directories

_VERSIONED_SEED = '{\n  "version": 1\n}\n'


@dataclass(frozen=True)
class AgentIntegration:
    """One agent installation and the files to change for it."""

    tool: str
    is_installed: bool
    targets: list[InstallTarget]
    # A manual step left to the user, such as trusting the hooks.
    next_step: str | None = None
    # Files that an earlier version installed, which setup removes.
    obsolete_targets: Sequence[InstallTarget] = ()

    @property
    def client(self) -> str:
        """The name under which the agent's calls and conversations are recorded."""
        return _get_client_name(self.tool)

    def is_configured(self, manifest: InstallManifest) -> bool:
        """Return whether setup has installed its MCP server or hooks. A skill file may be another agent's."""
        return any(
            str(target.path) in manifest.files or is_installed_in(target)
            for target in self.targets
            if target.components
        )


@dataclass(frozen=True)
class _TargetBuilder:
    """Builds the install targets of one tool."""

    tool: str
    executable: Executable

    def build_mcp_target(self, path: Path, key: str = "mcpServers", **extra_fields: Any) -> InstallTarget:
        """Build the standard stdio server entry under `key`."""
        return self.build_server_target(path, key, self.build_command_fields("command", "env") | extra_fields)

    def build_server_target(self, path: Path, key: str, value: dict[str, Any]) -> InstallTarget:
        """Build a server entry under `key` with a tool-specific `value`."""
        return InstallTarget(
            path, "MCP server", [ConfigEntry((key, ENTRY_NAME), value)], components=Component.MCP_SERVER
        )

    def build_command_fields(self, command_key: str, environment_key: str) -> dict[str, Any]:
        """Build the command, arguments and environment fields under the tool's key names."""
        environment = {environment_key: self.executable.variables} if self.executable.variables else {}
        return {
            command_key: self.executable.path,
            "args": ["mcp", "--tool", _get_client_name(self.tool)],
            **environment,
        }

    def build_hooks_target(
        self, path: Path, key: str = "command", *, grouped: bool = False, **extra_fields: Any
    ) -> InstallTarget:
        """Build the hook entries. `grouped` selects Claude Code's matcher-group format, which other agents also use."""
        contract, entries = CONTRACTS[self.tool], []
        for binding in contract.bindings:
            hook = extra_fields | {key: self.executable.build_shell_command("hook", binding.event, "--tool", self.tool)}
            hook |= dict([contract.timeout] if contract.timeout else [])
            if grouped:
                hook = ({"matcher": binding.matcher} if binding.matcher else {}) | {
                    "hooks": [{"type": "command"} | hook]
                }
            entries.append(ConfigEntry(("hooks", binding.native), hook, in_list=True))
        return InstallTarget(path, "hooks", entries, components=Component.HOOKS)

    def build_combined_target(self, path: Path) -> InstallTarget:
        """Build the server and hook entries for a tool that keeps both in one file."""
        return _merge_targets(self.build_mcp_target(path), self.build_hooks_target(path, grouped=True))

    def build_skill_target(self, directory: Path) -> InstallTarget:
        """Build the SKILL.md file under `directory`."""
        text = files("throughline").joinpath("skill/SKILL.md").read_text(encoding="utf-8")
        command_note = f"\nOn this machine, run `throughline` as `{self.executable.build_shell_command()}`.\n"
        return InstallTarget(directory / "skills" / ENTRY_NAME / "SKILL.md", "skill", text=text + command_note)


def list_agent_integrations(machine: Machine, executable: Executable) -> list[AgentIntegration]:
    """List every supported agent, whether or not it is installed."""
    return [
        agent for tool, describe in _DESCRIBERS.items() for agent in describe(machine, _TargetBuilder(tool, executable))
    ]


def _describe_claude_code(machine: Machine, builder: _TargetBuilder) -> Iterator[AgentIntegration]:
    directory = machine.folder("CLAUDE_CONFIG_DIR", machine.home / ".claude")
    servers = builder.build_mcp_target(machine.folder("CLAUDE_CONFIG_DIR", machine.home) / ".claude.json", type="stdio")
    targets = [
        servers,
        builder.build_hooks_target(directory / "settings.json", grouped=True),
        builder.build_skill_target(directory),
    ]
    yield AgentIntegration(builder.tool, servers.path.exists() or _is_installed(machine, directory, "claude"), targets)


def _describe_codex(machine: Machine, builder: _TargetBuilder) -> Iterator[AgentIntegration]:
    directory = machine.folder("CODEX_HOME", machine.home / ".codex")
    hooks = builder.build_hooks_target(directory / "hooks.json", grouped=True)
    yield AgentIntegration(
        builder.tool,
        _is_installed(machine, directory, "codex"),
        [
            builder.build_mcp_target(directory / "config.toml", "mcp_servers"),
            hooks,
            builder.build_skill_target(machine.home / ".agents"),
        ],
        "Codex runs hooks only once you trust them: start it, and approve Throughline's under /hooks.",
        obsolete_targets=[builder.build_skill_target(directory)],
    )


def _describe_gemini(machine: Machine, builder: _TargetBuilder) -> Iterator[AgentIntegration]:
    home = machine.folder("GEMINI_CLI_HOME", machine.home)
    directory = home / ".gemini"
    yield AgentIntegration(
        builder.tool,
        _is_installed(machine, directory, "gemini"),
        # It also reads Codex's skill directory, and warns at startup about a skill that is in both.
        [builder.build_combined_target(directory / "settings.json"), builder.build_skill_target(home / ".agents")],
        "Gemini CLI runs hooks and MCP servers only in a trusted directory: trust each project when it asks,"
        " or with /permissions.",
        obsolete_targets=[builder.build_skill_target(directory)],
    )


def _describe_qwen(machine: Machine, builder: _TargetBuilder) -> Iterator[AgentIntegration]:
    directory = machine.folder("QWEN_HOME", machine.home / ".qwen")
    targets = [builder.build_combined_target(directory / "settings.json"), builder.build_skill_target(directory)]
    yield AgentIntegration(builder.tool, _is_installed(machine, directory, "qwen"), targets)


def _describe_copilot_cli(machine: Machine, builder: _TargetBuilder) -> Iterator[AgentIntegration]:
    directory = machine.folder("COPILOT_HOME", machine.home / ".copilot")
    hooks = replace(
        builder.build_hooks_target(directory / "hooks" / f"{ENTRY_NAME}.json", "bash", type="command"),
        seed=_VERSIONED_SEED,
    )
    targets = [
        builder.build_mcp_target(directory / "mcp-config.json", type="local", tools=["*"]),
        hooks,
        builder.build_skill_target(directory),
    ]
    # Amazon's deployment tool is also named `copilot`, so the executable is not evidence of installation.
    yield AgentIntegration(builder.tool, directory.is_dir(), targets)


def _describe_opencode(machine: Machine, builder: _TargetBuilder) -> Iterator[AgentIntegration]:
    directory = _get_xdg_config_directory(machine) / "opencode"
    events: dict[str, list[str]] = {}
    for binding in CONTRACTS[builder.tool].bindings:
        events.setdefault(binding.native, []).append(binding.event)
    plugin = files(__package__).joinpath("opencode_plugin.js").read_text(encoding="utf-8")
    for name, value in (
        ("TIMEOUT", TIMEOUT_SECONDS * 1000),
        ("EVENTS", events),
        ("COMMAND", builder.executable.build_argv()),
    ):
        plugin = plugin.replace(name, json.dumps(value), 1)
    server = {"type": "local", "command": builder.executable.build_argv("mcp", "--tool", builder.tool)}
    targets = [
        builder.build_server_target(directory / "opencode.json", "mcp", server),
        InstallTarget(directory / "plugins" / f"{ENTRY_NAME}.js", "hooks", text=plugin, components=Component.HOOKS),
    ]
    yield AgentIntegration(builder.tool, _is_installed(machine, directory, "opencode"), targets)


def _describe_hermes(machine: Machine, builder: _TargetBuilder) -> Iterator[AgentIntegration]:
    path = machine.folder("HERMES_HOME", machine.home / ".hermes") / "config.yaml"
    yield AgentIntegration(
        builder.tool,
        path.parent.is_dir(),
        [_merge_targets(builder.build_mcp_target(path, "mcp_servers"), builder.build_hooks_target(path))],
        "Hermes asks once before it runs each hook: start it, and allow Throughline's.",
    )


def _describe_cursor(machine: Machine, builder: _TargetBuilder) -> Iterator[AgentIntegration]:
    directory = machine.home / ".cursor"
    hooks = replace(builder.build_hooks_target(directory / "hooks.json"), seed=_VERSIONED_SEED)
    # Cursor starts a global server in the home directory, and expands this placeholder per window.
    environment = builder.executable.variables | {WORKSPACE_VARIABLE: "${workspaceFolder}"}
    server = builder.build_mcp_target(directory / "mcp.json", env=environment)
    yield AgentIntegration(builder.tool, directory.is_dir(), [server, hooks])


def _describe_windsurf(machine: Machine, builder: _TargetBuilder) -> Iterator[AgentIntegration]:
    directory = machine.home / ".codeium" / "windsurf"
    yield AgentIntegration(
        builder.tool,
        directory.is_dir(),
        [builder.build_mcp_target(directory / "mcp_config.json"), builder.build_hooks_target(directory / "hooks.json")],
    )
    # Windsurf was renamed Devin Desktop. Its newer agent reads this file, and Cascade the ones above.
    devin_directory = _get_xdg_config_directory(machine) / "devin"
    yield AgentIntegration(
        builder.tool, devin_directory.is_dir(), [builder.build_mcp_target(devin_directory / "mcp_config.json")]
    )


def _describe_cline(machine: Machine, builder: _TargetBuilder) -> Iterator[AgentIntegration]:
    data = machine.folder("CLINE_DATA_DIR", machine.folder("CLINE_DIR", machine.home / ".cline") / "data")
    for directory in (data, *_list_extension_directories(machine, "saoudrizwan.claude-dev")):
        yield AgentIntegration(
            builder.tool,
            directory.is_dir(),
            [builder.build_mcp_target(directory / "settings" / "cline_mcp_settings.json")],
        )


def _describe_roo(machine: Machine, builder: _TargetBuilder) -> Iterator[AgentIntegration]:
    for directory in _list_extension_directories(machine, "rooveterinaryinc.roo-cline"):
        yield AgentIntegration(
            builder.tool, directory.is_dir(), [builder.build_mcp_target(directory / "settings" / "mcp_settings.json")]
        )


def _describe_vscode_copilot(machine: Machine, builder: _TargetBuilder) -> Iterator[AgentIntegration]:
    for directory in list_user_directories(machine, "Code", "Code - Insiders"):
        has_chat = (directory / "globalStorage" / "github.copilot-chat").is_dir()
        yield AgentIntegration(
            builder.tool, has_chat, [builder.build_mcp_target(directory / "mcp.json", "servers", type="stdio")]
        )


def _describe_continue(machine: Machine, builder: _TargetBuilder) -> Iterator[AgentIntegration]:
    directory = machine.folder("CONTINUE_GLOBAL_DIR", machine.home / ".continue")
    yield AgentIntegration(
        builder.tool, directory.is_dir(), [builder.build_mcp_target(directory / "mcpServers" / f"{ENTRY_NAME}.json")]
    )


def _describe_zed(machine: Machine, builder: _TargetBuilder) -> Iterator[AgentIntegration]:
    directory = _get_xdg_config_directory(machine) / "zed"
    yield AgentIntegration(
        builder.tool, directory.is_dir(), [builder.build_mcp_target(directory / "settings.json", "context_servers")]
    )


def _describe_goose(machine: Machine, builder: _TargetBuilder) -> Iterator[AgentIntegration]:
    directory = _get_xdg_config_directory(machine) / "goose"
    server = {
        "enabled": True,
        "type": "stdio",
        "name": ENTRY_NAME,
        **builder.build_command_fields("cmd", "envs"),
        "timeout": 60,
    }
    yield AgentIntegration(
        builder.tool, directory.is_dir(), [builder.build_server_target(directory / "config.yaml", "extensions", server)]
    )


def _describe_claude_desktop(machine: Machine, builder: _TargetBuilder) -> Iterator[AgentIntegration]:
    directory = machine.app_config / "Claude"
    yield AgentIntegration(
        builder.tool,
        directory.is_dir(),
        [builder.build_mcp_target(directory / "claude_desktop_config.json")],
        "Claude Desktop has no working directory, so it sees only the projects allowed under [mcp] in config.toml.",
    )


def _get_client_name(tool: str) -> str:
    """Return the name under which the calls and conversations of `tool` are recorded."""
    return "claude-ai" if tool == "claude-desktop" else tool


def _merge_targets(server: InstallTarget, hooks: InstallTarget) -> InstallTarget:
    return InstallTarget(
        server.path,
        f"{server.description} and {hooks.description}",
        [*server.entries, *hooks.entries],
        components=server.components | hooks.components,
    )


def _is_installed(machine: Machine, directory: Path, executable: str) -> bool:
    return directory.is_dir() or bool(shutil.which(executable, path=machine.environ.get("PATH", "")))


def _get_xdg_config_directory(machine: Machine) -> Path:
    return machine.folder("XDG_CONFIG_HOME", machine.home / ".config")


def _list_extension_directories(machine: Machine, extension: str) -> list[Path]:
    return [user / "globalStorage" / extension for user in list_user_directories(machine)]


_DESCRIBERS: dict[str, Callable[[Machine, _TargetBuilder], Iterator[AgentIntegration]]] = {
    "claude-code": _describe_claude_code,
    "codex": _describe_codex,
    "gemini": _describe_gemini,
    "qwen": _describe_qwen,
    "copilot-cli": _describe_copilot_cli,
    "opencode": _describe_opencode,
    "hermes": _describe_hermes,
    "cursor": _describe_cursor,
    "windsurf": _describe_windsurf,
    "cline": _describe_cline,
    "roo": _describe_roo,
    "vscode-copilot": _describe_vscode_copilot,
    "continue": _describe_continue,
    "zed": _describe_zed,
    "goose": _describe_goose,
    "claude-desktop": _describe_claude_desktop,
}
TOOLS = list(_DESCRIBERS)
