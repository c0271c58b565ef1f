"""The tokenized examples that `prepare` writes and `train` reads."""

import lzma
import pickle
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

FOLD_COUNT = 3
# The fold of an example that comes from no real project. It is never held out.
NO_FOLD = -1


class Example(NamedTuple):
    """A window has one row of `targets` for each span. A pair has no spans and one row.

    A NaN target is ignored. Unlabelled examples have no targets until a teacher supplies them.
    """

    ids: Sequence[int]
    spans: Sequence[tuple[int, int]]
    targets: Sequence[Sequence[float]]
    fold: int


class Dataset(NamedTuple):
    labelled: list[Example]
    unlabelled: list[Example]
    # Real examples, by the name of the measurement. Each is predicted by the models that did not train on its fold.
    validation: dict[str, list[Example]]


def save_dataset(dataset: Dataset, path: Path) -> None:
    path.write_bytes(lzma.compress(pickle.dumps(dataset), preset=1))


def load_dataset(path: Path) -> Dataset:
    return pickle.loads(lzma.decompress(path.read_bytes()))
