import pytest

from throughline.db.caller import Caller
from throughline.memory.extraction.digest import load_digest
from throughline.memory.extraction.llm.condense import condense_digest
from throughline.privacy.markers import EXTRACTION_REQUEST


@pytest.fixture
def read_digest(cli, workspace):
    def ingest_and_load(start=0):
        cli.json("ingest")
        with workspace.transaction(Caller("test")) as db:
            return load_digest(db, db.fetch_value("SELECT id FROM conversations"), start, 1000)

    return ingest_and_load


def list_texts(entries):
    return [(entry.source, entry.text) for entry in entries]


def test_digest_omits_intermediate_steps(home, read_digest):
    transcript = (
        home.create_claude_transcript().prompt("Speed up the export").think("Perhaps an index").reply("Looking.")
    )
    transcript.call("ExitPlanMode", {}, "User has approved your plan.\n\n## Approved Plan:\nStream the rows.")
    transcript.call("ExitPlanMode", {"plan": "Rewrite it."}, "The user doesn't want to proceed.", failed=True)
    transcript.run("make test", "ok").run('git commit -m "Stream exports"').reply("Exports now stream.")

    assert list_texts(read_digest()) == [
        ("prompt", "Speed up the export"),
        ("plan", "Stream the rows."),
        ("commit", "Stream exports"),
        ("reply", "Exports now stream."),
    ]


def test_digest_links_prompt_to_reply_before_watermark(home, read_digest):
    home.create_claude_transcript().prompt("Which queue?").reply("Shall I use Huey?").prompt("yes")

    (entry,) = read_digest(start=2)

    assert (entry.text, entry.previous.text) == ("yes", "Shall I use Huey?")


@pytest.mark.parametrize(
    ("prompt", "tool", "arguments", "expected_prompts"),
    [
        ("catch up on memories", "Bash", {"command": "throughline extract next"}, ["catch up on memories"]),
        ("catch up on memories", "mcp__throughline__extract", {"action": "next"}, ["catch up on memories"]),
        (EXTRACTION_REQUEST, "Read", {"file_path": "notes.md"}, []),
    ],
)
def test_digest_omits_reply_of_extraction_turn(home, read_digest, prompt, tool, arguments, expected_prompts):
    transcript = home.create_claude_transcript().prompt("Fix the build").reply("Fixed.")
    transcript.prompt(prompt).call(tool, arguments, "output").reply("I stored that we use Huey.")
    transcript.prompt("Now the docs").reply("Done.")

    texts = [entry.text for entry in read_digest()]

    assert texts == ["Fix the build", "Fixed.", *expected_prompts, "Now the docs", "Done."]


def test_condense_replaces_pasted_text_with_labelled_prefix(home, read_digest):
    home.create_claude_transcript().prompt(f"why does this fail?\n```\n{'ERROR at line 7 ' * 500}\n```")

    ((_, text),) = condense_digest(read_digest(), set())

    assert text.startswith("why does this fail? [pasted: ") and len(text) < 200


def test_condense_prefers_rationale_to_narration(home, read_digest):
    rationale = "The cache is keyed by tenant rather than by user, because users can switch tenants."
    steps = "\n".join(f"- Renamed the helper function in the module with number {number}." for number in range(60))
    home.create_claude_transcript().prompt("Tidy the cache").reply(
        f"{steps}\n{rationale}\nLet me know whether you want more changes."
    )

    _, (_, text) = condense_digest(read_digest(), set())

    assert text.endswith(rationale) and len(text) < 1100


@pytest.mark.parametrize("prompt", ["B", "b)", "let's do B", "Option B, please"])
def test_condense_shows_chosen_option(home, read_digest, prompt):
    home.create_claude_transcript().prompt("How?").reply(
        "### A) Polling\nEasy.\n### B) Webhooks\nFast.\n### C) Mail"
    ).prompt(prompt)

    _, (_, text), _ = condense_digest(read_digest(), set())

    assert text.endswith("B) Webhooks Fast.")


def test_condense_marks_omitted_heading(home, read_digest):
    first, second = "The cache is keyed by tenant, because users move.", "Entries expire only when a tenant is deleted."
    home.create_claude_transcript().prompt("How?").reply(f"{first}\n## Expiry\n{second}")

    _, (_, text) = condense_digest(read_digest(), set())

    assert text == f"{first} … {second}"
