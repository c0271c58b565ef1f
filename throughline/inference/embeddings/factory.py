"""Creates the embedder that the settings name."""

import threading
from contextlib import suppress
from functools import cache
from importlib import import_module
from pathlib import Path

from throughline.config import Embedding, Settings, load_settings
from throughline.errors import InvalidInputError, UnavailableError
from throughline.inference.embeddings.base import Embedder, NullEmbedder
from throughline.paths import get_cache_directory


def load_embedder(settings: Settings, *, is_background: bool = True) -> Embedder:
    """Return the configured embedder, which is lazily initialized and thread-safe.

    Interactive callers pass `is_background=False`, which disables downloads and shortens the HTTP timeout.
    """
    return _create_embedder(settings.embedding, str(get_cache_directory()), is_background)


def preload_embedder(home: Path) -> None:
    """Load the local model of the workspace `home`, if it is downloaded. Its first use reports any error."""
    with suppress(UnavailableError, InvalidInputError, OSError):
        if (settings := load_settings(home)).embedding.provider == "local":
            load_embedder(settings, is_background=False).embed([""])


def start_preloading(home: Path) -> None:
    """Run `preload_embedder` in a thread, for a process that still has its other modules to import."""
    # The thread would share the GIL with those imports, and so reach the loading, which needs none, much later.
    for module in ("throughline.inference.embeddings.local", "onnxruntime", "tokenizers", "platformdirs"):
        import_module(module)
    threading.Thread(target=preload_embedder, args=[home], daemon=True).start()


@cache
def _create_embedder(config: Embedding, cache_directory: str, is_background: bool) -> Embedder:
    if config.provider == "none":
        return NullEmbedder()
    if config.provider == "local":
        from throughline.inference.embeddings.local import LocalEmbedder

        return LocalEmbedder(config.folder, cache_directory, may_download=is_background)
    from throughline.inference.embeddings.remote import RemoteEmbedder

    return RemoteEmbedder(config, is_background)
