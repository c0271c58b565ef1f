"""The local classifier: finds candidate memories in turns, and classifies pairs of memories, offline."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, cached_property, partial
from pathlib import Path

from throughline.inference.classifier.encoding import PAIR_LABELS, Label
from throughline.inference.classifier.network import Network, softmax
from throughline.inference.classifier.statements import (
    ACTIVE_CONFIDENCE,
    PROPOSED_CONFIDENCE,
    Finding,
    Turn,
    find_statements,
)

__all__ = [
    "ACTIVE_CONFIDENCE",
    "PROPOSED_CONFIDENCE",
    "WEIGHTS_DIRECTORY",
    "Finding",
    "Judgement",
    "LocalClassifier",
    "Turn",
    "load_classifier",
]

WEIGHTS_DIRECTORY = Path(__file__).parent / "weights"
_MAX_THREAD_COUNT = 8


@dataclass(frozen=True)
class Judgement:
    """The most probable relation of a later memory to an earlier one, and the probability of each relation."""

    label: Label
    probabilities: dict[str, float]


class LocalClassifier:
    """Each result is independent of the other items in the same call."""

    # Change it with the weights or with the logic that interprets them: stored results are then evaluated again.
    version = "local-4"

    def __init__(self, weights_directory: Path = WEIGHTS_DIRECTORY) -> None:
        self._weights_directory = weights_directory

    def read(self, turns: Sequence[Turn]) -> list[list[Finding]]:
        """Return the findings of each turn. Those below ACTIVE_CONFIDENCE, which include all agents', are proposals."""
        return self._map_in_parallel(find_statements, turns)

    def judge(self, pairs: Sequence[tuple[str, str]]) -> list[Judgement]:
        """Return a judgement for each (earlier, later) pair."""
        return self._map_in_parallel(_judge_pair, pairs)

    @cached_property
    def _network(self) -> Network:
        return Network(self._weights_directory)

    def _map_in_parallel[T, R](self, function: Callable[[Network, T], R], items: Sequence[T]) -> list[R]:
        if not items:
            return []
        with ThreadPoolExecutor(min(os.process_cpu_count() or 1, _MAX_THREAD_COUNT)) as pool:
            return list(pool.map(partial(function, self._network), items))


@cache
def load_classifier() -> LocalClassifier:
    """Return the shared classifier. It loads its weights on first use."""
    return LocalClassifier()


def _judge_pair(network: Network, pair: tuple[str, str]) -> Judgement:
    probabilities = softmax(network.predict_pair(*pair))
    return Judgement(PAIR_LABELS[probabilities.argmax()], dict(zip(PAIR_LABELS, probabilities.tolist(), strict=True)))
