"""Selects memories relevant to a prompt. They are injected unrequested, so precision takes priority over recall."""

import re
from dataclasses import replace
from datetime import datetime

from throughline.continuity.agents.context import AgentSession, ContextWindow, is_in_context_window
from throughline.db.session import Session
from throughline.errors import UnavailableError
from throughline.inference.embeddings.base import Embedder
from throughline.memory.recall import RecalledMemory, recall_memories
from throughline.text.sentences import split_sentences
from throughline.text.tokenizer import tokenize_text

_CANDIDATE_COUNT = 8
# In a real project most prompts share terms with some memory, so the thresholds are high. The cosine has its own,
# because one shared term inflates the relevance of a short prompt. See evals/prompt_replay.py.
_MIN_RELEVANCE, _MIN_COSINE = 0.7, 0.5
# The local classifier's less confident memories are often orders for one task. `recall` still serves them.
_MIN_CLASSIFIER_CONFIDENCE = 0.8
_SELECT_INJECTABLE_IDS = """
    SELECT id FROM memory_chunks WHERE id = ANY (%s) AND can_inject(id, %s)
      AND (extractor <> 'classifier' OR approved OR pinned OR confidence >= %s)
"""
# Shared terms alone suffice if they are this fraction of the distinctive terms of both texts.
_MIN_COVERAGE = 0.5
# A prompt restates a memory if it has at least half of the memory's distinctive terms, and lacks no more than these.
_MAX_RESTATED_NOVEL_TERM_COUNT = 3
# In a longer memory, a name is seldom the choice itself.
_MAX_CHOICE_TERM_COUNT = 8
_DIRECTIVE_CATEGORIES = ("rule", "preference", "dead_end", "pattern")
_NEGATION = re.compile(r"(?i)\b(?:not|never|no|dont|without|avoid)\b|n['’]t\b")
# A prompt that asks a question or reports a failure.
_INQUIRY = re.compile(
    r"(?i)[?？]|^\W*(?:how|what|wh(?:y|ere|ich|en|o)|explain)\b|\bfail|error|exception|\bbroken?\b|\bcrash"
)
# A capitalized word inside a sentence.
_PROPER_NAME = re.compile(r"(?<=[a-z,] )[A-Z][a-z]\w+")
# Terms that occur in prompts on any topic.
_COMMON_TERMS = frozenset(
    tokenize_text(
        """add always app ask back bad better between break bug build call change check class clean code come comment
        create data day default delete different don done edit end error every fail file find first fix folder function
        get give go good handle help instead issue keep know last less let like line list little live long look lot make
        many mean message method module more most move much must name need never new next no not nothing now number off
        ok old once one only open other out over own page part people please point prefer problem project put read
        really remove repo return right rule run same say script see set short show side since slow small something
        start still stop sure take tell test text thing think three through time today try two type under until up
        update use value want way week well without work write wrong yes"""
    )
)


def select_relevant_memories(
    db: Session,
    prompt: str,
    embedder: Embedder | None,
    agent_session: AgentSession,
    context: ContextWindow,
    *,
    as_of: datetime | None = None,
) -> list[RecalledMemory]:
    """Return the memories relevant to `prompt` that are not already in `context`. A replay sets `as_of`."""
    if not _extract_distinctive_terms(prompt, as_query=True):
        return []
    candidates = recall_memories(db, prompt, embedder, _CANDIDATE_COUNT, as_of=as_of).memories
    matches = _find_best_match(prompt, candidates, embedder)
    # A long prompt dilutes the embedding of its one relevant sentence.
    if embedder and not matches and (sentence := _find_distinctive_sentence(prompt, candidates)):
        matches = _find_best_match(
            sentence, recall_memories(db, sentence, embedder, _CANDIDATE_COUNT, as_of=as_of).memories, embedder
        )
    injectable_ids = matches and db.fetch_column(
        _SELECT_INJECTABLE_IDS, [[memory.id for memory in matches], agent_session.tool, _MIN_CLASSIFIER_CONFIDENCE]
    )
    return [
        memory
        for memory in matches
        if memory.id in injectable_ids
        and memory.id not in context.injected_ids
        and not is_in_context_window(_drop_later_evidence(memory, as_of), agent_session, context)
        and (memory.disputed_by or _is_informative(memory, prompt))
    ]


def _drop_later_evidence(memory: RecalledMemory, as_of: datetime | None) -> RecalledMemory:
    return replace(memory, evidence=[evidence for evidence in memory.evidence if not as_of or evidence.at < as_of])


def _is_informative(memory: RecalledMemory, prompt: str) -> bool:
    """Return whether `memory` can change what an agent does with `prompt`, given that they share a subject.

    A question or a failure can use any memory. An order can use only a directive that it does not already restate.
    """
    if memory.replaces or _INQUIRY.search(prompt):
        return True
    # Only a language model reliably tells a decision from a fact.
    is_decision = memory.extractor != "llm" or (memory.category == "decision" and memory.importance > 1)
    is_directive = memory.category in _DIRECTIVE_CATEGORIES or (
        is_decision and (memory.author == "person" or memory.extractor in ("manual", "file"))
    )
    return is_directive and not _is_restated(memory, prompt)


def _is_restated(memory: RecalledMemory, prompt: str) -> bool:
    """Return whether `prompt` says what `memory` says. One that asks for what `memory` forbids does not."""
    if _NEGATION.search(memory.text) and not _NEGATION.search(prompt):
        return False
    memory_terms = _extract_distinctive_terms(memory.text, as_query=True)
    novel_terms = memory_terms - _extract_distinctive_terms(prompt)
    # The name of a choice is one term, and may be all that the prompt lacks.
    lacks_name = novel_terms & _extract_distinctive_terms(" ".join(_PROPER_NAME.findall(memory.text)))
    return not lacks_name and len(novel_terms) <= min(len(memory_terms) / 2, _MAX_RESTATED_NOVEL_TERM_COUNT)


def _find_best_match(text: str, candidates: list[RecalledMemory], embedder: Embedder | None) -> list[RecalledMemory]:
    """Return the most relevant candidate that passes a threshold, and the candidates that dispute it.

    In replays of real prompts, the second-best match was usually irrelevant.
    """
    prompt_terms = _extract_distinctive_terms(text, as_query=True)
    for memory in sorted(candidates, key=lambda candidate: -candidate.relevance):
        if _matches_terms(prompt_terms, memory) or (embedder and _matches_meaning(text, memory, embedder)):
            return [other for other in candidates if other is memory or other.id in memory.disputed_by]
    return []


def _matches_terms(prompt_terms: set[str], memory: RecalledMemory) -> bool:
    """Return whether the prompt has most of the memory's terms, or names a choice that the memory replaced."""
    replaced_names = (
        name
        for replaced in memory.replaces
        if len(_extract_distinctive_terms(replaced.text)) <= _MAX_CHOICE_TERM_COUNT
        for name in _PROPER_NAME.findall(replaced.text)
    )
    if prompt_terms & _extract_distinctive_terms(" ".join(replaced_names)):
        return True
    memory_terms = _extract_distinctive_terms(memory.text)
    return len(prompt_terms & memory_terms) >= max(2, _MIN_COVERAGE * max(len(prompt_terms), len(memory_terms)))


def _matches_meaning(text: str, memory: RecalledMemory, embedder: Embedder) -> bool:
    if memory.relevance < _MIN_RELEVANCE:
        return False
    try:
        vectors = embedder.embed([text, memory.text, *(replaced.text for replaced in memory.replaces)])
    except UnavailableError:
        return False
    return bool(max(vectors[1:] @ vectors[0]) >= _MIN_COSINE)


def _find_distinctive_sentence(prompt: str, candidates: list[RecalledMemory]) -> str | None:
    sentences = [sentence.text for sentence in split_sentences(prompt)]
    if len(sentences) < 2:
        return None
    distinctive = (
        sentence
        for memory in candidates
        for sentence in sentences
        if _extract_distinctive_terms(sentence, as_query=True) & _extract_memory_terms(memory)
    )
    return next(distinctive, None)


def _extract_memory_terms(memory: RecalledMemory) -> set[str]:
    """Return the distinctive terms of `memory` and of those it replaced, so an old choice matches its successor."""
    return _extract_distinctive_terms(" ".join([memory.text, *(replaced.text for replaced in memory.replaces)]))


def _extract_distinctive_terms(text: str, *, as_query: bool = False) -> set[str]:
    # A single letter or digit usually selects an option, as in "yes, B".
    return {
        term for term in tokenize_text(text, as_query=as_query) if len(term) > 1 or not term.isascii()
    } - _COMMON_TERMS
