"""Report the out-of-fold predictions that `train` wrote: `python -m evals.classifier.cross_validate DIRECTORY`."""

import argparse
from pathlib import Path

import numpy as np
from scipy.special import expit, softmax
from sklearn.metrics import average_precision_score

from evals.classifier.dataset import FOLD_COUNT, Dataset, load_dataset
from throughline.inference.classifier.encoding import MEMORABLE_COLUMN, PAIR_LABELS

THRESHOLDS = (0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95)
# A sentence counts as passing from this mean score of its readings.
MIN_PASSING_SCORE = 0.5
PAIR_RELATIONS = {"conflict or change": ("conflict", "change"), "change": ("change",), "duplicate": ("duplicate",)}


def load_predictions(directory: Path, dataset: Dataset, model: str, name: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the logits, by example, head and column, and the targets of the validation set `name`."""
    examples = dataset.validation[name]
    logits = [iter(np.load(directory / f"validation-{model}-{fold}.npz")[name]) for fold in range(FOLD_COUNT)]
    predictions = np.array([next(logits[example.fold]) for example in examples], np.float32)
    return predictions, np.array([example.targets[0] for example in examples])


def print_thresholds(title: str, scores: np.ndarray, targets: np.ndarray) -> None:
    """Print precision and recall at each threshold, over the examples that have a label."""
    scores, is_positive = scores[~np.isnan(targets)], targets[~np.isnan(targets)] >= MIN_PASSING_SCORE
    print(f"{title}: {is_positive.sum()} of {len(scores):,}, AP {average_precision_score(is_positive, scores):.3f}")
    for threshold in THRESHOLDS:
        if (selected := is_positive[scores >= threshold]).size:
            precision, recall = selected.mean(), selected.sum() / is_positive.sum()
            print(f"  at {threshold:.2f}: {selected.size:4} selected, precision {precision:.2f}, recall {recall:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--model", choices=["student", "teacher"], default="student")
    arguments = parser.parse_args()
    source = arguments.directory, load_dataset(arguments.directory / "dataset.xz"), arguments.model
    for role in ("user", "answer", "commit", "assistant"):
        (alone, targets), (in_context, _) = (load_predictions(*source, name) for name in (role, f"{role}-context"))
        scores = expit((alone + in_context)[:, 0, MEMORABLE_COLUMN] / 2)
        print_thresholds(f"{role} sentences", scores, targets[:, MEMORABLE_COLUMN])
    if "pairs" in source[1].validation:
        logits, targets = load_predictions(*source, "pairs")
        for title, labels in PAIR_RELATIONS.items():
            columns = [PAIR_LABELS.index(label) for label in labels]
            print_thresholds(title, softmax(logits[:, 0], 1)[:, columns].sum(1), targets[:, columns].sum(1))


if __name__ == "__main__":
    main()
