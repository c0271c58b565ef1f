"""Convert labelled turns and pairs to training examples."""

import math
import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tokenizers import CompiledTokenizer

from evals.classifier.dataset import NO_FOLD, Example
from evals.classifier.invented_data import ACCEPTANCE, AnnotatedText, AnnotatedTurn, PairGroup
from evals.classifier.synthetic_pairs import LabelledPair
from throughline.inference.classifier.encoding import CATEGORIES, PAIR_LABELS, Role, encode_pair, encode_window

UNKNOWN = math.nan
# The target of a borderline sentence, and of one sentence of a longer memory when it is shown without the others.
PARTIAL_TARGET = 0.35


class LabelledSentence(NamedTuple):
    text: str
    memorable: float = 0
    acceptance: float = 0
    continuation: float = 0
    category: str | None = None

    def get_targets(self) -> list[float]:
        categories = [float(self.category == name) if self.category else UNKNOWN for name in CATEGORIES]
        return [self.memorable, self.acceptance, self.continuation, *categories]


class ExampleEncoder:
    """Encodes examples, and varies capitalization and punctuation so that neither predicts a label."""

    def __init__(self, tokenizer: CompiledTokenizer, rng: random.Random | None = None) -> None:
        self._tokenizer, self._rng = tokenizer, rng

    def encode_sentences(
        self,
        role: Role,
        sentences: Sequence[LabelledSentence],
        previous: Sequence[LabelledSentence] = (),
        fold: int = NO_FOLD,
    ) -> Example:
        texts = [self._vary_style(sentence.text) for sentence in sentences]
        window = encode_window(self._tokenizer, role, texts, [sentence.text for sentence in previous])
        # Whether the first sentence continues another cannot be seen in the window.
        sentences = [sentences[0]._replace(continuation=UNKNOWN), *sentences[1:]]
        return Example(*window, [sentence.get_targets() for sentence in (*previous, *sentences)], fold)

    def encode_pair(self, earlier: str, later: str, label: str | None, fold: int = NO_FOLD) -> Example:
        ids = encode_pair(self._tokenizer, self._vary_style(earlier), self._vary_style(later))
        return Example(ids, [], [[float(label == name) for name in PAIR_LABELS]], fold)

    def _vary_style(self, text: str) -> str:
        if self._rng is None or self._rng.random() < 0.65:
            return text
        return f"{text[0].upper()}{text[1:]}." if text[-1].isalnum() else text.lower().rstrip(".") or text


def encode_invented_turn(encoder: ExampleEncoder, turn: AnnotatedTurn) -> Iterator[Example]:
    """Yield each view that the classifier takes of a turn: single statements, the context, and the previous turn."""
    sentences, previous = _label_sentences(turn.message), _label_sentences(turn.previous)
    statements: list[list[LabelledSentence]] = []
    for sentence in sentences:
        if sentence.continuation:
            statements[-1].append(sentence)
        else:
            statements.append([sentence])
    for first, *others in statements:
        # Without the previous turn, an acceptance looks like any other consent.
        acceptance = first.acceptance or (UNKNOWN if previous else 0)
        text = " ".join(sentence.text for sentence in (first, *others))
        yield encoder.encode_sentences(turn.role, [first._replace(text=text, acceptance=acceptance)])
        if others and first.memorable:
            yield encoder.encode_sentences(turn.role, [first._replace(memorable=PARTIAL_TARGET + 0.15)])
            yield encoder.encode_sentences(turn.role, [others[0]._replace(memorable=PARTIAL_TARGET - 0.15)])
    if previous and sentences:
        yield from (encoder.encode_sentences(turn.role, sentences[:3], previous) for _ in range(2))
    elif len(sentences) > 1:
        for start in range(0, len(sentences) - 1, 2):
            yield encoder.encode_sentences(turn.role, sentences[start : start + 3])


def _label_sentences(message: AnnotatedText) -> list[LabelledSentence]:
    sentences, last_annotation = [], None
    for text, annotation in message.split_sentences():
        if annotation is None:
            sentences.append(LabelledSentence(text))
        elif annotation.label == ACCEPTANCE:
            sentences.append(LabelledSentence(text, acceptance=1))
        else:
            sentences.append(LabelledSentence(text, 1, 0, float(annotation == last_annotation), annotation.label))
        last_annotation = annotation
    return sentences


def expand_pair_groups(groups: list[PairGroup], rng: random.Random) -> Iterator[LabelledPair]:
    """Yield each labelled pair, sometimes reversed or with a paraphrase of the earlier statement."""
    for group in groups:
        paraphrases = [text for text, label in group.later if label == "duplicate"]
        for later, label in group.later:
            use_paraphrase = paraphrases and label != "duplicate" and rng.random() < 0.3
            earlier = rng.choice(paraphrases) if use_paraphrase else group.earlier
            yield (later, earlier, label) if label != "change" and rng.random() < 0.25 else (earlier, later, label)


def sample_unrelated_pairs(groups: list[PairGroup], rng: random.Random) -> Iterator[LabelledPair]:
    """Yield statements of one project on different subjects. Nearly every real pair is of this kind."""
    subjects_by_project = defaultdict(list)
    for group in groups:
        subjects_by_project[group.project].append([group.earlier, *(text for text, _ in group.later)])
    for subjects in subjects_by_project.values():
        for _ in range(len(subjects) // 2):
            first, second = rng.sample(subjects, 2)
            yield rng.choice(first), rng.choice(second), "compatible"
