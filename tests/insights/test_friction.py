import pytest

PARAPHRASES = [
    "Fix the totals and write descriptive changelog entries",
    "ok, can you write a descriptive changelog entry?",
    "Round the tax. Add descriptive changelog entries please",
]
NOT_FOUND = "bash: python: command not found"


def load_report(cli, *options):
    cli.json("ingest")
    return cli.json("friction", *options)


def record_prompts(home, prompts, **options):
    for prompt in prompts:
        home.create_codex_transcript(**options).prompt(prompt).reply("Done.")


def test_friction_counts_paraphrases_as_one_correction(home, cli):
    record_prompts(home, PARAPHRASES)

    [correction] = load_report(cli)["corrections"]

    assert correction["text"] in ("Write descriptive changelog entries", "Write a descriptive changelog entry")
    assert correction["conversation_count"] == len(correction["evidence"]) == 3
    assert all(any(item["quote"] in prompt for prompt in PARAPHRASES) for item in correction["evidence"])


@pytest.mark.parametrize(
    "prompts",
    [
        ["commit and push the changes"] * 3,
        ["Why is the invoice cache stale?"] * 3,
        ["Summarise this:\n```\nAlways deploy from the release branch.\n```"] * 3,
        ["Delete the invoice cache warmer job", "Log invoice cache misses hourly", "Document invoice cache key expiry"],
        ["Use tabs for indentation", "Use tabs for indentation", "Never use tabs for indentation"],
        ["Bundling the invoice module failed\nNo such file or directory"] * 3,
    ],
    ids=["routine", "question", "pasted", "topic", "opposite", "error"],
)
def test_friction_ignores_text_that_is_no_repeated_instruction(home, cli, prompts):
    record_prompts(home, prompts)

    assert load_report(cli)["corrections"] == []


def test_friction_counts_longer_clause_that_contains_correction(home, cli):
    record_prompts(home, [*PARAPHRASES, "Write descriptive changelog entries covering tax rounding, in plain prose"])
    record_prompts(home, ["Write descriptive changelog entries for every exported billing report format we support"])

    assert [item["conversation_count"] for item in load_report(cli)["corrections"]] == [5]


def test_friction_counts_correction_inside_task_specific_clause(home, cli):
    record_prompts(home, ["Use small commits"] * 3 + ["We will fix #12 using small commits"])

    assert [item["conversation_count"] for item in load_report(cli)["corrections"]] == [4]


def test_friction_counts_conversations_rather_than_prompts(home, cli):
    home.create_codex_transcript().prompt(PARAPHRASES[0]).prompt(PARAPHRASES[1]).prompt(PARAPHRASES[2])

    assert load_report(cli)["corrections"] == []


def test_friction_accept_stores_project_rule(home, cli, stub_classifier):
    record_prompts(home, PARAPHRASES)
    [correction] = load_report(cli)["corrections"]

    rule = cli.json("friction", "--accept", correction["id"], "--text", "Describe each change in the changelog.")

    assert (rule["category"], rule["status"], rule["project"], rule["personal"]) == ("rule", "active", "ledger", False)
    assert load_report(cli)["corrections"][0]["rule_id"] == rule["id"]
    assert "already states" in cli.error("friction", "--accept", correction["id"])


def test_friction_recognizes_accepted_rule_despite_conversation_without_project(home, cli, stub_classifier):
    record_prompts(home, PARAPHRASES[:2])
    record_prompts(home, PARAPHRASES[2:], cwd=None)
    [correction] = load_report(cli)["corrections"]

    rule = cli.json("friction", "--accept", correction["id"])

    assert load_report(cli)["corrections"][0]["rule_id"] == rule["id"]


def test_friction_accept_makes_cross_project_correction_personal(home, cli, server, stub_classifier):
    record_prompts(home, PARAPHRASES[:2])
    record_prompts(home, PARAPHRASES[2:], cwd="/srv/code/other")
    [correction] = load_report(cli)["corrections"]

    rule = server.create_local_client().request_json(f"POST /api/friction/corrections/{correction['id']}/accept")

    assert (rule["text"], rule["personal"]) == (correction["text"], True)


def test_friction_accept_is_refused_in_agent_shell(home, cli, monkeypatch):
    repository = home.create_repository("ledger")
    record_prompts(home, PARAPHRASES, cwd=str(repository))
    [correction] = load_report(cli)["corrections"]
    monkeypatch.setenv("CLAUDECODE", "1")

    assert "accept a correction" in cli.error("friction", "--accept", correction["id"], cwd=repository)


def test_friction_lists_failing_command_with_replacement(home, cli):
    for _ in range(2):
        home.create_claude_transcript().prompt("Run it.").run("python report.py", NOT_FOUND, 127).run(
            "python3 report.py", "done"
        )
    home.create_claude_transcript().prompt("Build it.").run("make", "error: no rule for all", 2).run("make -f other.mk")

    [entry] = load_report(cli)["failing_commands"]

    assert (entry["command"], entry["error"], entry["replacement"]) == (
        "python report.py",
        NOT_FOUND,
        "python3 report.py",
    )
    assert len(entry["evidence"]) == entry["failure_count"] == 2


@pytest.mark.parametrize("next_command", ["npm run typecheck", "npm run lint | tail -1", "npm run lint --ignore a.ts"])
def test_friction_does_not_offer_other_or_weaker_check_as_replacement(home, cli, next_command):
    for _ in range(2):
        home.create_claude_transcript().prompt("Lint it.").run("npm run lint", "error: imports are not sorted", 1).run(
            next_command, "ok"
        )

    assert [entry["replacement"] for entry in load_report(cli)["failing_commands"]] == [None]


def test_friction_api_matches_cli_within_caller_scope(home, cli, server):
    record_prompts(home, PARAPHRASES)
    report = load_report(cli)

    assert server.create_local_client().request_json("GET /api/friction") == report
    server.add_member("ada", heir_of="local")
    assert not any(server.add_member("bob", "editor").request_json("GET /api/friction").values())
