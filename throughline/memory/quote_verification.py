"""Verifies that the user typed the quote that an agent cites. If verification fails, the user must approve.

The agent chooses the quote, so it is expanded to complete sentences, which must themselves support the request.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

from throughline.db.session import Session
from throughline.memory.schemas import Memory
from throughline.memory.store import MAX_LINE_LENGTH
from throughline.privacy.sanitize import sanitize_text
from throughline.text.provenance import mask_untyped_text
from throughline.text.sentences import split_sentences
from throughline.text.tokenizer import tokenize_text

_MAX_PROMPT_AGE = "12 hours"
_MAX_PROMPT_COUNT = 100
_SELECT_RECENT_PROMPTS = """
    SELECT m.conversation_id, m.id, m.at, m.text, m.origin
    FROM conversations c JOIN messages m ON m.conversation_id = c.id
    WHERE c.owner_id = current_owner() AND c.relation IS DISTINCT FROM 'subagent'
      AND c.ended_at > now() - %(recent)s::interval AND m.at > now() - %(recent)s::interval
      AND m.kind = 'prompt' AND NOT m.gone AND NOT m.rewound
    ORDER BY m.at DESC, m.position DESC LIMIT %(limit)s
"""


def _compile_word_pattern(words: str) -> re.Pattern[str]:
    return re.compile(rf"\b(?:{words})\b", re.IGNORECASE)


_NEGATION_WORDS = r"not|never|\w+n['’]t|dont"
_UNCERTAINTY = _compile_word_pattern(
    "maybe|perhaps|might|whether|what if|suppose|wonder\\w*|not sure|says|said|claims|suggests"
)
_STANDING_RULE = _compile_word_pattern(
    "always|never|from now on|going forward|in future|every time|whenever|remember|rule|prefer\\w*"
)
_ALL_PROJECTS = _compile_word_pattern(
    r"(?<!not )(?:for|in|across) (?:all|every) (?:of )?(?:my )?(?:projects?|repos?|repositories)"
)
_WITHDRAWAL_WORDS = "no longer|any ?more|forget|drop(?:ped)?|retract|withdraw|scrap|wrong|outdated|obsolete|not true"
_WITHDRAWAL = _compile_word_pattern(_WITHDRAWAL_WORDS)
_NO_WITHDRAWAL = _compile_word_pattern(
    rf"still|keep|(?:{_NEGATION_WORDS}) (?:\w+ )?(?:forget|drop|retract|withdraw|scrap|wrong|outdated|obsolete)"
)
_CHOICE = _compile_word_pattern(
    "keep|use|using|go(?:ing)? with|stick|stay|right|correct|current|holds?|it['’]?s|it is|now|yes"
)
_REJECTION = _compile_word_pattern(rf"{_NEGATION_WORDS}|no|instead of|rather than|{_WITHDRAWAL_WORDS}")
_CLAUSE_END = re.compile(r"[,;:.]\s|\s(?:but|and|so)\s|\s(?=not\s|instead of|rather than)(?<!is\s)(?<!do\s)", re.I)
_ORDINALS = {"earlier": {"earlier", "older", "old"}, "later": {"later", "newer", "new", "latest"}}
# Terms that occur in statements on any subject.
_STOP_TERMS = frozenset(tokenize_text("use not no now always never one all make run get go keep please remember"))


@dataclass(frozen=True)
class VerifiedQuote:
    """Sentences that the user typed, with their source message."""

    conversation_id: str
    message_id: str
    at: datetime
    # The complete sentences that contain the quote, verbatim.
    words: str

    def supports_paraphrase(self, paraphrase: str) -> bool:
        """Return whether `paraphrase` and `words` share at least half of the smaller set of subject terms."""
        paraphrase_terms, quote_terms = _extract_subject_terms(paraphrase), _extract_subject_terms(self.words)
        return bool(paraphrase_terms & quote_terms) and 2 * len(paraphrase_terms & quote_terms) >= min(
            len(paraphrase_terms), len(quote_terms)
        )

    @property
    def is_lasting(self) -> bool:
        """Whether `words` is a standing rule, as opposed to an instruction for the current task."""
        return bool(_STANDING_RULE.search(self.words))

    @property
    def is_for_all_projects(self) -> bool:
        """Whether `words` explicitly applies to all projects."""
        return bool(_ALL_PROJECTS.search(self.words))

    def refers_to_memory(self, memory: Memory) -> bool:
        """Return whether `words` is newer than `memory` and shares a subject term with it."""
        return self.at > memory.last_said_at and bool(
            _extract_subject_terms(self.words) & _extract_subject_terms(memory.text)
        )

    def retracts_memory(self, memory: Memory) -> bool:
        """Return whether `words` retracts `memory`."""
        return (
            self.refers_to_memory(memory)
            and bool(_WITHDRAWAL.search(self.words))
            and not _NO_WITHDRAWAL.search(self.words)
        )

    def infer_verdict(self, earlier: Memory, later: Memory) -> str | None:
        """Return the memory that `words` keeps: "earlier", "later", "both", or None if ambiguous."""
        if self.at <= later.said_at:
            return None
        earlier_terms, later_terms = _extract_subject_terms(earlier.text), _extract_subject_terms(later.text)
        distinct_terms = {
            "earlier": earlier_terms - later_terms | _ORDINALS["earlier"],
            "later": later_terms - earlier_terms | _ORDINALS["later"],
        }
        quote_terms = _extract_subject_terms(self.words)
        is_bare_answer = quote_terms <= earlier_terms | later_terms | distinct_terms["earlier"] | distinct_terms[
            "later"
        ] | {"both"}
        if not (is_bare_answer or _CHOICE.search(self.words) or _WITHDRAWAL.search(self.words)):
            return None
        if "both" in quote_terms:
            mentions_pair = is_bare_answer or bool(quote_terms & (earlier_terms | later_terms))
            return "both" if mentions_pair and not _REJECTION.search(self.words) else None
        if not (is_bare_answer or quote_terms & (earlier_terms | later_terms)):
            return None
        selected_sides = set()
        for clause in _CLAUSE_END.split(self.words):
            for side, other in (("earlier", "later"), ("later", "earlier")):
                if distinct_terms[side] & _extract_subject_terms(clause):
                    selected_sides.add(other if _REJECTION.search(clause) else side)
        return selected_sides.pop() if len(selected_sides) == 1 else None


def find_verified_quotes(db: Session, quote: str) -> Iterator[VerifiedQuote]:
    """Yield the occurrences of `quote` in the user's recent prompts in scope, newest first.

    Pasted text, questions and hedged statements are skipped.
    """
    words = sanitize_text(quote)[:MAX_LINE_LENGTH].strip("\"“”' \n").split()
    if not words:
        return
    pattern = re.compile(r"(?<!\w)" + r"\s+".join(map(re.escape, words)) + r"(?!\w)", re.IGNORECASE)
    prompts = db.fetch_named(_SELECT_RECENT_PROMPTS, {"recent": _MAX_PROMPT_AGE, "limit": _MAX_PROMPT_COUNT})
    for prompt in prompts:
        typed = mask_untyped_text(prompt.text, prompt.origin) if pattern.search(prompt.text) else ""
        if not (match := pattern.search(typed)):
            continue
        sentences = [
            sentence
            for sentence in split_sentences(typed)
            if sentence.start < match.end() and sentence.end > match.start()
        ]
        if not sentences or sentences[0].start > match.start() or sentences[-1].end < match.end():
            continue
        statement = prompt.text[sentences[0].start : sentences[-1].end]
        if (
            len(statement) <= MAX_LINE_LENGTH
            and statement in typed
            and not any(sentence.text.endswith("?") for sentence in sentences)
            and not _UNCERTAINTY.search(statement)
        ):
            yield VerifiedQuote(prompt.conversation_id, prompt.id, prompt.at, statement)


def _extract_subject_terms(text: str) -> set[str]:
    return set(tokenize_text(text, as_query=True)) - _STOP_TERMS
