"""What `extract next` leases: contents, size, expiry and the daily cap."""

import json

from evals.scripted_model import parse_messages
from tests.fixtures.extractor import PROMPT, build_memory


def test_batch_holds_one_project_in_chronological_order(home, extractor):
    home.create_claude_transcript(at="2026-03-09T09:00Z").prompt("second")
    home.create_claude_transcript(cwd="/srv/code/other", at="2026-03-05T09:00Z").prompt("unrelated")
    home.create_codex_transcript(at="2026-03-01T09:00Z").prompt("first")

    batch = extractor.lease_batch()

    assert (parse_messages(batch["prompt"]), batch["remaining_count"]) == ({"U1": "first", "U2": "second"}, 1)


def test_long_conversation_is_split_without_loss(home, extractor):
    prompts = [f"request {number} " + "with many words " * 40 for number in range(60)]
    transcript = home.create_claude_transcript()
    for prompt in prompts:
        transcript.prompt(prompt)

    sent_prompts = []
    while (batch := extractor.lease_batch())["batch_id"]:
        assert len(json.dumps(batch)) < 30_000
        sent_prompts += parse_messages(batch["prompt"]).values()
        extractor.submit_memories(batch=batch)

    assert sent_prompts == [prompt.strip() for prompt in prompts]


def test_leased_conversation_is_available_again_after_expiry(home, sql, extractor):
    home.create_claude_transcript().prompt(PROMPT)
    first = extractor.lease_batch()
    assert extractor.lease_batch() == {
        "batch_id": None,
        "prompt": None,
        "remaining_count": 1,
        "remaining_batch_count": 1,
    }

    sql.execute("UPDATE extraction_batches SET leased_until = now()")

    assert extractor.submit_memories(build_memory())["accepted_count"] == 1
    assert "meanwhile" in extractor.send_response(first, {"memories": []}).err


def test_second_submission_is_refused(home, extractor):
    home.create_claude_transcript().prompt(PROMPT)
    batch = extractor.lease_batch()
    extractor.submit_memories(batch=batch)

    assert "already submitted" in extractor.send_response(batch, {"memories": [build_memory()]}).err


def test_prompt_shows_held_memory(home, extractor):
    home.create_claude_transcript().prompt("when do we ship?").reply(
        "Always deploy on Fridays, because nobody is around."
    )
    extractor.submit_memories(build_memory("Always deploy on Fridays.", {"A2": "Always deploy on Fridays"}))
    home.create_claude_transcript(at="2026-04-01T09:00Z").prompt("deploy it")

    assert "M1 (held): Always deploy on Fridays." in extractor.lease_batch()["prompt"]


def test_daily_cap_limits_agent_batches(home, cli, extractor):
    home.create_claude_transcript().prompt(PROMPT)
    home.create_claude_transcript(cwd="/srv/code/other").prompt(PROMPT)
    home.write_settings("models.daily_tokens = 1500")

    extractor.lease_batch()

    assert "daily cap" in cli.error("extract", "next", "--all")
    assert "Language models today: 1 call" in cli("status").out
