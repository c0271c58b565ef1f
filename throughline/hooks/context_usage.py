"""Reads context usage from the last token count in a transcript, which is more recent than ingested data."""

import json
import os
from datetime import datetime
from functools import lru_cache

from throughline.hooks.payloads import get_by_dotted_path
from throughline.tool_registry import get_tool

_TAIL_BYTES = 256 << 10
# Tools compact automatically from about 80% usage.
_WARNING_RATIO = 0.75


def detect_high_context_usage(
    tool: str, transcript: str, since: datetime | None, configured_limit: int | None
) -> tuple[int, int] | None:
    """Return (used tokens, token limit) if usage reaches `_WARNING_RATIO` of the limit, else None.

    Token counts older than `since` belong to a previous context window and are ignored.
    """
    usage_format = get_tool(tool).usage_format
    if not usage_format or not os.path.isfile(transcript):
        return None
    try:
        with open(transcript, "rb") as file:
            file.seek(max(file.seek(0, os.SEEK_END) - _TAIL_BYTES, 0))
            lines = file.read(_TAIL_BYTES).split(b"\n")
    except OSError:
        return None
    for line in reversed(lines):
        try:
            record = json.loads(line) if usage_format.marker in line else None
            used_tokens = sum(_get_integer(record, path) for path in usage_format.token_paths)
            if not used_tokens or get_by_dotted_path(record, "isSidechain"):
                continue
            if (
                since
                and datetime.fromisoformat(str(get_by_dotted_path(record, "timestamp"))).timestamp() < since.timestamp()
            ):
                return None
        except ValueError:
            continue
        if isinstance(usage_format.limit, str):
            limit = _get_integer(record, usage_format.limit) or configured_limit
        else:
            limit = configured_limit or _infer_limit(
                usage_format.limit, used_tokens, get_by_dotted_path(record, usage_format.model_path)
            )
        return (used_tokens, limit) if limit and used_tokens >= _WARNING_RATIO * limit else None
    return None


def _infer_limit(candidates: tuple[int, ...], used_tokens: int, model: object) -> int | None:
    """Return the smallest of `candidates` that covers `used_tokens` and the context window of `model`."""
    limits = [limit for limit in candidates if limit >= used_tokens]
    # Loading the model list is slow, so it is consulted only if the result decides on a warning.
    if len(limits) > 1 and used_tokens >= _WARNING_RATIO * limits[0]:
        # A model that is not listed is probably new, so it gets the largest limit.
        return max(limits[0], _get_context_window(str(model)) or limits[-1])
    return min(limits, default=None)


@lru_cache(maxsize=32)
def _get_context_window(model: str) -> int | None:
    from genai_prices.data_snapshot import get_snapshot

    try:
        return get_snapshot().find_provider_model(model, None, None, None)[1].context_window
    except LookupError:
        return None


def _get_integer(record: object, path: str) -> int:
    value = get_by_dotted_path(record, path)
    return value if isinstance(value, int) else 0
