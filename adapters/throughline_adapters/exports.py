"""Shared reader for chat service exports: a zip archive or its JSON array of conversations."""

import re
import zipfile
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path

from msgspec.json import Decoder

from throughline_adapters.contract import Bookmark, Machine, Record, Source, Unreadable
from throughline_adapters.decoding import InvalidJSONError
from throughline_adapters.documents import (
    HEADER_BYTES,
    decode_records,
    has_keys,
    iterate_array_elements,
    open_archive_members,
    starts_with_array,
)
from throughline_adapters.problems import classify_error

_CONVERSATIONS_FILENAME = re.compile(r"conversations(?:-\d+)?\.json")
# `zipfile` raises RuntimeError for an encrypted archive or an unsupported compression method.
_ARCHIVE_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError)


class ExportAdapter[T](ABC):
    """Base adapter for a `conversations.json` export. Exports are not discovered: the user passes a path."""

    decoder: Decoder[T]
    signature_keys: tuple[str, ...]

    @abstractmethod
    def convert_conversation(self, conversation: T, path: Path) -> Iterator[Record]:
        """Convert one decoded conversation to records."""

    def roots(self, machine: Machine) -> list[Path]:
        return []

    def discover(self, machine: Machine) -> Iterator[Source | Unreadable]:
        return iter(())

    def recognise(self, path: Path) -> Source | None:
        try:
            for file in open_archive_members(path, _CONVERSATIONS_FILENAME) if path.is_file() else ():
                if starts_with_array(header := file.read(HEADER_BYTES)) and has_keys(header, *self.signature_keys):
                    return Source(path)
        except (OSError, ValueError, *_ARCHIVE_ERRORS):
            pass
        return None

    def read(self, source: Source, after: Bookmark | None) -> Iterator[Record]:
        try:
            for file in open_archive_members(source.path, _CONVERSATIONS_FILENAME):
                for conversation in decode_records(iterate_array_elements(file), self.decoder, source.path):
                    if isinstance(conversation, Unreadable):
                        yield conversation
                    else:
                        yield from self.convert_conversation(conversation, source.path)
        except (InvalidJSONError, *_ARCHIVE_ERRORS) as error:
            yield Unreadable(source.path, f"the export is damaged ({error}): download it again", classify_error(error))
        yield Bookmark()


def list_ancestors(leaf: str | None, parents: dict[str, str | None]) -> list[str]:
    """Return the node ids from the root to `leaf`, excluding branches abandoned by edits and retries."""
    branch: dict[str, None] = {}
    while leaf in parents and leaf not in branch:
        branch[leaf] = None
        leaf = parents[leaf]
    return list(reversed(branch))


def find_newest_leaf(parents: dict[str, str | None], timestamps: dict[str, float | None]) -> str | None:
    """Return the childless node with the latest timestamp, or None if there is none."""
    parent_ids = set(parents.values())
    leaves = [node for node in reversed(parents) if node not in parent_ids]
    return max(leaves, key=lambda node: timestamps.get(node) or 0, default=None)
