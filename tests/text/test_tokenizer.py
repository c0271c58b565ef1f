import pytest

from throughline.text.tokenizer import find_term_words, pack_term


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Retry, then retry retry.", ["Retry", "retry", "retry"]),
        ("naïve café: maxRetries=3 (retried)", ["maxRetries", "retried"]),
        ("pretry and retrying", ["retrying"]),
        ("", []),
    ],
)
def test_find_term_words_returns_character_ranges_in_order(text, expected):
    assert [text[start:stop] for start, stop in find_term_words(text, [pack_term("retri")])] == expected
