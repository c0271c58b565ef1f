"""Reads a JSON Lines file from its bookmark, in bounded memory."""

import io
from collections.abc import Buffer, Iterator
from compression import zstd
from contextlib import suppress
from copy import deepcopy
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

import msgspec
import xxhash

from throughline_adapters.contract import Bookmark, ProblemCode, Unreadable
from throughline_adapters.decoding import InvalidJSONError, SchemaMismatchError, decode_json
from throughline_adapters.files import open_utf8
from throughline_adapters.problems import classify_error
from throughline_adapters.truncation import TRUNCATION_REASON, TruncatingLineBuffer

_BLOCK_BYTES = 1 << 20
_BUFFER_BYTES = 1 << 16
_NEWLINE = ord("\n")
_MIN_RECORD_BYTES = 8  # a shorter prefix can only be blank lines
_HEADER_LINES = 40
_HEADER_BYTES = 8 << 20


class Lines[T]:
    """Iterates over a file's records: from the bookmark if the preceding bytes are unchanged, else from the start.

    Use it as a context manager. `resumed` is true if the bookmark was valid, `state` is the adapter's part of the
    bookmark, and `number` is the number of the last line read.
    """

    def __init__(self, path: Path, decoder: msgspec.json.Decoder[T], after: Bookmark | None = None) -> None:
        self.path = path
        self.resumed = False
        self.state: dict[str, Any] = {}
        self.number = self._newline_count = self._offset = 0
        self._digest_before_partial_line = ""
        self._decoder = decoder
        self._digest = xxhash.xxh3_64()
        self._file = _open_binary(path)
        if after and after.offset:
            self._resume(after)

    def __enter__(self) -> Lines[T]:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def __iter__(self) -> Iterator[T | Unreadable]:
        readline, decode_line, update_digest = self._file.readline, self._decoder.decode, self._digest.update
        while line := readline(_BLOCK_BYTES):
            self.number = self._newline_count + 1
            if line[-1] == _NEWLINE:
                try:
                    record = decode_line(line)
                except ValueError, msgspec.DecodeError, RecursionError:
                    pass
                else:
                    self._offset += len(line)
                    self._newline_count += 1
                    update_digest(line)
                    yield record
                    continue
            yield from self._read_line_leniently(line)
            if self._digest_before_partial_line:
                return

    def bookmark(self, *, blank: bool = False) -> Bookmark:
        """Return a bookmark for the current position and `state`."""
        digest = self._digest_before_partial_line or self._digest.hexdigest()
        return Bookmark(offset=self._offset, line=self._newline_count, digest=digest, state=self.state, blank=blank)

    def build_problem(self, reason: str, code: ProblemCode = "damaged_line") -> Unreadable:
        """Return an `Unreadable` record with `reason` and the current line number."""
        return Unreadable(self.path, f"line {self.number}: {reason}", code)

    def _read_line_leniently(self, first_block: bytes) -> Iterator[T | Unreadable]:
        """Read a line that is long, blank, invalid or unterminated."""
        previous_digest = self._digest.hexdigest()
        line = TruncatingLineBuffer()
        for block in chain((first_block,), iter(partial(self._file.readline, _BLOCK_BYTES), b"")):
            self._digest.update(block)
            line.feed(block)
            if has_newline := block[-1] == _NEWLINE:
                break
        try:
            records: list[T | Unreadable] = [decode_json(raw, self._decoder)] if (raw := line.finish()) else []
        except InvalidJSONError as error:
            records = [self.build_problem(str(error), classify_error(error, "damaged_line"))]
            if not has_newline and not isinstance(error, SchemaMismatchError):
                # It may still be being written, so the next read starts at this line.
                self._digest_before_partial_line = previous_digest
                if self._offset < _MIN_RECORD_BYTES:
                    yield from records
                return
        raw = bytearray()
        self._offset += line.length
        self._newline_count += has_newline
        if line.is_truncated:
            yield self.build_problem(TRUNCATION_REASON, "truncated")
        yield from records

    def _resume(self, after: Bookmark) -> None:
        remaining_bytes = after.offset
        while remaining_bytes and (block := self._file.read(min(remaining_bytes, _BLOCK_BYTES))):
            self._digest.update(block)
            remaining_bytes -= len(block)
        if not remaining_bytes and self._digest.hexdigest() == after.digest:
            self.resumed, self.state = True, deepcopy(after.state)
            self._newline_count, self._offset = after.line, after.offset
        else:
            self._file.close()
            self._file = _open_binary(self.path)
            self._digest.reset()


def opening_records[T](path: Path, decoder: msgspec.json.Decoder[T], lines: int = _HEADER_LINES) -> Iterator[T]:
    """Yield the decodable records among the first `lines` lines, for `recognise`. It never raises."""
    with suppress(OSError, zstd.ZstdError), _open_binary(path) as file:
        remaining_bytes = _HEADER_BYTES
        for _ in range(lines):
            line = file.readline(remaining_bytes)
            remaining_bytes -= len(line)
            if not line or not remaining_bytes:
                return
            with suppress(InvalidJSONError):
                yield decode_json(line, decoder)


class _PartialZstdFile(zstd.ZstdFile):
    """Reads an incomplete last frame as the end of the file, so that the lines before it are kept."""

    def readinto(self, buffer: Buffer) -> int:
        try:
            return self.readinto1(buffer)
        except EOFError:
            return 0


def _open_binary(path: Path) -> BinaryIO:
    if path.suffix == ".zst":
        return io.BufferedReader(_PartialZstdFile(path), _BUFFER_BYTES)
    return open_utf8(path)
