"""Finds the instructions that a user repeats across conversations, and turns one into a rule."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache

from throughline.config import Settings
from throughline.db.ids import compute_public_id
from throughline.db.session import Session
from throughline.errors import ConflictError, InvalidInputError, NotFoundError
from throughline.ingest.tombstones import FORGOTTEN_PLACEHOLDER
from throughline.insights.instructions import Instruction, cluster_instructions, extract_clauses, strip_preamble
from throughline.memory.schemas import Memory
from throughline.memory.service import create_memory
from throughline.memory.store import NewMemory
from throughline.search.retrieval.query import Filters

_MAX_PROMPT_COUNT = 5000
_MAX_EVIDENCE_COUNT = 10
_MIN_ID_PREFIX_LENGTH = 4
_TAG_PREFIX = "correction:"
# An answer to the agent's question is usually an option that the agent wrote, so only `user` prompts count.
_PROMPTS_SQL = """
    SELECT m.conversation_id, m.id, m.at, c.project_id, p.name AS project, left(m.text, 4000) AS text
    FROM conversations c JOIN messages m ON m.conversation_id = c.id LEFT JOIN projects p ON p.id = c.project_id
    WHERE c.owner_id = current_owner() AND c.relation IS DISTINCT FROM 'subagent'
      AND m.kind = 'prompt' AND m.origin = 'user' AND NOT m.rewound
      AND (%(tools)s::text[] IS NULL OR c.tool = ANY (%(tools)s))
      AND coalesce(m.at >= %(since)s, true) AND coalesce(m.at < %(until)s, true)
    ORDER BY m.at DESC, m.id LIMIT %(limit)s
"""
_RULES_SQL = """
    SELECT id, text, tags, CASE WHEN NOT personal THEN project_id END AS project_id FROM memory_chunks
    WHERE category = 'rule' AND status = 'active' ORDER BY said_at DESC
"""


@dataclass(frozen=True)
class PromptQuote:
    """A sentence of a prompt."""

    conversation_id: str
    message_id: str
    at: datetime
    quote: str


@dataclass(frozen=True)
class RepeatedInstruction:
    """An instruction that the user gave in several conversations."""

    id: str
    text: str
    conversation_count: int
    # One quote per conversation, newest first, `_MAX_EVIDENCE_COUNT` at most.
    evidence: list[PromptQuote]
    projects: list[str]
    # The active rule that already states it.
    rule_id: str | None


@dataclass(frozen=True)
class _Prompt:
    conversation_id: str
    id: str
    at: datetime
    project_id: str | None
    project: str | None
    text: str


@dataclass(frozen=True)
class _Rule:
    id: str
    text: str
    tags: list[str]
    project_id: str | None


def find_repeated_instructions(db: Session, filters: Filters) -> list[RepeatedInstruction]:
    """List the instructions that recur in the caller's latest `_MAX_PROMPT_COUNT` prompts, most frequent first."""
    params = {"tools": list(filters.tools) or None, "since": filters.since, "until": filters.until}
    prompts: dict[Instruction, list[_Prompt]] = defaultdict(list)
    for prompt in db.fetch_rows(_Prompt, _PROMPTS_SQL, params | {"limit": _MAX_PROMPT_COUNT}):
        for instruction in _extract_instructions(prompt.text):
            prompts[instruction].append(prompt)
    occurrences = {item: {prompt.conversation_id for prompt in group} for item, group in prompts.items()}
    rules = db.fetch_rows(_Rule, _RULES_SQL)
    results: dict[str, RepeatedInstruction] = {}
    for cluster in cluster_instructions(occurrences):
        result = _summarize_cluster(cluster, prompts, rules)
        # Each clause of a repeated sentence forms a cluster.
        results.setdefault(result.text, result)
    return sorted(results.values(), key=lambda result: -result.conversation_count)


def accept_instruction(
    db: Session, settings: Settings, reference: str, filters: Filters, text: str | None = None
) -> Memory:
    """Store the repeated instruction whose id starts with `reference` as a rule, optionally reworded as `text`.

    The rule belongs to the instruction's project. If it was given in several projects, the rule is personal.
    """
    db.require_user("accept a correction as a rule")
    if len(reference) < _MIN_ID_PREFIX_LENGTH:
        raise InvalidInputError(f"The id {reference!r} is too short; expected {_MIN_ID_PREFIX_LENGTH} or more digits.")
    instruction = next(
        (item for item in find_repeated_instructions(db, filters) if item.id.startswith(reference)), None
    )
    if not instruction:
        raise NotFoundError(f"No correction has the id {reference[:80]!r}. Use the options that listed it.")
    if instruction.rule_id:
        raise ConflictError(f"Rule {instruction.rule_id} already states that correction.")
    project_id = None
    if len(instruction.projects) == 1:
        query = "SELECT max(project_id) FROM conversations WHERE id = ANY (%s)"
        project_id = db.fetch_value(query, [[quote.conversation_id for quote in instruction.evidence]])
    rule = NewMemory(
        text or instruction.text,
        "rule",
        "person",
        tags=[_TAG_PREFIX + instruction.id],
        personal=not project_id,
        project_id=project_id,
    )
    return create_memory(db, settings, rule)


# Larger than one scan: in an LRU cache of `_MAX_PROMPT_COUNT`, one new prompt would evict each entry before its use.
@lru_cache(maxsize=2 * _MAX_PROMPT_COUNT)
def _extract_instructions(prompt_text: str) -> tuple[Instruction, ...]:
    placeholder = FORGOTTEN_PLACEHOLDER.decode()
    return tuple(clause for clause in extract_clauses(prompt_text) if placeholder not in clause.sentence)


def _summarize_cluster(
    cluster: list[Instruction], prompts: dict[Instruction, list[_Prompt]], rules: list[_Rule]
) -> RepeatedInstruction:
    center = cluster[0]
    pairs = sorted(((prompt, item) for item in cluster for prompt in prompts[item]), key=lambda pair: pair[0].at)
    latest_pairs = {prompt.conversation_id: (prompt, item) for prompt, item in pairs}.values()
    # A sentence that is usually repeated whole reads better than one of its clauses.
    [(sentence, sentence_count)] = Counter(strip_preamble(item.sentence) for _, item in latest_pairs).most_common(1)
    text = sentence if 2 * sentence_count > len(latest_pairs) else center.text
    instruction_id = compute_public_id("correction", str(center.key.is_negated), *sorted(center.key.terms))
    project_ids = {prompt.project_id for prompt, _ in latest_pairs} - {None}
    covering_ids = (
        rule.id
        for rule in rules
        if (not rule.project_id or project_ids == {rule.project_id})
        and (_TAG_PREFIX + instruction_id in rule.tags or text.casefold() in rule.text.casefold())
    )
    evidence = [
        PromptQuote(prompt.conversation_id, prompt.id, prompt.at, item.sentence) for prompt, item in latest_pairs
    ]
    return RepeatedInstruction(
        instruction_id,
        text[:1].upper() + text[1:],
        len(latest_pairs),
        sorted(evidence, key=lambda quote: quote.at, reverse=True)[:_MAX_EVIDENCE_COUNT],
        sorted({prompt.project for prompt, _ in latest_pairs if prompt.project}),
        next(covering_ids, None),
    )
