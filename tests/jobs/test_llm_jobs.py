"""Titles, moments and `ask`."""

import pytest

from evals.scripted_model import ErrorResponse
from tests.support import LEDGER, find_tables_containing
from throughline.db.caller import Caller
from throughline.db.workspace import Workspace
from throughline.jobs.runner import JobRunner
from throughline.memory.answers import answer_question

OLD, NEW = "The ledger uses SQLite.", "The ledger uses Postgres."
THANKS_PROMPT = "thank you for owning up to the dropped table"


@pytest.fixture
def titled_conversation(home, cli, workspace, model, configure):
    configure("titles")
    cli.json("process", "--yes")
    home.create_claude_transcript().prompt("hi").reply("I dropped the table by mistake.").prompt(THANKS_PROMPT)
    cli.json("ingest")
    moment = {"turn": 3, "quote": THANKS_PROMPT, "text": "The developer valued a frank admission."}
    model.answer = {"title": "Restoring the\nzebra table", "tone": "tense, then warm", "moment": moment}

    for _ in range(2):
        JobRunner(workspace).run_round(60)

    (conversation,) = cli.json("conversations")
    return conversation


def test_title_job_stores_title_with_one_model_call(titled_conversation, cli, model):
    assert (titled_conversation["title"], titled_conversation["tone"]) == (
        "Restoring the zebra table",
        "tense, then warm",
    )
    assert "tense, then warm" in cli("show", titled_conversation["id"]).out
    assert len(model.calls) == 1


def test_moment_appears_in_brief_only_if_configured(titled_conversation, cli, configure):
    assert "frank admission" not in cli("brief", "--project", LEDGER).out
    configure("titles", extra_toml="moments.in_brief = 1")
    assert "frank admission" in cli("brief", "--project", LEDGER).out


def test_forgetting_moment_erases_generated_title(titled_conversation, cli, sql):
    cli.json("forget", "memory", cli.json("memory", "list")[0]["id"], "--yes")

    assert find_tables_containing(sql, "zebra") == find_tables_containing(sql, "frank admission") == []


def test_eleventh_moment_retracts_most_redundant(history, cli, configure):
    configure()
    topics = ["apology", "birthday", "candour", "deadline", "embargo", "festival", "gratitude", "handshake", "insight"]
    for text in [topics[0], "Trust grew after the outage.", *topics[1:], "Trust grew again after an outage."]:
        cli.json("remember", text, "--category", "moment", "--project", LEDGER)

    assert [memory["text"] for memory in history.list_memories("retracted")] == ["Trust grew after the outage."]
    assert len(history.list_memories("active")) == 10


def test_ask_cites_only_existing_sources(history, home, cli, server, stub_classifier, model, configure):
    configure()
    history.write_statement(OLD, "03-01")
    history.write_statement(NEW, "03-02")
    history.write_statement("The ledger of the other client uses Oracle.", "03-03", cwd="/srv/code/other")
    stub_classifier.labels[OLD, NEW] = "change"
    history.process_sources()
    question = ("ask", "what does the ledger use?", "--project", "ledger")

    without_model = cli.json(*question)
    assert without_model["answer"] is None
    assert [source["text"] for source in without_model["sources"] if source["kind"] == "memory"] == [NEW]
    assert [source["kind"] for source in without_model["sources"]] == ["memory", "excerpt", "excerpt"]
    assert cli(*question).out.startswith(f"[1] {NEW}")

    configure("ask")
    statements = [{"text": "Postgres. [7]", "sources": [1, 99]}, {"text": "It is sharded.", "sources": []}]
    model.answer = {"statements": statements}
    answer = server.create_local_client().request_json("GET /api/ask?q=what does the ledger use?&project=ledger")
    assert answer == cli.json(*question)
    assert answer["answer"] == "Postgres. [1]"
    assert [source["cited"] for source in answer["sources"]] == [True, False, False]
    assert "Oracle" not in model.calls[0].prompt

    model.answer = ErrorResponse(401, "invalid_api_key")
    assert "refused the key" in cli.error(*question)
    assert "4,000 characters" in cli.error("ask", "why " * 2000)


def test_ask_uses_settings_of_given_workspace(cli, home, workspace, tmp_path):
    home.create_claude_transcript().prompt("The ledger rounds half to even.")
    cli.json("ingest")
    other = Workspace(tmp_path, workspace.url)
    (tmp_path / "config.toml").write_text('[embedding]\nprovider = "none"')
    home.write_settings("not_a_setting = 1")

    answer = answer_question(other, Caller("cli"), "how does the ledger round?")
    other.close()

    assert [source.text for source in answer.sources] == ["User: The ledger rounds half to even."]
