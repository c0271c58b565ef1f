"""Deduplicates the messages that forks and resumes repeat: each belongs to the earliest conversation that has it.

The writer stores every conversation in full, which needs no lock between workers. This step then processes each
family (a connected component of conversations that share messages), so the result is the same in any ingest order
and after a crash at any point.
"""

from dataclasses import dataclass, field
from datetime import datetime

from throughline.db.session import Session, UnscopedSession
from throughline.ingest.rewrites import rewind_watermarks
from throughline.search.indexing.passages import rebuild_passages

_PENDING_CONVERSATIONS = """
    SELECT id, next_position FROM conversations
    WHERE deduplicated_position < next_position AND owner_id = current_owner() ORDER BY id
"""
_LINKS = """
    SELECT DISTINCT c.id, other.conversation_id
    FROM conversations c
    JOIN messages m ON m.conversation_id = c.id AND m.position >= c.deduplicated_position AND m.shared
    JOIN messages other ON other.id = m.id AND other.conversation_id <> c.id
    WHERE c.id = ANY (%s) AND other.conversation_id IN (SELECT id FROM conversations WHERE owner_id = current_owner())
    UNION SELECT DISTINCT conversation_id, canonical_conversation_id FROM copies
"""
_FAMILY_MESSAGES = """
    SELECT conversation_id, id, position, at, conversation_id AS stored_in FROM messages
    WHERE conversation_id = ANY (%(family)s)
    UNION ALL
    SELECT conversation_id, message_id, position, at, canonical_conversation_id FROM copies
    WHERE conversation_id = ANY (%(family)s)
    ORDER BY position
"""
_COUNT_USAGE_ONCE = """
    UPDATE usage u SET (repeated, input_tokens, cached_tokens, cache_write_tokens, output_tokens, cache_write_1h_tokens)
        = (x.repeated, x.input_tokens, x.cached_tokens, x.cache_write_tokens, x.output_tokens, x.cache_write_1h_tokens)
    FROM (
        SELECT conversation_id, id, place > min(place) OVER call AS repeated,
               max(input_tokens) OVER call AS input_tokens, max(cached_tokens) OVER call AS cached_tokens,
               max(cache_write_tokens) OVER call AS cache_write_tokens, max(output_tokens) OVER call AS output_tokens,
               max(cache_write_1h_tokens) OVER call AS cache_write_1h_tokens
        FROM usage JOIN unnest(%s::text[]) WITH ORDINALITY AS family (conversation_id, place) USING (conversation_id)
        WINDOW call AS (PARTITION BY id)
    ) x
    WHERE (u.conversation_id, u.id) = (x.conversation_id, x.id)
      AND (u.repeated, u.input_tokens, u.cached_tokens, u.cache_write_tokens, u.output_tokens, u.cache_write_1h_tokens)
       <> (x.repeated, x.input_tokens, x.cached_tokens, x.cache_write_tokens, x.output_tokens, x.cache_write_1h_tokens)
"""


@dataclass(frozen=True)
class _MessageLocation:
    position: int
    at: datetime
    stored_in: str


@dataclass
class _FamilyMember:
    id: str
    declared_parent: str | None
    messages: dict[str, _MessageLocation] = field(default_factory=dict)


def deduplicate_messages(db: UnscopedSession) -> int:
    """Replace duplicate messages with `copies` rows, and return how many were removed.

    `db` must be unscoped.
    """
    db.acquire_lock("copies")
    pending_positions = dict(db.execute(_PENDING_CONVERSATIONS).fetchall())
    if not pending_positions:
        return 0
    # After a first ingest, `_LINKS` hashes every message. It is no slower in batches.
    db.execute("SET LOCAL work_mem = '4MB'")
    families = _group_families(db.execute(_LINKS, [list(pending_positions)]).fetchall())
    families = [family for family in families if not pending_positions.keys().isdisjoint(family)]
    # All at once and in the writer's order, so that a concurrent batch waits instead of deadlocking.
    conversation_ids = list(set(pending_positions).union(*families))
    db.execute("SELECT FROM conversations WHERE id = ANY (%s) ORDER BY id FOR UPDATE", [conversation_ids])
    removed_count = sum(_deduplicate_family(db, family) for family in families)
    db.execute(
        "UPDATE conversations c SET deduplicated_position = s.position"
        " FROM unnest(%s::text[], %s::int[]) AS s (id, position) WHERE c.id = s.id",
        [list(pending_positions), list(pending_positions.values())],
    )
    return removed_count


def _group_families(links: list[tuple[str, str]]) -> list[set[str]]:
    family_by_id: dict[str, set[str]] = {}
    for first_id, second_id in links:
        if second_id in family_by_id.get(first_id, ()):
            continue
        joined = family_by_id.get(first_id, {first_id}) | family_by_id.get(second_id, {second_id})
        family_by_id.update(dict.fromkeys(joined, joined))
    return list({id(family): family for family in family_by_id.values()}.values())


def _deduplicate_family(db: UnscopedSession, family: set[str]) -> int:
    members = _load_members_earliest_first(db, list(family))
    canonical_ids: dict[str, str] = {}
    removed_count = 0
    for member in members:
        owned_ids = [
            message_id for message_id in member.messages if canonical_ids.setdefault(message_id, member.id) == member.id
        ]
        _restore_messages(
            db,
            member,
            [message_id for message_id in owned_ids if member.messages[message_id].stored_in != member.id],
        )
        removed_count += _replace_with_copies(db, member, canonical_ids)
    db.execute(_COUNT_USAGE_ONCE, [[member.id for member in members]])
    db.execute("SELECT refresh_conversations(%s)", [list(family)])
    return removed_count


def _load_members_earliest_first(db: Session, family: list[str]) -> list[_FamilyMember]:
    """Load `family`, sorted by declared ancestry and then by message timestamps."""
    rows = db.fetch_named("SELECT id, declared_parent_id FROM conversations WHERE id = ANY (%s)", [family])
    members = {row.id: _FamilyMember(row.id, row.declared_parent_id) for row in rows}
    for row in db.fetch_named(_FAMILY_MESSAGES, {"family": family}):
        members[row.conversation_id].messages[row.id] = _MessageLocation(row.position, row.at, row.stored_in)

    def count_ancestors(member: _FamilyMember) -> int:
        count = 0
        while member.declared_parent in members and count < len(members):
            member, count = members[member.declared_parent], count + 1
        return count

    return sorted(
        members.values(),
        key=lambda member: (count_ancestors(member), [location.at for location in member.messages.values()], member.id),
    )


def _restore_messages(db: UnscopedSession, member: _FamilyMember, message_ids: list[str]) -> None:
    """Restore `message_ids` to `member`, which was treated as a fork but is the earlier conversation."""
    if not message_ids:
        return
    db.execute(
        """
        WITH taken AS (DELETE FROM copies WHERE conversation_id = %s AND message_id = ANY (%s) RETURNING *)
        INSERT INTO messages SELECT t.conversation_id, t.position, id, kind, t.at, at_guessed, gone, digest,
            shared, key, tool_name, call_id, action, files, exit_code, failed, text, origin, rewound
        FROM taken t JOIN messages m ON (m.conversation_id, m.id) = (t.canonical_conversation_id, t.message_id)
        """,
        [member.id, message_ids],
    )
    positions = [member.messages[message_id].position for message_id in message_ids]
    rewind_watermarks(db, member.id, min(positions))
    rebuild_passages(db, member.id, positions)


def _replace_with_copies(db: Session, member: _FamilyMember, canonical_ids: dict[str, str]) -> int:
    copied_ids = [message_id for message_id in member.messages if canonical_ids[message_id] != member.id]
    moved = {
        message_id: member.messages[message_id]
        for message_id in copied_ids
        if member.messages[message_id].stored_in != canonical_ids[message_id]
    }
    params = {
        "id": member.id,
        "messages": list(moved),
        "positions": [location.position for location in moved.values()],
        "times": [location.at for location in moved.values()],
        "keepers": [canonical_ids[message_id] for message_id in moved],
        "parent": canonical_ids[copied_ids[-1]] if copied_ids else None,
    }
    db.execute(
        "UPDATE conversations SET copied_from_id = %(parent)s"
        " WHERE id = %(id)s AND copied_from_id IS DISTINCT FROM %(parent)s",
        params,
    )
    if not moved:
        return 0
    db.execute(
        """
        INSERT INTO copies SELECT %(id)s, *
        FROM unnest(%(messages)s::text[], %(positions)s::int[], %(times)s::timestamptz[], %(keepers)s::text[])
        ON CONFLICT (conversation_id, message_id)
        DO UPDATE SET canonical_conversation_id = excluded.canonical_conversation_id
        """,
        params,
    )
    return db.execute(
        "DELETE FROM messages WHERE conversation_id = %(id)s AND position = ANY (%(positions)s)", params
    ).rowcount
