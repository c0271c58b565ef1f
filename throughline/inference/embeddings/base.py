"""The embedder protocol."""

from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Protocol

from throughline.errors import UnavailableError
from throughline.privacy.sanitize import sanitize_text

# A hook without the service embeds nothing, so it need not import NumPy.
if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

type Vectors = NDArray[np.float32]
# Starts the name of each model that runs in this process.
LOCAL_MODEL_PREFIX = "local:"
# Redaction reads this far past the truncation point, to see a secret that spans it.
_MAX_SECRET_LENGTH = 20_000


class Embedder(Hashable, Protocol):
    """Converts texts to vectors."""

    # Identifies the vector space. Vectors of different models are never compared.
    model: str

    def embed(self, texts: Sequence[str]) -> Vectors:
        """Return one unit vector per text, independent of the other texts. Raises UnavailableError on failure."""


class NullEmbedder:
    """The embedder for provider = "none"."""

    model = "none"

    def embed(self, texts: Sequence[str]) -> Vectors:
        """Always raise UnavailableError."""
        raise UnavailableError(
            'Embedding is off. Remove provider = "none" from [embedding] in config.toml to turn it on.'
        )


def redact_input(text: str, max_length: int) -> str:
    """Return the start of `text` with its secrets masked. Queries and prompts reach an embedder unredacted."""
    return sanitize_text(text[: max_length + _MAX_SECRET_LENGTH])[:max_length]


def normalize_rows(vectors: Vectors) -> Vectors:
    """Scale each row to unit length."""
    scaled: Vectors = vectors / ((vectors * vectors).sum(axis=1, keepdims=True) ** 0.5).clip(1e-12)
    return scaled
