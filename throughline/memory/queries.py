"""Queries memories in the session's scope: by id, by filter, and by supersession chain."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

import msgspec
from psycopg.sql import SQL

from throughline.db.session import Session
from throughline.errors import validate_choice
from throughline.memory.schemas import CATEGORIES, STATUSES, Memory
from throughline.privacy.sanitize import sanitize_unicode

# SQL predicate: memory `m` was current at %(as_of)s, or is current now if that is NULL.
IS_CURRENT_SQL = """
    CASE WHEN %(as_of)s::timestamptz IS NULL THEN m.status = 'active' AND coalesce(m.expires_at > now(), true)
         ELSE m.status NOT IN ('proposed', 'retracted') AND m.said_at < %(as_of)s
              AND coalesce(least(m.ended_at, m.expires_at) >= %(as_of)s, true) END
"""
_SELECT_MEMORY_IDS = SQL("""
    SELECT id FROM memory_chunks m
    WHERE CASE %(status)s WHEN 'any' THEN true WHEN 'active' THEN {is_current}
               WHEN 'flagged' THEN status = 'active'
                   AND id IN (SELECT memory_id FROM missing_references WHERE NOT reviewed)
               WHEN 'proposed' THEN status = 'proposed' OR retraction_proposed ELSE status = %(status)s END
      AND (%(as_of)s::timestamptz IS NULL OR said_at < %(as_of)s)
      AND (%(categories)s::text[] IS NULL OR category = ANY (%(categories)s))
      AND (%(tag)s::text IS NULL OR %(tag)s = ANY (tags))
      AND (%(conversation)s::text IS NULL OR conversation_id = %(conversation)s)
    ORDER BY CASE WHEN %(status)s = 'proposed' THEN confidence END DESC, pinned DESC, said_at DESC, id
    LIMIT %(limit)s OFFSET %(offset)s
""").format(is_current=SQL(IS_CURRENT_SQL))
_SELECT_MEMORIES_JSON = """
    SELECT json_agg(memory_row)::text AS payload FROM (
        SELECT m.id, m.text, m.body, m.category, m.status, p.name AS project, m.personal, m.pinned, m.author,
               (SELECT name FROM owners WHERE id = m.owner_id) AS owner, m.owner_id = current_owner() AS is_own,
               m.confidence, m.tags, m.tool, m.said_at, m.expires_at, m.ended_at, m.recorded_at, m.superseded_by,
               m.importance, m.paths, m.commands, m.extractor,
               m.merged_into, m.retraction_proposed, greatest(m.said_at, repeats.latest) AS last_said_at,
               ARRAY(SELECT id FROM memory_chunks WHERE status = 'active'
                     AND (extractor <> 'file' OR approved OR m.author = 'agent') AND id = ANY (ARRAY(
                         SELECT earlier_id FROM conflicts WHERE later_id = m.id AND state = 'open'
                         UNION SELECT later_id FROM conflicts WHERE earlier_id = m.id AND state = 'open'))
                     ORDER BY 1) AS disputed_by,
               ARRAY(SELECT r FROM (SELECT id, text, tool, said_at, ended_at FROM memory_chunks
                                    WHERE superseded_by = m.id ORDER BY said_at DESC) r) AS replaces,
               ARRAY(SELECT e FROM (SELECT conversation_id, message_id, tool, at, quote FROM evidence
                                    WHERE memory_id = ANY (m.id::text || repeats.ids)
                                    ORDER BY memory_id <> m.id, at, message_id) e) AS evidence,
               ARRAY(SELECT f FROM (SELECT path, line, quote, line_text, kind, tool, loaded_by, removed_at
                                    FROM file_evidence WHERE memory_id = ANY (m.id::text || repeats.ids)
                                    ORDER BY memory_id <> m.id, removed_at DESC, is_summary, path, line) f) AS files,
               ARRAY(SELECT r FROM (SELECT kind, name, removed_in, removed_at FROM missing_references
                                    WHERE memory_id = m.id AND NOT reviewed ORDER BY name) r) AS missing_references
        FROM memories_known_at(%(known_at)s) m
        LEFT JOIN projects p ON p.id = m.project_id
        CROSS JOIN LATERAL (
            SELECT max(said_at) FILTER (WHERE extractor <> 'file') AS latest, array_agg(id::text) AS ids
            FROM memory_chunks WHERE merged_into = m.id
        ) repeats
        WHERE m.id = ANY (%(ids)s)
    ) memory_row
"""
_DECODER = msgspec.json.Decoder(list[Memory])


@dataclass(frozen=True)
class TextRevision:
    """A previous text of a memory."""

    text: str
    replaced_at: datetime


@dataclass(frozen=True)
class MemoryDetail(Memory):
    """A memory with its previous texts."""

    earlier_wordings: list[TextRevision]


class _MemoriesJSON(NamedTuple):
    # None if no memory matches.
    payload: str | None


def load_memories(db: Session, ids: Sequence[str], known_at: datetime | None = None) -> list[Memory]:
    """Return the memories in the order of `ids`, omitting those out of scope."""
    if not ids:
        return []
    [row] = db.fetch_with_generic_plan(_MemoriesJSON, _SELECT_MEMORIES_JSON, {"ids": list(ids), "known_at": known_at})
    by_id = {memory.id: memory for memory in _DECODER.decode(row.payload or "[]")}
    return [by_id[memory_id] for memory_id in ids if memory_id in by_id]


def find_memory(db: Session, reference: str) -> Memory:
    """Return the memory whose id starts with `reference`."""
    return load_memories(db, [db.resolve_id_prefix("memory_chunks", reference, "memory")])[0]


def get_memory_detail(db: Session, reference: str) -> MemoryDetail:
    """Return the memory whose id starts with `reference`, with its previous texts."""
    memory = find_memory(db, reference)
    wordings = db.fetch_rows(
        TextRevision,
        "SELECT was ->> 'text' AS text, replaced_at FROM memory_versions WHERE memory_id = %s AND was ? 'text'"
        " ORDER BY id DESC",
        [memory.id],
    )
    return MemoryDetail(**vars(memory), earlier_wordings=wordings)


def list_memories(db: Session, status: str = "active", categories: Sequence[str] = (), **filters: Any) -> list[Memory]:
    """Load the memories that `list_memory_ids` selects."""
    return load_memories(db, list_memory_ids(db, status, categories, **filters))


def list_memory_ids(
    db: Session,
    status: str = "active",
    categories: Sequence[str] = (),
    *,
    tag: str | None = None,
    conversation_id: str | None = None,
    as_of: datetime | None = None,
    limit: int | None = None,
    offset: int = 0,
) -> list[str]:
    """List matching ids, pinned first and then newest first. Proposals are ranked by confidence.

    `status` may be "any", or "flagged" for active memories with missing references.
    With `as_of`, "active" means current at that time.
    """
    validate_choice(status, (*STATUSES, "flagged", "any"), "status")
    return db.fetch_column(
        _SELECT_MEMORY_IDS,
        {
            "status": status,
            "categories": [validate_choice(category, CATEGORIES, "category") for category in categories] or None,
            "tag": tag and sanitize_unicode(tag),
            "conversation": conversation_id,
            "as_of": as_of,
            "limit": limit,
            "offset": offset,
        },
    )


def list_memory_history(db: Session, reference: str) -> list[Memory]:
    """Return the supersession chain that contains `reference`, ordered by `said_at`."""
    memory = find_memory(db, reference)
    ids = db.fetch_column(
        """
        WITH RECURSIVE chain AS (
            SELECT id, superseded_by, said_at FROM memory_chunks WHERE id = %s
            UNION SELECT m.id, m.superseded_by, m.said_at
            FROM memory_chunks m JOIN chain c ON m.id = c.superseded_by OR m.superseded_by = c.id)
        SELECT id FROM chain ORDER BY said_at, id
        """,
        [memory.merged_into or memory.id],
    )
    return load_memories(db, ids)
