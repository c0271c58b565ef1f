"""Tests `setup`, `uninstall` and their `doctor` checks."""

import json
import os
import plistlib
import subprocess
import sys
import tomllib
from datetime import UTC, datetime
from pathlib import Path

import pytest
import yaml

from tests.support import CLIRunner
from throughline.config import get_settings_path
from throughline.integrations.agents import TOOLS
from throughline.integrations.autostart import ServiceManager, get_service_manager
from throughline.integrations.config_spans import parse_jsonc
from throughline.integrations.executable import Executable
from throughline.integrations.installer import InstallManifest, InstallTarget, apply_edit, plan_install
from throughline.integrations.service import Setup
from throughline.paths import get_workspace_directory
from throughline.tool_registry import MCP_CLIENT_TOOLS
from throughline_adapters.contract import Machine

USER_HOOK = '"hooks": {"Stop": [{"hooks": [{"type": "command", "command": "say done"}]}]}'
USER_FILES = {
    ".claude/settings.json": f'{{\r\n\t"model": "opus",\r\n\t{USER_HOOK}\r\n}}\r\n',
    ".claude.json": '{"mcpServers":{},"projects":{"/srv/é":{"mcpServers":{"throughline":{"command":"mine"}}}}}',
    ".codex/config.toml": '# Mine\nmodel = "o3"  # for now\n\n[mcp_servers.docs]\ncommand = "docs"',
    ".codex/hooks.json": "",
    ".gemini/settings.json": '\ufeff{\n  // Mine\n  "mcpServers": {\n    "docs": {}, /* keep */\n  },\n}\n',
    ".hermes/config.yaml": "# Mine\nmodel: big\nhooks:\n  pre_llm_call:\n  - command: log  # mine\nmcp_servers: {}\n",
    ".config/zed/settings.json": '// Zed\n{\n  "theme": "One" // dark\n}',
    ".config/goose/config.yaml": "extensions:\n  developer:\n    enabled: true\n# The end\n",
    ".config/Claude/claude_desktop_config.json": "{}",
}
SETUP_ARGS = ("setup", "--yes", "--no-service")


@pytest.fixture
def run(home):
    return CLIRunner(home.path, None)


def write_files(home, files):
    for name, text in files.items():
        (home.path / name).parent.mkdir(parents=True, exist_ok=True)
        (home.path / name).write_bytes(text if isinstance(text, bytes) else text.encode())


def snapshot_files(home):
    paths = (path for path in home.path.rglob("*") if ".throughline" not in path.parts)
    return {path: (path.lstat().st_mode, path.is_file() and path.read_bytes()) for path in paths}


def read_settings(home, name):
    text = (home.path / name).read_text(encoding="utf-8-sig")
    return {".json": parse_jsonc, ".toml": tomllib.loads, ".yaml": yaml.safe_load}[Path(name).suffix](text)


def test_uninstall_restores_every_byte_after_repeated_setup(home, run):
    write_files(home, USER_FILES | {"dotfiles/qwen.json": '{\n    "hooks": { }\n}\n', ".throughline/kept": ""})
    (home.path / ".qwen").mkdir()
    (home.path / ".qwen/settings.json").symlink_to(home.path / "dotfiles/qwen.json")
    before = snapshot_files(home)
    assert "This would change" in run("setup", "--no-service", "--dry-run").out
    assert "--yes" in run.error("setup", "--no-service")
    assert snapshot_files(home) == before

    tools = run.json(*SETUP_ARGS)["tools"]
    run.json(*SETUP_ARGS, *(f"--tool={tool}" for tool in TOOLS))

    assert tools == ["claude-code", "codex", "gemini", "qwen", "hermes", "zed", "goose", "claude-desktop"]
    for name, text in USER_FILES.items():
        characters = iter((home.path / name).read_bytes().decode())
        assert all(character in characters for character in text), name
        assert "throughline" in json.dumps(read_settings(home, name))
    assert (home.path / ".qwen/settings.json").is_symlink()
    assert b"\n" not in (home.path / ".claude/settings.json").read_bytes().replace(b"\r\n", b"")
    # Claude Code counts in seconds, and Gemini CLI in milliseconds.
    assert read_settings(home, ".claude/settings.json")["hooks"]["Stop"][1]["hooks"][0]["timeout"] == 10
    assert read_settings(home, ".gemini/settings.json")["hooks"]["AfterAgent"][0]["hooks"][0]["timeout"] == 10_000
    desktop = read_settings(home, ".config/Claude/claude_desktop_config.json")["mcpServers"]["throughline"]
    assert desktop["args"][-1] in MCP_CLIENT_TOOLS
    after_setup = snapshot_files(home)
    assert run.json(*SETUP_ARGS)["changes"] == [] and snapshot_files(home) == after_setup

    run.json("uninstall")

    assert snapshot_files(home) == before and (home.path / ".throughline/kept").exists()


@pytest.mark.parametrize(
    "original",
    [
        "",
        "\n\n",
        "# Only a comment",
        'model = "o3"\r\n\r\n',
        "[mcp_servers]\n",
        "[mcp_servers.docs]\ncommand = 'docs'\n\n[tui]\n  vim = true  # on\n# End\n",
        "[[rules]]\n[tui]\n[[rules]]\nx = [\n  [1],\n]\n",
        "[mcp_servers.a]\n[tui]\n[mcp_servers.b]\n[[rules]]\nx = 1",
        'prompt = """\n[mcp_servers.throughline]\ncommand = "example"\n"""\n',
    ],
)
def test_uninstall_restores_original_toml_bytes(home, run, original):
    path = home.path / ".codex/config.toml"
    write_files(home, {".codex/config.toml": original})
    run.json(*SETUP_ARGS)
    assert read_settings(home, ".codex/config.toml")["mcp_servers"]["throughline"]["args"][0] == "mcp"

    run.json("uninstall")

    assert path.read_bytes() == original.encode()


def test_uninstall_without_manifest_keeps_later_user_edits(home, run):
    write_files(home, {".codex/config.toml": 'model = "o3"\n', ".gemini/settings.json": "{}"})
    run.json(*SETUP_ARGS)
    with (home.path / ".codex/config.toml").open("a") as file:
        file.write('\n[mcp_servers.throughline.tools.recall]\napproval = "always"\n\n# Mine\n[tui]\nvim = true\n')
    write_files(
        home, {".gemini/settings.json": json.dumps(read_settings(home, ".gemini/settings.json") | {"theme": "dark"})}
    )
    assert run.json(*SETUP_ARGS)["changes"] == []
    (home.path / ".throughline/setup.json").unlink()

    run.json("uninstall")

    assert (home.path / ".codex/config.toml").read_text() == 'model = "o3"\n\n# Mine\n[tui]\nvim = true\n'
    assert read_settings(home, ".gemini/settings.json") == {"theme": "dark"}


@pytest.mark.parametrize(
    ("name", "content", "reason"),
    [
        (".gemini/settings.json", '{"key": "sk-secret" "b": 1}', "syntax error"),
        (".gemini/settings.json", "[" * 100_000, "syntax error"),
        (".gemini/settings.json", '{"hooks": true}', "cannot be edited safely"),
        (".gemini/settings.json", '{"mcpServers": {"throughline": {"command": "mine"}}}', "of your own"),
        (".gemini/settings.json", "{}".encode("utf-16"), "not UTF-8"),
        (".codex/config.toml", 'mcp_servers = { docs = { command = "docs" } }', "cannot be edited safely"),
        (".hermes/config.yaml", "key: [sk-secret", "syntax error"),
    ],
    ids=range(7),
)
def test_setup_declines_only_unsafe_file(home, run, name, content, reason):
    write_files(home, {name: content, ".claude/settings.json": "{}"})
    before = (home.path / name).read_bytes()

    result = run(*SETUP_ARGS)

    assert result.code == 1 and reason in result.out and "sk-secret" not in result.out
    assert (home.path / name).read_bytes() == before
    assert "hooks" in read_settings(home, ".claude/settings.json")


def test_hook_command_runs_from_quoted_path_with_minimal_environment(home, cli, monkeypatch):
    directory = home.path / "Zoë's 100% $HOME"
    directory.mkdir()
    (directory / "throughline").symlink_to(Path(sys.executable).with_name("throughline"))
    monkeypatch.setenv("THROUGHLINE_HOME", str(directory / "data"))
    cli.json("remember", "--personal", "I prefer tabs")
    run, path = CLIRunner(home.path, None), os.environ["PATH"]
    monkeypatch.setenv("PATH", f"{directory}:{path}")

    run.json(*SETUP_ARGS, "--tool", "codex")

    command = read_settings(home, ".codex/hooks.json")["hooks"]["SessionStart"][0]["hooks"][0]["command"]
    completed = subprocess.run(command, shell=True, input=b'{"cwd": "/"}', env={"HOME": home.path}, capture_output=True)
    assert b"I prefer tabs" in completed.stdout
    assert read_settings(home, ".codex/config.toml")["mcp_servers"]["throughline"]["command"] == str(
        directory / "throughline"
    )
    assert "dbname" not in command + (home.path / ".codex/config.toml").read_text()
    monkeypatch.setenv("PATH", path)
    assert run.json(*SETUP_ARGS)["changes"] == []


def test_doctor_distinguishes_configured_from_invoked_hooks(home, cli, agent):
    def run_doctor():
        diagnosis = json.loads(cli("doctor", "--json").out)
        lines = [finding for finding in diagnosis["notes"] + diagnosis["findings"] if finding["check"] == "agents"]
        return diagnosis["ok"], " ".join(f"{finding['text']} {finding['fix']}" for finding in lines)

    (home.path / ".codex").mkdir()
    assert "Installed, but not connected: codex" in run_doctor()[1]
    assert "approve Throughline's under /hooks" in cli.json(*SETUP_ARGS)["next_steps"][0]
    assert "trust" not in (home.path / ".codex/config.toml").read_text()
    assert run_doctor()[0] and "hooks are configured, but not yet seen firing" in run_doctor()[1]

    home.create_codex_transcript(at=datetime.now(UTC)).prompt("Hello")
    cli.json("ingest")
    assert (
        not run_doctor()[0]
        and "although it has been used since. Codex runs hooks only once you trust" in run_doctor()[1]
    )

    agent("codex").call_hook("start")
    agent("codex").call_tool_text("recall", query="anything")
    assert run_doctor()[0] and "and seen firing" in run_doctor()[1] and "and seen called" in run_doctor()[1]

    (home.path / ".codex/hooks.json").write_text("{}")
    assert not run_doctor()[0] and "throughline setup --tool codex" in run_doctor()[1]


@pytest.mark.skipif(sys.platform != "linux", reason="The manager is systemd.")
def test_systemd_unit_is_enabled_until_uninstall(home, run, monkeypatch):
    write_files(home, {"bin/systemctl": '#!/bin/sh\necho "$@" >> "$0.log"\n', "bin/systemctl.log": ""})
    (home.path / "bin/systemctl").chmod(0o755)
    monkeypatch.setenv("PATH", f"{home.path / 'bin'}:{os.environ['PATH']}")
    monkeypatch.setenv("CODEX_HOME", "/srv/100% codex")
    monkeypatch.setenv("OPENAI_API_KEY", "sk-secret")
    unit, log = home.path / ".config/systemd/user/throughline.service", home.path / "bin/systemctl.log"

    run.json("service", "install")

    assert '/throughline" serve\n' in unit.read_text() and "sk-secret" not in unit.read_text()
    assert 'Environment="CODEX_HOME=/srv/100%% codex"' in unit.read_text()
    assert log.read_text().endswith("--user enable --now throughline.service\n")
    run.json("uninstall")
    assert log.read_text().endswith("--user disable --now throughline.service\n")
    assert not (home.path / ".config").exists()


def test_launchd_agent_inherits_only_allowlisted_variables(home):
    executable = Executable("/opt/R&D tools/throughline", {})
    inherited = {"PATH": "/opt/homebrew/bin", "https_proxy": "http://proxy:3128", "SSL_CERT_FILE": "/etc/ca.pem"}
    machine = Machine(home.path, inherited | {"OPENAI_API_KEY": "sk-secret"}, "darwin")

    agent = plistlib.loads(get_service_manager(machine, home.path, executable).definition.text.encode())

    assert agent["ProgramArguments"] == [executable.path, "serve"]
    assert agent["EnvironmentVariables"] == inherited


@pytest.mark.parametrize(("parent", "expected_start"), [("Documents", "now"), ("code", "now and at each login")])
def test_setup_skips_launchd_for_protected_directory(home, monkeypatch, parent, expected_start):
    monkeypatch.setattr(ServiceManager, "is_available", lambda _: True)
    setup = Setup(home.path / parent / "data", Machine(home.path, {}, "darwin"), dry_run=True)

    setup.install_service()

    assert setup.outcome.changes[-1].what == expected_start


def test_shared_skill_is_removed_with_its_last_agent(home, run):
    skill = home.path / ".agents/skills/throughline/SKILL.md"
    run.json(*SETUP_ARGS, "--tool=codex", "--tool=gemini")

    run.json("uninstall", "--tool=codex")
    assert skill.exists()
    run.json("uninstall", "--tool=gemini")
    assert not skill.exists()


def test_setup_removes_skill_from_deprecated_directory(home, run):
    target, manifest = (
        InstallTarget(home.path / ".codex/skills/throughline/SKILL.md", "skill", text="Old"),
        InstallManifest(),
    )
    apply_edit(plan_install("codex", target, manifest), manifest, home.path / ".throughline")

    run.json(*SETUP_ARGS)

    assert not (home.path / ".codex/skills").exists()


def test_setup_passes_workspace_placeholder_to_cursor_server(home, run):
    run.json(*SETUP_ARGS, "--tool=cursor")

    server = read_settings(home, ".cursor/mcp.json")["mcpServers"]["throughline"]
    assert server["env"]["THROUGHLINE_CLIENT_DIRECTORY"] == "${workspaceFolder}"


def test_setup_configures_devin_desktop(home, run):
    (home.path / ".config/devin").mkdir(parents=True)

    run.json(*SETUP_ARGS)

    assert "throughline" in read_settings(home, ".config/devin/mcp_config.json")["mcpServers"]
    assert not (home.path / ".codeium").exists()


def test_setup_names_gemini_trust_step(run):
    assert "trusted directory" in run.json(*SETUP_ARGS, "--tool=gemini")["next_steps"][0]


def test_setup_saves_database_urls_from_environment(home, run, monkeypatch):
    urls = {"database_url": "postgresql://pooler.invalid/db", "direct_database_url": "postgresql://server.invalid/db"}
    for key, url in urls.items():
        monkeypatch.setenv(f"THROUGHLINE_{key.upper()}", url)

    run.json(*SETUP_ARGS)

    assert tomllib.loads(get_settings_path(get_workspace_directory()).read_text()) == urls
