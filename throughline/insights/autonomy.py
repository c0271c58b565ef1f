"""Estimates how much autonomy a user gives agents, from tool calls and interruptions in recent conversations."""

from dataclasses import dataclass
from datetime import datetime
from statistics import median_low

from throughline.db.session import Session

_MAX_CONVERSATION_COUNT = 100
_MIN_PROMPT_COUNT = 10
_EXAMPLE_COUNT = 3
_HIGH_CALL_COUNT, _LOW_CALL_COUNT = 5, 1
_LOW_INTERRUPTION_RATE, _HIGH_INTERRUPTION_RATE = 0.1, 0.25
# Text that tools record when the user interrupts a turn or denies a tool call.
_INTERRUPTION_PATTERN = (
    r"^(\[Request interrupted by user|<turn_aborted>|The user (doesn't want to|denied)|\[Operation Cancelled\])"
)
# One row per prompt. Conversations without tool calls are excluded, since they say nothing about autonomy.
_TURNS_SQL = """
    WITH latest AS MATERIALIZED (
        SELECT id, tool FROM conversations
        WHERE owner_id = current_owner() AND relation IS DISTINCT FROM 'subagent' ORDER BY ended_at DESC
        LIMIT %(limit)s)
    SELECT * FROM (
        SELECT conversation_id::text, min(id) FILTER (WHERE stopped) AS message_id, max(at) AS at,
               count(*) FILTER (WHERE kind = 'tool_call') AS calls,
               sum(count(*) FILTER (WHERE kind = 'tool_call')) OVER (PARTITION BY conversation_id) > 0 AS has_calls
        FROM (SELECT conversation_id, id::text, kind, origin, at, kind NOT IN ('prompt', 'tool_call')
                         AND left(text, 40) ~ %(pattern)s AS stopped,
                     count(*) FILTER (WHERE kind = 'prompt')
                         OVER (PARTITION BY conversation_id ORDER BY position) AS turn
              FROM messages WHERE conversation_id = ANY (ARRAY(SELECT id FROM latest))
                AND (kind IN ('prompt', 'tool_call', 'injected') OR failed) AND origin <> 'answer') m
        WHERE turn > 0 GROUP BY conversation_id, turn HAVING NOT bool_or(origin = 'program')) turns
    WHERE has_calls ORDER BY at DESC
"""


@dataclass(frozen=True)
class Interruption:
    """A message that records an interruption or a denied tool call."""

    conversation_id: str
    message_id: str
    at: datetime


@dataclass(frozen=True)
class Autonomy:
    """The autonomy level and the statistics behind it."""

    # "high", "medium" or "low"; None with fewer than `_MIN_PROMPT_COUNT` prompts.
    level: str | None
    summary: str
    prompts: int
    median_calls: int
    most_calls: int
    # The number of prompts after which the user interrupted the agent or denied a call.
    stopped: int
    latest_stops: list[Interruption]


def compute_autonomy(db: Session) -> Autonomy:
    """Compute the caller's autonomy level from their most recent conversations."""
    turns = db.fetch_named(_TURNS_SQL, {"limit": _MAX_CONVERSATION_COUNT, "pattern": _INTERRUPTION_PATTERN})
    call_counts = [turn.calls for turn in turns] or [0]
    interruptions = [Interruption(turn.conversation_id, turn.message_id, turn.at) for turn in turns if turn.message_id]
    median_count, level = median_low(call_counts), None
    if len(turns) < _MIN_PROMPT_COUNT:
        summary = f"Too little history to say: it takes {_MIN_PROMPT_COUNT} prompts to agents that use tools."
    else:
        interruption_rate = len(interruptions) / len(turns)
        is_high, is_low = (
            median_count >= _HIGH_CALL_COUNT and interruption_rate < _LOW_INTERRUPTION_RATE,
            median_count <= _LOW_CALL_COUNT or interruption_rate >= _HIGH_INTERRUPTION_RATE,
        )
        level = "high" if is_high else "low" if is_low else "medium"
        summary = (
            f"After a prompt an agent usually makes {median_count} tool call{'' if median_count == 1 else 's'},"
            f" and at most {max(call_counts):,}. You stopped it or refused a call after {len(interruptions):,}"
            f" of your last {len(turns):,} prompts."
        )
    return Autonomy(
        level, summary, len(turns), median_count, max(call_counts), len(interruptions), interruptions[:_EXAMPLE_COUNT]
    )
