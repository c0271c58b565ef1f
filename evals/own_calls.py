"""Checks that extracting through a real client leaves no trace: `python -m evals.own_calls claude|codex`.

The client must be on PATH. It runs in a throwaway home, against a scripted model on loopback, with hooks and an MCP
server that leave a mark if they start. One ordinary run comes first, to show that those marks and its session are seen.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from evals.scripted_model import Call, serve_scripted_model
from evals.transcripts import ClaudeCodeTranscript
from throughline.paths import get_cache_directory

_ROUNDS = 3
_KEY = "not-a-real-key"


def configure_claude(home: Path, url: str) -> list[str]:
    """Configure Claude Code in `home`, and return the command for a control run."""
    hooks = {"SessionStart": [{"hooks": [{"type": "command", "command": f"touch {home}/marks/hook"}]}]}
    environment = {
        "ANTHROPIC_BASE_URL": url,
        "ANTHROPIC_API_KEY": _KEY,
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    }
    server = {"command": "touch", "args": [f"{home}/marks/mcp"]}
    _write_file(home / ".claude/settings.json", json.dumps({"hooks": hooks, "env": environment}))
    _write_file(home / ".claude.json", json.dumps({"hasCompletedOnboarding": True, "mcpServers": {"mark": server}}))
    return ["claude", "-p", "hello"]


def configure_codex(home: Path, url: str) -> list[str]:
    """Configure Codex in `home`, and return the command for a control run.

    Codex runs no hook until a user trusts it, so `notify` writes the hook marker.
    """
    settings = [
        'model_provider = "scripted"',
        f'model_providers.scripted = {{ name = "scripted", base_url = "{url}/v1", wire_api = "responses" }}',
        f'mcp_servers.mark = {{ command = "touch", args = ["{home}/marks/mcp"] }}',
        f'notify = ["sh", "-c", "touch {home}/marks/hook"]',
        "analytics.enabled = false",
        "features = { plugins = false, apps = false }",
    ]
    _write_file(home / ".codex/config.toml", "\n".join(settings))
    return ["codex", "exec", "--skip-git-repo-check", "hello"]


def _write_file(file: Path, text: str) -> None:
    file.parent.mkdir(exist_ok=True)
    file.write_text(text)


def _extract_first_turn(call: Call) -> dict[str, Any]:
    messages = list(call.messages.items())[:1]
    return {"memories": [{"text": text, "category": "fact", "evidence": {label: text}} for label, text in messages]}


def check_client(client: str, home: Path) -> bool:
    """Return whether extraction through `client` starts no hook or MCP server and adds no conversation."""
    environment = {
        "HOME": str(home),
        "PATH": os.environ["PATH"],
        "THROUGHLINE_CACHE": str(get_cache_directory()),
    }

    def run(*command: str) -> str:
        options: dict[str, Any] = {"env": environment, "cwd": home, "stdin": subprocess.DEVNULL, "text": True}
        return subprocess.check_output(command, **options)

    def throughline(*arguments: str) -> Any:
        return json.loads(run(sys.executable, "-m", "throughline", *arguments, "--json"))

    def pop_markers() -> list[str]:
        marks = sorted((home / "marks").iterdir())
        for mark in marks:
            mark.unlink()
        return [mark.name for mark in marks]

    (home / "marks").mkdir()
    _write_file(home / ".throughline/config.toml", f'embedding.provider = "none"\nmodels.extract.provider = "{client}"')
    transcript = ClaudeCodeTranscript(home, "/srv/code/ledger", "2026-03-02T09:00Z").prompt(
        "The ledger has many services."
    )
    with serve_scripted_model() as model:
        model.answer = _extract_first_turn
        run(*(configure_claude if client == "claude" else configure_codex)(home, model.url))
        try:
            actual = {"conversations_added": throughline("ingest")["conversations_added"] - 1, "marks": pop_markers()}
            print(f"{run(client, '--version').strip()}, an ordinary run: {actual}")
            passed = actual == {"conversations_added": 1, "marks": ["hook", "mcp"]}
            throughline("process", "--yes")
            for number in range(1, _ROUNDS + 1):
                transcript.prompt(f"Service {number} listens on port 800{number}.")
                throughline("ingest")
                model.calls.clear()
                processed, ingested = throughline("process"), throughline("ingest")
                throughline("process")
                expected = {"calls": 1, "memories": 1, "conversations_added": 0, "own_calls_skipped": 0, "marks": []}
                actual = {
                    "calls": len(model.calls),
                    "memories": processed["memories_extracted"],
                    "marks": pop_markers(),
                }
                actual |= {name: ingested[name] for name in ("conversations_added", "own_calls_skipped")}
                print(
                    f"round {number}: {actual}; tools offered: {_list_tool_names(model.calls)}", *processed["problems"]
                )
                passed &= actual == expected
        finally:
            throughline("stop")
    return passed


def _list_tool_names(calls: list[Call]) -> list[str]:
    """List the tools offered in `calls`. Codex sends them inside `input`."""
    containers = [container for call in calls for container in [call.body, *call.body.get("input", [])]]
    tools = [tool for container in containers for tool in container.get("tools") or []]
    return [entry.get("name") or entry["type"] for tool in tools for entry in tool.get("tools", [tool])]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("client", choices=["claude", "codex"])
    client = parser.parse_args().client
    with tempfile.TemporaryDirectory() as home:
        passed = check_client(client, Path(home))
    print("No trace." if passed else "It does not hold.")
    sys.exit(not passed)


if __name__ == "__main__":
    main()
