"""Validates the text of handoffs and tasks, and estimates token counts."""

from collections.abc import Sequence

from throughline.errors import InvalidInputError
from throughline.privacy.sanitize import sanitize_text

CHARACTERS_PER_TOKEN = 4
MAX_TEXT_LENGTH = 20_000
MAX_ITEM_COUNT = 200


def estimate_tokens(text: str) -> int:
    """Estimate the token count of `text` from its length; exact counts differ between models."""
    return -(-len(text) // CHARACTERS_PER_TOKEN)


def validate_text(text: str, label: str, max_length: int = MAX_TEXT_LENGTH) -> str:
    """Return `text` sanitized and stripped. Raise `InvalidInputError`, naming `label`, if it is blank or too long."""
    if len(text) > max_length:
        raise InvalidInputError(f"{label} has {len(text):,} characters; it may have {max_length:,} characters at most.")
    if not (cleaned := sanitize_text(text).strip()):
        raise InvalidInputError(f"{label} needs some text.")
    return cleaned


def validate_items(items: Sequence[str], label: str) -> str:
    """Check the count and total length of `items`, and return them sanitized, one per line."""
    if len(items) > MAX_ITEM_COUNT:
        raise InvalidInputError(f"There are {len(items):,} {label}; the maximum is {MAX_ITEM_COUNT}.")
    if (total_length := sum(map(len, items))) > MAX_TEXT_LENGTH:
        raise InvalidInputError(f"The {label} total {total_length:,} characters; the maximum is {MAX_TEXT_LENGTH:,}.")
    return "\n".join(filter(None, (" ".join(sanitize_text(item).split()) for item in items)))
