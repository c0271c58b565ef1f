import pytest

from throughline.text.quotes import find_quote_span

TEXT = "Use **[the runner](/srv/run.py)** for   tests; do not call `pytest` directly. 日志写入标准输出。"


@pytest.mark.parametrize(
    ("quote", "expected"),
    [
        ("call `pytest` directly.", "call `pytest` directly."),
        ("use the runner for tests", "Use **[the runner](/srv/run.py)** for   tests"),
        ("Use … do not call pytest", "do not call `pytest"),
        ("写入 标准", "写入标准"),
    ],
)
def test_find_quote_span_ignores_formatting(quote, expected):
    assert TEXT[slice(*find_quote_span(quote, TEXT))] == expected


@pytest.mark.parametrize("quote", ["do call pytest", "directly … the runner", "", " ?! "])
def test_find_quote_span_rejects_absent_quote(quote):
    assert find_quote_span(quote, TEXT) is None
