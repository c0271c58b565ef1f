"""Decodes JSON, repairing the defects that agents' files commonly have."""

import json
import re
from codecs import iterdecode
from collections.abc import Callable
from functools import wraps

import msgspec

_BLOCK_BYTES = 1 << 20
# The standard parser accepts NaN and raw control characters, but uses many times a document's size in memory.
_MAX_LENIENT_BYTES = 16 << 20
_SURROGATE = re.compile(rb"\\(?:\\|ud[89ab]..\\ud[c-f]..|(ud[89a-f]..))", re.I)


class InvalidJSONError(ValueError):
    """The input could not be decoded. The message names the cause and quotes no content."""


class SchemaMismatchError(InvalidJSONError):
    """The input is valid JSON but does not match the decoder's type."""


class DocumentTooLargeError(InvalidJSONError):
    """The input exceeds a size limit."""


def decode_json[T](raw: bytes | bytearray, decoder: msgspec.json.Decoder[T]) -> T:
    """Decode one document, tolerating a byte order mark, invalid UTF-8, lone surrogates and NaN."""
    try:
        for repair in (None, _repair_unicode, _repair_json):
            try:
                return decoder.decode(raw := repair(raw) if repair else raw)
            except msgspec.ValidationError:
                return _decode_with_coercion(raw, decoder)
            except msgspec.DecodeError, UnicodeDecodeError:
                continue
    except msgspec.ValidationError as error:
        raise SchemaMismatchError(f"unexpected shape: {error}") from None
    except RecursionError:
        raise InvalidJSONError("JSON nested too deeply") from None
    except ValueError as error:
        raise InvalidJSONError(f"not valid JSON: {getattr(error, 'msg', error)}") from None
    raise InvalidJSONError("not valid JSON")


def truncate_at_recursion_limit[V](extract_text: Callable[[V], str]) -> Callable[[V], str]:
    """Decorate a recursive text extractor, so that values nested past the recursion limit yield no text.

    JSON decoders are limited by the C stack, and return far deeper values than Python code can traverse.
    """

    @wraps(extract_text)
    def extract_or_skip(value: V) -> str:
        try:
            return extract_text(value)
        except RecursionError:
            return ""

    return extract_or_skip


def _decode_with_coercion[T](raw: bytes | bytearray, decoder: msgspec.json.Decoder[T]) -> T:
    """Decode with type coercion, because some providers report a count as 12.0 or "12"."""
    decoded: T = msgspec.json.decode(_repair_unicode(raw), type=decoder.type, strict=False)
    return decoded


def _repair_unicode(raw: bytes | bytearray) -> bytearray:
    repaired = bytearray()
    blocks = (bytes(raw[start : start + _BLOCK_BYTES]) for start in range(0, len(raw), _BLOCK_BYTES))
    for text in iterdecode(blocks, "utf-8-sig", "replace"):
        # A crash can leave NULs where the last record should have been.
        repaired += (text if repaired else text.lstrip("\0")).encode()
    # JavaScript can truncate a string inside a surrogate pair.
    for match in _SURROGATE.finditer(repaired):
        if match[1]:
            repaired[match.start() : match.end()] = rb"\ufffd"
    return repaired


def _repair_json(raw: bytes | bytearray) -> bytes | bytearray:
    if len(raw) > _MAX_LENIENT_BYTES:
        return raw
    return json.dumps(json.loads(raw.decode(), strict=False, parse_constant=lambda _: None)).encode()
