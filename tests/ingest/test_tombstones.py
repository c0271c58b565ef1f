"""Tests locating a forgotten span by its digest."""

import pytest

from throughline.ingest import tombstones
from throughline.ingest.tombstones import compute_span_digest, find_forgotten_span

MESSAGE = "0123456789abcdef"
TEXT = "Für den Export nehmen wir ab jetzt Parquet, und nie wieder CSV.".encode()


@pytest.mark.parametrize("span", [TEXT, TEXT[:1], TEXT[:20], TEXT[7:50], TEXT[-17:]])
def test_span_digest_matches_only_its_own_message(span):
    digest = compute_span_digest(MESSAGE, span)

    assert find_forgotten_span(MESSAGE, TEXT, len(span), digest) == span
    assert find_forgotten_span("f" * 16, TEXT, len(span), digest) is None
    assert find_forgotten_span(MESSAGE, TEXT.replace(span, span[1:]), len(span), digest) is None


def test_hashed_bytes_do_not_grow_with_span_length(monkeypatch):
    hashed, blake2b = [], tombstones.blake2b
    monkeypatch.setattr(tombstones, "blake2b", lambda data, **options: hashed.append(data) or blake2b(data, **options))

    def count_hashed_bytes(length):
        hashed.clear()
        assert find_forgotten_span(MESSAGE, TEXT * 100, length, "0" * 16) is None
        return sum(map(len, hashed))

    assert 0 < count_hashed_bytes(3000) <= count_hashed_bytes(20)
