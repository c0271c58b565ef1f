"""The second stage of `search --deep`: a cross-encoder that scores a question and a passage together.

ONNX Runtime runs `reranker.onnx`, a graph without weights (see evals/export_reranker.py), with the published weights.
"""

import threading
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np

from throughline.config import Settings
from throughline.errors import UnavailableError
from throughline.inference.downloads import ModelDownload
from throughline.paths import get_cache_directory

_TOKENIZER_FILE, _WEIGHTS_FILE = "tokenizer.json", "model.safetensors"
DOWNLOAD = ModelDownload(
    "cross-encoder/ms-marco-MiniLM-L6-v2",
    "233902d25c440f23af6f7d6e94d2946bac0bee0a",
    (_TOKENIZER_FILE, _WEIGHTS_FILE),
    92,
    "reranker_folder",
)
_GRAPH_PATH = Path(__file__).with_suffix(".onnx")
_MAX_TOKEN_COUNT = 192
# Far longer than `_MAX_TOKEN_COUNT` tokens can span; avoids tokenizing all of a huge question.
_MAX_QUESTION_LENGTH = 4000
_load_lock = threading.Lock()


def load_reranker(settings: Settings, *, may_download: bool) -> Reranker:
    """Return the configured reranker. Raises UnavailableError if its files are missing or invalid."""
    configured_path = settings.embedding.reranker_folder
    directory = Path(configured_path).expanduser() if configured_path else DOWNLOAD.get_directory(get_cache_directory())
    if not all((directory / name).is_file() for name in DOWNLOAD.files):
        if configured_path:
            raise UnavailableError(
                f"{directory} needs {_TOKENIZER_FILE} and {_WEIGHTS_FILE} of {DOWNLOAD.repository}. "
                "Correct `reranker_folder` under [embedding] in config.toml."
            )
        if not may_download:
            raise UnavailableError(
                "The model for deep search is not downloaded yet. `throughline search --deep` fetches it."
            )
        DOWNLOAD.fetch(directory)
    with _load_lock:
        return _create_reranker(directory)


class Reranker:
    """A cross-encoder with the tokenizer and weights in `directory`."""

    def __init__(self, directory: Path) -> None:
        import onnxruntime
        from safetensors.numpy import load_file
        from tokenizers import Tokenizer, Truncation

        weights = {
            name: array for name, array in load_file(directory / _WEIGHTS_FILE).items() if array.dtype.kind == "f"
        }
        options = onnxruntime.SessionOptions()
        # Spinning threads would starve the database on a machine with few cores.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        values = [onnxruntime.OrtValue.ortvalue_from_numpy(array) for array in weights.values()]
        options.add_external_initializers(list(weights), values)
        self._session = onnxruntime.InferenceSession(_GRAPH_PATH, options, ["CPUExecutionProvider"])
        # The session may refer to this memory.
        self._weights = weights, values
        tokenizer = Tokenizer.from_file(str(directory / _TOKENIZER_FILE))
        tokenizer.padding = None
        tokenizer.truncation = Truncation(max_length=_MAX_TOKEN_COUNT)
        self._tokenizer = tokenizer.compile()

    def score_texts(self, question: str, texts: Sequence[str]) -> list[float]:
        """Return the log odds, from about -11 to 11, that each text answers `question`."""
        return [self._compute_logit(question[:_MAX_QUESTION_LENGTH], text) for text in texts]

    def _compute_logit(self, question: str, text: str) -> float:
        encoding = self._tokenizer.encode((question, text))
        ids, type_ids = np.array([[encoding.ids], [encoding.type_ids]], np.int64)
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": type_ids}
        return float(self._session.run(None, inputs)[0][0, 0])


@cache
def _create_reranker(directory: Path) -> Reranker:
    try:
        return Reranker(directory)
    except Exception as error:  # the libraries' errors have no common base class
        raise UnavailableError(
            f"The model for deep search could not be loaded: {error}. Replace or remove {directory}, and try again."
        ) from None
