"""The excerpt of a hit, and what a query finds in tool text."""

from datetime import UTC, datetime

import pytest

from throughline.search.indexing.passages import abridge_tool_text
from throughline.search.retrieval.excerpts import ExchangePart, build_excerpt

FILLER = "".join(f"compiled unit {number} of the build\n" for number in range(600))
HASH = "9fceb02d0ae598e95dc970b74767f19372d61af8"


def search_hits(cli, *arguments):
    cli.json("ingest")
    return cli.json("search", *arguments)["hits"]


def test_excerpt_summarizes_only_matching_turn(home, cli):
    transcript = home.create_claude_transcript().prompt("Add a dark theme.").reply("The palette is dark.")
    transcript.prompt("Why is the export slow?").reply("Let me look.")
    transcript.run("git commit -m 'Index ledger rows'").reply("It lacked an index.").prompt("Now the docs.")

    (hit,) = search_hits(cli, "export slow")

    assert hit["excerpt"] == "User: Why is the export slow?\nCommit: Index ledger rows\nAgent: It lacked an index."


def test_excerpt_includes_adjacent_turns_that_share_query_term(home, cli):
    transcript = (
        home.create_claude_transcript().prompt("Add a quota.").reply("Added.").prompt("Log the quota.").reply("Logged.")
    )
    transcript.prompt("What is the upload quota?").reply("The upload quota is 5 GB.")
    transcript.prompt("Raise the quota.").reply("It is now 8 GB.")

    (hit,) = search_hits(cli, "upload quota")

    assert hit["excerpt"].splitlines() == [
        "User: Log the quota.",
        "Agent: Logged.",
        "User: What is the upload quota?",
        "Agent: The upload quota is 5 GB.",
        "User: Raise the quota.",
        "Agent: It is now 8 GB.",
    ]


@pytest.mark.parametrize(("option", "omitted_text"), [("--since", "Log"), ("--until", "Raise")])
def test_excerpt_omits_adjacent_turn_outside_time_range(home, cli, option, omitted_text):
    transcript = home.create_claude_transcript()
    for day, prompt in enumerate(["Log the quota.", "What is the upload quota?", "Raise the quota."], 1):
        transcript.clock = datetime(2026, 3, 5 * day, 12, tzinfo=UTC)
        transcript.prompt(prompt)

    (hit,) = search_hits(cli, "upload quota", option, "2026-03-10")

    assert len(hit["excerpt"].splitlines()) == 2
    assert omitted_text not in hit["excerpt"]


def test_build_excerpt_keeps_matched_turn_before_adjacent_turn():
    parts = [
        ExchangePart("prompt", "Set the retry limit.", turn_offset=-1),
        ExchangePart("prompt", "Which limit?", range(12)),
    ]

    assert build_excerpt(parts, {"limit": 1}, 40) == "User: Which limit?"


def test_excerpt_of_long_reply_keeps_matching_sentence(home, cli):
    home.create_claude_transcript().prompt("Review the service.").reply(f"{FILLER}The retry limit is 256.\n{FILLER}")

    (hit,) = search_hits(cli, "retry limit")

    assert hit["excerpt"].startswith("User: Review the service.\nAgent: ")
    assert "The retry limit is 256." in hit["excerpt"]


@pytest.mark.parametrize("max_length", [60, 380, 1200])
@pytest.mark.parametrize(
    "text", [FILLER, "x" * 9000, "字" * 9000, "a\n" * 4000], ids=["lines", "token", "cjk", "short"]
)
def test_build_excerpt_respects_max_length(text, max_length):
    parts = [ExchangePart(kind, text, range(10), True, True) for kind in ("answer", "tool_result", "commit", "reply")]

    assert len(build_excerpt(parts, {"unit": 1}, max_length)) <= max_length


def test_build_excerpt_marks_omitted_sentences():
    text = "The limit is 256. " + "Nothing else changed in this part of the code. " * 3 + "The limit applies per user."

    excerpt = build_excerpt([ExchangePart("reply", text)], {"limit": 1}, 70)

    assert excerpt == "Agent: The limit is 256. … The limit applies per user."


def test_regex_hit_has_excerpt(home, cli):
    home.create_claude_transcript().prompt("Time the export.").run("make export", "took 4321 ms").reply("It is slow.")

    (hit,) = search_hits(cli, "--regex", r"took \d{4}")

    assert hit["excerpt"] == "User: Time the export.\nTool output: took 4321 ms\nAgent: It is slow."


def test_per_conversation_returns_distinct_exchanges(home, cli):
    transcript = home.create_claude_transcript().prompt("Export the invoices.").reply("The export of invoices works.")
    transcript.prompt("Export the orders.").reply("The export of orders works.")

    assert len(search_hits(cli, "export")) == 1
    assert sorted(hit["excerpt"][:22] for hit in search_hits(cli, "export", "--per-conversation", 5)) == [
        "User: Export the invoi",
        "User: Export the order",
    ]


@pytest.mark.parametrize(
    ("query", "expected"), [("which upload quota applies", "speech"), ("error: upload quota exceeded", "output")]
)
def test_search_prefers_tool_output_only_for_error_query(home, cli, query, expected):
    home.create_claude_transcript(native_id="output").prompt("Run it.").run(
        "make", "error: upload quota exceeded; one applies", 1
    )
    home.create_claude_transcript(native_id="speech").prompt("Go on.").reply("An upload quota of 5 GB applies.")

    assert search_hits(cli, query)[0]["native_id"] == expected


def test_search_finds_pasted_error_whose_quoted_value_differs(home, cli):
    home.create_claude_transcript(native_id="error").run("make", 'dial: unsupported transport name "pigeon"', 1)
    home.create_claude_transcript(native_id="other").prompt('Rename the "falcon" module.')

    assert search_hits(cli, 'dial: unsupported transport name "falcon"')[0]["native_id"] == "error"


def test_search_finds_rare_terms_beside_common_quoted_word(home, cli, monkeypatch):
    monkeypatch.setattr("throughline.search.retrieval.candidates._CANDIDATE_BUDGET", 1)
    transcript = home.create_claude_transcript()
    for number in range(300):
        transcript.prompt(f"ledger step {number}")
    transcript.reply("The ledger uses a wombat codec.")

    assert "wombat" in search_hits(cli, 'wombat codec "ledger"', "--limit", 1)[0]["snippet"]


@pytest.mark.parametrize(
    ("line", "exit_code"), [("TypeError: wombat is not a function", 0), ("error: wombat", 0), ("wombat failed", 1)]
)
def test_search_finds_error_inside_long_output(home, cli, line, exit_code):
    earlier_errors = "".join(f"error: {number} {'padding ' * 20}\n" for number in range(5))
    home.create_claude_transcript().run("make | cat", f"{FILLER}{earlier_errors}{line}\n{FILLER}", exit_code)

    assert line in search_hits(cli, line)[0]["excerpt"]


def test_search_finds_middle_of_plan(home, cli):
    plan = f"# Plan\n{FILLER}Serve thumbnails from Wombatcdn.\n{FILLER}"
    home.create_claude_transcript().prompt("Plan it.").call(
        "ExitPlanMode", {"plan": plan}, "User has approved your plan."
    )

    (hit,) = search_hits(cli, "Wombatcdn", "--kind", "tool_call")

    assert "Serve thumbnails from Wombatcdn." in hit["excerpt"]


@pytest.mark.parametrize(("stored_length", "query_length"), [(40, 4), (40, 6), (40, 7), (40, 12), (7, 40), (9, 12)])
def test_search_matches_hash_of_any_length(home, cli, stored_length, query_length):
    home.create_claude_transcript(native_id="hash").run("git log", f"{HASH[:stored_length]} Drop the cache")
    home.create_claude_transcript().run("git log", "1abc000 Add a test")

    assert [hit["native_id"] for hit in search_hits(cli, HASH[:query_length])] == ["hash"]


def test_abridge_tool_text_marks_join_without_cutting_values():
    text = b"a " * 295 + b"pool_size 256 " + b"b " * 500 + b"1024 bytes " + b"c " * 196

    abridged = abridge_tool_text(text, None, failed=False).decode()

    assert abridged.split()[295:299] == ["pool_size", "…", "bytes", "c"]


def test_empty_result_before_first_ingest_names_command(cli):
    assert "`throughline ingest`" in cli.json("search", "export")["notices"][0]


def test_repeated_project_option_accumulates(home, cli, server):
    for name in ("api", "web", "docs"):
        home.create_claude_transcript(cwd=f"/srv/{name}").prompt("Why is the export slow?")

    cli_hits = search_hits(cli, "export", "--project", "api", "--project", "web")
    api_hits = server.create_local_client().request_json("GET /api/search?q=export&project=api&project=web")["hits"]

    assert sorted(hit["project"] for hit in cli_hits) == sorted(hit["project"] for hit in api_hits) == ["api", "web"]
