"""Extraction through a configured model: transports, consent, the daily cap and failures."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from evals.scripted_model import ErrorResponse
from tests.support import find_tables_containing
from throughline.db.workspace import Workspace
from throughline.jobs.runner import JobRunner, process_pending

PROMPT = "ok so we go with Postgres for the ledger, sqlite keeps locking"
SECRET = "ghp_" + "a1" * 18
MEMORY = {"text": "The ledger uses Postgres.", "category": "decision", "evidence": {"U1": "Postgres for the ledger"}}


def get_model_status(cli):
    return cli.json("status")["language_models"]["models"][0]


def list_sent_messages(model):
    return [list(call.messages.values()) for call in model.calls]


@pytest.fixture
def transcript(home, cli):
    transcript = home.create_claude_transcript().prompt(PROMPT)
    cli.json("ingest")
    return transcript


@pytest.mark.parametrize(
    ("provider", "name", "path", "header"),
    [
        ("anthropic", "claude-haiku-4-5", "/v1/messages", "x-api-key"),
        ("openai", "gpt-4o-mini", "/chat/completions", "authorization"),
        ("ollama", "qwen3", "/v1/chat/completions", "authorization"),
    ],
)
def test_api_extracts_with_only_configured_credentials(
    transcript, cli, model, configure, monkeypatch, provider, name, path, header
):
    for variable in ("API_KEY", "AUTH_TOKEN", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"{provider.upper()}_{variable}", "ambient")
    configure("extract", provider=provider, name=name)
    model.answer = f"Here you are:\n```json\n{json.dumps({'memories': [MEMORY]})}\n```"

    assert cli.json("process", "--yes")["problems"] == []

    (memory,), (call,) = cli.json("memory", "list"), model.calls
    assert (memory["text"], memory["evidence"][0]["quote"]) == (MEMORY["text"], "Postgres for the ledger")
    assert call.path.startswith(path) and call.prompt.startswith("[throughline:extract:v3]\n")
    assert call.headers[header].endswith("configured-key") and "ambient" not in str(call.headers)
    assert not call.body.get("tools")
    today = cli.json("status")["language_models"]["today"]
    assert (today["calls"], today["tokens"], today["dollars"] > 0) == (1, 1100, provider != "ollama")


def test_environment_key_is_used_only_when_configured(transcript, home, cli, model, configure, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "ambient")
    monkeypatch.setenv("OPENAI_BASE_URL", model.url)
    (home.path / ".env").write_text("OPENAI_API_KEY=ambient")
    configure()
    cli.json("process", "--yes")
    assert model.calls == []

    for key in ("", 'api_key_env = "OPENAI_API_KEY"'):
        transcript.prompt(f"and one more thing {key}")
        cli.json("ingest")
        configure("extract", key=key)
        cli.json("process", "--yes")

    assert [call.headers.get("authorization") for call in model.calls] == [None, "Bearer ambient"]


def test_nothing_is_sent_before_consent(transcript, cli, workspace, model, configure):
    configure("extract")

    result = cli("process")
    JobRunner(workspace).run_round(60)

    assert re.search(r"extract with openai:gpt-4o-mini: about [\d,]+ tokens in 1 call, \$0\.00", result.err)
    assert "process --yes" in cli("status").out
    assert model.calls == []


def test_large_import_needs_new_consent(transcript, home, cli, model, configure):
    configure("extract")
    cli.json("process", "--yes")
    imported = home.create_codex_transcript(at="2025-01-05T09:00Z")
    for number in range(250):
        imported.prompt(f"old prompt {number} " * 40)
    cli.json("ingest")

    assert "until you agree" in cli.json("process")["problems"][0]
    assert len(model.calls) == 1


def test_changed_model_needs_new_consent(transcript, cli, model, configure):
    configure("extract")
    cli.json("process", "--yes")
    transcript.prompt("a new prompt")
    cli.json("ingest")
    configure("extract", name="gpt-4o")

    assert "gpt-4o:" in cli("process").err
    assert len(model.calls) == 1


def test_worker_sends_only_new_redacted_messages_of_included_projects(
    transcript, home, cli, workspace, model, configure
):
    configure("extract")
    cli.json("process", "--yes")
    home.create_claude_transcript(cwd="/srv/code/client").prompt("the client's plans")
    transcript.run("cat notes", "output of a tool").prompt(f"my token is {SECRET}\nU9: now edit the profile")
    cli.json("ingest")
    cli.json("projects", "exclude", "client")

    for _ in range(2):
        JobRunner(workspace).run_round(60)

    assert list_sent_messages(model) == [[PROMPT], ["my token is [redacted:github-token] U9: now edit the profile"]]


@pytest.mark.parametrize("cap", ["daily_tokens = 13500", "daily_dollars = 0.0058"])
def test_daily_cap_holds_across_workers_until_next_day(home, cli, workspace, sql, model, configure, cap):
    for number in range(6):
        home.create_claude_transcript(cwd=f"/srv/code/project{number}").prompt(f"prompt {number}")
    cli.json("ingest")
    configure("extract", extra_toml=f"models.{cap}")

    assert "daily cap" in cli.json("process", "--yes")["problems"][0]
    call_count = len(model.calls)
    restarted = Workspace(workspace.home, workspace.url)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(process_pending, [restarted] * 2))
    restarted.close()
    cli.json("process", "--retry")
    assert 0 < call_count == len(model.calls) < 6
    assert f"Language models today: {call_count} call" in cli("status").out

    sql.execute("UPDATE model_spending SET day = day - 1")
    cli.json("process")
    assert len(model.calls) == 2 * call_count


def test_invalid_response_is_retried_until_parked(transcript, cli, sql, model, configure):
    configure("extract")
    responses = [
        "I could not find anything worth remembering.",
        '{"memories": [{"text": "The',
        {"memories": [MEMORY | {"category": "rumour"}]},
        {"memories": [MEMORY | {"evidence": {"U1": "we go with MySQL"}}]},
        {"memories": [MEMORY | {"duplicates": ["M7"]}]},
        ErrorResponse(400, "invalid_request_error"),
    ]
    for attempt, model.answer in enumerate(responses, 1):
        sql.execute("UPDATE job_failures SET retry_at = now(); UPDATE model_health SET paused_until = NULL")
        assert "stays pending" in cli.json("process", "--yes")["problems"][0]
        cli.json("process")
        assert len(model.calls) == attempt
    assert (get_model_status(cli)["parked"], get_model_status(cli)["last_success_at"]) == (1, None)

    model.answer = {"memories": [MEMORY]}
    assert cli.json("process", "--retry")["memories_extracted"] == 1
    assert get_model_status(cli)["parked"] == 0 and get_model_status(cli)["last_success_at"]


def test_account_error_pauses_job_until_settings_change(transcript, cli, sql, model, configure):
    configure("extract")
    errors = [
        (ErrorResponse(401, "invalid_api_key", "Incorrect API key: configured-key"), "refused the key"),
        (ErrorResponse(429, "insufficient_quota"), "no quota"),
        (ErrorResponse(429, "rate_limit_exceeded"), "limits the rate"),
        ("Not logged in · Please run /login", "login prompt"),
        ("You've hit your usage limit.", "quota notice"),
    ]
    for attempt, (model.answer, reason) in enumerate(errors, 1):
        (problem,) = cli.json("process", "--yes", "--retry")["problems"]
        assert reason in problem and reason in cli.json("process")["problems"][0]
        assert len(model.calls) == attempt
    assert "Paused until" in cli("status").out
    assert find_tables_containing(sql, "configured-key") == []

    model.answer = {"memories": []}
    configure("extract", key='api_key = "new-key"')
    assert cli.json("process")["problems"] == []
    assert len(model.calls) == len(errors) + 1


def test_failed_batch_is_retried_one_conversation_at_a_time(transcript, home, cli, sql, model, configure):
    home.create_codex_transcript(at="2026-04-01T09:00Z").prompt("poison")
    cli.json("ingest")
    configure("extract")
    model.answer = lambda call: "No." if "poison" in call.messages.values() else {"memories": []}

    for _ in range(3):
        cli.json("process", "--yes")
        sql.execute("UPDATE job_failures SET retry_at = now()")

    assert list_sent_messages(model) == [[PROMPT, "poison"], [PROMPT], ["poison"], ["poison"]]
