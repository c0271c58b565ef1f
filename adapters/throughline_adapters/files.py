"""Finds and opens files, handling pipes, symlink loops and unreadable directories."""

import errno
import io
import os
import re
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Container, Iterator
from pathlib import Path
from typing import BinaryIO

from throughline_adapters.contract import Source, Unreadable
from throughline_adapters.problems import classify_error

_BUFFER_BYTES = 1 << 16
_MAX_UTF16_BYTES = 128 << 20


def find(root: Path, *suffixes: str, depth: int = 32, skip: Container[str] = ()) -> Iterator[Source | Unreadable]:
    """Yield the regular files under `root` whose names end with one of `suffixes`. A missing `root` has none."""
    visited: set[tuple[int, int]] = set()
    directories = [(str(root), 0)]
    while directories:
        directory, level = directories.pop()
        try:
            directory_stat = os.stat(directory)
            if (directory_stat.st_dev, directory_stat.st_ino) in visited:
                continue
            visited.add((directory_stat.st_dev, directory_stat.st_ino))
            entries = sorted(os.scandir(directory), key=lambda entry: entry.name)
        except FileNotFoundError, NotADirectoryError:
            continue
        except OSError as error:
            yield Unreadable(
                Path(directory), f"the directory cannot be listed: {error.strerror}", classify_error(error)
            )
            continue
        for entry in entries:
            if os.path.isdir(entry):
                if level < depth and entry.name not in skip:
                    directories.append((entry.path, level + 1))
            elif entry.name.endswith(suffixes):
                if os.path.isfile(entry):
                    yield Source(Path(entry.path))
                elif suffixes != ("",):
                    yield Unreadable(
                        Path(entry.path), "not a regular file: a pipe, a device or a broken link", "not_regular_file"
                    )


def open_utf8(path: Path) -> BinaryIO:
    """Open `path` as UTF-8 bytes, transcoding the UTF-16 that Windows PowerShell's redirection writes."""
    file = path.open("rb", buffering=_BUFFER_BYTES)
    prefix = file.read(2)
    file.seek(0)
    if prefix not in (BOM_UTF16_LE, BOM_UTF16_BE):
        return file
    with file:
        if os.fstat(file.fileno()).st_size > _MAX_UTF16_BYTES:
            raise OSError(errno.EFBIG, f"it is UTF-16 and over {_MAX_UTF16_BYTES >> 20} MB: save it as UTF-8")
        return io.BytesIO(file.read().decode("utf-16", "replace").encode())


def strip_credentials(remote: str | None) -> str | None:
    """Remove the user name, password and query from the git URL `remote`, so that a bookmark holds no credential."""
    return remote and re.sub(r"(?<=://)[^/]*@|[?#].*", "", remote)
