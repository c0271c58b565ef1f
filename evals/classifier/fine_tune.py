"""Train on a CPU: `python -m evals.classifier.fine_tune DIRECTORY`, after `prepare`.

The filter head trains first, on every labelled sentence. The layers then train on a sample, in which a real negative is
the more likely the higher the filter head scores it. `--user-weight` and `--agent-weight` scale the sample by role.
"""

import argparse
import random
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file, save_file

from evals.classifier.dataset import NO_FOLD, Example, load_dataset
from evals.classifier.model import Model
from evals.classifier.train import Schedule, compute_sentence_loss, fit_model, group_batches, pad_ids

FILTER_EPOCH_COUNT, FILTER_BATCH_TOKENS, FILTER_LEARNING_RATE = 3, 2048, 2e-3
SCHEDULE = Schedule(1, 1e-4, 0.92, 640)
FROZEN_LAYER_COUNT = 2
# A real negative is sampled with this multiple of the filter head's probability.
HARD_NEGATIVE_WEIGHT = 4
# The sampling rates of real examples with a positive target, and of invented ones, by number of spans (0 is a pair).
REAL_RATES = (0.25, 0.9, 0.06)
INVENTED_RATES = (0.07, 0.3, 0.1)
COMPATIBLE_PAIR_RATE = 0.06


def fit_filter_head(model: Model, examples: list[Example], rng: random.Random) -> list[float]:
    """Train the filter head on single sentences. Return the probability that it gave each before the last update."""
    batches = []
    for _ in range(FILTER_EPOCH_COUNT):
        epoch = group_batches(examples, FILTER_BATCH_TOKENS, rng)
        batches += rng.sample(epoch, len(epoch))
    optimizer = torch.optim.AdamW(model.filter_head.parameters(), FILTER_LEARNING_RATE, weight_decay=0.1)
    scheduler = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, len(batches))
    probabilities = np.zeros(len(examples))
    for indexes in batches:
        batch = [examples[index] for index in indexes]
        logits = model.run_embeddings(pad_ids(batch))[1]
        compute_sentence_loss(logits, torch.tensor([example.targets[0] for example in batch])).backward()
        optimizer.step()
        optimizer.zero_grad()
        scheduler.step()
        probabilities[indexes] = logits[:, 0].detach().sigmoid().numpy()
    return probabilities.tolist()


def get_sampling_rate(example: Example, filter_probability: float = 0) -> float:
    """Return the probability that the layers train on `example`."""
    kind = min(len(example.spans), 2)
    if example.fold == NO_FOLD:
        return INVENTED_RATES[kind]
    if not example.spans:
        return COMPATIBLE_PAIR_RATE if example.targets[0][-1] else REAL_RATES[kind]
    if any(row[0] > 0 for row in example.targets):
        return REAL_RATES[kind]
    return filter_probability * HARD_NEGATIVE_WEIGHT + 0.02


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--start", type=Path, help="an earlier student.safetensors to continue from")
    parser.add_argument("--held-out-fold", type=int)
    parser.add_argument("--user-weight", type=float, default=1)
    parser.add_argument("--agent-weight", type=float, default=1)
    arguments = parser.parse_args()
    rng = random.Random(0)
    dataset = load_dataset(arguments.directory / "dataset.xz")
    labelled = [example for example in dataset.labelled if example.fold != arguments.held_out_fold]
    # The token after the start token names the role.
    agent_role_ids = {dataset.validation[role][0].ids[1] for role in ("assistant", "commit")}
    model = Model(load_file(arguments.directory / "student-base.safetensors"))
    if arguments.start:
        start = {name: tensor for name, tensor in load_file(arguments.start).items() if "filter_head" not in name}
        model.load_state_dict(start, strict=False)
    for module in (model.embedding_norm, *model.layers[:FROZEN_LAYER_COUNT]):
        module.requires_grad_(False)
    sentences = [example for example in labelled if len(example.spans) == 1]
    candidates = [*zip(sentences, fit_filter_head(model, sentences, rng), strict=True)]
    candidates += [(example, 0) for example in labelled if len(example.spans) != 1]
    examples = []
    for example, probability in candidates:
        weight = arguments.agent_weight if example.ids[1] in agent_role_ids else arguments.user_weight
        examples += [example] * int(min(1, get_sampling_rate(example, probability)) * weight + rng.random())
    print(f"{len(examples):,} examples, {sum(len(example.ids) for example in examples):,} tokens", flush=True)
    model.filter_head.requires_grad_(False)
    fit_model(model, examples, SCHEDULE, "layers", use_dropout=False)
    weights = {name: tensor.half() for name, tensor in model.named_parameters()}
    save_file(weights, arguments.directory / "student.safetensors")


if __name__ == "__main__":
    main()
