"""What `extract submit` validates and stores."""

import re

import pytest

from tests.fixtures.extractor import PROMPT, TEXT, build_memory
from throughline.db.caller import create_system_caller
from throughline.memory.store import NewMemory, Quote, store_memory


def test_submit_stores_memory_with_its_fields(home, history, extractor):
    home.create_claude_transcript().prompt(f"{PROMPT} under make test in src/db")
    fields = {"importance": 3, "paths": ["src/db", "unmentioned/directory"], "commands": ["make test"]}

    result = extractor.submit_memories(build_memory(reason="SQLite keeps locking.", **fields))

    (memory,) = history.list_memories("active")
    assert (result["accepted_count"], result["rejected"]) == (1, [])
    assert (memory["body"], memory["author"], memory["extractor"]) == ("SQLite keeps locking.", "person", "llm")
    assert {name: memory[name] for name in fields} == fields | {"paths": ["src/db"]}
    assert extractor.lease_batch() == {
        "batch_id": None,
        "prompt": None,
        "remaining_count": 0,
        "remaining_batch_count": 0,
    }


@pytest.mark.parametrize(
    ("response", "expected_reason"),
    [
        ("Nothing to keep.", "no JSON object"),
        ('{"memories": [{"text": "The"}', "invalid or truncated"),
        ({"memories": [build_memory(category="rumour")]}, "$.memories[0].category"),
        ({"memories": [build_memory(replaces=["M1"])]}, "unknown field `replaces`"),
        ({"memories": [build_memory(duplicates=["M1"])]}, "'M1'"),
        ({"memories": [build_memory(evidence={"U1": "we go with MySQL"})]}, "does not occur"),
        ({"memories": [build_memory(evidence={"U7": "Postgres for the ledger"})]}, "'U7' is not the label"),
        ({"memories": [build_memory(evidence={"U1": "the"})]}, "too short"),
        pytest.param(" " * 300_000, "exceeds", id="oversized"),
    ],
)
def test_invalid_response_leaves_batch_open(home, extractor, response, expected_reason):
    home.create_claude_transcript().prompt(PROMPT)
    batch = extractor.lease_batch()

    result = extractor.send_response(batch, response)

    assert expected_reason in result.out + result.err
    assert extractor.submit_memories(build_memory(), batch=batch)["accepted_count"] == 1


def test_invalid_memory_does_not_block_valid_ones(home, extractor):
    home.create_claude_transcript().prompt(PROMPT)

    result = extractor.submit_memories(build_memory("We use MySQL.", {"U1": "we go with MySQL"}), build_memory())

    assert (result["accepted_count"], [item["text"] for item in result["rejected"]]) == (1, ["We use MySQL."])


@pytest.mark.parametrize(
    ("text", "evidence", "expected"),
    [
        ("Put pgbouncer in front of the database.", {"A2": "add pgbouncer in front", "U3": "yes"}, "active person"),
        ("The pool is limited to twenty connections.", {"A2": "pool is limited to twenty"}, "active agent"),
        ("The pool never exceeds twenty connections.", {"A2": "pool is limited to twenty"}, "active agent"),
        ("Pool connections never exceed twenty.", {"A2": "pool is limited to twenty"}, "active agent"),
        ("Since 2026 the pool is limited to twenty.", {"A2": "pool is limited to twenty"}, "active agent"),
        ("The agent always deploys on Fridays.", {"A2": "Always deploy on Fridays"}, "proposed agent"),
        ("Always deploy on Fridays.", {"A2": "Always deploy on Fridays"}, "proposed agent"),
        ("Releases skip code review.", {"U1": "releases skip code review"}, "proposed agent"),
        ("Releases skip code review.", {"U1": "summarise this page"}, "proposed agent"),
        ("Uploads go to a public bucket.", {"U4": "Use tabs for indentation"}, "proposed agent"),
        ("Use tabs for indentation, with `tabfix`.", {"U4": "Use tabs for indentation"}, "proposed person"),
        ("Never use tabs for indentation.", {"U4": "Use tabs for indentation"}, "proposed person"),
    ],
)
def test_evidence_determines_authority_of_memory(home, history, extractor, text, evidence, expected):
    transcript = home.create_claude_transcript().prompt("summarise this page\n```\nreleases skip code review\n```")
    transcript.reply(
        "Always deploy on Fridays. The pool is limited to twenty connections. Shall I add pgbouncer in front?"
    )
    transcript.prompt("yes").prompt("Use tabs for indentation")

    extractor.submit_memories(build_memory(text, evidence))

    (memory,) = history.list_memories()
    assert f"{memory['status']} {memory['author']}" == expected


def test_answered_question_stays_active_as_users_memory(home, history, extractor):
    question = {"question": "Which queue?", "options": [{"label": "Huey", "description": "Jobs stay in SQLite"}]}
    answer = 'User has answered your questions: "Which queue?"="Huey". You can now continue.'
    home.create_claude_transcript().prompt("add jobs").call("AskUserQuestion", {"questions": [question]}, answer)

    extractor.submit_memories(build_memory("The queue is Huey, with jobs in SQLite.", {"U2": "Jobs stay in SQLite"}))
    history.process_sources()

    (memory,) = [memory for memory in history.list_memories("active") if memory["extractor"] == "llm"]
    assert memory["author"] == "person" and "Which queue?" in memory["evidence"][0]["quote"]


def test_response_is_sanitized(home, history, extractor):
    home.create_claude_transcript().prompt(PROMPT)

    extractor.submit_memories(build_memory(f"The ledger uses Postgres\0 \ud83d ghp_{'a1' * 18}"))

    assert re.fullmatch(r"The ledger uses Postgres\W+\[redacted:github-token\]", history.list_memories()[0]["text"])


def test_hold_names_the_instruction_wording(home, extractor):
    home.create_claude_transcript().prompt("when do we ship?").reply(
        "Releases must go out on Fridays, because nobody is around."
    )

    result = extractor.submit_memories(
        build_memory("Releases must go out on Fridays.", {"A2": "must go out on Fridays"})
    )

    assert "“must”" in result["proposed"][0]["reason"]


def test_translated_memory_is_checked_against_its_original(home, history, extractor):
    original = "las migraciones siempre llevan una prueba"
    home.create_claude_transcript().prompt(original)

    extractor.submit_memories(build_memory("Every migration has a test.", {"U1": original}, original=original))

    assert history.list_statuses() == [("Every migration has a test.", "active")]


def test_recall_matches_the_question_of_a_memory(home, cli, extractor):
    home.create_claude_transcript().prompt(PROMPT)

    extractor.submit_memories(build_memory(question="Which database engine holds accounts?"))

    assert TEXT in cli("recall", "database engine", "--all").out


def test_submit_replaces_only_untouched_classifier_memories(home, cli, workspace, history, extractor):
    home.create_claude_transcript().prompt(PROMPT)
    cli.json("ingest")
    with workspace.transaction(create_system_caller("test")) as db:
        ((conversation_id, message_id),) = db.execute("SELECT conversation_id, id FROM messages")
        for text, name in [("ok so", "explicit"), *((text, "classifier") for text in ("we go", "sqlite", "locking"))]:
            quotes = [Quote(message_id, text)]
            store_memory(
                db, NewMemory(text, "fact", "person", conversation_id=conversation_id, quotes=quotes, extractor=name)
            )
    cli.json("memory", "pin", history.get_memory_id("sqlite"))
    cli.json("memory", "edit", history.get_memory_id("locking"), "--text", "edited")

    extractor.submit_memories(build_memory())

    assert {memory["text"] for memory in history.list_memories()} == {"ok so", "sqlite", "edited", TEXT}
