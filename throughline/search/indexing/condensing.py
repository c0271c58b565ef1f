"""Shortens a passage to its distinct content words, since a local model's time is proportional to its input."""

import re

from throughline.text.tokenizer import STOP_WORDS

# Word limits of a message's first passage and of its later ones. Tuned with evals/real_search.py.
_FIRST_WORD_COUNT, _LATER_WORD_COUNT, _COMMIT_WORD_COUNT = 28, 18, 16
# Condensing a passage of up to this size would save little, and would drop its negations and numbers.
_MAX_UNCHANGED_BYTES = 280
_CODE_BLOCK_URL_OR_HASH = re.compile(r"```.*?```|https?://\S+|\b(?=[a-f]*\d)[0-9a-f]{7,}\b", re.DOTALL)
# One part of an identifier, two characters of an unspaced script, or a word in another alphabet.
_WORD = re.compile(
    r"(?:[A-Z]+(?![a-z])|[A-Z]?[a-z]+)(?![a-z\u00c0-\u024f])|[\u0e00-\u0eff\u3041-\u9fff]{1,2}|[^\W\d_]{1,40}"
)


def condense_passage(text: str, kind: str, piece: int) -> str:
    """Return the first distinct words of `text`, without stop words, numbers, markup, code blocks and URLs.

    `kind` and `piece` are the passage's, and set the word limit. A short `text` is returned unchanged.
    """
    word_count = _COMMIT_WORD_COUNT if kind == "commit" else _LATER_WORD_COUNT if piece else _FIRST_WORD_COUNT
    if len(text.encode()) <= _MAX_UNCHANGED_BYTES:
        return text
    words: dict[str, str] = {}
    for match in _WORD.finditer(_CODE_BLOCK_URL_OR_HASH.sub(" ", text)):
        if len(key := match[0].lower()) > 1 and key not in STOP_WORDS:
            words.setdefault(key, match[0])
            if len(words) == word_count:
                break
    return " ".join(words.values()) or text[:_MAX_UNCHANGED_BYTES]
