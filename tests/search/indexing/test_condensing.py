import pytest

from throughline.search.indexing.condensing import condense_passage

PADDING = " and so it is," * 30


def test_condense_passage_returns_short_text_unchanged():
    assert condense_passage("Do not retry after 3 failures.", "prompt", 0) == "Do not retry after 3 failures."


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("## The **pool** is `maxPoolSize`: 25", "pool max Size"),
        ("Fixed in 9fceb02, see https://example.com/pull\n```\nimport os\n```\nNo retry", "Fixed see No retry"),
        ("Größe geändert, очередь", "Größe geändert очередь"),
        ("连接超时", "连接 超时"),
    ],
)
def test_condense_passage_keeps_distinct_content_words(text, expected):
    assert condense_passage(text + PADDING, "reply", 0) == expected


@pytest.mark.parametrize(("kind", "piece", "word_count"), [("reply", 0, 28), ("reply", 1, 18), ("commit", 1, 16)])
def test_condense_passage_limits_word_count(kind, piece, word_count):
    words = [f"word{first}{second}" for first in "abcdefgh" for second in "abcdefgh"]

    assert condense_passage(" ".join(words), kind, piece).split() == words[:word_count]


def test_condense_passage_truncates_text_without_words():
    assert condense_passage("1024 " * 200, "prompt", 0) == "1024 " * 56
