"""Runs the classifier's ONNX graphs."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnxruntime
from numpy.typing import NDArray
from tokenizers import Tokenizer

from throughline.inference.classifier.encoding import (
    MEMORABLE_COLUMN,
    Role,
    Window,
    encode_pair,
    encode_window,
)

type Logits = NDArray[np.float32]


class Network:
    """Inputs are not batched: int8 activation scales are computed per run, so a batch would change each result."""

    def __init__(self, weights_directory: Path) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        # Input lengths vary, so a cached memory pattern would rarely be reused.
        options.enable_mem_pattern = False
        self._embeddings, self._lower, self._upper = (
            onnxruntime.InferenceSession(weights_directory / f"{name}.onnx", options, ["CPUExecutionProvider"])
            for name in ("embeddings", "lower", "upper")
        )
        self._tokenizer = Tokenizer.from_file(str(weights_directory / "tokenizer.json")).compile()

    def estimate_sentence(self, role: Role, text: str) -> Logits:
        """Return the filter head's logits of `text`, for under 1% of the cost of `predict_sentence`."""
        logits: Logits = self._run_embeddings(encode_window(self._tokenizer, role, [text]).ids)[1][0]
        return logits

    def predict_sentence(self, role: Role, text: str, *, exit_below: float = 0) -> Logits:
        """Return the logits of `text` without context.

        If the lower layers, a third of the work, give it a probability under `exit_below` of being a memory, their
        logits are returned.
        """
        window = encode_window(self._tokenizer, role, [text])
        states, token_logits = self._run_lower(window.ids)
        early_logits: Logits = _pool_spans(token_logits, window)[0]
        if sigmoid(early_logits[MEMORABLE_COLUMN]) < exit_below:
            return early_logits
        logits: Logits = _pool_spans(self._upper.run(["sentence"], {"input": states})[0], window)[0]
        return logits

    def predict_window(self, role: Role, sentences: Sequence[str], previous: Sequence[str] = ()) -> Logits:
        """Return a row of logits for each of `previous`, then for each of `sentences`."""
        window = encode_window(self._tokenizer, role, sentences, previous)
        states, _ = self._run_lower(window.ids)
        return _pool_spans(self._upper.run(["sentence"], {"input": states})[0], window)

    def predict_pair(self, earlier: str, later: str) -> Logits:
        """Return a logit for each of PAIR_LABELS."""
        states, _ = self._run_lower(encode_pair(self._tokenizer, earlier, later))
        logits: Logits = self._upper.run(["pair"], {"input": states})[0][0]
        return logits

    def _run_embeddings(self, ids: list[int]) -> tuple[Logits, Logits]:
        states, filter_logits = self._embeddings.run(None, {"ids": np.array([ids], np.int64)})
        return states, filter_logits

    def _run_lower(self, ids: list[int]) -> tuple[Logits, Logits]:
        states, token_logits = self._lower.run(None, {"input": self._run_embeddings(ids)[0]})
        return states, token_logits


def _pool_spans(token_logits: Logits, window: Window) -> Logits:
    return np.stack([token_logits[0, start:end].mean(0) for start, end in window.spans])


def sigmoid(logit: float) -> float:
    return float(1 / (1 + np.exp(-logit)))


def softmax(logits: Logits) -> Logits:
    exponentials = np.exp(logits - logits.max())
    probabilities: Logits = exponentials / exponentials.sum()
    return probabilities
