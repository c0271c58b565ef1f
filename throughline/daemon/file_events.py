"""Receives file system events for the tools' transcript directories."""

import os
import stat
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

import watchfiles

from throughline.privacy.logs import describe_error

_DEBOUNCE_MILLISECONDS, _MAX_DEBOUNCE_MILLISECONDS = 100, 400
_ROOT_CHECK_SECONDS = 0.5
_RETRY_SECONDS = 300


class FileEventListener:
    """Reports changed paths to `on_change`."""

    def __init__(
        self,
        get_roots: Callable[[], Iterable[Path]],
        on_change: Callable[[Iterable[str]], None],
        on_missed_events: Callable[[], None],
    ) -> None:
        """`on_missed_events` is called whenever events may have been lost, including when watching starts."""
        self._get_roots, self._on_change, self._on_missed_events = get_roots, on_change, on_missed_events
        # Why the operating system rejected the watch, such as the inotify watch limit.
        self.watch_error: str | None = None

    def run(self, stop_event: threading.Event) -> None:
        """Watch the existing roots until `stop_event` is set."""
        while not stop_event.is_set():
            root_inodes = self._get_root_inodes()
            if not root_inodes:
                stop_event.wait(_ROOT_CHECK_SECONDS)
                continue
            try:
                self._watch_roots(root_inodes, stop_event)
            except (OSError, RuntimeError) as error:
                if self._get_root_inodes() == root_inodes:
                    self.watch_error = describe_error(error)
                    self._on_missed_events()
                    stop_event.wait(_RETRY_SECONDS)

    def _watch_roots(self, root_inodes: dict[Path, int], stop_event: threading.Event) -> None:
        """Report events until a root is created, deleted or replaced."""
        # Some systems report real paths, whichever path was watched.
        root_by_real_path = {os.path.realpath(root) + os.sep: str(root) + os.sep for root in root_inodes}
        batches = watchfiles.watch(
            *map(os.path.dirname, root_by_real_path),
            # Reading a SQLite database touches its -shm file.
            watch_filter=lambda _, path: not path.endswith("-shm"),
            step=_DEBOUNCE_MILLISECONDS,
            debounce=_MAX_DEBOUNCE_MILLISECONDS,
            rust_timeout=int(_ROOT_CHECK_SECONDS * 1000),
            yield_on_timeout=True,
            stop_event=stop_event,
            ignore_permission_denied=True,
        )
        for index, batch in enumerate(batches):
            if index == 0:
                self.watch_error = None
                self._on_missed_events()
            if batch:
                self._on_change(
                    root + path.removeprefix(real_path)
                    for _, path in batch
                    for real_path, root in root_by_real_path.items()
                    if path.startswith(real_path)
                )
            if self._get_root_inodes() != root_inodes:
                return

    def _get_root_inodes(self) -> dict[Path, int]:
        root_inodes = {}
        for root in self._get_roots():
            with suppress(OSError):
                if stat.S_ISDIR((status := os.stat(root)).st_mode):
                    root_inodes[root] = status.st_ino
        return root_inodes
