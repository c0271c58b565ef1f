"""Estimates what a model has yet to read, and offers extraction to the user once."""

import math
from dataclasses import dataclass

from throughline.db.session import Session, UnscopedSession
from throughline.db.state import read_state, write_state
from throughline.inference.llm.budget import BYTES_PER_TOKEN
from throughline.inference.llm.consent import RECENT_PERIOD, Workload
from throughline.memory.extraction.llm.request import (
    INSTRUCTIONS,
    MAX_DIGEST_LENGTH,
    MAX_MEMORIES_LENGTH,
    MAX_PAIR_COUNT,
    MAX_PAIRS_LENGTH,
    build_pair_prompt,
)
from throughline.text.formatting import format_count

# The mean size of a turn's reply and commits in a condensed digest, and the most that its prompt adds.
_AGENT_BYTES_PER_TURN, _MAX_PROMPT_BYTES = 400, 500
_BACKLOG = """
    SELECT count(DISTINCT c.id) AS conversation_count, coalesce(sum(size), 0) AS byte_count,
           coalesce(sum(size) FILTER (WHERE m.at < now() - %s), 0) AS old_byte_count
    FROM conversations c JOIN messages m ON m.conversation_id = c.id,
        LATERAL (SELECT least(octet_length(m.text), %s::int) + %s::int AS size) AS turn
    WHERE c.llm_extracted_position < c.deduplicated_position AND c.relation IS DISTINCT FROM 'subagent'
      AND m.kind = 'prompt' AND m.position >= c.llm_extracted_position AND m.position < c.deduplicated_position
      AND NOT EXISTS (SELECT FROM excluded_projects WHERE id = c.project_id)
"""
# The label and separators of a pair's line in a prompt.
_OVERHEAD_BYTES_PER_PAIR = 25
_PAIR_BACKLOG_BY_POOL = """
    SELECT count(*) AS pair_count, sum(size) AS byte_count,
           coalesce(sum(size) FILTER (WHERE said_at < now() - %s), 0) AS old_byte_count
    FROM doubtful_pairs, LATERAL (SELECT octet_length(earlier_text || later_text) + %s::int AS size) AS pair
    GROUP BY pool
"""


@dataclass(frozen=True)
class _Backlog:
    conversation_count: int
    byte_count: int
    old_byte_count: int


@dataclass(frozen=True)
class ExtractionOffer:
    """The size of the backlog that the user's agent would read."""

    conversation_count: int
    input_tokens: int

    def __str__(self) -> str:
        conversations = format_count(self.conversation_count, "conversation")
        return format_offer(f"{self.input_tokens:,} tokens for {conversations}")


def format_offer(estimate: str = "1,500 tokens per conversation") -> str:
    """Return the text that recommends extraction by the user's agent, at the cost `estimate`."""
    return (
        "Recommended: let your own agent extract memories. They are much better than the local classifier's, and no"
        f" API key is needed. It reads about {estimate}. Open an agent in a project and run `/throughline extract`,"
        " or the `extract` prompt of the throughline MCP server. Nothing is spent until you do."
    )


def measure_extraction_workload(db: Session) -> Workload:
    """Estimate the prompts for every unread conversation in the scope of `db`, without building them."""
    return _build_workload(_measure_backlog(db))


def measure_pair_workload(db: UnscopedSession) -> Workload:
    """Estimate the prompts for all doubtful pairs, without building them."""
    pools = db.fetch_named(_PAIR_BACKLOG_BY_POOL, [RECENT_PERIOD, _OVERHEAD_BYTES_PER_PAIR])
    empty_prompt, _ = build_pair_prompt([])
    return Workload(
        sum(math.ceil(max(pool.pair_count / MAX_PAIR_COUNT, pool.byte_count / MAX_PAIRS_LENGTH)) for pool in pools),
        sum(pool.byte_count for pool in pools),
        sum(pool.old_byte_count for pool in pools),
        len(empty_prompt),
    )


def estimate_digest_length(db: Session) -> int:
    """Estimate the total length of the condensed digests of every unread conversation in the scope of `db`."""
    return _measure_backlog(db).byte_count


def find_extraction_offer(db: Session, surface: str) -> ExtractionOffer | None:
    """Return the offer, unless it was made on `surface` before, a model has extracted, or nothing is unread."""
    if read_state(db, _get_state_name(db, surface)) or db.fetch_value(
        "SELECT true FROM memory_chunks WHERE extractor = 'llm' AND category <> 'moment' LIMIT 1"
    ):
        return None
    return estimate_extraction(db)


def estimate_extraction(db: Session) -> ExtractionOffer | None:
    """Return the size of what no model has read in the scope of `db`, or None if there is nothing."""
    backlog = _measure_backlog(db)
    tokens = _build_workload(backlog).prompt_byte_count / BYTES_PER_TOKEN
    return ExtractionOffer(backlog.conversation_count, math.ceil(tokens / 1000) * 1000) if tokens else None


def dismiss_extraction_offer(db: UnscopedSession, surface: str) -> None:
    """Record that the offer was made on `surface`, which is "cli" or "dashboard"."""
    write_state(db, _get_state_name(db, surface), True)


def _measure_backlog(db: Session) -> _Backlog:
    return db.fetch_rows(_Backlog, _BACKLOG, [RECENT_PERIOD, _MAX_PROMPT_BYTES, _AGENT_BYTES_PER_TURN])[0]


def _build_workload(backlog: _Backlog) -> Workload:
    call_count = math.ceil(backlog.byte_count / MAX_DIGEST_LENGTH)
    return Workload(call_count, backlog.byte_count, backlog.old_byte_count, len(INSTRUCTIONS) + MAX_MEMORIES_LENGTH)


def _get_state_name(db: Session, surface: str) -> str:
    return f"extraction offered in {surface} to {db.caller.owner}"
