"""Compares the wording of two statements, for the differences that embeddings and classifiers overlook.

The function words are English. In other languages only the checks on numbers and word order apply.
"""

import re
from collections import defaultdict
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import lru_cache
from itertools import pairwise

from throughline.text.tokenizer import STOP_WORDS, tokenize_text

_TOKEN = re.compile(r"\w+(?:[./'’-]\w+)*[+#]*|[,;:.!?()—]|[<>=]+")
_PUNCTUATION = frozenset(",;:.!?()—")
_CLAUSE_BOUNDARIES = frozenset([*_PUNCTUATION, "but", "because", "since", "so"])
_NEGATION = re.compile(r"not|never|no|cannot|dont|avoid|without|instead|rather|stop|nor|\w+n['’]t")
# Words that frame a statement without naming its subject or its value.
_FILLERS = STOP_WORDS | {
    *("always", "please", "now", "must", "only", "longer", "anymore", "let's", "we're", "we've", "it's", "every"),
    *("use", "uses", "used", "using", "decided", "going", "forward", "actually", "new", "old"),
    *("switch", "switched", "switching", "move", "moved", "moving", "migrated", "migrating", "changed"),
    *("runs", "lives", "live", "listens", "stored", "kept", "hosted", "located", "go", "goes", "handled", "managed"),
    *("store", "stores", "storing", "keep", "keeps", "keeping", "put", "puts", "save", "saves", "saved", "persist"),
}
_NOUN_PHRASE_OPENERS = frozenset(["", "the", "our", "a", "an", "all", "for", "in", "on", "of", *_CLAUSE_BOUNDARIES])
# These delimit the slots of a template, such as "X is Y for Z".
_SLOT_DELIMITERS = frozenset(["for", "in", "on", "is", "are", "at", "with", "to"])
_MAX_SLOT_LENGTH = 2
# In long statements that share more terms than this, a noun with another modifier is often incidental.
_MAX_SIMPLE_STATEMENT_LENGTH = 6
_MAX_SUBJECT_TERM_COUNT = 2
_MIN_SUBJECT_COVERAGE = 0.4
# A merge hides one statement, so neither may have more terms than this that the other lacks.
_MAX_UNSHARED_TERM_COUNT = 3
# A shorter word is often one letter away from another word.
_MIN_RESPELLED_LENGTH = 5
_ORDERING_WORDS = frozenset(["before", "after", "over", "than", "to", "then"])
# Each entry lists the names of an environment or a part of a system, which excludes the others in its group.
_ENVIRONMENT_GROUPS = (
    ("prod production", "staging", "dev development local locally", "ci"),
    ("frontend front-end", "backend back-end"),
    ("unit", "integration", "e2e end-to-end"),
    ("ios", "android"),
    ("linux", "macos mac", "windows"),
)
_LITERAL = re.compile(r"\d|\w[./_]\w|[<>=]")


@dataclass(frozen=True)
class Wording:
    """A statement as lower-case tokens."""

    tokens: tuple[str, ...]
    # For each token, its stem, or "" if it is punctuation, a negation or a filler.
    stems: tuple[str, ...]
    # The stems, and the parts of compound ones.
    terms: frozenset[str]
    # The stems that follow a negation in their clause.
    negated: frozenset[str]

    @property
    def content(self) -> list[str]:
        """The non-empty stems, in order."""
        return [stem for stem in self.stems if stem]

    def mentions(self, stem: str) -> bool:
        """Return whether the statement contains `stem`, or all of its parts."""
        return self.terms.issuperset(stem.split())


@lru_cache(maxsize=4096)
def parse_wording(text: str) -> Wording:
    """Tokenize `text` and mark the scope of its negations."""
    tokens = tuple(_TOKEN.findall(text.casefold()))
    stems = tuple(map(_stem_token, tokens))
    negated, is_negated = set(), False
    for token, stem in zip(tokens, stems, strict=True):
        is_negated = bool(_NEGATION.fullmatch(token)) or (is_negated and token not in _CLAUSE_BOUNDARIES)
        if stem and is_negated:
            negated.add(stem)
    terms = frozenset(part for stem in stems for part in stem.split())
    return Wording(tokens, stems, terms, frozenset(negated))


def is_identical(first: Wording, second: Wording) -> bool:
    """Return whether the statements differ only in case and punctuation."""
    return _list_words(first) == _list_words(second)


def is_respelling(first: Wording, second: Wording) -> bool:
    """Return whether the statements differ at most in case, punctuation, and one typing error per word."""
    first_words, second_words = _list_words(first), _list_words(second)
    return len(first_words) == len(second_words) and all(map(_is_same_word, first_words, second_words, strict=True))


def is_opposite(first: Wording, second: Wording) -> bool:
    """Return whether the statements have the same terms, but a negation or a comparison is reversed."""
    if sorted(first.content) != sorted(second.content):
        return False
    is_negation = first.content == second.content and bool(first.negated) != bool(second.negated)
    is_exchange = bool(first.negated - second.negated and second.negated - first.negated)
    return is_negation or is_exchange or _has_swapped_operands(first, second)


def is_mergeable(first: Wording, second: Wording) -> bool:
    """Return whether nothing in the wording shows that the statements make different claims."""
    shared = {*first.content} & {*second.content}
    return not (
        max(len(first.terms - second.terms), len(second.terms - first.terms)) > _MAX_UNSHARED_TERM_COUNT
        or bool(first.negated) != bool(second.negated)
        or (shared & first.negated - second.negated and shared & second.negated - first.negated)
        or _has_swapped_operands(first, second)
        or _list_literals(first) != _list_literals(second)
        or _count_substitutions(first, second)
        or _is_transposition(first, second)
        or _has_other_environment(first, second)
        or _has_other_qualifier(first, second)
    )


def is_parallel(first: Wording, second: Wording) -> bool:
    """Return whether the statements fill one template with two subjects, and a value for each."""
    return _count_substitutions(first, second) > 1


def has_other_subject(first: Wording, second: Wording) -> bool:
    """Return whether the statements clearly differ in subject, as "session cache" and "image cache" do."""
    is_simple = max(len(first.content), len(second.content)) <= _MAX_SIMPLE_STATEMENT_LENGTH
    is_decisive = is_simple or len(first.terms & second.terms) <= _MAX_SUBJECT_TERM_COUNT
    return _has_other_environment(first, second) or (is_decisive and _has_other_qualifier(first, second))


def has_same_subject(first: Wording, second: Wording) -> bool:
    """Return whether `second` addresses much of `first`, and nothing suggests that their subjects differ."""
    return compute_term_coverage(first, second) >= _MIN_SUBJECT_COVERAGE and not _has_other_qualifier(first, second)


def compute_term_coverage(first: Wording, second: Wording) -> float:
    """Return the fraction of the terms of `first` that `second` contains."""
    return len(first.terms & second.terms) / max(len(first.terms), 1)


def _stem_token(token: str) -> str:
    if token in _FILLERS or token in _CLAUSE_BOUNDARIES or _NEGATION.fullmatch(token):
        return ""
    if _LITERAL.search(token):
        return token
    return " ".join(tokenize_text(token)) or token


def _list_words(wording: Wording) -> list[str]:
    return [token for token in wording.tokens if token not in _PUNCTUATION]


def _is_same_word(one: str, other: str) -> bool:
    if one[0] != other[0] or min(len(one), len(other)) < _MIN_RESPELLED_LENGTH or not (one + other).isalpha():
        return one == other
    shared_count = sum(block.size for block in SequenceMatcher(None, one, other).get_matching_blocks())
    return shared_count >= max(len(one), len(other)) - 1


def _list_literals(wording: Wording) -> set[str]:
    return {token for token in wording.tokens if _LITERAL.search(token)}


def _find_own_stems(wording: Wording, other: Wording) -> set[str]:
    return {stem for stem in wording.content if not other.mentions(stem)}


def _has_other_qualifier(first: Wording, second: Wording) -> bool:
    """Return whether the statements name different purposes, or give one noun different modifiers or numbers."""
    first_own, second_own = _find_own_stems(first, second), _find_own_stems(second, first)
    if _find_purposes(first) & first_own and _find_purposes(second) & second_own:
        return True
    first_modifiers, second_modifiers = _find_modifiers(first), _find_modifiers(second)
    for noun in first_modifiers.keys() & second_modifiers.keys():
        one, other = first_modifiers[noun], second_modifiers[noun]
        # Without any other difference, the modifiers are the competing values, as in "the Redis cache".
        if one <= first_own and other <= second_own and (first_own - one or second_own - other):
            return True
    first_numbers, second_numbers = _find_numbered_nouns(first), _find_numbered_nouns(second)
    return sum(second_numbers.get(noun, number) != number for noun, number in first_numbers.items()) > 1


def _find_modifiers(wording: Wording) -> dict[str, set[str]]:
    """Map the second word of each noun phrase to the first, unless that is a count."""
    modifiers = defaultdict(set)
    for previous_token, (modifier, noun) in zip(("", *wording.tokens), pairwise(wording.stems), strict=False):
        if modifier and not modifier.isdigit() and noun and previous_token in _NOUN_PHRASE_OPENERS:
            modifiers[noun].add(modifier)
    return modifiers


def _find_numbered_nouns(wording: Wording) -> dict[str, str]:
    return {noun: number for noun, number in pairwise(wording.stems) if noun and number.isdigit()}


def _find_purposes(wording: Wording) -> set[str]:
    """Return the stems of the phrases after "for", except quantities such as "for 30 days"."""
    purposes, is_purpose = set(), False
    for token, stem in zip(wording.tokens, wording.stems, strict=True):
        is_purpose = token == "for" or (is_purpose and (stem[:1].isalpha() or token in ("the", "our", "all")))
        if stem and is_purpose:
            purposes.add(stem)
    return purposes


def _has_other_environment(first: Wording, second: Wording) -> bool:
    """Return whether both statements name entries of one of `_ENVIRONMENT_GROUPS`, and none in common."""
    for group in _ENVIRONMENT_GROUPS:
        one, other = (
            {entry for entry in group if not set(entry.split()).isdisjoint(wording.tokens)}
            for wording in (first, second)
        )
        if one and other and one.isdisjoint(other):
            return True
    return False


def _count_substitutions(first: Wording, second: Wording) -> int:
    """Return the number of slots in which the statements differ, or 0 if they do not share a template."""
    first_items, second_items = _list_template_items(first), _list_template_items(second)
    substitution_count = shared_count = 0
    for tag, *bounds in SequenceMatcher(None, first_items, second_items, autojunk=False).get_opcodes():
        first_start, first_stop, second_start, second_stop = bounds
        if tag == "equal":
            shared_count += len(set(first_items[first_start:first_stop]) - _SLOT_DELIMITERS)
            continue
        one, other = (
            [item for item in items if item not in _SLOT_DELIMITERS]
            for items in (first_items[first_start:first_stop], second_items[second_start:second_stop])
        )
        if (
            max(len(one), len(other)) > _MAX_SLOT_LENGTH
            or _has_moved_term(one, second)
            or _has_moved_term(other, first)
        ):
            return 0
        substitution_count += bool(one and other)
    return substitution_count if shared_count else 0


def _list_template_items(wording: Wording) -> list[str]:
    pairs = zip(wording.tokens, wording.stems, strict=True)
    return [stem or token for token, stem in pairs if stem or token in _SLOT_DELIMITERS]


def _has_moved_term(items: list[str], other: Wording) -> bool:
    """Return whether `other` has one of `items` in another position. Numbers can recur by coincidence."""
    return any(other.mentions(item) for item in items if not item.isdigit())


def _is_transposition(first: Wording, second: Wording) -> bool:
    """Return whether the statements have the same words, with only some positions exchanged: "A calls B"."""
    one, other = _list_words(first), _list_words(second)
    return (
        sorted(one) == sorted(other) and one != other and list(map(bool, first.stems)) == list(map(bool, second.stems))
    )


def _has_swapped_operands(first: Wording, second: Wording) -> bool:
    """Return whether two terms exchange sides of an ordering word: "A before B" and "B before A"."""
    for word in _ORDERING_WORDS.intersection(first.tokens, second.tokens):
        (first_left, first_right), (second_left, second_right) = (
            _split_stems(wording, word) for wording in (first, second)
        )
        if first_left & second_right and first_right & second_left:
            return True
    return False


def _split_stems(wording: Wording, word: str) -> tuple[set[str], set[str]]:
    """Return the stems that occur only before `word`, and those that occur only after it."""
    index = wording.tokens.index(word)
    left, right = set(wording.stems[:index]), set(wording.stems[index + 1 :])
    return left - right - {""}, right - left - {""}
