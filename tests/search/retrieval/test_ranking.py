"""Hybrid ranking, with the default model unless a test asks for the `embedder` server."""

from datetime import UTC, datetime

import pytest

from tests.support import run_throughline
from throughline.db.caller import Caller
from throughline.inference.embeddings.factory import load_embedder
from throughline.search.indexing.embeddings import embed_pending
from throughline.search.retrieval.service import search_conversations

CONVERSATIONS = {
    "login": ("Users get signed out after an hour.", "The session cookie expired too early, so I renew it on use."),
    "slow": ("The orders page takes ten seconds to load.", "That query lacked an index on customer_id."),
    "slower": ("The invoices page is slow to load.", "Its query scanned the whole table, so I added an index."),
    "colours": ("Add a dark theme.", "The palette now follows prefers-color-scheme."),
}


@pytest.fixture
def build_index(cli, workspace):
    return lambda: (cli.json("ingest"), embed_pending(workspace))


@pytest.fixture
def sample_conversations(home, build_index):
    for name, (prompt, reply) in CONVERSATIONS.items():
        home.create_claude_transcript(native_id=name).prompt(prompt).reply(reply)
    build_index()


def search_native_ids(cli, *arguments):
    return [hit["native_id"] for hit in cli.json("search", *arguments)["hits"]]


def test_search_finds_paraphrase_without_shared_terms(cli, sample_conversations):
    assert search_native_ids(cli, "people logged off unexpectedly")[0] == "login"
    assert search_native_ids(cli, "night mode styling")[0] == "colours"


def test_search_returns_no_hits_for_unrelated_query(cli, sample_conversations):
    assert search_native_ids(cli, "how do I bake sourdough bread") == []
    assert search_native_ids(cli, "how many moons does Jupiter have in the table of planets") == []


def test_related_lists_only_similar_conversations(cli, sample_conversations):
    assert [hit["native_id"] for hit in cli.json("related", "slow")["hits"]] == ["slower"]


def test_search_ignores_vectors_when_embedding_is_disabled(home, cli, sample_conversations):
    home.write_settings('[embedding]\nprovider = "none"')
    assert cli.json("search", "night mode styling") == {"hits": [], "notices": []}


def test_search_corrects_misspelled_term(cli, sample_conversations):
    results = cli.json("search", "session cokie", "--explain")
    hit = results["hits"][0]

    assert (hit["native_id"], results["notices"]) == ("login", ['No match for "cokie"; searched for "cookie" instead.'])


def test_explain_components_sum_to_score(cli, sample_conversations):
    hit = cli.json("search", "session cookie", "--explain")["hits"][0]

    assert hit["score"] == pytest.approx(sum(hit["explanation"].values()), abs=0.01)
    assert all(hit["explanation"][part] > 0 for part in ("passage", "conversation", "meaning", "topic", "adjacent"))
    assert "+ meaning" in cli("search", "session cookie", "--explain").out
    assert cli.json("search", "session cookie")["hits"][0]["explanation"] is None


def test_search_ranks_exact_identifier_above_semantic_match(home, cli, build_index):
    exact = home.create_claude_transcript().prompt("Run it.").run("make", "error: pool_max_size is not set", 1)
    home.create_claude_transcript().prompt("What is the max size of the pool?").reply("The pool has a max size of ten.")
    build_index()

    assert search_native_ids(cli, "pool_max_size")[0] == exact.native_id


def test_search_breaks_ties_by_date_in_query(home, workspace, build_index):
    for day in ("2025-11-12", "2026-03-10", "2026-04-07", "2026-04-14"):
        home.create_claude_transcript(at=f"{day}T12:00Z", native_id=day).prompt("The deploy failed again.")
    build_index()

    for question, day in {
        "why did the deploy fail yesterday": "2026-04-14",
        "why did the deploy fail last week": "2026-04-07",
        "a deployment that broke in March": "2026-03-10",
        "deploy on 12 November 2025": "2025-11-12",
        "last week": "2026-04-07",
    }.items():
        with workspace.transaction(Caller("test")) as db:
            assert (
                search_conversations(db, question, now=datetime(2026, 4, 15, 9, tzinfo=UTC)).hits[0].native_id == day
            ), question


def test_filtered_search_matches_exact_scan(home, cli, build_index, embedder, monkeypatch):
    """The expected passages share no term with the query, and every nearer vector is one that the filter drops."""
    embedder.compute_vector = lambda _, text: (
        [text.count("near") + text.count("asked"), text.count("off"), 0.01]
        + [float(word in text) for word in ("harbour", "equation", "soup", "router")]
    )
    for _ in range(60):
        home.create_claude_transcript().prompt("near")
    expected = [
        home.create_codex_transcript("/srv/code/rare", "2026-05-01").reply("near " * (30 - n) + "off " * 9)
        for n in range(25)
    ]
    build_index()
    monkeypatch.setattr("throughline.search.retrieval.semantic._PASSAGE_BUDGET", 5)

    for filter_options in (["--project", "rare"], ["--tool", "codex"], ["--kind", "reply"], ["--since", "2026-04-01"]):
        assert search_native_ids(cli, "asked", "--limit", 20, *filter_options) == [
            session.native_id for session in expected[:20]
        ], filter_options


def test_search_returns_only_other_conversations_in_scope(home, workspace, sql, build_index):
    for name, cwd in (("live", "/srv/code/ledger"), ("past", "/srv/code/ledger"), ("theirs", "/srv/code/other")):
        home.create_claude_transcript(cwd, native_id=name).prompt(CONVERSATIONS["login"][0])
    build_index()
    (ledger,) = sql.execute("SELECT id FROM projects WHERE name = 'ledger'").fetchone()
    model = load_embedder(workspace.settings)

    for question in ("signed out", "people logged off unexpectedly", '"after an hour"'):
        with workspace.transaction(Caller("mcp", projects=(ledger,), agent=True)) as db:
            assert [
                hit.native_id for hit in search_conversations(db, question, embedder=model, exclude_id="live").hits
            ] == ["past"]


def test_large_conversation_does_not_exhaust_candidate_budget(home, cli, monkeypatch):
    huge = home.create_claude_transcript(at="2026-01-01")
    for number in range(300):
        huge.prompt(f"gizmo gizmo {number}")
    cli.json("ingest")
    small = [home.create_claude_transcript().prompt("a gizmo").native_id for _ in range(5)]
    cli.json("ingest")
    monkeypatch.setattr("throughline.search.retrieval.candidates._CANDIDATE_BUDGET", 100)

    assert sorted(search_native_ids(cli, "gizmo")) == sorted([huge.native_id, *small])


def test_search_fails_after_statement_timeout(home, cli, sql, monkeypatch):
    home.create_claude_transcript().prompt("gizmo")
    cli.json("ingest")
    monkeypatch.setattr("throughline.search.retrieval.service._STATEMENT_TIMEOUT", "50ms")

    with sql.transaction():
        sql.execute("LOCK passages")
        assert "took over" in cli.error("search", "gizmo")


def test_search_fails_when_database_is_unreachable(tmp_path, monkeypatch):
    monkeypatch.setenv("THROUGHLINE_DATABASE_URL", f"postgresql:///none?host={tmp_path}")

    result = run_throughline("search", "gizmo", "--json")

    assert (result.code, result.out) == (1, "")
    assert "cannot be reached" in result.err


def test_regex_search_scans_unindexed_text_without_backtracking(home, cli):
    session = (
        home.create_claude_transcript()
        .run("make", "ok\n" * 900 + "took 4711 ms\n" + "ok\n" * 900)
        .prompt("a" * 5000 + "!")
    )
    cli.json("ingest")

    [hit] = cli.json("search", "--regex", r"^took \d+ ms$")["hits"]

    assert hit["native_id"] == session.native_id
    assert [hit["snippet"][start:stop] for start, stop in hit["highlights"]] == ["took 4711 ms"]
    assert (
        search_native_ids(cli, "--regex", "took", "--kind", "prompt")
        == search_native_ids(cli, "--regex", "^(a+)+$")
        == []
    )


def test_regex_search_rejects_invalid_pattern(cli):
    assert "not valid" in cli.error("search", "--regex", "(")


def test_deep_search_scores_answer_above_repeated_question(home, cli, server, build_index):
    home.create_claude_transcript(native_id="echo").prompt("Which port does the staging database listen on?").reply(
        "I cannot tell."
    )
    answer = home.create_claude_transcript(native_id="answer").prompt("Set up the staging database.")
    answer.reply("Done. The staging database listens on port 6543.")
    build_index()
    question = "which port does the staging database listen on"

    results = cli.json("search", question, "--deep", "--explain")

    deep = {hit["native_id"]: hit["explanation"]["deep"] for hit in results["hits"]}
    assert deep["answer"] > deep["echo"] == 0
    assert server.create_local_client().request_json(f"GET /api/search?q={question}&deep=true&explain=true") == results
    home.write_settings(f'[embedding]\nreranker_folder = "{home.path}"')
    assert "model.safetensors" in cli.error("search", question, "--deep")
    for name in ("tokenizer.json", "model.safetensors"):
        (home.path / name).write_text("cut short")
    assert "could not be loaded" in cli.error("search", question, "--deep")


def test_search_prefers_matching_commit_to_thinking(home, cli, build_index):
    transcript = (
        home.create_claude_transcript()
        .prompt("Look around.")
        .think("The upload quota may apply per user, or per team.")
    )
    transcript.reply("Done.").prompt("Go on.").run("git commit -m 'Apply the upload quota per team'").reply("Done.")
    build_index()

    assert "Apply the upload quota" in cli.json("search", "does the upload quota apply per user")["hits"][0]["snippet"]


def test_search_ranks_reply_without_vector_above_tool_output(home, cli, build_index):
    transcript = home.create_claude_transcript(native_id="speech").prompt("Go on.").reply("The wombat codec is next.")
    transcript.run("make", "ok").reply("Done.")
    home.create_claude_transcript(native_id="output").prompt("Go on.").run("make", "The wombat codec is next.").reply(
        "Done."
    )
    build_index()

    assert search_native_ids(cli, "wombat codec") == ["speech", "output"]
