from datetime import UTC, datetime, timedelta

SHORT = "I prefer short commit messages."
BRIEF = "Commit messages should stay brief, I find."
LONG = "I prefer long commit messages."
SHOP = "/srv/code/shop"


def add_preference(history, stub_classifier, text, day, **options):
    history.write_statement(text, day, **options)
    history.process_sources()
    history.cli.json("memory", "edit", history.get_memory_id(text), "--category", "preference")


def test_promote_merges_preference_stated_in_two_projects(history, stub_classifier, cli, agent, server):
    stub_classifier.labels = {(LONG, SHORT): "change", (SHORT, BRIEF): "duplicate", (LONG, BRIEF): "change"}
    add_preference(history, stub_classifier, LONG, "03-01")
    add_preference(history, stub_classifier, SHORT, "03-02")
    add_preference(history, stub_classifier, BRIEF, "03-03", cwd=SHOP)
    history.process_sources()
    classified_count = len(stub_classifier.judged)
    history.process_sources()

    assert len(stub_classifier.judged) == classified_count
    assert history.list_statuses() == [(LONG, "superseded"), (SHORT, "active"), (BRIEF, "active")]
    profile = cli.json("profile", "--all")
    assert [(item["memory"]["text"], item["times"]) for item in profile["corrections"]] == [(BRIEF, 2)]
    assert [(item["memory"]["text"], item["alike"][0]["text"]) for item in profile["promotions"]] == [(BRIEF, SHORT)]
    in_ledger = cli("profile", "--project", "ledger").out
    assert "In 2 projects" in in_ledger and BRIEF not in in_ledger

    assert "Make it personal" in server.create_local_client().get("/profile").text
    promoted = cli.json("promote", history.get_memory_id(SHORT))

    assert sorted(status for _, status in history.list_statuses()) == ["active", "merged", "superseded"]
    profile = cli.json("profile", "--all")
    assert ([item["id"] for item in profile["personal"]], profile["promotions"]) == ([promoted["id"]], [])
    profile_section = agent(cwd="/srv/code/another").call_hook("start").partition("The user's rules")[2]
    assert promoted["text"] in profile_section.splitlines()[1]
    assert "Only a rule or preference" in cli.error("promote", history.get_memory_id(LONG))


def test_profile_omits_promotion_of_opposite_or_forgotten_preferences(history, stub_classifier, cli):
    stub_classifier.labels = {(SHORT, LONG): "conflict"}
    add_preference(history, stub_classifier, SHORT, "03-02")
    add_preference(history, stub_classifier, LONG, "03-03", cwd=SHOP)
    history.process_sources()
    assert (cli.json("profile")["promotions"], history.list_conflicts()) == ([], [])

    duplicate = cli.json("remember", SHORT.upper(), "--project", "shop", "--category", "preference")
    assert len(cli.json("profile")["promotions"]) == 1
    cli.json("forget", "memory", duplicate["id"], "--yes")
    assert cli.json("profile")["promotions"] == []


def test_autonomy_level_reflects_interruption_rate(home, cli):
    assert "No preferences yet" in cli("profile").out
    uninterrupted, interrupted = home.create_claude_transcript(), home.create_claude_transcript(cwd=SHOP)
    for turn in range(10):
        uninterrupted.prompt(f"Do part {turn}")
        for step in range(5):
            uninterrupted.run(f"make {turn}-{step}", "ok")
        interrupted.prompt(f"Do part {turn}").run("ls", "ok").run("pwd", "ok")
        if turn % 2:
            interrupted.prompt("[Request interrupted by user]")
    cli.json("ingest")

    high, low = (cli.json("profile", "--project", name)["autonomy"] for name in ("ledger", "shop"))

    assert (high["level"], high["prompts"], high["median_calls"], high["stopped"]) == ("high", 10, 5, 0)
    assert (low["level"], low["stopped"]) == ("low", 5)
    assert "interrupted" in cli("thread", low["latest_stops"][0]["message_id"]).out


def test_brief_reports_inactivity_over_one_week(home, cli, agent):
    for cwd, days in (("/srv/code/ledger", 8), (SHOP, 6)):
        home.create_claude_transcript(cwd=cwd, at=(datetime.now(UTC) - timedelta(days)).isoformat()).prompt(
            "Add a refund button"
        )
    cli.json("ingest")

    assert "over a week" in agent().call_hook("start")
    assert "over a week" not in agent(cwd=SHOP).call_hook("start")
