"""Tokenizes text into stemmed words, identifiers and their parts, and character bigrams for unspaced scripts."""

import re
import unicodedata
from bisect import bisect_right
from collections.abc import Collection, Iterator
from itertools import accumulate
from zlib import crc32

import Stemmer

STOP_WORDS = frozenset(
    [
        "a",
        "about",
        "after",
        "again",
        "all",
        "also",
        "am",
        "an",
        "and",
        "any",
        "are",
        "as",
        "at",
        "be",
        "because",
        "been",
        "before",
        "being",
        "but",
        "by",
        "can",
        "could",
        "d",
        "did",
        "didn",
        "do",
        "does",
        "doesn",
        "doing",
        "don",
        "for",
        "from",
        "had",
        "has",
        "have",
        "having",
        "he",
        "her",
        "here",
        "hers",
        "him",
        "his",
        "how",
        "i",
        "if",
        "in",
        "into",
        "is",
        "isn",
        "it",
        "its",
        "just",
        "ll",
        "m",
        "me",
        "my",
        "of",
        "on",
        "or",
        "our",
        "ours",
        "re",
        "s",
        "she",
        "should",
        "so",
        "some",
        "such",
        "t",
        "than",
        "that",
        "the",
        "their",
        "them",
        "then",
        "there",
        "these",
        "they",
        "this",
        "those",
        "to",
        "too",
        "us",
        "ve",
        "very",
        "was",
        "wasn",
        "we",
        "were",
        "what",
        "when",
        "where",
        "which",
        "while",
        "who",
        "whom",
        "why",
        "will",
        "with",
        "would",
        "you",
        "your",
        "yours",
    ]
)
# A word longer than this (above a hexadecimal SHA-256) is encoded data, not a search term.
_MAX_WORD_LENGTH = 80
_MAX_CACHED_WORD_COUNT = 250_000

_WORD_BYTES = frozenset(b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_+#")
_SEPARATORS_TO_SPACES = bytes(byte if byte in _WORD_BYTES or byte > 127 else 32 for byte in range(256))
_UNSPACED = "\u0e00-\u0eff\u3041-\u30fa\u30fc\u3400-\u9fff\uac00-\ud7af\U00020000-\U0003134f"
WORD_PATTERN = re.compile(rf"([{_UNSPACED}]+)|(\b[A-Za-z](?:\+\+|#)(?![\w+#])|(?:[^\W{_UNSPACED}]+|[\u0300-\u036f])+)")
_IDENTIFIER_PART = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[0-9]+")
_HEXADECIMAL = re.compile(r"[0-9a-f]{7,}")
SHORT_HASH_LENGTH = 7
_ACCENTS = re.compile("[\u0300-\u036f]")
_stem_english = Stemmer.Stemmer("english", 0).stemWord
_stem_russian = Stemmer.Stemmer("russian", 0).stemWord


def tokenize_text(text: str, *, as_query: bool = False) -> list[str]:
    """Return the terms of `text` in order, with duplicates. `as_query` omits the broader index-only terms."""
    terms: list[str] = []
    for unspaced, word in WORD_PATTERN.findall(text if text.isascii() else unicodedata.normalize("NFKC", text)):
        if word:
            terms += _tokenize_word(word, as_query)
        else:
            bigrams = [unspaced[start : start + 2] for start in range(len(unspaced) - 1)]
            terms += bigrams if bigrams and as_query else [*bigrams, *unspaced]
    return terms


def hash_term(term: str) -> int:
    """Return the 31-bit hash under which `term` is stored."""
    return int.from_bytes(pack_term(term), "big")


def pack_term_ids(text: bytes) -> bytes:
    """Return the term ids of UTF-8 `text` as big-endian 32-bit integers. This is ingest's inner loop."""
    return b"".join(map(_word_cache.__getitem__, text.translate(_SEPARATORS_TO_SPACES).split()))


def find_term_words(text: str, packed_terms: Collection[bytes]) -> list[tuple[int, int]]:
    """Return the character range of each word of `text` that has one of `packed_terms`, in text order.

    A word ends at an ASCII separator, so in an unspaced script it may be a whole sentence.
    """
    spaced = b" %b " % text.encode().translate(_SEPARATORS_TO_SPACES)
    words = list(set(spaced.split()))
    packed_words = list(map(_word_cache.__getitem__, words))
    packed_text, stops = b"".join(packed_words), list(accumulate(map(len, packed_words)))
    word_indices = {bisect_right(stops, offset) for term in packed_terms for offset in _find_all(packed_text, term)}
    spaced_text = spaced.decode()
    return sorted(
        (start, start + len(padded_word) - 2)
        for index in word_indices
        for padded_word in [f" {words[index].decode()} "]
        for start in _find_all(spaced_text, padded_word)
    )


def _find_all[Text: (str, bytes)](text: Text, substring: Text) -> Iterator[int]:
    offset = -1
    while (offset := text.find(substring, offset + 1)) >= 0:
        yield offset


def _tokenize_word(word: str, as_query: bool = False) -> list[str]:
    if len(word) > _MAX_WORD_LENGTH:
        return []
    if not word.isascii():
        word = word.casefold()
        stem = _stem_russian(word) if "\u0400" <= word[0] <= "\u04ff" else word
        word = _ACCENTS.sub("", unicodedata.normalize("NFD", stem))
        if not word.isascii():
            return [word]
    lower = word.lower()
    if lower.isalpha() and word[1:] == lower[1:]:
        return [] if lower in STOP_WORDS else [_stem_english(lower)]
    if lower[-1:] in "+#":
        return [lower] if lower else []
    if _HEXADECIMAL.fullmatch(lower):
        # The abbreviation is the query term, so that a hash matches a longer or shorter form of itself.
        short_hash = lower[:SHORT_HASH_LENGTH]
        return [short_hash] if as_query or lower == short_hash else [lower, short_hash]
    parts = [part.lower() for part in _IDENTIFIER_PART.findall(word)]
    # Join the parts, so that get_user, getUser and GET_USER produce the same term.
    joined = [_stem_english("".join(parts))] if len(parts) > 1 else []
    return joined + [_stem_english(part) for part in parts if part not in STOP_WORDS and (len(part) > 1 or not joined)]


def pack_term(term: str) -> bytes:
    """Return the id of `term` as a big-endian 32-bit integer."""
    # Without a sign bit, byte order equals integer order, so Postgres can binary-search the terms.
    return (crc32(term.encode()) >> 1).to_bytes(4, "big")


class _WordCache(dict[bytes, bytes]):
    """Caches the packed terms of each word, since most words recur."""

    def __missing__(self, raw: bytes) -> bytes:
        word = raw.decode(errors="ignore")
        terms = _tokenize_word(word) if raw.replace(b"_", b"").isalnum() else tokenize_text(word)
        packed = b"".join(map(pack_term, terms))
        if len(raw) <= _MAX_WORD_LENGTH:
            if len(self) >= _MAX_CACHED_WORD_COUNT:
                self.clear()
            self[raw] = packed
        return packed


_word_cache = _WordCache()
