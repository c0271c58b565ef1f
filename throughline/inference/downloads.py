"""Fetches a model's files from Hugging Face, at a pinned revision."""

import sys
from dataclasses import dataclass
from pathlib import Path

from throughline.errors import UnavailableError
from throughline.paths import create_private_directory

_CONNECT_TIMEOUT_SECONDS = 5


@dataclass(frozen=True)
class ModelDownload:
    """A set of model files at a pinned Hugging Face revision."""

    repository: str
    revision: str
    files: tuple[str, ...]
    megabytes: int
    # The [embedding] key in config.toml that points to a local copy.
    setting: str

    def get_directory(self, cache: str | Path) -> Path:
        """Return the directory under `cache` for this revision's files."""
        return Path(cache, "models", self.repository, self.revision[:12])

    def fetch(self, directory: Path) -> None:
        """Download the files into `directory`. Raises UnavailableError on failure."""
        from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url
        from huggingface_hub.utils import disable_progress_bars  # type: ignore[attr-defined]

        try:
            # A download retries for 30 seconds, so first check that the hub is reachable.
            url = hf_hub_url(self.repository, self.files[0], revision=self.revision)
            get_hf_file_metadata(url, token=False, timeout=_CONNECT_TIMEOUT_SECONDS)
            print(f"Fetching the model {self.repository} ({self.megabytes} MB, once)…", file=sys.stderr)
            with disable_progress_bars():
                for name in self.files:
                    local_directory = create_private_directory(directory)
                    hf_hub_download(
                        self.repository, name, revision=self.revision, local_dir=local_directory, token=False
                    )
        except Exception:  # the hub's client raises errors of several libraries
            raise self.build_error() from None

    def build_error(self) -> UnavailableError:
        """Build the error for a failed download."""
        return UnavailableError(
            f"The model {self.repository} could not be downloaded from Hugging Face. Check the network, "
            f"or name a copy of it as `{self.setting}` under [embedding] in config.toml."
        )
