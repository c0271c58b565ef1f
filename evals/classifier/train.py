"""Train on a GPU: `python -m evals.classifier.train DIRECTORY`, where `prepare` has written DIRECTORY.

For each fold, a large teacher trains without that fold and labels the unlabelled examples. A student of that teacher
then predicts the held-out fold. The final student learns from all labels and from the mean of the teachers.
This module imports nothing from the product, so that the training machine needs only PyTorch and safetensors.
"""

import argparse
import random
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor
from torch.nn import functional

from evals.classifier.dataset import FOLD_COUNT, Dataset, Example, load_dataset
from evals.classifier.model import BINARY_COLUMN_COUNT, Model

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
WARMUP_FRACTION = 0.06
EARLY_HEAD_WEIGHT = 0.3
CATEGORY_WEIGHT = 0.3
# Teachers are overconfident. Dividing their logits by this keeps the ranking of near misses in the soft labels.
TEMPERATURE = 1.2
# In each of the student's epochs, the labelled examples occur this many times and the unlabelled ones once.
LABELLED_REPEATS = 2
PREDICTION_BATCH_TOKENS = 32_768


class Schedule(NamedTuple):
    epochs: int
    learning_rate: float
    # Each layer's learning rate is that of the layer above it times this.
    layer_decay: float
    batch_tokens: int


TEACHER_SCHEDULE = Schedule(2, 2.5e-5, 0.95, 3072)
STUDENT_SCHEDULE = Schedule(2, 2e-4, 0.93, 8192)


def group_batches(examples: Sequence[Example], batch_tokens: int, rng: random.Random) -> list[list[int]]:
    """Group the indexes of `examples` into batches of one task and similar length, which minimizes padding."""
    batches: list[list[int]] = []
    # Pairs have no span, single sentences one, and windows more.
    for span_count in range(3):
        indexes = [index for index, example in enumerate(examples) if min(len(example.spans), 2) == span_count]
        indexes.sort(key=lambda index: len(examples[index].ids) * rng.uniform(0.85, 1.15))
        batches.append([])
        for index in indexes:
            if len(batches[-1]) * len(examples[index].ids) > batch_tokens:
                batches.append([])
            batches[-1].append(index)
    return [batch for batch in batches if batch]


def pad_ids(batch: list[Example]) -> Tensor:
    """Return the token ids of `batch` as one matrix, padded with zeros."""
    padded = np.zeros((len(batch), max(len(example.ids) for example in batch)), np.int64)
    for row, example in zip(padded, batch, strict=True):
        row[: len(example.ids)] = example.ids
    return torch.from_numpy(padded).to(DEVICE, non_blocking=True)


def compute_logits(model: Model, batch: list[Example]) -> list[Tensor]:
    """Return a row of logits for each span or pair. For spans, those of the early-exit and filter heads follow."""
    ids = pad_ids(batch)
    with torch.autocast(DEVICE, torch.bfloat16, enabled=DEVICE == "cuda"):
        mask = (ids == 0)[:, None, None] * -1e4
        states, filter_logits = model.run_embeddings(ids)
        states, early_logits = model.run_lower(states, mask)
        sentence_logits, pair_logits = model.run_upper(states, mask)
    if not batch[0].spans:
        return [pair_logits.float()]
    spans = torch.tensor([(row, *span) for row, example in enumerate(batch) for span in example.spans])
    rows, starts, ends = spans.to(DEVICE, non_blocking=True).T
    positions = torch.arange(ids.shape[1], device=DEVICE)
    weights = ((starts[:, None] <= positions) & (positions < ends[:, None])) / (ends - starts)[:, None]
    pooled = [(weights[..., None] * logits[rows]).sum(1) for logits in (sentence_logits, early_logits)]
    return [*pooled, filter_logits[rows].float()]


def compute_loss(model: Model, batch: list[Example]) -> Tensor:
    logits, *exit_logits = compute_logits(model, batch)
    targets = torch.from_numpy(np.concatenate([example.targets for example in batch], dtype=np.float32))
    targets = targets.to(DEVICE, non_blocking=True)
    if not exit_logits:
        return functional.cross_entropy(logits, targets)
    # The filter head has one output for each input, so it learns only from single sentences.
    exit_logits = exit_logits if len(batch[0].spans) == 1 else exit_logits[:1]
    exit_loss = sum(compute_sentence_loss(head_logits, targets) for head_logits in exit_logits)
    return compute_sentence_loss(logits, targets) + EARLY_HEAD_WEIGHT * exit_loss


def compute_sentence_loss(logits: Tensor, targets: Tensor) -> Tensor:
    split = BINARY_COLUMN_COUNT
    is_known, targets = ~targets.isnan(), targets.nan_to_num()
    binary = functional.binary_cross_entropy_with_logits(logits[:, :split], targets[:, :split], reduction="none")
    # The first column is the probability of a memory. Only a memory has a category.
    category = functional.cross_entropy(logits[:, split:], targets[:, split:], reduction="none") * targets[:, 0]
    return ((binary * is_known[:, :split]).sum(1) + CATEGORY_WEIGHT * category).mean()


def fit_model(model: Model, examples: list[Example], schedule: Schedule, name: str, use_dropout: bool = True) -> None:
    """Train `model` in place, with a linear warmup and a linear decay of the learning rate."""
    rng = random.Random(name)
    torch.manual_seed(rng.getrandbits(32))
    model.to(DEVICE).train(use_dropout)
    multipliers = [(layer, schedule.layer_decay**depth) for depth, layer in enumerate(reversed(model.layers))]
    multipliers += [(model.embedding_norm, 0.3), (model.pooler, 1), (model.pair_head, 4)]
    multipliers += [(model.sentence_head, 8), (model.early_head, 8), (model.filter_head, 10)]
    groups = [{"params": module.parameters(), "lr": schedule.learning_rate * factor} for module, factor in multipliers]
    optimizer = torch.optim.AdamW(groups, betas=(0.9, 0.98), eps=1e-6, weight_decay=0.01, fused=True)
    batches = []
    for _ in range(schedule.epochs):
        epoch = group_batches(examples, schedule.batch_tokens, rng)
        batches += rng.sample(epoch, len(epoch))
    scheduler = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min((step + 1) / len(batches) / WARMUP_FRACTION, 1 - step / len(batches))
    )
    losses = []
    for step, indexes in enumerate(batches, 1):
        loss = compute_loss(model, [examples[index] for index in indexes])
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
        optimizer.step()
        optimizer.zero_grad()
        scheduler.step()
        losses.append(loss.detach())
        if step % 100 == 0:
            print(f"{name}: step {step} of {len(batches)}, loss {torch.stack(losses[-100:]).mean():.3f}", flush=True)
    model.eval()


@torch.no_grad()
def predict_logits(model: Model, examples: Sequence[Example]) -> list[np.ndarray]:
    """Return for each example an array indexed by span (one row for a pair), head and column."""
    predictions = {}
    for indexes in group_batches(examples, PREDICTION_BATCH_TOKENS, random.Random(0)):
        logits = torch.stack(compute_logits(model, [examples[index] for index in indexes]), 1).cpu().numpy()
        ends = np.cumsum([len(examples[index].spans) or 1 for index in indexes])
        predictions.update(zip(indexes, np.split(logits, ends[:-1]), strict=True))
    return [predictions[index] for index in range(len(examples))]


def save_validation_logits(model: Model, dataset: Dataset, fold: int, path: Path) -> None:
    logits = {
        name: np.concatenate(predict_logits(model, [example for example in examples if example.fold == fold]))
        for name, examples in dataset.validation.items()
    }
    np.savez(path, **{name: values[..., :4].astype(np.float16) for name, values in logits.items()})


def train_teacher(directory: Path, fold: int) -> None:
    """Write the teacher's predictions for the held-out `fold`, and its soft labels for the unlabelled examples."""
    dataset = load_dataset(directory / "dataset.xz")
    examples = [example for example in dataset.labelled if example.fold != fold]
    model = Model(load_file(directory / "teacher-base.safetensors"))
    fit_model(model, examples, TEACHER_SCHEDULE, f"teacher {fold}")
    save_validation_logits(model, dataset, fold, directory / f"validation-teacher-{fold}.npz")
    predictions = list(zip(dataset.unlabelled, predict_logits(model, dataset.unlabelled), strict=True))
    sentences = torch.from_numpy(np.concatenate([logits[:, 0] for example, logits in predictions if example.spans]))
    pairs = torch.from_numpy(np.concatenate([logits[:, 0] for example, logits in predictions if not example.spans]))
    binary, categories = (sentences / TEMPERATURE).tensor_split([BINARY_COLUMN_COUNT], 1)
    np.savez(
        directory / f"soft-labels-{fold}.npz",
        sentences=torch.cat([binary.sigmoid(), categories.softmax(1)], 1).half(),
        pairs=(pairs / TEMPERATURE).softmax(1).half(),
    )


def apply_soft_labels(directory: Path, examples: list[Example], folds: Sequence[int]) -> Iterator[Example]:
    """Yield `examples` with the mean soft labels of the teachers of `folds` as their targets."""
    files = [np.load(directory / f"soft-labels-{fold}.npz") for fold in folds]
    sentences, pairs = (iter(np.mean([file[name] for file in files], 0)) for name in ("sentences", "pairs"))
    for example in examples:
        yield example._replace(targets=[next(sentences) for _ in example.spans] or [next(pairs)])


def train_student(directory: Path, fold: int | None) -> None:
    """Write the predictions for the held-out `fold`, or, if it is None, the weights of the final student."""
    dataset = load_dataset(directory / "dataset.xz")
    teacher_folds = range(FOLD_COUNT) if fold is None else [fold]
    examples = [*dataset.labelled * LABELLED_REPEATS, *apply_soft_labels(directory, dataset.unlabelled, teacher_folds)]
    examples = [example for example in examples if example.fold != fold]
    model = Model(load_file(directory / "student-base.safetensors"))
    fit_model(model, examples, STUDENT_SCHEDULE, f"student {fold}")
    if fold is None:
        weights = {name: tensor.half().cpu() for name, tensor in model.named_parameters()}
        save_file(weights, directory / "student.safetensors")
    else:
        save_validation_logits(model, dataset, fold, directory / f"validation-student-{fold}.npz")


def main() -> None:
    stages = {
        "teachers": (train_teacher, [*range(FOLD_COUNT)]),
        "students": (train_student, [*range(FOLD_COUNT), None]),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--stages", nargs="+", choices=stages, default=list(stages))
    parser.add_argument("--processes", type=int, default=FOLD_COUNT + 1, help="models that share the GPU at a time")
    arguments = parser.parse_args()
    for stage in arguments.stages:
        train, folds = stages[stage]
        with ProcessPoolExecutor(arguments.processes, get_context("spawn")) as pool:
            list(pool.map(train, [arguments.directory] * len(folds), folds))


if __name__ == "__main__":
    main()
