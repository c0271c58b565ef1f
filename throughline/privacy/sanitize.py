"""Sanitize text before it is stored, logged or sent."""

from throughline.privacy.markers import strip_context
from throughline.privacy.redaction import redact_secrets


def sanitize_bytes(text: str) -> bytes:
    """Return `text` as UTF-8 that Postgres accepts, without injected context blocks and with secrets masked."""
    # Remove NUL first: otherwise it could split a secret, which would be rejoined after redaction.
    return redact_secrets(strip_context(_encode_for_postgres(text)))


def sanitize_text(text: str) -> str:
    """Return the result of `sanitize_bytes` as a string."""
    return sanitize_bytes(text).decode()


def sanitize_unicode(text: str) -> str:
    """Remove NUL and replace unpaired surrogates, without redaction. For ids, paths and queries."""
    return text if text.isascii() and "\0" not in text else _encode_for_postgres(text).decode()


def _encode_for_postgres(text: str) -> bytes:
    if "\0" in text:  # the membership test is much faster than a replace with no match
        text = text.replace("\0", "")
    try:
        return text.encode()
    except UnicodeEncodeError:
        # A round trip through UTF-16 combines surrogate pairs and replaces unpaired surrogates.
        return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace").encode()
