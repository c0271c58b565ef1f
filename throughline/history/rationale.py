"""Selects the sentence that gives the rationale for a change."""

import re
from dataclasses import dataclass

from throughline.db.session import Session
from throughline.text.sentences import split_sentences
from throughline.text.tokenizer import tokenize_text

_CAUSE = re.compile(
    r"(?i)\b(?:because|root cause|caused by|due to|the (?:\w+ )?(?:cause|issue|problem|bug|reason|culprit|fix) "
    r"(?:is|was)|turns out|since|instead of|rather than|so that|, so|which (?:means|caused|broke)|never|doesn't"
    r"|does not|isn't|wasn't|no longer|was (?:missing|using|being)|is (?:missing|stale)|needs?|requires?|expects?)\b"
)
_SPECULATION = re.compile(
    r"(?i)\?$|\b(?:let me|let's|maybe|might|perhaps|probably|I wonder|I need|I should|I'll (?:check|look))\b"
)
_PLAN = re.compile(r"(?i)(?:I|we|now|next|first|then|good|great|ok|okay|perfect|\w+ing)\b")
_MAX_SENTENCE_LENGTH = 300
_MAX_REPLY_DISTANCE = 12


@dataclass(frozen=True)
class Utterance:
    """A prompt or reply."""

    id: str
    position: int
    kind: str
    text: str


@dataclass(frozen=True)
class Rationale:
    """A sentence that explains a change."""

    text: str
    message_id: str
    # The sentence verbatim, including markup.
    quote: str


def load_utterances(db: Session, conversation_id: str, first: int, last: int) -> list[Utterance]:
    """Load the prompts and replies from position `first` to `last`, inclusive."""
    query = """
        SELECT id, position, kind, left(text, 4000) AS text FROM messages
        WHERE conversation_id = %s AND position BETWEEN %s AND %s AND kind IN ('prompt', 'reply') ORDER BY position
    """
    return db.fetch_rows(Utterance, query, [conversation_id, first, last])


def load_nearby_replies(db: Session, conversation_id: str, position: int) -> list[Utterance]:
    """Load the replies that are close enough to the edit at `position` to explain it."""
    utterances = load_utterances(db, conversation_id, position - _MAX_REPLY_DISTANCE, position + _MAX_REPLY_DISTANCE)
    return [utterance for utterance in utterances if utterance.kind == "reply"]


def extract_diagnosis(utterance: Utterance) -> Rationale | None:
    """Return the first statement of a reply that precedes a change, unless it is speculation or a plan."""
    for sentence in split_sentences(utterance.text)[:2]:
        if len(sentence.text.split()) >= 5 and len(sentence.text) <= _MAX_SENTENCE_LENGTH:
            is_statement = not _SPECULATION.search(sentence.text) and not _PLAN.match(sentence.text)
            quote = utterance.text[sentence.start : sentence.end]
            return Rationale(sentence.text.rstrip(":"), utterance.id, quote) if is_statement else None
    return None


def select_rationale(utterances: list[Utterance], subject: str, *, needs_cause: bool = True) -> Rationale | None:
    """Return the non-speculative sentence that states a cause and shares the most terms with `subject`."""
    subject_terms = set(tokenize_text(subject[:4000]))
    best, best_score = None, 0
    for message in utterances:
        for sentence in split_sentences(message.text):
            if (
                len(sentence.text) > _MAX_SENTENCE_LENGTH
                or len(sentence.text.split()) < 5
                or _SPECULATION.search(sentence.text)
            ):
                continue
            has_cause = bool(_CAUSE.search(sentence.text))
            shared_term_count = len(subject_terms.intersection(tokenize_text(sentence.text)))
            score = (
                min(shared_term_count, 5) + 4 * has_cause
                if shared_term_count >= 2 - has_cause and (has_cause or not needs_cause)
                else 0
            )
            if score > best_score:
                quote = message.text[sentence.start : sentence.end]
                best, best_score = Rationale(sentence.text.rstrip(":"), message.id, quote), score
    return best
