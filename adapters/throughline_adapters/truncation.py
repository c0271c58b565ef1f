"""Truncates an oversized text to its head and tail, in bounded memory."""

import os
import re
from pathlib import Path

from throughline_adapters.contract import MESSAGE_LIMIT
from throughline_adapters.decoding import DocumentTooLargeError

TRUNCATION_REASON = f"a text is longer than {MESSAGE_LIMIT >> 20} MB: its head and tail are kept"
_OMISSION_MARKER = b" [... the middle is left out ...] "
_RETAINED_BLOCKS = 2
_RETAINED_BYTES = 2 << 20
# Fits one full message and the duplicate that agents store in the same record.
_MAX_LINE_BYTES = 2 * MESSAGE_LIMIT + (16 << 20)
# Matches an incomplete character, escape or escaped surrogate pair at the end of a block.
_INCOMPLETE_SUFFIX = re.compile(rb"(?:[\xc0-\xff][\x80-\xbf]*|(?:\\u[dD][89abAB]..)?(?:\\(?:u.{0,3})?)?)\Z", re.S)


def read_truncated_text(path: Path) -> tuple[str, bool]:
    """Return the text of the file at `path`, and whether its middle was omitted."""
    with path.open("rb") as file:
        if os.fstat(file.fileno()).st_size <= MESSAGE_LIMIT:
            return file.read().decode(errors="replace"), False
        head = file.read(_RETAINED_BYTES)
        file.seek(-_RETAINED_BYTES, os.SEEK_END)
        return (head + _OMISSION_MARKER + file.read(_RETAINED_BYTES)).decode(errors="replace"), True


class TruncatingLineBuffer:
    """Accumulates a JSON line from blocks of about 1 MB, truncating each oversized string."""

    def __init__(self) -> None:
        self.length = 0
        self.is_truncated = False
        self._buffer = bytearray()
        self._remainder = b""
        self._in_string = self._is_truncating = self._overflowed = False
        self._string_chunks: list[bytes] = []
        self._text_size = self._string_size = 0

    def feed(self, block: bytes) -> None:
        """Append `block` to the line."""
        self.length += len(block)
        if self._overflowed:
            return
        block = self._remainder + block
        # With escaped backslashes and quotes blanked, every quote that is left opens or closes a string.
        masked = block.replace(b"\\\\", b"__").replace(b'\\"', b"__")
        incomplete = _INCOMPLETE_SUFFIX.search(masked, max(0, len(masked) - 12))
        end = incomplete.start() if incomplete else len(block)
        block, self._remainder = block[:end], block[end:]
        quote_count = masked.count(b'"', 0, end)
        if self._in_string and not quote_count:
            self._extend_string(block)
            return
        first = masked.find(b'"') if self._in_string else 0
        self._extend_string(block[:first])
        self._close_string()
        self._in_string ^= quote_count % 2 == 1
        last = masked.rfind(b'"', 0, end) + 1 if self._in_string else end
        self._buffer += block[first:last]
        self._extend_string(block[last:])
        self._overflowed = len(self._buffer) > _MAX_LINE_BYTES + 4 * _RETAINED_BYTES

    def finish(self) -> bytearray:
        """Return the accumulated line, or an empty one if it is blank. Raises `InvalidJSONError` on overflow."""
        self._close_string()
        line, self._buffer = self._buffer, bytearray()
        if self._overflowed:
            raise DocumentTooLargeError(
                f"the record is larger than {_MAX_LINE_BYTES >> 20} MB even without its long texts"
            )
        line += self._remainder
        return bytearray() if line.isspace() else line

    def _extend_string(self, chunk: bytes) -> None:
        self._string_chunks.append(chunk)
        self._string_size += len(chunk)
        self._text_size += len(chunk) - chunk.count(b"\\") - 3 * chunk.count(b"\\u")
        is_too_long = self._text_size > MESSAGE_LIMIT or len(self._buffer) + self._string_size > _MAX_LINE_BYTES
        if is_too_long and len(self._string_chunks) > 2 * _RETAINED_BLOCKS:
            del self._string_chunks[_RETAINED_BLOCKS:-_RETAINED_BLOCKS]
            self.is_truncated = self._is_truncating = True

    def _close_string(self) -> None:
        if self._is_truncating:
            self._string_chunks.insert(_RETAINED_BLOCKS, _OMISSION_MARKER)
        self._string_chunks.reverse()
        while self._string_chunks:
            self._buffer += self._string_chunks.pop()
        self._is_truncating, self._text_size, self._string_size = False, 0, 0
