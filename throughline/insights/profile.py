"""Builds a user's profile: preferences, repeated corrections and agent autonomy."""

import re
from collections import defaultdict
from dataclasses import dataclass, replace

from throughline.db.session import Session
from throughline.insights.autonomy import Autonomy, compute_autonomy
from throughline.insights.similarity import IS_ACTIVE_PREFERENCE_SQL
from throughline.memory.queries import load_memories
from throughline.memory.schemas import Memory

_PREFERENCES_SQL = t"""
    SELECT m.id::text, m.text::text, m.personal, m.project_id::text,
           array_remove(m.conversation_id::text || coalesce(repeats.conversations, '{{}}'), NULL) AS conversations
    FROM memory_chunks m LEFT JOIN (
        SELECT merged_into, array_agg(conversation_id::text) AS conversations FROM memory_chunks
        WHERE merged_into IS NOT NULL AND author = 'person' AND owner_id = current_owner() GROUP BY 1
    ) repeats ON repeats.merged_into = m.id
    WHERE {IS_ACTIVE_PREFERENCE_SQL:q} AND m.owner_id = current_owner()
    ORDER BY m.pinned DESC, m.said_at DESC, m.sequence DESC, m.id
"""
_DUPLICATE_PAIRS_SQL = """
    SELECT earlier_id::text, later_id::text FROM judgements
    WHERE label = 'duplicate' AND similarity IS NULL AND later_id = ANY (string_to_array(%s, ','))
"""


@dataclass(frozen=True)
class Correction:
    """A preference that the user has had to repeat."""

    memory: Memory
    # The number of conversations in which the user stated it.
    times: int


@dataclass(frozen=True)
class Promotion:
    """A preference stated in several projects, which could be made personal."""

    memory: Memory
    # The number of projects in which the user stated it, including those out of scope.
    projects: int
    # Its duplicates that are in scope.
    alike: list[Memory]


@dataclass(frozen=True)
class Profile:
    """A user's preferences and working style."""

    # Active rules and preferences: personal ones, and those of the projects in scope.
    personal: list[Memory]
    in_projects: list[Memory]
    corrections: list[Correction]
    promotions: list[Promotion]
    autonomy: Autonomy


@dataclass(frozen=True)
class StatedPreference:
    """An active rule or preference, with the conversations that state it."""

    id: str
    text: str
    personal: bool
    project_id: str | None
    conversations: list[str]


def build_profile(db: Session, limit: int) -> Profile:
    """Build the caller's profile, with at most `limit` items per list."""
    preferences = db.fetch_rows(StatedPreference, _PREFERENCES_SQL)
    in_scope = {preference.id for preference in preferences}
    repeat_counts, promotions = {}, []
    for group in group_preferences(db):
        if visible := [preference for preference in group if preference.id in in_scope]:
            repeat_counts[visible[0].id] = len(
                {conversation for preference in visible for conversation in preference.conversations}
            )
            project_count = len({preference.project_id for preference in group} - {None})
            if project_count > 1 and not any(preference.personal for preference in group):
                promotions.append((project_count, [preference.id for preference in visible]))
    repeated_ids = [memory_id for memory_id, count in repeat_counts.items() if count > 1]
    corrections = sorted(repeated_ids, key=repeat_counts.__getitem__, reverse=True)[:limit]
    promotions = sorted(promotions, key=lambda promotion: -promotion[0])[:limit]
    personal, others = (
        [preference.id for preference in preferences if preference.personal == is_personal][:limit]
        for is_personal in (True, False)
    )
    selected_ids = {
        *personal,
        *others,
        *corrections,
        *(memory_id for _, ids in promotions for memory_id in ids[:limit]),
    }
    memories = {memory.id: memory for memory in load_memories(db, list(selected_ids))}

    def select_memories(ids: list[str]) -> list[Memory]:
        return [memories[memory_id] for memory_id in ids[:limit] if memory_id in memories]

    return Profile(
        select_memories(personal),
        select_memories(others),
        [Correction(memory, repeat_counts[memory.id]) for memory in select_memories(corrections)],
        [
            Promotion(duplicates[0], project_count, duplicates[1:])
            for project_count, ids in promotions
            if (duplicates := select_memories(ids))
        ],
        compute_autonomy(db),
    )


def group_preferences(db: Session) -> list[list[StatedPreference]]:
    """Group the caller's duplicate preferences. For a user, but not an agent, this covers all their projects."""
    with db.act_as(db.caller if db.caller.agent else replace(db.caller, projects=None)):
        preferences = db.fetch_rows(StatedPreference, _PREFERENCES_SQL)
    with db.bypass_scope():
        duplicate_pairs = db.fetch_named(_DUPLICATE_PAIRS_SQL, [",".join(preference.id for preference in preferences)])
    normalized_texts = {
        preference.id: " ".join(re.findall(r"[\w+#<>=]+", preference.text.casefold())) for preference in preferences
    }
    parents: dict[str, str] = {}

    def find_root(text: str) -> str:
        while text in parents:
            text = parents[text]
        return text

    for pair in duplicate_pairs:
        if pair.earlier_id in normalized_texts and (earlier_root := find_root(normalized_texts[pair.earlier_id])) != (
            later_root := find_root(normalized_texts[pair.later_id])
        ):
            parents[later_root] = earlier_root
    groups = defaultdict(list)
    for preference in preferences:
        groups[find_root(normalized_texts[preference.id])].append(preference)
    return list(groups.values())
