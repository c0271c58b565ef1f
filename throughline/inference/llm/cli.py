"""Runs the user's `claude` or `codex` program headless, as a language model without tools."""

import json
import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import psutil

from throughline.config import LanguageModel
from throughline.inference.llm.schemas import (
    ACCOUNT_ERROR_PAUSE,
    CALL_TIMEOUT_SECONDS,
    MAX_OUTPUT_TOKENS,
    CallFailedError,
    Completion,
    ModelUnavailableError,
    is_account_notice,
)
from throughline.privacy.sanitize import sanitize_text

# The variables needed to start, find the login and reach the network. A deny list would miss new keys.
_INHERITED_VARIABLES = (
    *("HOME", "USER", "LOGNAME", "PATH", "LANG", "LC_ALL", "TMPDIR", "CLAUDE_CONFIG_DIR", "CODEX_HOME"),
    *("XDG_CONFIG_HOME", "XDG_RUNTIME_DIR", "DBUS_SESSION_BUS_ADDRESS"),
    *("HTTPS_PROXY", "NO_PROXY", "SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS"),
)
_ADDED_VARIABLES = {"THROUGHLINE_OWN_CALL": "1", "CLAUDE_CODE_MAX_OUTPUT_TOKENS": str(MAX_OUTPUT_TOKENS)}
_CLAUDE_ARGUMENTS = ["-p", "--safe-mode", "--tools", "", "--strict-mcp-config", "--no-session-persistence"]
_CODEX_ARGUMENTS = ["exec", "--json", "--ephemeral", "--skip-git-repo-check", "--sandbox", "read-only"]
# Codex always offers its model a tool that runs scripts. Without `code_mode_host`, a call to it does nothing.
_DISABLED_CODEX_FEATURES = (
    *("hooks", "shell_tool", "multi_agent", "view_image", "goals", "sleep_tool", "plugins", "apps"),
    *("browser_use", "computer_use", "image_generation", "unbounded_connection_retries", "code_mode_host"),
)
_CODEX_SETTINGS = [
    *(f"features.{name}=false" for name in _DISABLED_CODEX_FEATURES),
    *("web_search=disabled", "agents.enabled=false", "project_doc_max_bytes=0", "notify=[]", "approval_policy=never"),
]

# Takes the arguments and the text for stdin.
ProgramRunner = Callable[[list[str], str], subprocess.CompletedProcess[str]]


def complete_with_program(model_config: LanguageModel, prompt: str) -> Completion:
    """Run the program in an empty directory with `prompt` on stdin, and return its response."""
    program = shutil.which(os.path.expanduser(model_config.program or model_config.provider))
    if not program:
        raise ModelUnavailableError("is not installed, or not on PATH. Give its path as `program` in config.toml")
    environment = {
        name: value
        for name, value in os.environ.items()
        if name.upper() in _INHERITED_VARIABLES or name in model_config.pass_env
    }
    with tempfile.TemporaryDirectory(prefix="throughline-") as empty_directory:
        run_program = partial(_run_program, os.path.abspath(program), empty_directory, environment | _ADDED_VARIABLES)
        complete = _complete_with_claude if model_config.provider == "claude" else _complete_with_codex
        try:
            return complete(run_program, [f"--model={model_config.model}"] if model_config.model else [], prompt)
        except ValueError, LookupError, TypeError, AttributeError:
            raise CallFailedError("printed something other than the expected JSON") from None


def _complete_with_claude(run_program: ProgramRunner, model_arguments: list[str], prompt: str) -> Completion:
    # The marker replaces the program's own long system prompt.
    process = run_program(
        [*_CLAUDE_ARGUMENTS, "--output-format", "json", "--system-prompt", prompt.partition("\n")[0], *model_arguments],
        prompt,
    )
    result = next((event for event in _parse_events(process.stdout) if event.get("type") == "result"), None)
    if not result:
        raise _build_error(process.stderr or process.stdout)
    if result.get("is_error") or process.returncode:
        raise _build_error(result.get("result") or process.stderr)
    usage = result.get("usage", {})
    input_tokens = sum(usage.get(f"{kind}input_tokens") or 0 for kind in ("", "cache_creation_", "cache_read_"))
    return Completion(result["result"], input_tokens, usage.get("output_tokens", 0), result.get("total_cost_usd"))


def _complete_with_codex(run_program: ProgramRunner, model_arguments: list[str], prompt: str) -> Completion:
    settings = [part for setting in _CODEX_SETTINGS for part in ("-c", setting)]
    # Codex has no switch for all MCP servers, so each is turned off by name.
    server_list = run_program(["mcp", "list", "--json", *settings], "")
    if server_list.returncode:
        raise _build_error(server_list.stderr)
    servers = ",".join(f"{json.dumps(server['name'])}={{enabled=false}}" for server in json.loads(server_list.stdout))
    process = run_program(
        [*_CODEX_ARGUMENTS, *settings, "-c", f"mcp_servers={{{servers}}}", *model_arguments, "-"], prompt
    )
    events = _parse_events(process.stdout)
    last_events = {event.get("type"): event for event in events}
    if "turn.completed" not in last_events:
        raise _build_error(
            last_events["turn.failed"]["error"]["message"]
            if "turn.failed" in last_events
            else process.stderr or process.stdout
        )
    messages = [event["item"]["text"] for event in events if event.get("item", {}).get("type") == "agent_message"]
    usage = last_events["turn.completed"]["usage"]
    return Completion(messages[-1], usage["input_tokens"], usage["output_tokens"])


def _run_program(
    program: str, directory: str, environment: dict[str, str], arguments: list[str], stdin_text: str
) -> subprocess.CompletedProcess[str]:
    pipe = subprocess.PIPE
    try:
        child = subprocess.Popen(
            [program, *arguments],
            stdin=pipe,
            stdout=pipe,
            stderr=pipe,
            cwd=directory,
            env=environment,
            encoding="utf-8",
            errors="replace",
        )
    except OSError as error:
        raise ModelUnavailableError(f"cannot be started ({error.strerror}). Check `program` in config.toml") from None
    with child:
        try:
            stdout, stderr = child.communicate(stdin_text, timeout=CALL_TIMEOUT_SECONDS)
        except subprocess.TimeoutExpired:
            raise CallFailedError(f"did not answer in {CALL_TIMEOUT_SECONDS} seconds") from None
        finally:
            if child.poll() is None:
                _kill_process_tree(psutil.Process(child.pid))
    return subprocess.CompletedProcess(arguments, child.returncode, stdout, stderr)


def _kill_process_tree(parent: psutil.Process) -> None:
    """Kill `parent` and its descendants. The program is often a launcher, whose child would keep spending."""
    for process in [*parent.children(recursive=True), parent]:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def _parse_events(output: str) -> list[dict[str, Any]]:
    return [json.loads(line) for line in output.split("\n") if line.startswith("{")]


def _build_error(output: str) -> Exception:
    last_line = sanitize_text(output.strip().rpartition("\n")[2])[:200].rstrip(".") or "nothing"
    if is_account_notice(last_line):
        return ModelUnavailableError(
            f"reported: {last_line}. Run it yourself to log in, or to see its limits", ACCOUNT_ERROR_PAUSE
        )
    return CallFailedError(f"failed with: {last_line}")
