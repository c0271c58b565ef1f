"""Build the training set: `python -m evals.classifier.prepare DIRECTORY WORKSPACE`, after `base_models DIRECTORY`.

WORKSPACE is the directory of a workspace that has ingested the training projects.
"""

import argparse
import random
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

from tokenizers import Tokenizer

from evals.classifier import invented_data, real_data, unlabelled_data
from evals.classifier.dataset import FOLD_COUNT, NO_FOLD, Dataset, Example, save_dataset
from evals.classifier.examples import (
    UNKNOWN,
    ExampleEncoder,
    LabelledSentence,
    encode_invented_turn,
    expand_pair_groups,
    sample_unrelated_pairs,
)
from evals.classifier.real_data import PROJECT_FOLDS, RealTurn, SentenceLabel, hash_sentence
from evals.classifier.synthetic_pairs import generate_pairs
from throughline.db.workspace import Workspace
from throughline.inference.classifier.encoding import Role

# Sentences that may pass are rare, so they are repeated. Thresholds are calibrated afterwards.
REPEAT_COUNT = 2
MIN_PROMISING_SCORE = 0.3
# The fractions of real negatives that are also shown in context, and after the previous reply.
CONTEXT_FRACTION, PREVIOUS_TURN_FRACTION = 0.15, 0.3
SPLICE_COUNT = 12_000
MAX_RESPONSE_LENGTH = 200
MIN_WORD_COUNT = 3


class RealSentence(NamedTuple):
    role: Role
    fold: int
    # The sentence with its neighbors in the message, and its index among them.
    window: list[LabelledSentence]
    index: int

    @property
    def sentence(self) -> LabelledSentence:
        return self.window[self.index]

    @property
    def is_labelled(self) -> bool:
        return self.sentence.memorable is not UNKNOWN

    @property
    def is_promising(self) -> bool:
        return self.sentence.memorable >= MIN_PROMISING_SCORE


def list_real_sentences(turns: list[RealTurn]) -> list[RealSentence]:
    """Return the first occurrence of each sentence. One without a label has the target UNKNOWN."""
    labels, rows = real_data.load_labels(), {}
    for turn in turns:
        sentences = []
        for text in turn.sentences:
            score, category = labels.get(hash_sentence(text), SentenceLabel(UNKNOWN, None))
            sentences.append(LabelledSentence(text, score, UNKNOWN, UNKNOWN, category))
        for index, sentence in enumerate(sentences):
            start, stop = (index, index + 1) if turn.role == "answer" else (max(0, index - 1), index + 2)
            if len(sentence.text.split()) >= MIN_WORD_COUNT:
                rows.setdefault(sentence.text, RealSentence(turn.role, turn.fold, sentences[start:stop], index - start))
    return list(rows.values())


def encode_real_sentences(encoder: ExampleEncoder, rows: list[RealSentence], rng: random.Random) -> Iterator[Example]:
    """Yield each labelled sentence alone, and some among their neighbors."""
    for row in (row for row in rows if row.is_labelled):
        for _ in range(REPEAT_COUNT if row.is_promising else 1):
            yield encoder.encode_sentences(row.role, [row.sentence], fold=row.fold)
        if len(row.window) > 1 and (row.is_promising or rng.random() < CONTEXT_FRACTION):
            yield encoder.encode_sentences(row.role, row.window, fold=row.fold)


def encode_responses(encoder: ExampleEncoder, turns: list[RealTurn], rng: random.Random) -> Iterator[Example]:
    """Yield the start of short prompts after the end of the previous reply. Almost none accepts a lasting proposal."""
    for turn in turns:
        is_response = turn.previous and 0 < sum(map(len, turn.sentences)) < MAX_RESPONSE_LENGTH
        if is_response and rng.random() < PREVIOUS_TURN_FRACTION:
            opening = [LabelledSentence(text, UNKNOWN, 0, UNKNOWN) for text in turn.sentences[:2]]
            previous = [LabelledSentence(text, 0, 0, UNKNOWN) for text in turn.previous[-3:]]
            yield encoder.encode_sentences("user", opening, previous, turn.fold)


def encode_labelled_data(
    encoder: ExampleEncoder, memories: list[dict[str, Any]], pairs: list[dict[str, Any]], rng: random.Random
) -> Iterator[Example]:
    """Yield the invented and synthetic examples, and the real `memories` and `pairs`."""
    for turn in invented_data.load_turns():
        yield from encode_invented_turn(encoder, turn)
    groups = invented_data.load_pair_groups()
    for pair in (*expand_pair_groups(groups, rng), *sample_unrelated_pairs(groups, rng), *generate_pairs(rng)):
        yield encoder.encode_pair(*pair)
    for memory in memories:
        sentence = LabelledSentence(memory["text"], 1, category=memory["category"])
        role: Role = "user" if memory["author"] == "user" else "assistant"
        yield encoder.encode_sentences(role, [sentence], fold=PROJECT_FOLDS[memory["repo"]])
    for pair in pairs * 2:
        yield encoder.encode_pair(pair["a"], pair["b"], pair["label"], PROJECT_FOLDS[pair["project"]])


def encode_unlabelled_data(encoder: ExampleEncoder, rows: list[RealSentence], rng: random.Random) -> Iterator[Example]:
    """Yield examples for the teachers to label. One that contains real text belongs to the fold of that text."""

    def encode(role: Role, texts: list[str], fold: int = NO_FOLD) -> Example:
        return encoder.encode_sentences(role, list(map(LabelledSentence, texts)), fold=fold)

    groups = invented_data.load_pair_groups()
    statements = sorted({text for group in groups for text in (group.earlier, *(text for text, _ in group.later))})
    turns = invented_data.load_turns()
    invented = [pair for turn in turns if turn.role == "user" for pair in turn.message.split_sentences()]
    invented_texts = [text for text, _ in invented]
    invented_positives = [text for text, annotation in invented if annotation]
    yield from (encode(rng.choice(["user", "user", "assistant"]), [text]) for text in statements)
    for text in unlabelled_data.splice_sentences(invented_texts, invented_positives + statements, SPLICE_COUNT, rng):
        yield encode("user", [text])
    for pair in (*unlabelled_data.permute_pair_groups(groups), *unlabelled_data.find_similar_pairs(statements, 1)):
        yield encoder.encode_pair(*pair, None)
    for _ in range(3):
        yield from (encoder.encode_pair(earlier, later, None) for earlier, later, _ in generate_pairs(rng))

    for fold in range(FOLD_COUNT):
        fold_rows = [row for row in rows if row.fold == fold]
        for row in fold_rows:
            yield encode(row.role, [row.sentence.text], fold)
            if row.sentence.memorable > 0 or rng.random() < CONTEXT_FRACTION / 2:
                yield encode(row.role, [sentence.text for sentence in row.window], fold)
                yield encode("assistant" if row.role == "user" else "user", [row.sentence.text], fold)
        typed, answers = ([row.sentence.text for row in fold_rows if row.role == role] for role in ("user", "answer"))
        promising = [row.sentence.text for row in fold_rows if row.sentence.memorable > 0 and row.role != "answer"]
        splices: list[tuple[list[Role], list[str], list[str], int]] = [
            (["answer"], answers, answers + statements, SPLICE_COUNT // 10),
            (["user"], invented_positives, typed + promising, SPLICE_COUNT // 3),
            (["user"], typed, invented_positives + promising, SPLICE_COUNT // 3),
            (["assistant", "commit"], promising, promising, SPLICE_COUNT),
        ]
        for roles, prefixes, suffixes, count in splices:
            for text in unlabelled_data.splice_sentences(prefixes, suffixes, count, rng):
                yield encode(rng.choice(roles), [text], fold)
        for _ in range(SPLICE_COUNT // 6):
            texts = [*rng.sample(typed, rng.randint(1, 2)), rng.choice(invented_texts)]
            yield encode("user", rng.sample(texts, len(texts)), fold)
        for pair in unlabelled_data.find_similar_pairs(promising, 3):
            yield encoder.encode_pair(*pair, None, fold)


def encode_validation_data(
    encoder: ExampleEncoder, rows: list[RealSentence], pairs: list[dict[str, Any]]
) -> dict[str, list[Example]]:
    """Return the real sentences by role, alone and in context, and the real pairs."""
    validation = defaultdict(list)
    for row in rows:
        validation[row.role].append(encoder.encode_sentences(row.role, [row.sentence], fold=row.fold))
        example = encoder.encode_sentences(row.role, row.window, fold=row.fold)
        center = slice(row.index, row.index + 1)
        example = example._replace(spans=example.spans[center], targets=example.targets[center])
        validation[f"{row.role}-context"].append(example)
    for pair in pairs:
        fold = PROJECT_FOLDS[pair["project"]]
        validation["pairs"].append(encoder.encode_pair(pair["a"], pair["b"], pair["label"], fold))
    return dict(validation)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("workspace", type=Path)
    parser.add_argument("--memories", type=Path, help="JSON Lines with repo, author, category and text")
    parser.add_argument("--pairs", type=Path, help="JSON Lines with project, a, b and label")
    arguments = parser.parse_args()
    rng = random.Random(0)
    tokenizer = Tokenizer.from_file(str(arguments.directory / "tokenizer.json")).compile()
    encoder = ExampleEncoder(tokenizer, rng)
    with closing(Workspace(arguments.workspace.absolute())) as workspace:
        turns = list(real_data.load_turns(workspace))
    rows = list_real_sentences(turns)
    memories, pairs = map(real_data.load_json_lines, (arguments.memories, arguments.pairs))
    labelled = [
        *encode_labelled_data(encoder, memories, pairs, rng),
        *encode_real_sentences(encoder, rows, rng),
        *encode_responses(encoder, turns, rng),
    ]
    unlabelled = [example._replace(targets=()) for example in encode_unlabelled_data(encoder, rows, rng)]
    validation = encode_validation_data(ExampleEncoder(tokenizer), rows, pairs)
    save_dataset(Dataset(labelled, unlabelled, validation), arguments.directory / "dataset.xz")
    print(f"{sum(row.is_labelled for row in rows):,} of {len(rows):,} real sentences have a label")
    for name, examples in {"labelled": labelled, "unlabelled": unlabelled, **validation}.items():
        print(f"{name}: {len(examples):,} examples, {sum(len(example.ids) for example in examples):,} tokens")


if __name__ == "__main__":
    main()
