"""Rejecting a proposal, or retracting an agent's memory, never retracts what the user stated."""

import pytest

from tests.support import LEDGER
from throughline.mcp.dispatch import dispatch_tool_call

# It is declarative, so that an agent can also store it as an active fact.
RULE = "The release branch is called stable"


def remember_as_agent(workspace, category):
    request = {"name": "remember", "tool": "codex", "folder": LEDGER, "arguments": {"text": RULE, "category": category}}
    assert not dispatch_tool_call(workspace, request, with_models=False)["is_error"]


def list_memories(history):
    return sorted(history.list_memories(), key=lambda memory: memory["said_at"])


def list_statuses(history):
    history.process_sources()
    return [(memory["author"], memory["status"]) for memory in list_memories(history)]


@pytest.mark.parametrize("category", ["rule", "fact"])
def test_retracting_agent_duplicate_keeps_pinned_rule(history, cli, workspace, category):
    cli.json("remember", RULE, "--category", "rule", "--project", LEDGER)
    remember_as_agent(workspace, category)
    history.process_sources()

    cli.json("memory", "retract", list_memories(history)[1]["id"])

    assert list_statuses(history) == [("person", "active"), ("agent", "retracted")]


def test_rejecting_proposal_extracted_from_prompt_keeps_user_rule(history, cli, sql):
    history.write_statement(RULE, "03-01")
    cli.json("ingest")
    cli.json("process")
    proposal_id = history.get_memory_id(RULE)
    sql.execute("UPDATE memory_chunks SET status = 'proposed'")
    cli.json("remember", RULE, "--category", "rule", "--project", LEDGER)

    cli.json("memory", "retract", proposal_id)

    assert list_statuses(history) == [("person", "retracted"), ("person", "active")]


def test_rejected_proposal_blocks_later_agent_duplicate(history, cli, workspace):
    cli.json("remember", "The logo is teal", "--project", LEDGER)
    remember_as_agent(workspace, "rule")
    cli.json("memory", "retract", history.get_memory_id(RULE))

    remember_as_agent(workspace, "fact")

    assert list_statuses(history)[1:] == [("agent", "retracted"), ("agent", "retracted")]


def test_rejection_does_not_cancel_earlier_retraction(history, cli, workspace):
    history.write_statement(RULE, "03-01"), history.write_statement(RULE, "03-02")
    history.process_sources()
    cli.json("memory", "retract", history.get_memory_id(RULE))
    remember_as_agent(workspace, "rule")

    cli.json("memory", "retract", list_memories(history)[2]["id"])

    assert [status for _, status in list_statuses(history)] == ["retracted"] * 3
