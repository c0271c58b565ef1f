"""HTTP embedders for Ollama and OpenAI-compatible servers."""

from collections.abc import Sequence
from urllib.parse import urlsplit

import httpx
import msgspec
import numpy as np

from throughline.config import Embedding
from throughline.errors import UnavailableError
from throughline.inference.embeddings.base import Vectors, normalize_rows, redact_input

_DEFAULT_URLS = {"ollama": "http://127.0.0.1:11434", "openai": "https://api.openai.com/v1"}
_PATHS = {"ollama": "/api/embed", "openai": "/embeddings"}
_BATCH_SIZE = 64
_MAX_TEXT_LENGTH = 4000
_CONNECT_TIMEOUT_SECONDS = 2
_BACKGROUND_TIMEOUT_SECONDS, _INTERACTIVE_TIMEOUT_SECONDS = 120, 3


class _EmbeddingItem(msgspec.Struct):
    index: int
    embedding: list[float]


class _EmbeddingResponse(msgspec.Struct):
    embeddings: list[list[float]] = []  # Ollama's
    data: list[_EmbeddingItem] = []  # OpenAI's


class RemoteEmbedder:
    """Embeds through the server in `config`. `is_background` selects the longer timeout."""

    def __init__(self, config: Embedding, is_background: bool) -> None:
        self._name = config.model
        self._url = (config.url or _DEFAULT_URLS[config.provider]).rstrip("/") + _PATHS[config.provider]
        self._host = urlsplit(self._url).netloc.rpartition("@")[2]
        self._client = httpx.Client(
            headers={b"Authorization": f"Bearer {config.api_key}".encode()} if config.api_key else {},
            timeout=httpx.Timeout(
                _BACKGROUND_TIMEOUT_SECONDS if is_background else _INTERACTIVE_TIMEOUT_SECONDS,
                connect=_CONNECT_TIMEOUT_SECONDS,
            ),
            # A proxy could read whatever is sent without TLS.
            trust_env=self._url.startswith("https:"),
        )
        self.model = f"{config.provider}:{config.model}"

    def embed(self, texts: Sequence[str]) -> Vectors:
        """Return one unit vector per text. Raises UnavailableError if a request fails or a response is invalid."""
        rows = [
            row
            for start in range(0, len(texts), _BATCH_SIZE)
            for row in self._request_embeddings(texts[start : start + _BATCH_SIZE])
        ]
        if not texts:
            return np.zeros((0, 0), np.float32)
        if len(rows) != len(texts) or len(set(map(len, rows))) != 1 or not rows[0]:
            raise self._build_error("did not send one vector for each text")
        return normalize_rows(np.array(rows, np.float32))

    def _request_embeddings(self, texts: Sequence[str]) -> list[list[float]]:
        # OpenAI rejects empty input.
        body = {"model": self._name, "input": [redact_input(text, _MAX_TEXT_LENGTH) or " " for text in texts]}
        try:
            response = self._client.post(self._url, json=body)
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise self._build_error(f"cannot be reached ({type(error).__name__})") from None
        # Omit the error body, since some servers echo the API key in it.
        if not response.is_success:
            raise self._build_error(f"answered {response.status_code} for the model {self._name}")
        try:
            payload = msgspec.json.decode(response.content, type=_EmbeddingResponse)
        except msgspec.DecodeError:
            raise self._build_error("did not answer with vectors") from None
        return payload.embeddings or [item.embedding for item in sorted(payload.data, key=lambda item: item.index)]

    def _build_error(self, problem: str) -> UnavailableError:
        return UnavailableError(f"The embedder at {self._host} {problem}. Check it, and [embedding] in config.toml.")
