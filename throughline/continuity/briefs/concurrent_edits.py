"""Finds files recently edited by other active conversations. The result is advisory; nothing is locked."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from throughline.db.session import Session
from throughline.history.tool_calls import CALL_FAILED
from throughline.privacy.sanitize import sanitize_unicode
from throughline.text.formatting import truncate_sentences, truncate_text

ACTIVITY_WINDOW = timedelta(minutes=15)
_EDIT_WINDOW = timedelta(minutes=30)


@dataclass(frozen=True)
class ConcurrentEdit:
    """The latest edit of one file by another conversation."""

    path: str
    conversation_id: str
    tool: str
    title: str
    at: datetime


def find_concurrent_edits(
    db: Session, conversation_id: str | None, paths: Sequence[str] | None = None
) -> list[ConcurrentEdit]:
    """Return other conversations' recent edits of the absolute `paths` (None for all), newest first.

    `conversation_id` need not be stored yet.
    """
    sanitized_paths = None if paths is None else [sanitize_unicode(path) for path in paths]
    path_variants = sanitized_paths and [*sanitized_paths, *map(os.path.realpath, sanitized_paths)]
    # A conversation and its sub-agents count as one editor, and a fork owns the edits that it inherits.
    query = t"""
        WITH caller AS (
            SELECT coalesce(
                (SELECT parent_id FROM conversations WHERE id = {conversation_id} AND relation = 'subagent'),
                {conversation_id}) AS id
        ), others AS MATERIALIZED (
            SELECT c.id, c.tool, c.title, coalesce(fork.started_at, '-infinity') AS since
            FROM caller CROSS JOIN conversations c
            LEFT JOIN conversations fork ON fork.id = caller.id AND fork.parent_id = c.id
            WHERE c.ended_at > now() - {ACTIVITY_WINDOW} AND c.id IS DISTINCT FROM caller.id
              AND NOT coalesce(c.relation = 'subagent' AND c.parent_id IN (caller.id, {conversation_id}), false))
        SELECT path, c.id AS conversation_id, c.tool, c.title, max(m.at) AS at
        FROM others c JOIN messages m ON m.conversation_id = c.id, unnest(m.files) AS path
        WHERE m.kind = 'tool_call' AND m.action = 'edit' AND m.at > greatest(now() - {_EDIT_WINDOW}, since)
          AND m.at <= now() AND NOT m.at_guessed AND (path = ANY ({path_variants}::text[])) IS NOT FALSE
          AND NOT {CALL_FAILED:q}
        GROUP BY 1, 2, 3, 4 ORDER BY at DESC, path LIMIT 50
    """
    return db.fetch_rows(ConcurrentEdit, query)


def format_concurrent_edit(edit: ConcurrentEdit) -> str:
    """Format `edit` with a time of day, not an age, so that the text does not vary with the clock."""
    return (
        f"Another live conversation ({edit.tool}, “{truncate_sentences(edit.title, 60)}”)"
        f" edited {truncate_text(edit.path, 200)}"
        f" at {edit.at:%H:%M} UTC."
    )
