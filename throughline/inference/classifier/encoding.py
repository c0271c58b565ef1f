"""Defines the network's inputs and outputs. Training and inference share this module."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, get_args

from tokenizers import CompiledTokenizer

# "answer" is a question of the agent together with the user's answer.
Role = Literal["user", "answer", "assistant", "commit", "thinking"]
Label = Literal["conflict", "change", "duplicate", "compatible"]

CATEGORIES = ("decision", "rule", "preference", "fact", "fix", "dead_end", "pattern", "reference")
PAIR_LABELS: tuple[Label, ...] = get_args(Label)

# Columns of the sentence head: three independent binary logits, then one logit for each of CATEGORIES.
MEMORABLE_COLUMN = 0  # The sentence is self-contained, durable and useful.
ACCEPTANCE_COLUMN = 1  # The sentence accepts a proposal in the previous turn.
CONTINUATION_COLUMN = 2  # The sentence belongs to the same statement as the sentence before it.
CATEGORY_COLUMNS = slice(3, None)

MAX_SENTENCE_TOKENS = 96
_MAX_TOKEN_LENGTH = 10
_START_ID, _SEPARATOR_ID = 1, 2


class Window(NamedTuple):
    """Token ids, and the `start:end` span of each sentence in them. Sentences of the previous turn come first."""

    ids: list[int]
    spans: list[tuple[int, int]]


def encode_window(
    tokenizer: CompiledTokenizer, role: Role, sentences: Sequence[str], previous: Sequence[str] = ()
) -> Window:
    """Encode consecutive `sentences` of one turn, after the `previous` sentences that the turn responds to."""
    window = Window([_START_ID], [])
    for speaker, texts in (("earlier", previous), (role, sentences)):
        if texts:
            window.ids.extend(_encode_text(tokenizer, f"{speaker}:"))
            for text in texts:
                start = len(window.ids)
                window.ids.extend(_encode_text(tokenizer, text) or [_SEPARATOR_ID])
                window.spans.append((start, len(window.ids)))
            window.ids.append(_SEPARATOR_ID)
    return window


def encode_pair(tokenizer: CompiledTokenizer, earlier: str, later: str) -> list[int]:
    """Encode two memories for the pair head."""
    return [_START_ID, *_encode_text(tokenizer, earlier), _SEPARATOR_ID, *_encode_text(tokenizer, later), _SEPARATOR_ID]


def _encode_text(tokenizer: CompiledTokenizer, text: str) -> list[int]:
    # Backticks and curly apostrophes identify the author's editor, which must not influence the prediction.
    normalized = text[: MAX_SENTENCE_TOKENS * _MAX_TOKEN_LENGTH].replace("`", "").replace("’", "'")
    return list(tokenizer.encode(normalized).ids[:MAX_SENTENCE_TOKENS])
