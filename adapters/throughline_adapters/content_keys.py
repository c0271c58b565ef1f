"""Derives keys from the content of records that have no stable id."""

from collections import Counter

import xxhash


def compute_fingerprint(*parts: object) -> str:
    """Return a hex digest of `parts`."""
    return xxhash.xxh3_64_hexdigest("\0".join(map(str, parts)).encode(errors="replace"))


class OccurrenceCounter:
    """Counts each name's occurrences in one conversation, so that repeated turns get distinct keys."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()

    def next_key(self, name: str) -> str:
        """Return `name` suffixed with its occurrence number."""
        self._counts[name] += 1
        return f"{name}#{self._counts[name]}"
