import pytest

from tests.adapters.json_files import PROMPT, write_json
from tests.adapters.stores import codex
from throughline_adapters.claude_code.adapter import ClaudeCode

TOKENS = {"input_tokens": 100_000, "output_tokens": 10_000}
ONE_HOUR_WRITE = {"cache_creation_input_tokens": 100_000, "cache_creation": {"ephemeral_1h_input_tokens": 100_000}}


def write_call(home, model, usage):
    common = {"sessionId": "s1", "cwd": "/srv/ledger", "timestamp": "2026-04-01T09:00:00Z"}
    reply = {"id": "msg_1", "model": model, "content": [{"type": "text", "text": "Done."}], "usage": usage}
    rows = [
        {**common, "type": "user", "uuid": "u1", "message": {"content": PROMPT}},
        {**common, "type": "assistant", "uuid": "u2", "message": reply},
    ]
    write_json(home.path / ".claude/projects/ledger/s1.jsonl", rows)


def get_costs(cli):
    cli.json("ingest")
    return {row["model"]: row["cost"] for row in cli.json("usage", "--all")}


@pytest.mark.parametrize(
    ("model", "usage", "expected"),
    [
        ("claude-sonnet-4-5", ONE_HOUR_WRITE, 0.60),
        ("claude-sonnet-4-5", ONE_HOUR_WRITE | {"cache_creation_input_tokens": 140_000}, 0.75),
        ("claude-opus-4-6", TOKENS | {"speed": "standard"}, 0.75),
        ("claude-opus-4-6", TOKENS | {"speed": "fast"}, 4.50),
        ("claude-opus-5", TOKENS | {"speed": "fast"}, 1.50),
        ("claude-opus-5", ONE_HOUR_WRITE | {"speed": "fast"}, 2.00),
        ("claude-opus-4-6[1m]", TOKENS, 0.75),
        ("claude-sonnet-4-5@20250929", TOKENS, 0.45),
        ("us.anthropic.claude-sonnet-4-5-20250929-v1:0", TOKENS, 0.495),
        ("arn:aws:bedrock:us-east-1:1:inference-profile/global.anthropic.claude-opus-4-6-v1", TOKENS, 0.75),
    ],
)
def test_usage_prices_claude_code_call(home, cli, model, usage, expected):
    write_call(home, model, usage)

    assert get_costs(cli) == {model: pytest.approx(expected)}


def test_usage_prices_advisor_by_its_own_model(home, cli):
    iterations = [{"type": "message", **TOKENS}, {"type": "advisor_message", "model": "claude-opus-4-6", **TOKENS}]
    write_call(home, "claude-sonnet-4-5", TOKENS | {"iterations": iterations})

    assert get_costs(cli) == pytest.approx({"claude-sonnet-4-5": 0.45, "claude-opus-4-6": 0.75})


@pytest.mark.parametrize(("tier", "expected"), [("default", 0.40), ("priority", 0.80), ("flex", 0.20)])
def test_usage_prices_codex_service_tier(home, cli, tier, expected):
    lines = [
        codex.build_meta(),
        codex.build_event("thread_settings_applied", thread_settings={"service_tier": tier}),
        codex.build_event("user_message", message=PROMPT),
        codex.build_line("token_usage_record", response_id="r1", model="gpt-5.4", usage=TOKENS),
    ]
    codex.write_rollout(home.path, lines)

    assert get_costs(cli) == {"gpt-5.4": pytest.approx(expected)}


def test_ingest_corrects_usage_stored_by_earlier_adapter_version(home, cli, sql):
    write_call(home, "claude-opus-5", ONE_HOUR_WRITE | {"speed": "fast"})
    cli.json("ingest")
    sql.execute("UPDATE usage SET cache_write_1h_tokens = 0, service_tier = NULL")
    sql.execute("UPDATE sources SET adapter_version = %s", [ClaudeCode.version - 1])

    assert get_costs(cli) == {"claude-opus-5": pytest.approx(2.00)}
