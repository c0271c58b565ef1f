"""A stub for each program records its invocation. `evals.own_calls` runs the real ones."""

import json
import sys

import pytest

STUB_PROGRAM = """#!{python}
import json, os, sys
if sys.argv[1] == "mcp":
    sys.exit(print('[{{"name": "throughline"}}]'))
invocation = dict(arguments=sys.argv[1:], environment=dict(os.environ), files=os.listdir(), prompt=sys.stdin.read())
json.dump(invocation, open(os.environ["HOME"] + "/invocation.json", "w"))
print({output!r})
"""
EMPTY_RESPONSE, USAGE = '{"memories": []}', {"input_tokens": 10, "output_tokens": 2}
SUCCESS_EVENTS = {
    "claude": [{"type": "result", "result": EMPTY_RESPONSE, "usage": USAGE}],
    "codex": [{"item": {"type": "agent_message", "text": EMPTY_RESPONSE}}, {"type": "turn.completed", "usage": USAGE}],
}
EXPECTED_OPTIONS = {
    "claude": ["--safe-mode", "--tools  --strict-mcp-config", "--no-session-persistence"],
    "codex": ["--ephemeral", "features.hooks=false", "features.shell_tool=false", '"throughline"={enabled=false}'],
}


@pytest.fixture
def extract_with(home, cli, stub_classifier):
    home.create_claude_transcript().prompt("a private prompt")
    cli.json("ingest")

    def run_extraction(provider, events):
        program = home.path / provider
        program.write_text(STUB_PROGRAM.format(python=sys.executable, output="\n".join(map(json.dumps, events))))
        program.chmod(0o700)
        table = f'provider = "{provider}"\nprogram = "{program}"\npass_env = ["PASSED_VARIABLE"]'
        home.write_settings(f'embedding.provider = "none"\n[models.extract]\n{table}')
        return cli.json("process", "--yes")["problems"]

    return run_extraction


@pytest.mark.parametrize("provider", SUCCESS_EVENTS)
def test_program_runs_in_isolation(extract_with, home, monkeypatch, provider):
    for name in ("ANTHROPIC_API_KEY", "OPENAI_API_KEY", "PASSED_VARIABLE"):
        monkeypatch.setenv(name, "value")

    assert extract_with(provider, SUCCESS_EVENTS[provider]) == []

    invocation = json.loads((home.path / "invocation.json").read_text())
    assert [option for option in EXPECTED_OPTIONS[provider] if option not in " ".join(invocation["arguments"])] == []
    assert [name for name, value in invocation["environment"].items() if value == "value"] == ["PASSED_VARIABLE"]
    assert (invocation["files"], invocation["environment"]["THROUGHLINE_OWN_CALL"]) == ([], "1")
    assert "a private prompt" in invocation["prompt"] and "a private prompt" not in str(invocation["arguments"])


def test_logged_out_program_pauses_job(extract_with):
    (problem,) = extract_with("claude", [{"type": "result", "is_error": True, "result": "Not logged in"}])
    assert "paused" in problem and "log in" in problem


def test_missing_program_is_reported(extract_with, home, cli):
    extract_with("claude", [{"type": "result", "is_error": True, "result": "Not logged in"}])
    (home.path / "claude").unlink()

    assert "not installed" in cli.json("process", "--retry")["problems"][0]
