"""Finds the statements in one turn that are worth storing as memories."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from throughline.inference.classifier.encoding import (
    ACCEPTANCE_COLUMN,
    CATEGORIES,
    CATEGORY_COLUMNS,
    CONTINUATION_COLUMN,
    MEMORABLE_COLUMN,
    Role,
)
from throughline.inference.classifier.network import Logits, Network, sigmoid
from throughline.text.answers import parse_answers
from throughline.text.sentences import Sentence, split_sentences

# evals/classifier/README.md has the precision on held-out projects.
ACTIVE_CONFIDENCE = 0.5
PROPOSED_CONFIDENCE = 0.25
# An agent's probability is scaled by this, which preserves the ranking and keeps it below ACTIVE_CONFIDENCE.
_AGENT_WEIGHT = 0.49
# On held-out projects, answered questions pass more often than typed statements of the same probability.
_ANSWER_LOGIT_OFFSET = 0.4

_MIN_CANDIDATE_PROBABILITY = 0.2
_MIN_CONTINUATION_LOGIT = -1.5
# A sentence that opens this way depends on the one before it.
_DEPENDENT_OPENING = re.compile(r"(?i)(?:it|they|that|this|those|these|because|otherwise)\b")
_MAX_STATEMENT_LENGTH = 420
_MAX_PROPOSAL_DISTANCE = 600
_MAX_OPENING_SENTENCE_COUNT = 3
_USER_ONLY_CATEGORIES = ("rule", "preference")
_CLAUSE_WORD_COUNTS = range(3, 7)
_CLAUSE_SEPARATOR = re.compile(r"[,;] (?:and )?")
# Clauses that describe a transition are one statement: what is given up, and what replaces it.
_TRANSITION = re.compile(r"(?i)\b(?:now|instead|anymore|no (?:more|longer)|done with|drop|ditch|leav|remov|replac)")
_CHOSEN_OPTION = re.compile(r"^([1-9A-Ea-e])\W*$|\b(?:[Oo]ption|with|do) #?([1-9A-E])\b")
_OPTION_LINE = re.compile(r"^[\s*#-]*(?:Option )?([1-9A-E])\**[.):].*", re.MULTILINE)
# Removed from the memory's text after classification. It has no effect on which sentences are selected.
_DISCOURSE_MARKERS = re.compile(
    r"(?i)(?:(?:oh|ok|okay|and|but|also|so|btw|fyi|yeah|yes|actually|please)[,:!]? "
    r"|(?:by the way|note|no)[,:!] )+(?=\w)"
)


class _Cutoffs(NamedTuple):
    """A sentence is rejected below this word count, or this probability from the filter head or the lower layers."""

    word_count: int
    filter_probability: float
    early_probability: float


# Agents write nine tenths of the sentences, and only their best few reach the review queue.
_USER_CUTOFFS, _AGENT_CUTOFFS = _Cutoffs(2, 0.05, 0.1), _Cutoffs(6, 0.3, 0.25)


@dataclass(frozen=True)
class Turn:
    """A message. For role "user", `text` is what the user typed, and `previous` is the reply that it responds to."""

    role: Role
    text: str
    previous: str | None = None


@dataclass(frozen=True)
class Finding:
    """A candidate memory. `text` is one line, and `quote` is an exact substring of the turn.

    When the user accepts a proposal, `text` comes from `previous_quote`, an exact substring of the previous turn.
    """

    text: str
    quote: str
    category: str
    confidence: float
    previous_quote: str | None = None


class _Statement(NamedTuple):
    """Consecutive sentences that form one memory."""

    sentences: Sequence[Sentence]
    logits: Logits

    @property
    def probability(self) -> float:
        return sigmoid(self.logits[MEMORABLE_COLUMN])


def find_statements(network: Network, turn: Turn) -> list[Finding]:
    """Return the findings of `turn` with at least PROPOSED_CONFIDENCE, in order."""
    if turn.role == "answer":
        return list(_find_answered_questions(network, turn.text))
    is_prompt = turn.role == "user"
    sentences = split_sentences(turn.text)
    findings = list(_find_accepted_proposal(network, turn, sentences)) if is_prompt else []
    for statement in _score_statements(network, turn.role, sentences):
        confidence = statement.probability * (1 if is_prompt else _AGENT_WEIGHT)
        if confidence >= PROPOSED_CONFIDENCE:
            finding = Finding(
                _format_text(statement.sentences),
                _get_quote(turn.text, statement.sentences),
                _get_category(statement.logits, turn.role),
                confidence,
            )
            findings += _split_enumeration(network, finding)
    return findings


def _find_answered_questions(network: Network, prompt: str) -> Iterator[Finding]:
    """Yield each question with its answer. A free-text answer may instead be a statement of its own."""
    for answer in parse_answers(prompt):
        quote = prompt[answer.start : answer.end].strip()
        logits = network.predict_sentence("answer", answer.text)
        confidence = sigmoid(logits[MEMORABLE_COLUMN] + _ANSWER_LOGIT_OFFSET)
        finding = Finding(answer.text, quote, _get_category(logits, "user"), confidence)
        statements = [] if answer.is_option else find_statements(network, Turn("user", quote))
        if finding.confidence < ACTIVE_CONFIDENCE and statements:
            yield from statements
        elif finding.confidence >= PROPOSED_CONFIDENCE:
            yield finding


def _score_statements(network: Network, role: Role, sentences: list[Sentence]) -> Iterator[_Statement]:
    """Score each candidate alone, as its memory will be read. A user's is averaged with its score in context."""
    cutoffs = _USER_CUTOFFS if role == "user" else _AGENT_CUTOFFS
    first_unused = 0
    for index, sentence in enumerate(sentences):
        if index < first_unused or not _is_candidate(sentence, cutoffs.word_count):
            continue
        if sigmoid(network.estimate_sentence(role, sentence.text)[MEMORABLE_COLUMN]) < cutoffs.filter_probability:
            continue
        logits = network.predict_sentence(role, sentence.text, exit_below=cutoffs.early_probability)
        if sigmoid(logits[MEMORABLE_COLUMN]) < _MIN_CANDIDATE_PROBABILITY:
            continue
        start, end = index, index + 1
        if role == "user" and len(sentences) > 1:
            offset = max(0, index - 1)
            window = sentences[offset : index + 2]
            context_logits = network.predict_window(role, [neighbor.text for neighbor in window])
            first, last = _extend_statement(
                window, context_logits, index - offset, can_extend_back=index > first_unused
            )
            start, end = offset + first, offset + last + 1
            if end - start > 1:
                logits = network.predict_sentence(role, " ".join(part.text for part in sentences[start:end]))
            logits = (logits + context_logits[index - offset]) / 2
        first_unused = end
        yield _Statement(sentences[start:end], logits)


def _is_candidate(sentence: Sentence, min_word_count: int) -> bool:
    """Reject questions, fragments, introductions to a list, and text that is mostly symbols."""
    text = sentence.text
    is_prose = sum(map(str.isalpha, text)) >= len(text) / 2
    return is_prose and not text.endswith(("?", ":")) and len(text.split()) >= min_word_count


def _extend_statement(
    window: Sequence[Sentence], logits: Logits, index: int, *, can_extend_back: bool = True
) -> tuple[int, int]:
    """Return the first and the last index in `window` of the statement that contains the sentence at `index`."""

    def can_join(first: int, last: int, continuation_index: int) -> bool:
        is_continuation = logits[continuation_index, CONTINUATION_COLUMN] > _MIN_CONTINUATION_LOGIT
        return bool(
            (is_continuation or _DEPENDENT_OPENING.match(window[continuation_index].text))
            and logits[first : last + 1, MEMORABLE_COLUMN].min() > 0
            and window[first].paragraph == window[last].paragraph
            and window[last].end - window[first].start <= _MAX_STATEMENT_LENGTH
            and not any(sentence.text.endswith("?") for sentence in window[first : last + 1])
        )

    first = index - 1 if can_extend_back and index and can_join(index - 1, index, index) else index
    last = index + 1 if index + 1 < len(window) and can_join(first, index + 1, index + 1) else index
    return first, last


def _find_accepted_proposal(network: Network, turn: Turn, sentences: list[Sentence]) -> Iterator[Finding]:
    """Yield the proposal at the end of the previous turn, if the prompt opens by accepting it."""
    if not turn.previous or not sentences:
        return
    opening = sentences[:_MAX_OPENING_SENTENCE_COUNT]
    first_logits = network.predict_sentence("user", opening[0].text, exit_below=1)
    if sigmoid(first_logits[ACCEPTANCE_COLUMN]) < _MIN_CANDIDATE_PROBABILITY:
        return
    reply = split_sentences(turn.previous)
    previous = [sentence for sentence in reply if reply[-1].end - sentence.start <= _MAX_PROPOSAL_DISTANCE]
    previous = _select_chosen_option(turn.previous, previous, opening[0].text)
    if not previous:
        return
    logits = network.predict_window("user", [part.text for part in opening], [part.text for part in previous])
    previous_logits, acceptance_logits = logits[: len(previous)], logits[len(previous) :, ACCEPTANCE_COLUMN]
    index = int(previous_logits[:, MEMORABLE_COLUMN].argmax())
    confidence = sigmoid(min(previous_logits[index, MEMORABLE_COLUMN], float(acceptance_logits.max())))
    if confidence >= PROPOSED_CONFIDENCE:
        first, last = _extend_statement(previous, previous_logits, index)
        proposal = previous[first : last + 1]
        yield Finding(
            _format_text(proposal),
            _get_quote(turn.text, [opening[acceptance_logits.argmax()]]),
            _get_category(previous_logits[index], "user"),
            confidence,
            _get_quote(turn.previous, proposal),
        )


def _select_chosen_option(reply: str, sentences: list[Sentence], answer: str) -> list[Sentence]:
    """Return the `sentences` on the line of the option that `answer` names by its label, or all if it names none."""
    choice = _CHOSEN_OPTION.search(answer)
    options = list(_OPTION_LINE.finditer(reply))
    if not choice or len(options) < 2:
        return sentences
    label = (choice[1] or choice[2]).upper()
    line = next((option for option in reversed(options) if option[1] == label), None)
    return [sentence for sentence in sentences if line and line.start() <= sentence.start < line.end()]


def _split_enumeration(network: Network, finding: Finding) -> list[Finding]:
    """Split a list of independent choices, so that a later change to one of them does not supersede the others."""
    clauses = _CLAUSE_SEPARATOR.split(finding.text)
    is_splittable = len(clauses) > 1 and all(
        len(clause.split()) in _CLAUSE_WORD_COUNTS and clause in finding.quote and not _TRANSITION.search(clause)
        for clause in clauses
    )
    if not is_splittable or finding.confidence < ACTIVE_CONFIDENCE or finding.category not in ("decision", "fact"):
        return [finding]
    for clause in clauses:
        if sigmoid(network.predict_sentence("user", clause)[MEMORABLE_COLUMN]) < ACTIVE_CONFIDENCE:
            return [finding]
    return [Finding(clause, clause, finding.category, finding.confidence) for clause in clauses]


def _get_category(logits: Logits, role: Role) -> str:
    scores = dict(zip(CATEGORIES, logits[CATEGORY_COLUMNS].tolist(), strict=True))
    allowed = [category for category in CATEGORIES if role == "user" or category not in _USER_ONLY_CATEGORIES]
    return max(allowed, key=scores.__getitem__)


def _get_quote(text: str, sentences: Sequence[Sentence]) -> str:
    return text[sentences[0].start : sentences[-1].end]


def _format_text(sentences: Sequence[Sentence]) -> str:
    text = " ".join(sentence.text for sentence in sentences)
    markers = _DISCOURSE_MARKERS.match(text)
    return text[markers.end() :] if markers else text
