"""Checks a model's memory against the messages that it cites, and derives its author and status from them."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from throughline.errors import InvalidInputError
from throughline.ingest.tombstones import FORGOTTEN_PLACEHOLDER
from throughline.memory.approval import find_instruction_wording, requires_approval
from throughline.memory.extraction.digest import DigestEntry
from throughline.memory.extraction.llm.request import ONCE_TAG
from throughline.memory.extraction.llm.response import ExtractedMemory
from throughline.memory.schemas import USER_ONLY_CATEGORIES
from throughline.memory.store import NewMemory, Quote
from throughline.text.provenance import mask_untyped_text
from throughline.text.quotes import find_quote_span
from throughline.text.tokenizer import tokenize_text

# The share of a memory's terms that its evidence must contain. See docs/figures.md.
MIN_SUPPORT = 0.34
# The number of a memory's terms that a prompt must contain to state it, unless it accepts a proposal.
_MIN_TYPED_TERM_COUNT = 2
_MAX_ASSENT_LENGTH = 300
# Any message contains "the".
_MIN_QUOTE_LENGTH = 8
_ACTIVE_CONFIDENCE, _PROPOSED_CONFIDENCE, _ONCE_CONFIDENCE = 0.9, 0.5, 0.1
# Code, paths, URLs and numbers, which a paraphrase cannot introduce.
_LITERAL = re.compile(r"`[^`]+`|\w+://\S+|\b\d+\b")
_NEGATION = re.compile(r"\b(?:not|never|no|cannot|dont|without|avoid|stop)\b|n['’]t\b", re.IGNORECASE)
_ENGLISH_WORD = re.compile(r"(?i)\b(?:the|and|is|are|of|with|that|this|not|from|it)\b")
# "always" or "never" in a description of behaviour: "the pool is never closed", "the API always returns 200".
_DESCRIPTIVE_ADVERB = re.compile(
    r"""(?x)(?:(?<=\bis\ )|(?<=\bare\ )|(?<=\bwas\ )|(?<=\bwere\ ))(?:always|never)\s
    |(?<=[\w`)]\ )(?<!gent\ )(?<!istant\ )(?<!user\ )(?:always|never)\s(?=[a-z]+(?:[^su\W]s|[^e\W]ed)\b)
    |(?<=[a-z]s\ )(?<!gents\ )(?<!istants\ )(?<!users\ )(?:always|never)\s(?!(?:use|run|skip|ignore|push)\b)"""
)
_POLARITY_TERMS = frozenset(tokenize_text("not never no cannot dont without avoid stop always must"))


@dataclass(frozen=True)
class ValidatedMemory:
    """A memory to store and, if it is only proposed, the reason."""

    memory: NewMemory
    proposal_reason: str | None


@dataclass(frozen=True)
class _Citation:
    entry: DigestEntry
    quote: str
    # Whether the user typed the quote, or gave it in answer to a question.
    is_typed: bool


class ResponseValidator:
    """Validates memories against one batch's messages and memories, each given by label."""

    def __init__(self, entries: Mapping[str, DigestEntry], related_texts: Mapping[str, str]) -> None:
        self._entries = entries
        self._related_texts = related_texts

    def validate_memory(self, extracted: ExtractedMemory) -> ValidatedMemory:
        """Convert `extracted`. Raise `InvalidInputError` if a quote is not in the message that it cites."""
        citations = [self._resolve_citation(label, quote) for label, quote in extracted.evidence.items()]
        if max(len(citation.quote.encode()) for citation in citations) < _MIN_QUOTE_LENGTH:
            raise InvalidInputError("Its quotes are too short. Quote the clause that states it.")
        if FORGOTTEN_PLACEHOLDER.decode() in extracted.text:
            raise InvalidInputError("It restates text that the user has erased.")
        claim = _get_comparable_text(extracted, citations)
        statement = next((cited for cited in citations if _is_statement(cited, claim, extracted, citations)), None)
        if extracted.once and not statement:
            raise InvalidInputError('"once" needs a quote that the user typed, with at least two words of its text.')
        citations.sort(key=lambda citation: citation is not statement)
        memory = NewMemory(
            extracted.text,
            "preference" if extracted.once else extracted.category,
            "person" if statement else "agent",
            confidence=_ACTIVE_CONFIDENCE,
            body=extracted.reason,
            tags=[ONCE_TAG] if extracted.once else [],
            conversation_id=citations[0].entry.conversation_id,
            quotes=[Quote(cited.entry.message_id, cited.quote, cited.entry.conversation_id) for cited in citations],
            importance=extracted.importance,
            paths=list(filter(self._is_mentioned, extracted.paths)),
            commands=list(filter(self._is_mentioned, extracted.commands)),
            extractor="llm",
            question=extracted.question,
        )
        if _is_agent_instruction(memory) and not _is_agent_instruction(replace(memory, body=None)):
            # Only the reason reads as an instruction, and the claim is useful without it.
            memory.body = None
        # The user's repetition of a memory is often terse, and the rest of its text comes from that memory.
        repeated_texts = [self._related_texts.get(label, "") for label in extracted.duplicates if statement]
        proposal_reason = self._find_proposal_reason(memory, claim, citations, repeated_texts)
        if proposal_reason or extracted.once:
            memory.status = "proposed"
            memory.confidence = _ONCE_CONFIDENCE if extracted.once else _PROPOSED_CONFIDENCE
        return ValidatedMemory(memory, proposal_reason)

    def _resolve_citation(self, label: str, quote: str) -> _Citation:
        entry = self._entries.get(label)
        if not entry:
            raise InvalidInputError(f"{label[:20]!r} is not the label of a message in this batch.")
        span = find_quote_span(quote, _get_trusted_text(entry)) or find_quote_span(quote, entry.text)
        if not span:
            raise InvalidInputError(f"The quote from {label} does not occur in that message. Copy it verbatim.")
        start, end = span
        if entry.source == "answer":
            # A question and its answer form one paragraph, and neither can be understood alone.
            start = len(entry.text[:start]) - len(entry.text[:start].rpartition("\n\n")[2])
            end += len(entry.text[end:].partition("\n\n")[0])
        stored_quote = entry.text[start:end]
        return _Citation(entry, stored_quote, entry.is_from_user and stored_quote in _get_trusted_text(entry))

    def _find_proposal_reason(
        self, memory: NewMemory, claim: str, citations: list[_Citation], repeated_texts: list[str]
    ) -> str | None:
        """Return why `memory` needs the user's review, or None if it may be active."""
        if all(citation.entry.is_from_user and not citation.is_typed for citation in citations):
            return "Its evidence is pasted text."
        if compute_support(claim, [citation.entry for citation in citations], repeated_texts) < MIN_SUPPORT:
            return "The cited messages do not support its text."
        for literal in _LITERAL.findall(f"{memory.text}\n{memory.body or ''}"):
            if not self._is_mentioned(literal):
                return f"The conversations do not mention {literal}."
        if all(_is_negation(claim, citation.quote) for citation in citations):
            return "Its text negates its evidence."
        if _is_agent_instruction(memory):
            wording = find_instruction_wording(_DESCRIPTIVE_ADVERB.sub("", memory.text)) or memory.category
            return f"It reads as an instruction (“{wording}”), and no quote of the user's states it."
        return None

    def _is_mentioned(self, text: str) -> bool:
        return _get_terms(text) <= self._batch_terms

    @cached_property
    def _batch_terms(self) -> set[str]:
        # The prompt shows each conversation's date.
        dated_texts = [f"{entry.at:%Y %m %d} {entry.text}" for entry in self._entries.values()]
        return set(tokenize_text("\n".join([*dated_texts, *self._related_texts.values()])))


def compute_support(text: str, entries: Iterable[DigestEntry], other_texts: Iterable[str] = ()) -> float:
    """Return the share of the terms of `text` in `entries`, the replies that they answer, or `other_texts`."""
    sources = [_get_trusted_text(source) for entry in entries for source in (entry, entry.previous) if source]
    terms = _get_terms(text)
    return len(terms.intersection(tokenize_text("\n".join([*sources, *other_texts])))) / max(len(terms), 1)


def _get_comparable_text(extracted: ExtractedMemory, citations: list[_Citation]) -> str:
    """Return the wording to compare with the evidence: the untranslated one, if the evidence is not in English."""
    is_english = all(_ENGLISH_WORD.search(citation.quote) for citation in citations)
    if extracted.original and not is_english and not _ENGLISH_WORD.search(extracted.original):
        return extracted.original
    return extracted.text


def _is_agent_instruction(memory: NewMemory) -> bool:
    return requires_approval(replace(memory, text=_DESCRIPTIVE_ADVERB.sub("", memory.text)))


def _is_statement(citation: _Citation, claim: str, extracted: ExtractedMemory, citations: list[_Citation]) -> bool:
    """Return whether the user states the memory in `citation`, or accepts a proposal that `citations` includes."""
    if not citation.is_typed:
        return False
    entry = citation.entry
    typed_text = _get_trusted_text(entry)
    is_assent = len(entry.text) <= _MAX_ASSENT_LENGTH and not typed_text.rstrip().endswith("?")
    is_choice = extracted.category in ("decision", *USER_ONLY_CATEGORIES)
    if is_assent and is_choice and any(other.entry == entry.previous for other in citations):
        return True
    terms = _get_terms(claim)
    typed_term_count = len(terms.intersection(tokenize_text(typed_text)))
    is_instruction = extracted.once or extracted.category in USER_ONLY_CATEGORIES
    if not is_instruction and not all(other.entry.is_from_user for other in citations):
        # A prompt that only asks about the subject does not make the agent's finding the user's statement.
        return typed_term_count >= MIN_SUPPORT * len(terms) and not citation.quote.endswith("?")
    if is_instruction and typed_term_count:
        # A recurring order may be worded in part each time.
        typed_texts = [_get_trusted_text(other.entry) for other in citations if other.is_typed]
        typed_term_count = len(terms.intersection(tokenize_text("\n".join(typed_texts))))
    return typed_term_count >= min(_MIN_TYPED_TERM_COUNT, len(terms))


def _is_negation(text: str, quote: str) -> bool:
    """Return whether `text` and `quote` make the same claim with opposite polarity."""
    is_same_claim = _get_terms(text) - _POLARITY_TERMS == _get_terms(quote) - _POLARITY_TERMS
    return is_same_claim and bool(_NEGATION.search(text)) != bool(_NEGATION.search(quote))


def _get_trusted_text(entry: DigestEntry) -> str:
    """Return the text of `entry` with pasted spans masked. Offsets into `entry.text` stay valid."""
    return mask_untyped_text(entry.text, entry.origin) if entry.source == "prompt" else entry.text


def _get_terms(text: str) -> set[str]:
    return set(tokenize_text(text, as_query=True))
