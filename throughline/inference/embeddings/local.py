"""The default embedder: a sentence-transformers model in ONNX form, run in this process."""

import os
import threading
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, lru_cache
from pathlib import Path

import numpy as np
import xxhash

from throughline.errors import UnavailableError
from throughline.inference.downloads import ModelDownload
from throughline.inference.embeddings.base import LOCAL_MODEL_PREFIX, Vectors, normalize_rows, redact_input

_TOKENIZER_FILE = "tokenizer.json"
_ONNX_FILES = ("onnx/model_quantized.onnx", "model_quantized.onnx", "onnx/model.onnx", "model.onnx")
DEFAULT_MODEL_DOWNLOAD = ModelDownload(
    "Xenova/all-MiniLM-L6-v2",
    "751bff37182d3f1213fa05d7196b954e230abad9",
    (_TOKENIZER_FILE, _ONNX_FILES[0]),
    23,
    "folder",
)
_MAX_TOKEN_COUNT = 384
# Far longer than `_MAX_TOKEN_COUNT` tokens can span; avoids tokenizing all of a huge text.
_MAX_TEXT_LENGTH = 8000
_MAX_THREAD_COUNT = 4
_DOWNLOAD_RETRY_SECONDS = 60
_load_lock = threading.Lock()


class LocalEmbedder:
    """Embeds with the ONNX model in `directory`, or with the default model, downloaded on first use."""

    def __init__(self, directory: str | None, cache_directory: str, *, may_download: bool) -> None:
        self._is_default = directory is None
        self._may_download = may_download
        self._directory = (
            Path(directory).expanduser() if directory else DEFAULT_MODEL_DOWNLOAD.get_directory(cache_directory)
        )
        self._failed_at: float | None = None
        self.model = LOCAL_MODEL_PREFIX + (
            f"{self._directory.name}:{_hash_model(self._directory)}" if directory else DEFAULT_MODEL_DOWNLOAD.repository
        )

    def embed(self, texts: Sequence[str]) -> Vectors:
        """Return one unit vector per text. Raises UnavailableError if the model cannot be loaded."""
        if not texts:
            return np.zeros((0, 0), np.float32)
        if not _has_model_files(self._directory):
            self._download_model()
        with _load_lock:
            onnx_model = _load_model(self._directory, self.model)
        if len(texts) == 1:
            return normalize_rows(_embed_single_text(onnx_model, texts[0])[None])
        with ThreadPoolExecutor(min(os.cpu_count() or 1, _MAX_THREAD_COUNT)) as pool:
            return normalize_rows(np.stack(list(pool.map(onnx_model.embed_text, texts))))

    def _download_model(self) -> None:
        if not self._is_default:
            raise UnavailableError(
                f"{self._directory} needs {_TOKENIZER_FILE} and one of {', '.join(_ONNX_FILES)}. "
                "Correct `folder` under [embedding] in config.toml."
            )
        if not self._may_download:
            raise UnavailableError("The embedding model is not downloaded yet. `throughline process` fetches it.")
        if self._failed_at is not None and time.monotonic() - self._failed_at < _DOWNLOAD_RETRY_SECONDS:
            raise DEFAULT_MODEL_DOWNLOAD.build_error()
        try:
            DEFAULT_MODEL_DOWNLOAD.fetch(self._directory)
        except UnavailableError:
            self._failed_at = time.monotonic()
            raise


class _OnnxModel:
    """An ONNX session and tokenizer. Texts are not batched: int8 scales are per run, so batching changes results."""

    def __init__(self, directory: Path) -> None:
        import onnxruntime
        from tokenizers import Tokenizer, Truncation

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.enable_mem_pattern = False
        self._session = onnxruntime.InferenceSession(_find_onnx_file(directory), options, ["CPUExecutionProvider"])
        self._input_names = [model_input.name for model_input in self._session.get_inputs()]
        tokenizer = Tokenizer.from_file(str(directory / _TOKENIZER_FILE))
        tokenizer.padding = None
        tokenizer.truncation = Truncation(max_length=_MAX_TOKEN_COUNT)
        self._tokenizer = tokenizer.compile()

    def embed_text(self, text: str) -> Vectors:
        ids = np.array([self._tokenizer.encode(redact_input(text, _MAX_TEXT_LENGTH)).ids], np.int64)
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        state: Vectors = self._session.run(None, {name: inputs[name] for name in self._input_names})[0][0].mean(0)
        return state


# `recall` embeds its question for conversations and again for memories, and search embeds ahead of its queries.
_embed_single_text = lru_cache(maxsize=8)(_OnnxModel.embed_text)


@cache
def _load_model(directory: Path, model: str) -> _OnnxModel:
    try:
        return _OnnxModel(directory)
    except Exception as error:  # onnxruntime and tokenizers errors have no common base class
        raise UnavailableError(
            f"The embedding model {model} could not be loaded: {error}. Replace or remove {directory}, and try again."
        ) from None


def _find_onnx_file(directory: Path) -> Path | None:
    return next((directory / name for name in _ONNX_FILES if (directory / name).is_file()), None)


def _has_model_files(directory: Path) -> bool:
    return _find_onnx_file(directory) is not None and (directory / _TOKENIZER_FILE).is_file()


def _hash_model(directory: Path) -> str:
    """Hash the ONNX file, since directories with the same name may contain different models."""
    file = _find_onnx_file(directory)
    return xxhash.xxh3_64_hexdigest(file.read_bytes()) if file else "missing"
