"""Extracts entity mentions from a sentence, using spelling and adjacent words."""

import re
import tomllib
from collections.abc import Iterator, Mapping
from functools import cache, lru_cache
from importlib.resources import files
from typing import NamedTuple

KINDS = ("library", "service", "file", "person", "identifier", "name")

# Captures the separator before a word, and the word. For a URL, captures only the host.
_WORD = re.compile(r"([^\w@]*?)(?:\w+://)?((?:[@.]|\.{0,2}/|~/)?\w(?:[\w./+#@'’-]*[\w+#])?)")
_SENTENCE_END = re.compile(r"[.!?:\"“(]|^\s*[-*]\s")
_IDENTIFIER = re.compile(r"[^\W\d]\w*_\w+|[a-z]+[A-Z]\w+")
_SERVICE = re.compile(r"[a-z][a-z\d-]*-(?:service|svc|api|worker|server|gateway|db)")
_STRIP_SEPARATORS = str.maketrans("", "", "-_. ")
_EXTENSIONLESS_FILE_NAMES = frozenset(
    {"dockerfile", "makefile", "justfile", "gemfile", "procfile", ".gitignore", ".env"}
)
_WORDS_BEFORE_ENTITY = frozenset(
    ["use", "uses", "using", "via", "import", "install", "pin", "drop", "upgrade", "prefer", "adopt"]
)
_WORDS_BEFORE_PERSON = frozenset(["ask", "ping", "tell", "cc", "notify", "contact", "email"])
_WORDS_AFTER_PERSON = frozenset(
    ["said", "says", "asked", "wants", "prefers", "owns", "reviews", "approves", "approved", "maintains"]
)


class NamedEntity(NamedTuple):
    """An entity's identity, display name and kind."""

    # Shared by all spellings of the entity.
    key: str
    name: str
    kind: str


class Mention(NamedTuple):
    """One occurrence of an entity, as spelled in the text."""

    entity: NamedEntity
    spelling: str


class _Lexicon(NamedTuple):
    entities: dict[str, NamedEntity]
    # The first words of multi-word names.
    first_words: frozenset[str]
    common_words: frozenset[str]
    not_names: frozenset[str]
    file_extensions: frozenset[str]


def normalize_entity_name(name: str) -> str:
    """Return the key shared by all spellings of `name`."""
    key = _fold_name(name)
    return entity.key if (entity := _load_lexicon().entities.get(key)) else key


def is_common_word(key: str) -> bool:
    """Return whether `key` is also a common English word."""
    return key in _load_lexicon().common_words


def find_mentions(text: str, declared: Mapping[str, NamedEntity]) -> Iterator[Mention]:
    """Yield the entity mentions in `text`. `declared` has the project's manifest entities, by key."""
    lexicon = _load_lexicon()
    tokens = _WORD.findall(text)
    words = [word[:-2] if word.endswith(("'s", "’s")) else word for _, word in tokens]
    next_index = 0
    for index, word in enumerate(words):
        key, has_name_spelling = _analyze_word(word)
        entity = lexicon.entities.get(key) or declared.get(key)
        if index < next_index or not (
            entity or has_name_spelling or key in lexicon.first_words or "`" in tokens[index][0]
        ):
            continue
        before, gap = words[index - 1].lower() if index else "", tokens[index][0]
        after = words[index + 1] if index + 1 < len(words) and tokens[index + 1][0] == " " else ""
        is_code = gap.endswith("`") and f"`{word}`" in text
        is_proper = word[0].isupper() and index > 0 and not _SENTENCE_END.search(gap)
        if after and key in lexicon.first_words and (two_word_entity := lexicon.entities.get(key + _fold_name(after))):
            next_index = index + 2
            yield Mention(two_word_entity, f"{word} {after}")
        elif entity:
            is_unambiguous = is_code or is_proper or before in _WORDS_BEFORE_ENTITY
            if is_unambiguous or not (word.isalpha() and key in lexicon.common_words):
                yield Mention(entity, word)
        elif kind := _infer_kind(word, gap.endswith("`")):
            name = word.removeprefix("./")
            yield Mention(NamedEntity(name.casefold() if kind == "file" else key, name, kind), word)
        elif is_code and not word.isdigit():
            yield Mention(NamedEntity(key, word, "identifier"), word)
        elif _is_capitalised(word):
            if _is_capitalised(after) and is_proper and _analyze_word(after)[0] not in lexicon.entities:
                word, next_index = f"{word} {after}", index + 2
                after = words[next_index] if next_index < len(words) else ""
            is_person = before in _WORDS_BEFORE_PERSON or after in _WORDS_AFTER_PERSON
            if is_proper or is_person or not word[1:].islower():
                yield Mention(NamedEntity(_fold_name(word), word, "person" if is_person else "name"), word)


@lru_cache(maxsize=1 << 15)
def _analyze_word(word: str) -> tuple[str, bool]:
    """Return the word's key, and whether its spelling alone could indicate a name."""
    return _fold_name(word), not (word.isalpha() and word.islower())


def _fold_name(name: str) -> str:
    """Case-fold `name` and remove separators, keeping a leading dot to distinguish .NET from net."""
    return name[:1].replace("@", "").casefold() + name[1:].casefold().translate(_STRIP_SEPARATORS)


def _is_capitalised(word: str) -> bool:
    """Return whether `word` is capitalised like a name, excluding abbreviations such as URL or URLs."""
    is_abbreviation = word.removesuffix("s").isupper()
    return (
        word[:1].isupper() and word.isalnum() and not is_abbreviation and word.lower() not in _load_lexicon().not_names
    )


@lru_cache(maxsize=1 << 15)
def _infer_kind(word: str, is_code: bool) -> str | None:
    base = word.rpartition("/")[2]
    stem, _, extension = base.rpartition(".")
    if base.lower() in _EXTENSIONLESS_FILE_NAMES or (stem and extension in _load_lexicon().file_extensions):
        return "file"
    if word[0] == "@":
        # In backticks or with an upper-case letter, it is a decorator.
        is_handle = word[1:].isalnum() and word.islower() and not is_code
        return "library" if "/" in word else "person" if is_handle else "identifier"
    if _SERVICE.fullmatch(word):
        return "service"
    return "identifier" if _IDENTIFIER.fullmatch(word) else None


@cache
def _load_lexicon() -> _Lexicon:
    word_lists = tomllib.loads(files(__package__).joinpath("names.toml").read_text("utf-8"))
    entities: dict[str, NamedEntity] = {}
    first_words = set()
    for kind in ("service", "library", "name"):
        for entry in word_lists[kind].split(","):
            spellings = entry.strip().split("=")
            entities |= dict.fromkeys(
                map(_fold_name, spellings), NamedEntity(_fold_name(spellings[0]), spellings[0], kind)
            )
            first_words |= {_fold_name(spelling.split()[0]) for spelling in spellings if " " in spelling}
    words = (frozenset(word_lists[name].split()) for name in ("everyday", "not_names", "file_endings"))
    return _Lexicon(entities, frozenset(first_words), *words)
