"""Locates the project directory of an editor that starts its MCP servers elsewhere."""

import os
import time
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote, urlparse

from throughline_adapters import registry
from throughline_adapters.contract import Adapter, Conversation, Machine, Source

WORKSPACE_VARIABLE = "THROUGHLINE_CLIENT_DIRECTORY"
_ACTIVE_TRANSCRIPT_SECONDS = 30


def parse_root(root: str) -> str | None:
    """Return the absolute path in `root`, or None. Cursor sends a bare path, and VS Code may send a remote URI."""
    path = unquote(urlparse(root).path) if "://" in root else os.path.expanduser(root)
    return path if os.path.isabs(path) else None


def find_active_directory(tool: str, machine: Machine) -> str | None:
    """Return the working directory of the transcripts that `tool` has just written, or None if it is ambiguous.

    Cline saves its task before each tool call, so the caller's transcript is always among them.
    """
    adapter = registry.adapter(tool)
    cutoff = time.time() - _ACTIVE_TRANSCRIPT_SECONDS
    directories = {
        _read_directory(adapter, source)
        for source in adapter.discover(machine)
        if isinstance(source, Source)
        and any(_is_modified_after(path, cutoff) for path in (source.path, *source.companions))
    }
    return directories.pop() if len(directories) == 1 else None


def _read_directory(adapter: Adapter, source: Source) -> str | None:
    # A transcript can be incomplete while its tool rewrites it.
    with suppress(OSError, ValueError):
        return next((record.cwd for record in adapter.read(source, None) if isinstance(record, Conversation)), None)
    return None


def _is_modified_after(path: Path, cutoff: float) -> bool:
    with suppress(OSError):
        return path.stat().st_mtime > cutoff
    return False
