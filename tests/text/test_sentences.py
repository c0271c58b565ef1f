import pytest

from throughline.text.sentences import split_sentences

WRAPPED_LINE = "The importer skips every row whose checksum is already recorded in"


def test_split_sentences_ignores_periods_that_end_no_sentence():
    text = "1. Use `a. b` in v1.2, e.g. in app.py. Then stop!\n    indented = code\n| a | table |"

    sentences = split_sentences(text)

    assert [text[s.start : s.end] for s in sentences] == ["Use `a. b` in v1.2, e.g. in app.py.", "Then stop!"]


@pytest.mark.parametrize("continuation", ["the manifest.", "`manifest.json`.", "(at least) one manifest."])
def test_split_sentences_joins_hard_wrapped_lines(continuation):
    assert [s.text for s in split_sentences(f"{WRAPPED_LINE}\n{continuation}")] == [f"{WRAPPED_LINE} {continuation}"]


def test_split_sentences_starts_new_sentence_at_list_item():
    assert [s.text for s in split_sentences(f"{WRAPPED_LINE}\n- the manifest")] == [WRAPPED_LINE, "the manifest"]
