"""Builds the friction report: repeated instructions, recurring command failures and the costliest conversations."""

from dataclasses import dataclass

from throughline.db.session import Session
from throughline.history.shipped import load_shipped_work
from throughline.history.tool_calls import load_call_contexts
from throughline.insights.corrections import RepeatedInstruction, find_repeated_instructions
from throughline.insights.failing_commands import FailingCommand, find_failing_commands
from throughline.insights.usage import TokenTotals, sum_tokens, summarize_usage_by
from throughline.search.retrieval.query import Filters


@dataclass(frozen=True)
class CostlyConversation(TokenTotals):
    """A conversation's usage, including that of its sub-agents, and what it shipped."""

    conversation_id: str
    title: str
    tool: str
    project: str | None
    commit_count: int
    pull_request_count: int


@dataclass(frozen=True)
class FrictionReport:
    """Where time and tokens are lost, counted from raw history."""

    corrections: list[RepeatedInstruction]
    failing_commands: list[FailingCommand]
    costly_conversations: list[CostlyConversation]


def build_friction_report(db: Session, filters: Filters, limit: int) -> FrictionReport:
    """Build the report, with at most `limit` items per list."""
    return FrictionReport(
        find_repeated_instructions(db, filters)[:limit],
        find_failing_commands(db, filters, limit),
        _list_costly_conversations(db, filters, limit),
    )


def _list_costly_conversations(db: Session, filters: Filters, limit: int) -> list[CostlyConversation]:
    groups = {group.key: group for group in summarize_usage_by(db, filters, "conversation")[:limit] if group.key}
    contexts, shipped = load_call_contexts(db, groups), load_shipped_work(db, groups)
    return [
        CostlyConversation(
            **vars(sum_tokens([group])),
            conversation_id=conversation_id,
            title=contexts[conversation_id].title,
            tool=contexts[conversation_id].tool,
            project=contexts[conversation_id].project,
            commit_count=len(shipped[conversation_id].commits),
            pull_request_count=len(shipped[conversation_id].pull_requests),
        )
        for conversation_id, group in groups.items()
    ]
