"""Parses a search query into terms, required phrases, dates and filters."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, tzinfo
from functools import cache
from typing import get_args

from throughline.errors import InvalidInputError, validate_choice
from throughline.privacy.sanitize import sanitize_unicode
from throughline.text.dates import DateMentions, parse_date_mentions, parse_time
from throughline.text.tokenizer import SHORT_HASH_LENGTH, tokenize_text
from throughline.tool_registry import resolve_tool_alias
from throughline_adapters.contract import Kind

KINDS: tuple[str, ...] = get_args(Kind)
MAX_QUERY_LENGTH = 1_000_000
_MAX_PHRASE_LENGTH = 300
_MAX_PHRASE_COUNT = 8
_PHRASE = re.compile(r'["“]([^"“”]+)["”]')
_MAX_TYPED_LENGTH = 400
_MIN_QUESTION_TERM_COUNT = 3
_ISO_DATE = re.compile(r"[\d-]+")
_LITERAL = re.compile(r"^--?[A-Za-z]|\w[_/.:=]+\w\w|\w_\w|[a-z][A-Z][a-z]|[A-Za-z]-?\d\d|\w-\w+-\w|^\.\w\w")
_HASH = re.compile(r"[0-9a-f]{7,64}", re.IGNORECASE)
_QUESTION = re.compile(r"\A\W*(?:wh(?:at|y|ere|en|ich|o)|how)\b|\?\s*\Z", re.IGNORECASE)
ERROR_WORD = re.compile(
    r"(?:error|exception)\b|\b(?:fatal|panic|traceback|warning|fail(?:ed|ure)?|denied|refused|cannot|unable|invalid"
    r"|unexpected|unsupported|undefined|unknown|not found|no such|could not|timed out|exit (?:code|status))\b",
    re.IGNORECASE,
)
_IRREGULAR_FORMS = """begin began begun, break broke broken, bring brought, build built, buy bought, catch caught,
    child children, choose chose chosen, come came, draw drew drawn, drive drove driven, eat ate eaten,
    fall fell fallen, feel felt, find found, fly flew flown, forget forgot forgotten, freeze froze frozen,
    get got gotten, give gave given, go went gone, grow grew grown, hang hung, hear heard, hide hid hidden,
    hold held, index indices, keep kept, know knew known, lead led, lose lost, make made, mean meant, meet met,
    override overrode overridden, pay paid, rebuild rebuilt, rewrite rewrote rewritten, run ran, say said,
    see saw seen, sell sold, send sent, speak spoke spoken, spend spent, stick stuck, take took taken, teach taught,
    tell told, think thought, throw threw thrown, understand understood, win won, write wrote written"""


@dataclass(frozen=True)
class Filters:
    """Restrictions by tool, message kind and time range."""

    tools: tuple[str, ...] = ()
    kinds: tuple[str, ...] = ()
    since: datetime | None = None
    until: datetime | None = None

    def __post_init__(self) -> None:
        for kind in self.kinds:
            validate_choice(kind, KINDS, "kind of message")

    @property
    def excludes_passages(self) -> bool:
        """Whether the filters exclude individual passages within a conversation."""
        return bool(self.kinds or self.since or self.until)

    def includes_time(self, at: datetime) -> bool:
        """Return whether `at` is in the time range."""
        return (not self.since or at >= self.since) and (not self.until or at < self.until)


@dataclass(frozen=True)
class Query:
    """A parsed search query."""

    text: str
    # `text` without its date expression.
    words: str
    terms: tuple[str, ...]
    phrases: tuple[str, ...]
    # Paths, flags and identifiers, which score higher on an exact match.
    literals: tuple[str, ...]
    dates: DateMentions | None
    # The text looks like a program's error message, which is likelier in tool output than in speech.
    is_error: bool

    def with_corrections(self, corrections: Mapping[str, str]) -> Query:
        """Return a copy with each word replaced according to `corrections`."""
        words = re.sub(r"\w+", lambda word: corrections.get(word[0], word[0]), self.words)
        return replace(self, words=words, terms=_extract_distinct_terms(words))

    def without_quotes(self) -> Query | None:
        """Return a copy without required phrases, or None if there are too few terms outside the quotes.

        A quote in a full question may be inexact; a phrase on its own must match exactly.
        """
        unquoted_terms = _extract_distinct_terms(_PHRASE.sub(" ", self.words))
        return replace(self, phrases=()) if len(unquoted_terms) >= _MIN_QUESTION_TERM_COUNT else None


def parse_query(text: str, now: datetime | None = None) -> Query:
    """Parse `text`, resolving relative dates against `now` (default: the current local time)."""
    if len(text) > MAX_QUERY_LENGTH:
        raise InvalidInputError(f"The query has {len(text):,} characters; at most {MAX_QUERY_LENGTH:,} are allowed.")
    text = sanitize_unicode(text)
    phrases = [phrase.strip() for phrase in _PHRASE.findall(text) if 0 < len(phrase.strip()) <= _MAX_PHRASE_LENGTH]
    # Long input is a pasted log, whose dates and paths are not search criteria.
    typed_text = _PHRASE.sub('"', text) if len(text) <= _MAX_TYPED_LENGTH else ""
    dates = parse_date_mentions(typed_text, now or datetime.now().astimezone())
    # Keep a numeric date as search text too: it may be part of a file name.
    words = text.replace(dates.words, " ") if dates and not _ISO_DATE.fullmatch(dates.words) else text
    tokens = (token.strip("`'\"()[]{}<>,;:?!").rstrip(".") for token in typed_text.split())
    literals = dict.fromkeys(
        token for token in tokens if (_LITERAL.search(token) or _HASH.fullmatch(token)) and token in words
    )
    is_error = bool(ERROR_WORD.search(typed_text or text)) and not _QUESTION.search(typed_text)
    terms = _extract_distinct_terms(words)
    query = Query(text, words, terms, tuple(phrases[:_MAX_PHRASE_COUNT]), tuple(literals), dates, is_error)
    # The quotes in a pasted error belong to its text, and often surround a value that varies.
    return (query.without_quotes() if is_error and phrases else None) or query


def get_term_forms(term: str) -> tuple[str, ...]:
    """Return `term` with its irregular English forms, which the stemmer does not conflate."""
    return _load_irregular_forms().get(term) or (term,)


def parse_filters(
    tools: Sequence[str] | None = None,
    kinds: Sequence[str] | None = None,
    since: str | None = None,
    until: str | None = None,
    zone: tzinfo | None = None,
) -> Filters:
    """Build `Filters` from user input. Dates are in `zone` (default: local), and `until` includes its whole day."""
    start, stop = parse_time(since, zone=zone) if since else None, parse_as_of(until, zone)
    if start and stop and start >= stop:
        raise InvalidInputError(f"`since` ({since}) is not before `until` ({until}), so the range is empty.")
    tool_names = tuple(resolve_tool_alias(sanitize_unicode(tool)) for tool in tools or ())
    return Filters(tool_names, tuple(kinds or ()), start, stop)


def build_phrase_pattern(phrase: str) -> str:
    """Build a regex for `phrase`, valid in Postgres and Python, that ignores accents and whitespace differences."""
    words = unicodedata.normalize("NFC", phrase).split()
    return r"\s+".join(
        "".join(_build_accent_patterns().get(_strip_accent(letter).lower()) or re.escape(letter) for letter in word)
        for word in words
    )


def build_literal_pattern(literal: str) -> str:
    """Build a regex that matches `literal` as a whole token. A hash also matches its longer and shorter forms."""
    if _HASH.fullmatch(literal):
        abbreviations = (literal[:length] for length in range(SHORT_HASH_LENGTH, len(literal)))
        return rf"\b(?:{'|'.join([f'{literal}[0-9a-f]*', *abbreviations])})\b"
    return rf"(?<![\w-]){re.escape(literal)}(?![\w-])"


def parse_as_of(text: str | None, zone: tzinfo | None = None) -> datetime | None:
    """Parse an optional upper time bound; a date means the end of that day in `zone` (default: local)."""
    return parse_time(text, end=True, zone=zone) if text else None


def _extract_distinct_terms(text: str) -> tuple[str, ...]:
    return tuple({get_term_forms(term): term for term in tokenize_text(text, as_query=True)}.values())


@cache
def _load_irregular_forms() -> dict[str, tuple[str, ...]]:
    groups = [tuple(tokenize_text(forms)) for forms in _IRREGULAR_FORMS.split(",")]
    return {term: group for group in groups for term in group}


def _strip_accent(letter: str) -> str:
    return unicodedata.normalize("NFD", letter)[0]


@cache
def _build_accent_patterns() -> dict[str, str]:
    forms: dict[str, str] = {}
    for letter in map(chr, [*range(0xC0, 0x250), *range(0x1E00, 0x1F00)]):
        if (base_letter := _strip_accent(letter).lower()).isascii():
            forms[base_letter] = forms.get(base_letter, base_letter) + letter
    return {base_letter: f"[{letters}][\u0300-\u036f]*" for base_letter, letters in forms.items()}
