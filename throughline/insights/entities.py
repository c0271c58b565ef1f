"""Indexes the libraries, services, files and people that memories mention."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from datetime import datetime
from difflib import get_close_matches

from psycopg.sql import SQL

from throughline.continuity.codebase.checkouts import find_checkout_roots
from throughline.db.session import Session
from throughline.errors import InvalidInputError, NotFoundError, validate_choice
from throughline.insights.manifests import read_declared_entities
from throughline.insights.mentions import (
    KINDS,
    Mention,
    NamedEntity,
    find_mentions,
    is_common_word,
    normalize_entity_name,
)
from throughline.memory.queries import IS_CURRENT_SQL, load_memories
from throughline.memory.schemas import Memory
from throughline.privacy.sanitize import sanitize_unicode

_MAX_NAME_LENGTH = 400
_MEMORIES_SQL = SQL("""
    SELECT id::text, text::text, project_id::text, said_at, {is_current}, superseded_by::text FROM memory_chunks m
    WHERE status IN ('active', 'superseded', 'stale') ORDER BY said_at DESC, sequence DESC, id
""").format(is_current=SQL(IS_CURRENT_SQL))


@dataclass(frozen=True)
class Entity:
    """An entity with its mention counts."""

    name: str
    kind: str
    # Other spellings used in memories.
    aliases: list[str]
    # The number of memories that mention it, and how many of those are current.
    mentions: int
    holding: int
    last_said_at: datetime


@dataclass(frozen=True)
class RelatedEntity:
    """An entity that is mentioned together with another."""

    name: str
    kind: str
    # The number of memories that mention both.
    shared: int


@dataclass(frozen=True)
class EntityDetail(Entity):
    """An entity with the memories that mention it."""

    # Current memories. Each list is sorted newest first.
    holds: list[Memory]
    # Current successors of `history` that do not mention the entity.
    instead: list[Memory]
    history: list[Memory]
    mentioned_with: list[RelatedEntity]


@dataclass
class _IndexedMemory:
    id: str
    text: str
    project_id: str | None
    at: datetime
    holds: bool
    superseded_by: str | None
    mentions: list[Mention] = field(default_factory=list)


@dataclass
class _IndexEntry:
    entity: NamedEntity
    memories: dict[str, _IndexedMemory] = field(default_factory=dict)
    spellings: set[str] = field(default_factory=set)

    def to_entity(self) -> Entity:
        name, memories = self.entity.name, self.memories.values()
        aliases = {spelling.casefold(): spelling for spelling in sorted(self.spellings, reverse=True)}
        aliases.pop(name.casefold(), None)
        holding, latest = sum(memory.holds for memory in memories), max(memory.at for memory in memories)
        return Entity(name, self.entity.kind, sorted(aliases.values()), len(memories), holding, latest)


def list_entities(db: Session, kind: str | None = None, limit: int | None = None, offset: int = 0) -> list[Entity]:
    """List the entities in scope, most mentioned first."""
    kinds = [validate_choice(kind, KINDS, "kind of entity")] if kind else KINDS
    entries = [entry for entry in _build_index(_load_mentions(db)).values() if entry.entity.kind in kinds]
    entries.sort(key=lambda entry: -len(entry.memories))
    return [entry.to_entity() for entry in entries[offset:][:limit]]


def get_entity_detail(db: Session, name: str, limit: int) -> EntityDetail:
    """Look up an entity by any spelling. If `name` is not an entity, match it as a whole word in memory text."""
    name = sanitize_unicode(name).strip().strip("`")
    if not 0 < len(name) <= _MAX_NAME_LENGTH:
        raise InvalidInputError(
            f"`name` has {len(name)} characters; expected 1 to {_MAX_NAME_LENGTH}, such as Postgres or src/app.py."
        )
    memories = _load_mentions(db)
    index = _build_index(memories)
    entry = _find_entry(index, memories, name)
    successors = {memory.id: memory.superseded_by for memory in memories}
    current_ids = {memory.id for memory in memories if memory.holds}
    latest_ids = dict.fromkeys(
        _find_latest_successor(memory_id, successors) for memory_id in entry.memories if memory_id not in current_ids
    )
    neighbours = Counter(
        {key: len(other.memories.keys() & entry.memories) for key, other in index.items() if other is not entry}
    )
    return EntityDetail(
        **vars(entry.to_entity()),
        holds=load_memories(db, [memory_id for memory_id in entry.memories if memory_id in current_ids][:limit]),
        instead=load_memories(
            db,
            [memory_id for memory_id in latest_ids if memory_id in current_ids and memory_id not in entry.memories][
                :limit
            ],
        ),
        history=load_memories(db, [memory_id for memory_id in entry.memories if memory_id not in current_ids][:limit]),
        mentioned_with=[
            RelatedEntity(index[key].entity.name, index[key].entity.kind, shared)
            for key, shared in (+neighbours).most_common(limit)
        ],
    )


def _load_mentions(db: Session) -> list[_IndexedMemory]:
    """Load every memory in scope and extract its mentions."""
    memories = [_IndexedMemory(*row) for row in db.execute(_MEMORIES_SQL, {"as_of": None})]
    by_project = defaultdict(list)
    for memory in memories:
        by_project[memory.project_id].append(memory)
    roots = find_checkout_roots(db, by_project.keys() & db.fetch_column("SELECT id FROM visible_projects"))
    for project_id, project_memories in by_project.items():
        declared = read_declared_entities(roots[project_id]) if project_id in roots else {}
        for memory in project_memories:
            memory.mentions = list(find_mentions(memory.text, declared))
    _add_sentence_initial_mentions(memories)
    return memories


def _add_sentence_initial_mentions(memories: list[_IndexedMemory]) -> None:
    """Recognize a sentence-initial name that is also seen mid-sentence, unless it occurs in lower case too."""
    words = set(" ".join(memory.text for memory in memories).split())
    entity_by_spelling = {
        spelling: entity
        for memory in memories
        for entity, spelling in memory.mentions
        if entity.kind in ("name", "person") and spelling.lower() not in words and not is_common_word(entity.key)
    }
    for memory in memories:
        first_word = memory.text.partition(" ")[0].rstrip(",:").removesuffix("'s")
        if first_word in entity_by_spelling:
            memory.mentions.append(Mention(entity_by_spelling[first_word], first_word))


def _build_index(memories: list[_IndexedMemory]) -> dict[str, _IndexEntry]:
    """Index entities by key. A path suffix is merged into the full path if only one file matches it."""
    paths = {entity.key: entity for memory in memories for entity, _ in memory.mentions if entity.kind == "file"}
    paths_by_suffix = defaultdict(list)
    for path in paths:
        for start in (index + 1 for index, letter in enumerate(path) if letter == "/"):
            paths_by_suffix[path[start:]].append(path)
    entity_by_suffix = {
        suffix: paths[max(matches, key=len)] for suffix, matches in paths_by_suffix.items() if _is_single_file(matches)
    }
    index: dict[str, _IndexEntry] = {}
    for memory in memories:
        for entity, spelling in memory.mentions:
            entity = entity_by_suffix.get(entity.key, entity) if entity.kind == "file" else entity
            entry = index.get(entity.key) or index.setdefault(entity.key, _IndexEntry(entity))
            if entity != entry.entity and KINDS.index(entity.kind) < KINDS.index(entry.entity.kind):
                entry.entity = entity
            entry.memories[memory.id] = memory
            entry.spellings.add(spelling)
    return index


def _is_single_file(paths: list[str]) -> bool:
    longest_path = "/" + max(paths, key=len)
    return all(longest_path.endswith(f"/{path.lstrip('/')}") for path in paths)


def _find_entry(index: dict[str, _IndexEntry], memories: list[_IndexedMemory], name: str) -> _IndexEntry:
    path, key = name.removeprefix("./").casefold(), normalize_entity_name(name)
    files = [
        entity_key
        for entity_key in index
        if index[entity_key].entity.kind == "file" and f"/{entity_key}".endswith(f"/{path}")
    ]
    if len(files) > 1 and path not in files:
        raise InvalidInputError(
            f"{name!r} could be {' or '.join(index[entity_key].entity.name for entity_key in files[:5])}. Name one."
        )
    if entry := index.get(path) or index.get(files[0] if files else key):
        return entry
    word = re.compile(rf"(?<!\w){re.escape(name)}(?!\w)", re.IGNORECASE)
    if matches := {memory.id: memory for memory in memories if word.search(memory.text)}:
        return _IndexEntry(NamedEntity(key, name, "name"), matches)
    suggestions = [index[entity_key].entity.name for entity_key in get_close_matches(key, index, cutoff=0.75)]
    hint = (
        f"Did you mean {' or '.join(suggestions)}?"
        if suggestions
        else "`throughline entities` lists what they do mention."
    )
    raise NotFoundError(
        f"No memory here mentions {name[:80]!r}. {hint} `throughline search` looks in conversations too."
    )


def _find_latest_successor(memory_id: str, successors: dict[str, str | None]) -> str:
    while successor := successors.get(memory_id):
        memory_id = successor
    return memory_id
