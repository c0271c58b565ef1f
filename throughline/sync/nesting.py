"""Limits the nesting depth of a JSON request. The decoder's own limit depends on the size of the C stack."""

import re
from itertools import accumulate

from throughline.errors import InvalidInputError

MAX_NESTING_DEPTH = 100
_OTHER_BYTES = bytes(set(range(256)) - set(b'[]{}"'))
_TOKEN = re.compile(rb'"[^"]*"?|([][{}])')


def check_nesting_depth(document: bytes) -> None:
    """Raise InvalidInputError if `document` nests deeper than `MAX_NESTING_DEPTH`. Runs in linear time."""
    structure = document.replace(b"\\\\", b"").replace(b'\\"', b"").translate(None, _OTHER_BYTES).replace(b'""', b"")
    depth_changes = (1 if token[1] in b"[{" else -1 for token in _TOKEN.finditer(structure) if token[1])
    if any(depth > MAX_NESTING_DEPTH for depth in accumulate(depth_changes)):
        raise InvalidInputError(
            f"The request's JSON is nested more than {MAX_NESTING_DEPTH} levels deep. Nothing was stored."
        )
