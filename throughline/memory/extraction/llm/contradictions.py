"""Checks a model's grounds for a contradiction, because a wrong supersession silently removes a true memory."""

from typing import Literal

from throughline.errors import InvalidInputError
from throughline.memory.extraction.llm.response import Contradiction
from throughline.text.quotes import find_quote_span
from throughline.text.tokenizer import tokenize_text

# The share of the subject's terms that both texts must contain.
_MIN_SUBJECT_SHARE = 0.5
# The number of the earlier text's terms outside the false claim that a supersession may drop: a subject or a reason.
_MAX_LOST_TERM_COUNT = 6


def validate_contradiction(grounds: Contradiction, earlier_text: str, later_text: str) -> Literal["change", "conflict"]:
    """Return the judgement label that `grounds` justify, or raise `InvalidInputError` if they justify none.

    A partial reversal is only a conflict, unless `later_text` restates the rest of `earlier_text`.
    """
    old_span = find_quote_span(grounds.old, earlier_text)
    if not old_span or not find_quote_span(grounds.new, later_text):
        raise InvalidInputError('"old" must be a quote of the earlier text, and "new" of the later.')
    earlier_terms, later_terms = set(tokenize_text(earlier_text)), set(tokenize_text(later_text))
    subject_terms = set(tokenize_text(grounds.subject, as_query=True))
    if len(subject_terms & earlier_terms & later_terms) < _MIN_SUBJECT_SHARE * max(len(subject_terms), 1):
        raise InvalidInputError('The words of "subject" do not occur in both texts.')
    if find_quote_span(grounds.new, earlier_text) and find_quote_span(grounds.old, later_text):
        raise InvalidInputError("Both texts make both claims.")
    remainder = f"{earlier_text[: old_span[0]]} {earlier_text[old_span[1] :]}"
    lost_terms = set(tokenize_text(remainder, as_query=True)) - later_terms
    return "change" if grounds.replaces and len(lost_terms) <= _MAX_LOST_TERM_COUNT else "conflict"
