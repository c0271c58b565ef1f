"""Logging that never includes stored text or secrets."""

import logging
import traceback
from pathlib import Path

from throughline.errors import ThroughlineError
from throughline.privacy.sanitize import sanitize_text

_MAX_MESSAGE_LENGTH = 300


class _DuplicateFilter(logging.Filter):
    """Logs each distinct message once, so that a persistent error does not grow the log."""

    def __init__(self) -> None:
        self._seen: set[str] = set()

    def filter(self, record: logging.LogRecord) -> bool:
        if record.exc_info and (error := record.exc_info[1]):
            record.msg, record.args, record.exc_info = (
                f"{record.getMessage().strip()}: {describe_error(error)}",
                (),
                None,
            )
        is_new = record.getMessage() not in self._seen
        self._seen.add(record.getMessage())
        return is_new


def configure_logging() -> None:
    """Log to stderr with timestamps, dropping duplicate messages."""
    handler = logging.StreamHandler()
    handler.addFilter(_DuplicateFilter())
    logging.basicConfig(handlers=[handler], format="%(asctime)s %(message)s", datefmt="%Y-%m-%d %H:%M:%S")


def describe_error(error: BaseException) -> str:
    """Return a log-safe summary of `error`. An unexpected error may quote a transcript, so its message is omitted."""
    if isinstance(error, ThroughlineError | OSError):
        return sanitize_text(str(error)).partition("\n")[0][:_MAX_MESSAGE_LENGTH]
    frames = traceback.extract_tb(error.__traceback__)
    package_frames = [frame for frame in frames if Path(__file__).parents[1] in Path(frame.filename).parents] or frames
    return (
        f"{type(error).__name__} at {Path(package_frames[-1].filename).name}:{package_frames[-1].lineno}"
        if package_frames
        else type(error).__name__
    )
