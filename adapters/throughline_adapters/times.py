"""Parses tools' timestamps into seconds since the epoch."""

from datetime import UTC, datetime

# A larger number (after the year 5138) must be in a smaller unit.
_MAX_EPOCH_SECONDS = 1e11


def parse_timestamp(value: object) -> float | None:
    """Parse ISO 8601 (UTC by default), or an epoch number in s, ms, µs or ns. Return None if `value` is invalid."""
    if isinstance(value, str):
        try:
            if value[4:5] == "-":
                parsed = datetime.fromisoformat(value)
                return (parsed if parsed.tzinfo else parsed.replace(tzinfo=UTC)).timestamp()
            value = float(value)
        except ValueError:
            return None
    if not isinstance(value, int | float) or not 0 < value < 1e20:
        return None
    while value > _MAX_EPOCH_SECONDS:
        value /= 1000
    return float(value)
