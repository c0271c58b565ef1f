"""The excerpts of `recall`."""

QUESTION = "which queue runs the background jobs"


def list_excerpt_texts(cli, *options):
    return [excerpt["text"] for excerpt in cli.json("recall", QUESTION, *options)["excerpts"]]


def write_two_positions(home, cli):
    home.create_claude_transcript(at="2026-03-01T09:00Z").prompt("Which queue runs the background jobs?").reply(
        "Celery."
    )
    home.create_codex_transcript(at="2026-03-09T09:00Z").prompt("Which queue runs the background jobs?").reply(
        "Dramatiq, since May."
    )
    cli.json("ingest")


def test_recall_without_memories_returns_excerpt_with_source(home, cli):
    home.create_claude_transcript().prompt("Set up the background jobs.").reply("The queue is Celery.")
    cli.json("ingest")

    result = cli.json("recall", QUESTION)

    (excerpt,) = result["excerpts"]
    assert result["memories"] == []
    assert excerpt["text"] == "User: Set up the background jobs.\nAgent: The queue is Celery."
    assert cli.json("thread", excerpt["message_id"])["id"] == excerpt["conversation_id"]


def test_recall_puts_newest_of_equally_good_excerpts_first(home, cli):
    write_two_positions(home, cli)

    assert [text.rpartition("Agent: ")[2] for text in list_excerpt_texts(cli)] == ["Dramatiq, since May.", "Celery."]


def test_recall_as_of_omits_later_excerpts(home, cli):
    write_two_positions(home, cli)

    assert [text.rpartition("Agent: ")[2] for text in list_excerpt_texts(cli, "--as-of", "2026-03-05")] == ["Celery."]


def test_recall_omits_excerpts_of_other_projects(home, cli):
    write_two_positions(home, cli)
    home.create_claude_transcript(cwd="/srv/other").prompt("Which queue runs the background jobs?").reply("Sidekiq.")
    cli.json("ingest")

    assert len(list_excerpt_texts(cli, "--project", "ledger")) == 2
    assert len(list_excerpt_texts(cli, "--all")) == 3


def test_recall_api_returns_same_excerpts_as_cli(home, cli, server):
    write_two_positions(home, cli)

    excerpts = server.create_local_client().request_json(f"GET /api/recall?q={QUESTION}")["excerpts"]

    assert [excerpt["text"] for excerpt in excerpts] == list_excerpt_texts(cli) != []


def test_recall_ranks_memory_of_matching_conversation_first(home, cli):
    home.create_claude_transcript().prompt("Remember this: timeouts are ten seconds.").reply(
        "Saved for the payment gateway client."
    )
    home.create_claude_transcript().prompt("Remember this: timeouts get logged as warnings.").reply(
        "Saved for the thumbnail cache client."
    )
    cli.json("ingest")
    cli.json("process")

    payment, thumbnail = (
        cli.json("recall", f"timeouts of the {subject} client")["memories"][0]["text"]
        for subject in ("payment gateway", "thumbnail cache")
    )

    assert ("ten" in payment, "logged" in thumbnail) == (True, True)
