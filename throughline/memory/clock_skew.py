"""Corrects timestamps that lie in the future, which would otherwise outrank everything that is stated later."""

import math
from datetime import UTC, datetime, timedelta

from throughline.db.session import UnscopedSession

_HOUR = timedelta(hours=1)
# A smaller offset is clock drift. A larger one is local time recorded as UTC.
_MAX_DRIFT = timedelta(minutes=10)
_SELECT_BOUNDS = """
    SELECT written_at, ended_at, (
        SELECT max(at) FROM messages WHERE conversation_id = c.id AND position < %s AND at <= c.written_at
    ) AS previous_at
    FROM conversations c WHERE id = %s AND written_at < %s
"""


def correct_timestamp(db: UnscopedSession, timestamp: datetime, conversation_id: str | None, position: int) -> datetime:
    """Return `timestamp`, moved back if it is later than the ingest of its conversation, or than now.

    All such messages of a conversation move by the same number of hours, so they keep their order.
    """
    rows = db.fetch_named(_SELECT_BOUNDS, [position, conversation_id, timestamp])
    if not rows:
        return min(timestamp, datetime.now(UTC))
    [bounds] = rows
    offset = max(bounds.ended_at, timestamp) - bounds.written_at
    corrected: datetime = timestamp - (offset if offset <= _MAX_DRIFT else math.ceil(offset / _HOUR) * _HOUR)
    return max(corrected, bounds.previous_at or corrected)
