import json

import pytest

from tests.adapters.json_files import write_json
from tests.adapters.stores import codex
from tests.adapters.stores.claude_code import build_row, write_session
from throughline_adapters import registry

RULE = "Events are stored in MongoDB."
PROMPT = f"Remember this: {RULE}"
ROLLBACK = codex.build_event("thread_rolled_back", 3, num_turns=1)
TURNS = [
    codex.build_meta(),
    codex.build_event("user_message", 1, message="Look."),
    codex.build_event("user_message", 2, message=PROMPT),
]


def get_statuses(sql):
    return [status for (status,) in sql.execute("SELECT status FROM memory_chunks ORDER BY said_at")]


def write_plain(path, messages):
    lines = [
        {"type": "message", "conversation": "c", "key": text, "kind": kind, "text": text} for kind, text in messages
    ]
    return write_json(path, [{"type": "conversation", "conversation": "c", "cwd": "/srv/ledger"}, *lines])


def test_a_turn_that_was_rewound_before_ingest_yields_no_memory(history, home, sql):
    history.process_sources(codex.write_rollout(home.path, [*TURNS, ROLLBACK]))

    assert get_statuses(sql) == []


def test_a_memory_expires_when_its_turn_is_rewound(history, home, sql):
    history.process_sources(codex.write_rollout(home.path, TURNS))

    history.process_sources(codex.write_rollout(home.path, [*TURNS, ROLLBACK]))

    assert get_statuses(sql) == ["stale"]


def test_a_statement_repeated_after_its_rewind_is_active(history, home, sql):
    history.process_sources(codex.write_rollout(home.path, TURNS))

    history.process_sources(
        codex.write_rollout(home.path, [*TURNS, ROLLBACK, codex.build_event("user_message", 4, message=PROMPT)])
    )

    assert get_statuses(sql) == ["stale", "active"]


@pytest.mark.parametrize(
    ("rewritten", "expected"),
    [
        pytest.param([("prompt", "Look."), ("prompt", "Next.")], "stale", id="replaced"),
        pytest.param([("prompt", "Look.")], "active", id="truncated"),
        pytest.param([("prompt", "Next.")], "active", id="pruned"),
        pytest.param([("prompt", "Look."), ("summary", "So far."), ("prompt", "Next.")], "active", id="compacted"),
    ],
)
def test_a_deleted_turn_expires_its_memory_only_if_a_prompt_replaces_it(history, tmp_path, sql, rewritten, expected):
    history.process_sources(write_plain(tmp_path / "chat.jsonl", [("prompt", "Look."), ("prompt", PROMPT)]))

    history.process_sources(write_plain(tmp_path / "chat.jsonl", rewritten))

    assert get_statuses(sql) == [expected]


def test_memory_expires_when_newer_adapter_reclassifies_its_message(history, home, sql, monkeypatch):
    path = write_session(home.path, [build_row(1, "user", PROMPT)])
    history.process_sources(path)
    adapter = registry.adapter("claude-code")
    monkeypatch.setattr(adapter, "version", adapter.version + 1)
    monkeypatch.setattr("throughline_adapters.speech._INJECTED_PREFIXES", (PROMPT,))

    history.process_sources(path)

    assert sql.execute("SELECT kind FROM messages").fetchall() == [("injected",)]
    assert get_statuses(sql) == ["stale"]


def test_an_answer_is_stored_when_its_question_was_ingested_earlier(history, home, sql):
    asked = [
        *TURNS[:2],
        codex.build_call("c1", "request_user_input", questions=[{"id": "q", "question": "Which store?"}]),
    ]
    history.process_sources(codex.write_rollout(home.path, asked))
    answer = codex.build_output("c1", json.dumps({"answers": {"q": {"answers": ["Postgres"]}}}))

    history.process_sources(codex.write_rollout(home.path, [*asked, answer]))

    assert sql.execute("SELECT text FROM messages WHERE origin = 'answer'").fetchall() == [
        ("> Which store?\nPostgres",)
    ]
