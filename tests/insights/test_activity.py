import json
import time
from datetime import UTC, datetime

import pytest
from genai_prices import Usage, calc_price

MODEL = "claude-sonnet-4-5"


def ingest_records(cli, name, *lines, cwd="/srv/code/ledger", tool="codex"):
    records = [{"type": "conversation", "tool": tool, "cwd": cwd}, *lines]
    (cli.cwd / name).write_text("".join(json.dumps({"conversation": name} | item) + "\n" for item in records))
    assert cli.json("ingest", name)["problems"] == []


def build_prompt(at):
    return {"type": "message", "kind": "prompt", "text": f"Work at {at}", "at": f"2026-{at}Z"}


def build_usage(model, uncached, cached, cache_written, output, day="03-02"):
    counts = {
        "input_tokens": uncached,
        "cached_tokens": cached,
        "cache_write_tokens": cache_written,
        "output_tokens": output,
    }
    return {"type": "usage", "model": model, "at": f"2026-{day}T09:00Z", **counts}


@pytest.fixture
def tokyo_model_call(cli):
    """Set the local zone to UTC+9, and ingest a call made on 31 March in UTC, which is 1 April locally."""
    at = "03-31T20:00"
    ingest_records(cli, "a", build_prompt(at), build_usage(MODEL, 10, 0, 0, 5) | {"at": f"2026-{at}Z"})
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "Asia/Tokyo")
        time.tzset()
        yield
    time.tzset()


def test_usage_groups_by_local_period(cli, tokyo_model_call):
    assert [row["day"] for row in cli.json("usage", "--daily")] == ["2026-04-01"]
    assert [row["key"] for row in cli.json("usage", "--by", "month")] == ["2026-04"]


def test_cli_filters_by_local_date(cli, tokyo_model_call):
    for command in (["usage"], ["timeline"], ["conversations", "--all"]):
        assert len(cli.json(*command, "--since", "2026-04-01", "--until", "2026-04-01")) == 1
        assert cli.json(*command, "--until", "2026-03-31") == []
        assert cli.json(*command, "--since", "2026-04-01T00:00Z") == []


def test_mcp_uses_local_dates(tokyo_model_call, agent):
    client = agent("gemini")

    assert "- 2026-04-01: " in client.call_tool_text("history", view="usage", by="day", since="2026-04-01")
    assert "codex, 2026-04-01" in client.call_tool_text("search", query="Work")


def test_usage_api_uses_utc_unless_given_time_zone(server, tokyo_model_call):
    api = server.create_local_client()

    [utc_row] = api.request_json("GET /api/usage/daily?until=2026-03-31")
    [tokyo_row] = api.request_json("GET /api/usage/daily?since=2026-04-01&time_zone=Asia/Tokyo")

    assert (utc_row["day"], tokyo_row["day"]) == ("2026-03-31", "2026-04-01")


def test_usage_reports_empty_workspace(cli):
    assert "No tokens are on record" in cli("usage").out


def test_usage_prices_only_known_models_at_library_rates(cli):
    counts = [(1000, 150_000, 2000, 500), (1000, 150_000, 0, 500), (1000, 250_000, 3000, 700)]
    ingest_records(
        cli, "a", build_prompt("03-02T09:00"), *(build_usage(f"anthropic/{MODEL}", *item) for item in counts)
    )
    ingest_records(
        cli, "b", build_prompt("03-09T09:00"), build_usage("home-made", 10, 20, 0, 30, "03-09"), cwd="/srv/code/shop"
    )
    at = datetime(2026, 3, 2, tzinfo=UTC)
    usages = [
        Usage(input_tokens=a + b + c, cache_read_tokens=b, cache_write_tokens=c, output_tokens=d)
        for a, b, c, d in counts
    ]

    known, unknown = cli.json("usage")

    assert (known["input_tokens"], known["cached_tokens"], known["output_tokens"]) == (8000, 550_000, 1700)
    cost = sum(calc_price(item, MODEL, genai_request_timestamp=at).total_price for item in usages)
    assert known["cost"] == pytest.approx(float(cost), abs=1e-5)
    assert (unknown["tool"], unknown["model"], unknown["project"], unknown["cost"]) == (
        "codex",
        "home-made",
        "shop",
        None,
    )
    assert "60 tokens have no known price" in cli("usage").out
    assert cli.json("usage", "--project", "shop") == cli.json("usage", "--since", "2026-03-03") == [unknown]
    assert [item["day"] for item in cli.json("usage", "--daily")] == ["2026-03-09", "2026-03-02"]
    cli.json("forget", "project", "shop", "--yes")
    assert cli.json("usage") == [known]


def test_usage_counts_forked_calls_once(home, cli):
    session = home.create_claude_transcript().prompt("Why?").reply("The header.")
    cli.json("ingest")
    before = cli.json("usage")
    session.fork().prompt("And now?")
    cli.json("ingest")

    assert cli.json("usage") == before != []


def test_timeline_reports_empty_workspace(cli):
    assert "No work is on record" in cli("timeline").out


def test_timeline_groups_activity_by_day(cli, server, sql):
    ingest_records(
        cli,
        "a",
        build_prompt("03-02T09:00"),
        build_prompt("03-02T09:20"),
        build_prompt("03-05T23:50"),
        build_prompt("03-20T10:00"),
    )
    ingest_records(cli, "b", build_prompt("03-02T09:05"), cwd="/srv/code/shop", tool="zed")
    decision = cli.json("remember", "Totals are cents.", "--project", "ledger", "--category", "decision")
    sql.execute("UPDATE memory_chunks SET said_at = '2026-03-02T09:20Z'")

    days = cli.json("timeline")

    assert [(day["day"][5:], day["gap_days"], day["minutes"]) for day in days] == [
        ("03-20", 14, 15),
        ("03-05", 2, 15),
        ("03-02", 0, 30),
    ]
    assert [(work["project"], work["tool"], work["prompts"]) for work in days[2]["work"]] == [
        ("ledger", "codex", 2),
        ("shop", "zed", 1),
    ]
    assert [item["id"] for item in days[2]["decisions"]] == [decision["id"]]
    assert "14 days without work" in cli("timeline").out
    assert cli.json("timeline", "--limit", 1) == days[:1]
    [in_shop] = cli.json("timeline", "--project", "shop")
    assert (len(in_shop["work"]), in_shop["decisions"]) == (1, [])
    api = server.create_local_client()
    assert api.request_json("GET /api/timeline?limit=1&offset=1") == days[1:2]
    assert api.request_json("GET /api/timeline?time_zone=Asia/Kolkata")[1]["day"] == "2026-03-06"
    assert "not a time zone" in api.request_error(422, "GET /api/timeline?time_zone=../x")


def test_web_insights_match_cli_within_caller_scope(cli, server, stub_classifier):
    markup = "<script>x</script>"
    ingest_records(
        cli,
        "a",
        build_prompt("03-02T09:00"),
        build_usage(markup, 1, 2, 3, 4),
        build_usage(MODEL, 10, 0, 0, 5),
        tool=markup,
    )
    cli.json("remember", f"Keep {markup} in Redis.", "--project", "ledger", "--category", "rule")
    commands = {
        "profile": ["profile"],
        "entities": ["entities"],
        "entity?name=redis": ["entity", "redis"],
        "tree": ["memory", "list", "--tree"],
        "timeline": ["timeline"],
        "usage": ["usage"],
    }
    owner = server.create_local_client()
    for path, command in commands.items():
        assert owner.request_json(f"GET /api/{path}") == cli.json(*command)
        page = owner.get(f"/{path}")
        assert page.status_code == 200 and markup not in page.text
        assert ("claude-sonnet" if path == "usage" else "Redis") in page.text

    server.add_member("ada", heir_of="local")
    outsider = server.add_member("bo", "editor")
    for path in commands:
        for response in (outsider.get(f"/api/{path}"), outsider.get(f"/{path}")):
            assert response.status_code == (404 if "?" in path else 200)
            assert not any(word in response.text for word in ("Redis", "ledger", MODEL))


def test_timeline_splits_conversation_by_day(cli):
    call = {"type": "message", "kind": "tool_call", "action": "run", "call_id": "1", "at": "2026-03-03T09:05Z"}
    result = {"type": "message", "kind": "tool_result", "call_id": "1", "at": "2026-03-03T09:05Z"}
    ingest_records(
        cli,
        "a",
        build_prompt("03-02T09:00"),
        build_prompt("03-03T09:00"),
        call | {"text": "git commit -m 'Add tax' && gh pr create --title Tax"},
        result | {"text": "[tax 1a2b3c4] Add tax\nhttps://github.com/acme/ledger/pull/96"},
    )

    second, first = (day["work"][0]["conversations"][0] for day in cli.json("timeline"))

    assert (first["request"], first["commits"], first["pull_requests"]) == ("Work at 03-02T09:00", [], [])
    assert (second["request"], second["commits"][0]["hash"]) == ("Work at 03-03T09:00", "1a2b3c4")
    assert "#96 Tax" in cli("timeline").out


@pytest.fixture
def conversation_with_subagent(cli):
    usage = build_usage(MODEL, 1000, 0, 0, 10)
    ingest_records(cli, "parent", build_prompt("03-02T09:00"), usage)
    header = {"type": "conversation", "tool": "codex", "parent": "parent", "relation": "subagent"}
    ingest_records(cli, "child", header, build_prompt("03-02T09:01"), usage)
    ingest_records(cli, "other", build_prompt("04-01T09:00"), build_usage(MODEL, 1500, 0, 0, 10, "04-01"))


@pytest.mark.usefixtures("conversation_with_subagent")
def test_usage_by_conversation_attributes_subagent_to_parent(cli, server):
    groups = cli.json("usage", "--by", "conversation")

    assert [(group["title"], group["input_tokens"]) for group in groups] == [
        ("Work at 03-02T09:00", 2000),
        ("Work at 04-01T09:00", 1500),
    ]
    assert server.create_local_client().request_json("GET /api/usage/groups?by=conversation") == groups
    assert [item["cost"] for item in cli.json("friction")["costly_conversations"]] == [item["cost"] for item in groups]


@pytest.mark.usefixtures("conversation_with_subagent")
def test_usage_by_period_lists_newest_first(cli):
    assert [group["key"] for group in cli.json("usage", "--by", "month")] == ["2026-04", "2026-03"]
    assert "2026-W10" in cli("usage", "--by", "week").out


def test_usage_rejects_unknown_grouping_key(cli):
    assert "conversation" in cli.error("usage", "--by", "colour")


@pytest.mark.usefixtures("conversation_with_subagent")
def test_conversations_folds_subagent_under_parent(cli):
    assert [row["subagent_count"] for row in cli.json("conversations", "--no-subagents")] == [0, 1]
    assert len(cli.json("conversations")) == 3
    assert "(subagent)" not in cli("conversations").out
