"""Public ids: content hashes, which are equal on every machine."""

import re

from xxhash import xxh3_64_hexdigest

# A message's position in its conversation is a Postgres integer.
MAX_POSITION = 2**31 - 1


def compute_public_id(*parts: str) -> str:
    """Return the 16-digit hexadecimal hash of `parts`."""
    return xxh3_64_hexdigest("\0".join(parts).encode(errors="surrogatepass"))


def is_public_id(text: str) -> bool:
    """Return whether `text` has the format of a public id."""
    return bool(re.fullmatch("[0-9a-f]{16}", text))
