"""Locates a model's quote in the text that it was taken from."""

import re

_ELLIPSIS = re.compile(r"…|\.{3}")
# A letter or digit, unless it is in the target of a Markdown link, which a model is not shown.
_SIGNIFICANT_CHARACTER = re.compile(r"\]\((?!http)[^()\s]{1,400}\)|(?P<character>[^\W_])")


def find_quote_span(quote: str, text: str) -> tuple[int, int] | None:
    """Return the offsets of `quote` in `text`, or None if it does not occur.

    Models reflow white space and drop Markdown, so only letters and digits must match. If `quote` has ellipses, every
    part must occur in order, and the span is that of the longest part.
    """
    quote = quote.strip()
    if quote and (start := text.find(quote)) >= 0:
        return start, start + len(quote)
    normalized_text, offsets = _normalize_text(text)
    spans, position = [], 0
    for part in _ELLIPSIS.split(quote):
        if normalized_part := _normalize_text(part)[0]:
            if (start := normalized_text.find(normalized_part, position)) < 0:
                return None
            position = start + len(normalized_part)
            spans.append((offsets[start], offsets[position - 1] + 1))
    return max(spans, key=lambda span: span[1] - span[0], default=None)


def _normalize_text(text: str) -> tuple[str, list[int]]:
    """Return the letters and digits of `text` in lower case, and the offset of each."""
    offsets = [match.start() for match in _SIGNIFICANT_CHARACTER.finditer(text) if match["character"]]
    return "".join(text[offset].lower()[0] for offset in offsets), offsets
