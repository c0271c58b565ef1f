"""Reads sources that are single JSON documents: session files that a tool rewrites, and data exports."""

import io
import json
import re
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any

import xxhash
from msgspec import Raw
from msgspec.json import Decoder

from throughline_adapters.contract import Unreadable
from throughline_adapters.decoding import DocumentTooLargeError, InvalidJSONError, decode_json
from throughline_adapters.files import open_utf8

# A document is held in memory while it is read.
MAX_DOCUMENT_BYTES = 128 << 20
_TOO_LARGE = f"larger than the limit of {MAX_DOCUMENT_BYTES >> 20} MB for one JSON document"
_BLOCK_SIZE = 4 << 20
HEADER_BYTES = 64 << 10
_ARRAY_START = re.compile(r'\s*(?:\{\s*"\w+"\s*:\s*)?\[')
_ELEMENT_SEPARATOR = re.compile(r"[\s,]*")


class ContentKeys:
    """Derives keys from the content of records that have no id.

    Indexes are unsuitable: after a rewind or a compaction, new turns would overwrite the stored ones.
    """

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()

    def __call__(self, *parts: str) -> str:
        digest = xxhash.xxh3_64_hexdigest("\0".join(parts).encode(errors="replace"))
        self._counts[digest] += 1
        return f"{digest}-{self._counts[digest]}"


def load_document[T](path: Path, decoder: Decoder[T]) -> T:
    """Decode the file at `path`. Raises `InvalidJSONError` if it is corrupt, incomplete or too large."""
    if not path.is_file():
        raise FileNotFoundError(f"{path} is missing, or is not a regular file")
    if path.stat().st_size > MAX_DOCUMENT_BYTES:
        raise DocumentTooLargeError(_TOO_LARGE)
    with open_utf8(path) as file:
        return decode_json(file.read(), decoder)


def load_optional_document[T](path: Path, decoder: Decoder[T]) -> T | None:
    """Decode an optional file, or return None if it is missing or invalid."""
    try:
        return load_document(path, decoder)
    except OSError, InvalidJSONError:
        return None


def get_file_stamp(path: Path) -> tuple[int, int]:
    """Return the mtime and size of `path`, as a cache key for an index that many sessions share."""
    try:
        file_stat = path.stat()
    except OSError:
        return 0, 0
    return file_stat.st_mtime_ns, file_stat.st_size


def read_header(path: Path) -> bytes:
    """Return the first `HEADER_BYTES` of `path` for `recognise`, or b"" if it cannot be read."""
    try:
        if path.is_file():
            with open_utf8(path) as file:
                return file.read(HEADER_BYTES)
    except OSError:
        pass
    return b""


def starts_with_array(header: bytes) -> bool:
    """Return whether `header` starts with an array, or with an object whose first value is an array."""
    return bool(_ARRAY_START.match(header[:200].decode("utf-8-sig", "replace")))


def has_keys(header: bytes, *keys: str) -> bool:
    """Return whether each of `keys` is an object key in the JSON text `header`, ignoring string contents."""
    return all(re.search(rb'[{,]\s*"%s"\s*:' % key.encode(), header) for key in keys)


def get_nested(value: Any, *names: str) -> Any:
    """Return the value at the key path `names` in untyped JSON, or None."""
    for name in names:
        value = value.get(name) if isinstance(value, dict) else None
    return value


def decode_records[T](records: Iterable[Raw | bytes], decoder: Decoder[T], path: Path) -> Iterator[T | Unreadable]:
    """Decode `records` individually, yielding `Unreadable` for each invalid one."""
    for number, record in enumerate(records, 1):
        try:
            yield decode_json(bytes(record), decoder)
        except InvalidJSONError as error:
            yield Unreadable(path, f"record {number}: {error}")


def iterate_array_elements(file: IO[bytes]) -> Iterator[bytes]:
    """Yield the JSON text of each element of an array of any size, which may be an object's first value.

    A streaming parser would reject the whole array at one invalid byte or lone surrogate, so the standard parser
    finds where each element ends.
    """
    reader = io.TextIOWrapper(file, encoding="utf-8-sig", errors="replace", newline="")
    parser = json.JSONDecoder(strict=False)
    text = reader.read(_BLOCK_SIZE)
    if not (array_start := _ARRAY_START.match(text)):
        raise InvalidJSONError("unexpected shape: not a JSON array")
    start = array_start.end()
    while True:
        start = separator.end() if (separator := _ELEMENT_SEPARATOR.match(text, start)) else start
        if text.startswith("]", start):
            return
        try:
            end = parser.raw_decode(text, start)[1]
        except RecursionError:
            raise InvalidJSONError("JSON nested too deeply") from None
        except json.JSONDecodeError as error:
            buffered_length = len(text) - start
            if buffered_length > MAX_DOCUMENT_BYTES // 2:
                raise DocumentTooLargeError(
                    f"a record is damaged, or larger than {MAX_DOCUMENT_BYTES >> 21} MB"
                ) from None
            if not (block := reader.read(max(_BLOCK_SIZE, buffered_length))):
                raise InvalidJSONError(f"not valid JSON, or cut short: {error.msg}") from None
            text, start = text[start:] + block, 0
        else:
            yield text[start:end].encode()
            start = end


def open_archive_members(path: Path, name: re.Pattern[str]) -> Iterator[IO[bytes]]:
    """Yield each member of a zip archive whose base name matches `name`, or the file itself if it is not one."""
    with open_utf8(path) as file:
        is_archive = file.read(4) == b"PK\x03\x04"
        file.seek(0)
        if not is_archive:
            yield file
            return
        with zipfile.ZipFile(file) as archive:
            for member in sorted(archive.namelist()):
                if name.fullmatch(member.rpartition("/")[2]):
                    with archive.open(member) as member_file:
                        yield member_file
