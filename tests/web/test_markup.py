"""Rendering of quoted fragments and answers."""

import pytest

from throughline.web.pages.excerpts import _truncate_end, _truncate_start
from throughline.web.pages.markup import render_answer, render_quote, truncate_words
from throughline.web.pages.templating import format_title


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("**Never** edit `dist/`", "<strong>Never</strong> edit <code>dist/</code>"),
        ("**Use `uv`**", "<strong>Use <code>uv</code></strong>"),
        ("Run: ```sh make check ``` now", "Run: <code>make check</code> now"),
        ("## Plan\nSee [the notes](https://example.test/a).", "Plan\nSee the notes."),
        ("> Which queue?\nCelery", "<q>Which queue?</q>\nCelery"),
        ("src/**/*.py and lib/**/__init__.py", "src/**/*.py and lib/**/__init__.py"),
        ("f(**args) is 2 ** 3", "f(**args) is 2 ** 3"),
        ("**<b>x</b>** `<i>`", "<strong>&lt;b&gt;x&lt;/b&gt;</strong> <code>&lt;i&gt;</code>"),
    ],
)
def test_render_quote_formats_inline_markdown(text, expected):
    assert render_quote(text) == expected


def test_render_quote_splits_highlight_at_element_boundary():
    assert render_quote("**ab cd** ef gh", [(5, 12)]) == "<strong>ab <mark>cd</mark></strong><mark> ef</mark> gh"


def test_render_quote_keeps_tool_output_verbatim():
    assert render_quote("## **2** <", [(5, 6)], is_markdown=False) == "## **<mark>2</mark>** &lt;"


def test_truncate_words_closes_cut_code_span():
    assert truncate_words("Always run `make check all` first", 20) == "Always run `make…`"


def test_render_answer_links_citations_but_not_subscripts():
    assert render_answer("Use rows[0]. [1][2]") == 'Use rows[0]. <a href="#source-1">[1]</a><a href="#source-2">[2]</a>'


@pytest.mark.parametrize("truncate", [format_title, _truncate_start, _truncate_end])
def test_truncation_keeps_text_written_without_spaces(truncate):
    assert truncate(f"API {'数据' * 200} ok").count("数据") > 40
