"""Compares and finds phrases regardless of case, white space, line wrapping and sentence punctuation."""

import re

# Hyphens, operators and brackets are significant: they distinguish `-1` from `1`, and `!=` from `=`.
_SEPARATOR = r"""[\s.,;:?'"`*‘’“”„«»…—–。，、；：？！]|!(?!=)"""
_SEPARATOR_PATTERN = re.compile(f"(?:{_SEPARATOR})+")
# What a diff, a comment, a quotation or a numbered listing puts before a wrapped line.
_LINE_PREFIX = r"(?:(?<=\n)|(?<=\\n))[-+>#/|*→\d \t]{0,23}[-+>#/|→\d]"
# What lies between two tokens in a copy. JSON and shell strings escape line breaks and quotation marks.
_ESCAPED_SEPARATOR = rf"(?:{_SEPARATOR}|\\[nrt]?)"
_TOKEN_GAP = f"{_ESCAPED_SEPARATOR}+(?:{_LINE_PREFIX}{_ESCAPED_SEPARATOR}*)?"
_ASCII_ALPHANUMERIC = re.compile("[A-Za-z0-9]")
_LIKE_TOKEN_COUNT = 12


def normalize_phrase(text: str) -> str:
    """Return a key that is equal for two texts that differ only in case, white space or sentence punctuation."""
    return " ".join(_split_tokens(text)).casefold() or text


class Phrase:
    """Finds the variants of `text` inside longer texts."""

    def __init__(self, text: str) -> None:
        self.text = text
        tokens = _split_tokens(text) or [text]
        prefix, suffix = text[: text.index(tokens[0])], text[text.rindex(tokens[-1]) + len(tokens[-1]) :]
        # Only ASCII has boundaries, because some scripts do not separate words. `\n` is an escape in JSON text.
        start = r"(?:(?<![a-z0-9])|(?<=\\[nrt]))" if _ASCII_ALPHANUMERIC.match(tokens[0][0]) else ""
        end = r"(?![a-z0-9]|\.\d)" if _ASCII_ALPHANUMERIC.match(tokens[-1][-1]) else ""
        # Atomic groups prevent exponential backtracking over gaps that match in several ways.
        body = re.escape(tokens[0]) + "".join(f"(?>{_TOKEN_GAP}{re.escape(token)})" for token in tokens[1:])
        self.pattern = re.compile(f"(?:{re.escape(prefix)})?{start}{body}{end}(?:{re.escape(suffix)})?", re.IGNORECASE)
        escaped_tokens = [re.sub(r"[\\%_]", r"\\\g<0>", token) for token in tokens[:_LIKE_TOKEN_COUNT]]
        # An ILIKE pattern that selects a superset of the texts that `pattern` matches.
        self.like_pattern = f"%{'%'.join(escaped_tokens)}%"

    def find_variants(self, text: str) -> list[str]:
        """Return the distinct spellings of the phrase in `text`, longest first."""
        return sorted(dict.fromkeys(self.pattern.findall(text)), key=len, reverse=True)


def _split_tokens(text: str) -> list[str]:
    return [token for token in _SEPARATOR_PATTERN.split(text) if token]
