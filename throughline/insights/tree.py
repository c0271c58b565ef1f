"""Groups memories by scope and category."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from throughline.db.session import Session
from throughline.memory.queries import load_memories
from throughline.memory.schemas import CATEGORIES, Memory

# Without `limit`, all categories share this many memories, so that the tree stays short with many projects.
_DEFAULT_TOTAL_LIMIT, _DEFAULT_CATEGORY_LIMIT = 150, 10
_GROUP_KEYS_SQL = """
    SELECT m.id::text, m.personal, CASE WHEN NOT m.personal THEN p.name END AS project, m.category
    FROM memory_chunks m LEFT JOIN projects p ON p.id = m.project_id WHERE m.id = ANY (string_to_array(%s, ','))
"""


@dataclass(frozen=True)
class CategoryNode:
    """The memories of one category within a scope."""

    category: str
    count: int
    memories: list[Memory]


@dataclass(frozen=True)
class ScopeNode:
    """The personal memories, or those of one project."""

    personal: bool
    # None for personal memories, and for those of conversations that have no project.
    project: str | None
    count: int
    categories: list[CategoryNode]

    @property
    def name(self) -> str:
        """The display name of the scope."""
        return "Personal" if self.personal else self.project or "No project"


class _GroupKey(NamedTuple):
    personal: bool
    project: str | None
    category: str


def build_memory_tree(db: Session, ids: Sequence[str], limit: int | None = None) -> list[ScopeNode]:
    """Group the memories in `ids`, personal first, then by project. Each category keeps its first `limit`, in order."""
    keys = {
        row.id: _GroupKey(row.personal, row.project, row.category)
        for row in db.fetch_named(_GROUP_KEYS_SQL, [",".join(ids)])
    }
    groups = defaultdict(list)
    for memory_id in filter(keys.__contains__, ids):
        groups[keys[memory_id]].append(memory_id)
    limit = limit or max(1, min(_DEFAULT_CATEGORY_LIMIT, _DEFAULT_TOTAL_LIMIT // max(len(groups), 1)))
    visible_ids = [memory_id for group in groups.values() for memory_id in group[:limit]]
    memories = {memory.id: memory for memory in load_memories(db, visible_ids)}
    nodes_by_scope = defaultdict(list)
    for key in sorted(groups, key=_get_sort_key):
        visible = [memories[memory_id] for memory_id in groups[key][:limit] if memory_id in memories]
        nodes_by_scope[key.personal, key.project].append(CategoryNode(key.category, len(groups[key]), visible))
    return [
        ScopeNode(personal, project, sum(node.count for node in nodes), nodes)
        for (personal, project), nodes in nodes_by_scope.items()
    ]


def _get_sort_key(key: _GroupKey) -> tuple[bool, bool, str, int]:
    return not key.personal, not key.project, (key.project or "").lower(), CATEGORIES.index(key.category)
