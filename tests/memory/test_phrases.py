import pytest

from throughline.memory.phrases import Phrase


@pytest.mark.parametrize(
    ("phrase", "text", "expected"),
    [
        ("The limit is 10.", "so the LIMIT\n is 10, I think", ["the LIMIT\n is 10"]),
        ("The limit is 10.", "The limit is 10. Next", ["The limit is 10."]),
        ("The limit is 10.", "The limit is 100, or the limit is 10.5", []),
        ("use `make`, don't guess", "Use make; don’t guess!", ["Use make; don’t guess"]),
        ("use tabs", "refuse tabs", []),
        ("use tabs", r'["first\nuse tabs"]', ["use tabs"]),
        ('use "strict" mode', r'{"body": "use \"strict\"\nmode"}', [r"use \"strict\"\nmode"]),
        ("use tabs here", "+ # use tabs\n+ # here", ["use tabs\n+ # here"]),
        ("use tabs here", "> use\n> tabs\n    12→here", ["use\n> tabs\n    12→here"]),
        ("the offset is -1", "the offset is\n-1", ["the offset is\n-1"]),
        ("the offset is 1", "the offset is -1", []),
        (r"open C:\new", r"open C:\new", [r"open C:\new"]),
        ("keep x != 1", "keep x = 1", []),
        ("Ключ лежит в сейфе.", "ключ лежит в сейфе", ["ключ лежит в сейфе"]),
        ("密钥在保险箱里。", "记住密钥在保险箱里了", ["密钥在保险箱里"]),
        ("...", "wait...", ["..."]),
    ],
)
def test_find_variants_ignores_only_formatting(phrase, text, expected):
    assert Phrase(phrase).find_variants(text) == expected
