"""Tracks local changes not yet pushed: tombstones, memory changes, verdicts and project reassignments.

`project_ids` lists the projects that may be pushed.
"""

from dataclasses import dataclass, field
from typing import get_args

import msgspec

from throughline.db.session import UnscopedSession
from throughline.sync.protocol import (
    MAX_CHUNK_COUNT,
    MAX_MEMORY_COUNT,
    MAX_TOMBSTONE_COUNT,
    Field,
    MemoryChange,
    Tombstone,
    Verdict,
)

# A span's digest could confirm a guess of its text, so it is pushed only if its message is.
_TOMBSTONES = """
    SELECT kind, id, span_length, span_digest FROM tombstones t
    WHERE NOT pushed AND owner_id = current_owner() AND (kind <> 'span' OR EXISTS (
        SELECT FROM messages m JOIN conversations c ON c.id = m.conversation_id OR c.id IN (
            SELECT conversation_id FROM copies
            WHERE (canonical_conversation_id, message_id) = (m.conversation_id, m.id))
        WHERE m.id = t.id
          AND (c.project_id = ANY (%(projects)s) OR c.id IN (SELECT conversation_id FROM pushed_conversations))))
    ORDER BY kind, at LIMIT %(limit)s
"""
# `is_direct` marks a memory that was pushed without a source conversation. No conversation's tombstone erases it.
_TOMBSTONE_MISSING_MEMORIES = """
    WITH missing AS (
        DELETE FROM pushed_memories WHERE NOT EXISTS (SELECT FROM memory_chunks WHERE id = memory_id) RETURNING *)
    INSERT INTO tombstones (kind, id) SELECT 'memory_row', memory_id FROM missing
    WHERE is_direct AND NOT EXISTS (SELECT FROM tombstones WHERE id = memory_id AND kind = 'memory')
    ON CONFLICT DO NOTHING
"""
_HAS_MISSING_MEMORIES = """
    SELECT EXISTS (
        SELECT FROM pushed_memories WHERE is_direct AND NOT EXISTS (SELECT FROM memory_chunks WHERE id = memory_id))
"""
# Memories that were pushed only because they were personal, and that other projects may no longer see.
_WITHDRAWN_MEMORIES = """
    SELECT m.id FROM pushed_memories p JOIN memory_chunks m ON m.id = p.memory_id
    WHERE p.is_direct AND CASE
        WHEN m.personal THEN m.project_id IN (SELECT id FROM excluded_projects)
        ELSE (m.project_id = ANY (%(projects)s)) IS NOT TRUE AND EXISTS (
            SELECT FROM memory_versions v WHERE v.memory_id = m.id AND v.id > p.version AND v.was ? 'personal')
    END
    LIMIT %(limit)s
"""
_REASSIGNED_CONVERSATIONS = """
    SELECT c.id FROM pushed_conversations p JOIN conversations c ON c.id = p.conversation_id
    WHERE p.project_id IS DISTINCT FROM c.project_id AND p.project_id IS NOT NULL
      AND (c.project_id = ANY (%(projects)s)) IS NOT TRUE
      AND NOT EXISTS (SELECT FROM projects WHERE id = p.project_id AND merged_into = c.project_id)
    LIMIT %(limit)s
"""
# A memory is uploaded with the message that it quotes, never later, so the server cannot extract it first. A personal
# memory is pushed even from an unselected project, but without its quotes. A line of a local file needs approval.
_MEMORIES = """
    WITH changes AS (
        SELECT v.memory_id, max(v.id) AS version, array_agg(DISTINCT name) AS names
        FROM memory_versions v LEFT JOIN pushed_memories p USING (memory_id), LATERAL (
            SELECT jsonb_object_keys(v.was)
            UNION SELECT 'standing' WHERE v.was ? 'retracted_at' OR v.was ->> 'status' = 'proposed'
        ) AS changed (name)
        WHERE v.id > coalesce(p.version, 0) AND name = ANY (%(fields)s) GROUP BY 1
    ), marked AS MATERIALIZED (
        SELECT m.*, coalesce(c.version, p.version, 0) AS version, coalesce(c.names, '{}') AS names,
               p.is_direct AND p.project_id IS DISTINCT FROM m.project_id AS has_moved,
               coalesce(m.project_id = ANY (%(projects)s), false) AS is_selected
        FROM memory_chunks m LEFT JOIN pushed_memories p ON p.memory_id = m.id LEFT JOIN changes c ON c.memory_id = m.id
        WHERE m.owner_id = current_owner() AND (m.extractor <> 'file' OR m.approved) AND (
            c.memory_id IS NOT NULL OR p.is_direct AND p.project_id IS DISTINCT FROM m.project_id
            OR p.memory_id IS NULL AND (
                m.conversation_id IS NULL OR m.personal OR m.author = 'person' AND m.confidence = 1
                OR m.extractor = 'llm' AND m.category <> 'moment' AND m.status <> 'proposed'
                OR m.id IN (SELECT unnest(ARRAY[earlier_id, later_id]) FROM verdicts)))
    )
    SELECT version, NOT has_message AS is_direct, project_id, json_build_object(
        'id', id, 'text', text, 'body', body, 'category', category, 'tags', tags, 'pinned', pinned,
        'personal', personal, 'approved', approved, 'expires_at', expires_at, 'retracted_at', retracted_at,
        'retraction_proposed', retraction_proposed, 'author', author, 'confidence', confidence, 'tool', tool,
        'said_at', said_at, 'importance', importance, 'paths', paths[:100], 'commands', commands[:100],
        'is_from_model', extractor = 'llm', 'question', question,
        'standing', CASE WHEN retracted_at IS NOT NULL THEN 'retracted' WHEN status = 'proposed' THEN status
                         ELSE 'active' END,
        'project', (SELECT identity FROM projects WHERE id = project_id AND is_selected),
        'quotes', ARRAY(SELECT json_build_array(e.message_id, e.quote) FROM evidence e
                        WHERE e.memory_id = m.id AND has_message ORDER BY e.message_id <> m.message_id),
        'changed', names || CASE WHEN has_moved OR is_selected AND 'personal' = ANY (names) THEN '{project}'::text[] END
            || CASE WHEN status = 'proposed' AND 'approved' = ANY (names) THEN '{standing}'::text[] END
    )::text AS memory_json
    FROM marked m, LATERAL (SELECT EXISTS (
        SELECT FROM (
            SELECT conversation_id, position FROM messages WHERE id = m.message_id
            UNION ALL
            SELECT conversation_id, position FROM copies
            WHERE (canonical_conversation_id, message_id) = (m.conversation_id, m.message_id)
        ) occurrence JOIN pushed_conversations p USING (conversation_id) JOIN conversations c ON c.id = conversation_id
        WHERE occurrence.position < p.in_flight AND c.project_id = ANY (%(projects)s) AND NOT EXISTS (
            SELECT FROM message_projects o
            WHERE (o.conversation_id, o.message_id) = (c.id, m.message_id) AND o.project_id <> ALL (%(projects)s))
    )) AS sent (has_message)
    WHERE has_message OR is_selected AND conversation_id IS NULL
       OR personal AND NOT is_selected AND (project_id IS NULL OR project_id NOT IN (SELECT id FROM excluded_projects))
    ORDER BY said_at LIMIT %(limit)s
"""
_VERDICTS = """
    WITH pushed AS (SELECT memory_id::text FROM pushed_memories UNION SELECT unnest(%(memories)s::text[]))
    SELECT id, coalesce(v.earlier_id, p.earlier_id) AS earlier_id, coalesce(v.later_id, p.later_id) AS later_id, keep,
           coalesce(v.at, p.at) AS at, coalesce(proposed, false) AS proposed, note
    FROM verdicts v FULL JOIN pushed_verdicts p USING (id)
    WHERE v.at IS DISTINCT FROM p.at AND (v.id IS NULL OR v.earlier_id IN (TABLE pushed)
        AND v.later_id IN (TABLE pushed)
        AND v.later_id IN (SELECT id FROM memory_chunks WHERE personal OR project_id = ANY (%(projects)s)))
    LIMIT %(limit)s
"""
_NEVER_PUSHED = """
    SELECT count(p.project_id) = 0 AND count(*) > 0
    FROM conversations c LEFT JOIN pushed_conversations p ON p.conversation_id = c.id
    WHERE c.project_id = ANY (%s)
"""


@dataclass
class MemoryChanges:
    """A batch of memory changes and verdicts to upload."""

    memories: list[MemoryChange] = field(default_factory=list)
    verdicts: dict[str, Verdict] = field(default_factory=dict)
    # Rows to write to `pushed_memories` once the server acknowledges the batch.
    records: list[tuple[str, bool, str | None, int]] = field(default_factory=list)

    def __bool__(self) -> bool:
        return bool(self.memories or self.verdicts)


def tombstone_missing_memories(db: UnscopedSession) -> None:
    """Create tombstones for pushed memories that have no source conversation on the server, and were deleted here."""
    db.execute(_TOMBSTONE_MISSING_MEMORIES)


def list_unsent_tombstones(
    db: UnscopedSession, project_ids: list[str], limit: int | None = MAX_TOMBSTONE_COUNT
) -> list[Tombstone]:
    """Return up to `limit` tombstones not yet pushed, or all of them if `limit` is None."""
    return db.fetch_rows(Tombstone, _TOMBSTONES, {"projects": project_ids, "limit": limit})


def mark_tombstones_sent(db: UnscopedSession, tombstones: list[Tombstone]) -> None:
    """Mark `tombstones` as pushed."""
    db.connection.cursor().executemany(
        "UPDATE tombstones SET pushed = true"
        " WHERE (id, owner_id, kind, span_digest) = (%s::text, current_owner(), %s, %s)",
        [(tombstone.id, tombstone.kind, tombstone.span_digest) for tombstone in tombstones],
    )


def list_reassigned_conversations(db: UnscopedSession, project_ids: list[str]) -> list[str]:
    """Return the IDs of pushed conversations since reassigned to a project outside `project_ids`."""
    return db.fetch_column(_REASSIGNED_CONVERSATIONS, {"projects": project_ids, "limit": MAX_CHUNK_COUNT})


def mark_reassignments_sent(db: UnscopedSession, conversation_ids: list[str]) -> None:
    """Record that the server has removed these conversations from their project."""
    db.execute("UPDATE pushed_conversations SET project_id = NULL WHERE conversation_id = ANY (%s)", [conversation_ids])


def list_withdrawn_memories(db: UnscopedSession, project_ids: list[str]) -> list[str]:
    """Return the IDs of pushed personal memories that are now excluded, or limited to a project that is not pushed."""
    return db.fetch_column(_WITHDRAWN_MEMORIES, {"projects": project_ids, "limit": MAX_MEMORY_COUNT})


def mark_withdrawals_sent(db: UnscopedSession, memory_ids: list[str]) -> None:
    """Record that the server lacks these memories and their verdicts, so that they can be pushed again."""
    db.execute("DELETE FROM pushed_memories WHERE memory_id = ANY (%s)", [memory_ids])
    db.execute("DELETE FROM pushed_verdicts WHERE ARRAY[earlier_id, later_id]::text[] && %s::text[]", [memory_ids])


def list_unsent_memory_changes(db: UnscopedSession, project_ids: list[str], limit: int | None = None) -> MemoryChanges:
    """Return up to `limit` memory changes and up to `limit` verdicts not yet pushed."""
    changes, params = MemoryChanges(), {"projects": project_ids, "limit": limit}
    for change in db.fetch_named(_MEMORIES, params | {"fields": list(get_args(Field))}):
        memory = msgspec.json.decode(change.memory_json, type=MemoryChange)
        changes.memories.append(memory)
        changes.records.append((memory.id, change.is_direct, change.project_id, change.version))
    verdicts = db.fetch_named(_VERDICTS, params | {"memories": [memory.id for memory in changes.memories]})
    changes.verdicts = {
        row.id: Verdict(row.earlier_id, row.later_id, row.keep, row.at, row.proposed, row.note) for row in verdicts
    }
    return changes


def mark_memory_changes_sent(db: UnscopedSession, changes: MemoryChanges) -> None:
    """Mark `changes` as pushed."""
    cursor = db.connection.cursor()
    cursor.executemany(
        "INSERT INTO pushed_memories VALUES (%s, %s, %s, %s)"
        " ON CONFLICT (memory_id) DO UPDATE SET (project_id, version) = (excluded.project_id, excluded.version)",
        changes.records,
    )
    db.execute("DELETE FROM pushed_verdicts WHERE id = ANY (%s)", [list(changes.verdicts)])
    cursor.executemany(
        "INSERT INTO pushed_verdicts VALUES (%s, %s, %s, %s)",
        [
            (verdict_id, verdict.earlier_id, verdict.later_id, verdict.at)
            for verdict_id, verdict in changes.verdicts.items()
            if verdict.keep
        ],
    )


def has_unsent_changes(db: UnscopedSession, project_ids: list[str]) -> bool:
    """Return whether there are unpushed changes, or the projects were never pushed. New messages do not count."""
    return bool(
        db.fetch_value(_NEVER_PUSHED, [project_ids])
        or db.fetch_value(_HAS_MISSING_MEMORIES)
        or list_unsent_tombstones(db, project_ids, 1)
        or list_withdrawn_memories(db, project_ids)
        or list_unsent_memory_changes(db, project_ids, 1)
        or list_reassigned_conversations(db, project_ids)
    )
