from tests.support import find_tables_containing
from throughline.privacy.markers import format_job_marker, wrap_context

OWN_PROMPT = f"{format_job_marker('extract', 1)}\nList the memories in these turns."
KEY = "ghp_" + "a1B2c3D4e5F6" * 3


def test_own_call_stays_dropped_after_append(home, cli, sql):
    session = home.create_claude_transcript().prompt(OWN_PROMPT)
    first = cli.json("ingest")
    session.reply("an aardvark memory").prompt("go on")

    second = cli.json("ingest")

    assert (first["own_calls_skipped"], first["conversations_added"], second["messages_added"]) == (1, 0, 0)
    assert find_tables_containing(sql, "aardvark") == []


def test_own_call_is_dropped_after_injected_text(home, cli):
    session = home.create_claude_transcript().prompt("<system-reminder>Be brief.</system-reminder>")
    cli.json("ingest")
    session.prompt(OWN_PROMPT)

    assert cli.json("ingest")["own_calls_skipped"] == 1
    assert cli.json("conversations") == []


def test_ingest_keeps_conversation_quoting_own_prompt(home, cli):
    home.create_codex_transcript().prompt(f"Why does this prompt miss decisions?\n{OWN_PROMPT}")
    later = home.create_claude_transcript().prompt("I am debugging the extractor")
    cli.json("ingest")
    later.prompt(OWN_PROMPT)

    assert cli.json("ingest")["own_calls_skipped"] == 0
    assert sorted(conversation["message_count"] for conversation in cli.json("conversations")) == [1, 2]


def test_ingest_strips_only_injected_context(home, cli, sql):
    context = wrap_context("Decided: use the narwhal queue")
    session = (
        home.create_claude_transcript()
        .prompt(f"{context}\nwhat next?")
        .call("mcp__throughline__recall", {"query": "queue"}, context)
    )

    cli.json("ingest")

    assert find_tables_containing(sql, "narwhal") == []
    assert cli.json("show", session.native_id)["messages"][0]["text"].strip() == "what next?"


def test_ingest_stores_no_secrets(home, cli, sql):
    session = (
        home.create_claude_transcript()
        .prompt(f"deploy with {KEY}")
        .append({"type": "custom-title", "customTitle": f"key {KEY}"})
    )
    home.create_codex_transcript(remote=f"https://ci:{KEY}@example.com/acme/ledger.git").prompt("hello")
    cli.json("ingest")
    session.run(f"deploy --token {KEY}", f"using {KEY}").edit(".env", "", f"TOKEN={KEY}").think(KEY)
    session.append({"type": KEY})

    cli.json("ingest")

    assert find_tables_containing(sql, KEY[4:]) == []
    assert cli.json("search", KEY[4:])["hits"] == []
    assert "messages" in find_tables_containing(sql, "deploy with")
