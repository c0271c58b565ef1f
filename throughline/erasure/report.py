"""Reports what a `forget` changes, by comparing the stored rows before and after it."""

from dataclasses import dataclass, field, replace

from throughline.db.caller import Caller
from throughline.db.session import Session

_ITEMS = """
    WITH item (kind, id, text, status, project_id, owner_id) AS (
        SELECT 'conversation', id, title, NULL, project_id, owner_id FROM conversations
        UNION ALL SELECT 'memory', id, text, status, project_id, owner_id FROM memory_chunks
        UNION ALL SELECT 'handoff', id, name, status, project_id, owner_id FROM handoffs
        UNION ALL SELECT 'task', id, left(text, 400), status, project_id, owner_id FROM tasks)
    SELECT kind, item.id, text, p.name AS project, status, item.owner_id
    FROM item LEFT JOIN projects p ON p.id = project_id
    ORDER BY kind, p.name, text, item.id
"""


@dataclass(frozen=True)
class Item:
    # "conversation", "memory", "handoff" or "task".
    kind: str
    id: str
    # The title, text or name. Empty once the item is erased or blanked.
    text: str
    project: str | None
    status: str | None


@dataclass
class ErasureResult:
    kind: str
    id: str
    # The title, text or name that identifies it in a preview. Empty once it is erased.
    label: str
    conversations: int = 0
    messages: int = 0
    messages_blanked: int = 0
    memories: int = 0
    erased: bool = False
    handoffs: int = 0
    tasks: int = 0
    # The counts above include other members' private rows. These lists omit them.
    erased_items: list[Item] = field(default_factory=list)
    # Memories that contain the forgotten text among other text.
    retracted_memories: list[Item] = field(default_factory=list)
    # Memories that become active again.
    restored_memories: list[Item] = field(default_factory=list)

    def mark_erased(self) -> None:
        """Remove the forgotten text from the report."""
        self.label, self.erased = "", True
        self.erased_items = [replace(item, text="") for item in self.erased_items]
        self.retracted_memories = [replace(item, text="") for item in self.retracted_memories]


def _load_items(db: Session) -> list[tuple[Item, str]]:
    """Return each visible item with its owner's id."""
    return [(Item(row.kind, row.id, row.text, row.project, row.status), row.owner_id) for row in db.fetch_named(_ITEMS)]


class Inventory:
    """The rows that exist before an erasure. `db` is unscoped, and `caller` is who reads the report."""

    def __init__(self, db: Session, caller: Caller) -> None:
        with db.act_as(caller):
            self._readable_keys = {(item.kind, item.id) for item, _ in _load_items(db)}
        self._items = []
        for item, owner_id in _load_items(db):
            self._items.append(item)
            # Row security also hides the caller's own rows in an excluded project.
            if owner_id == caller.owner:
                self._readable_keys.add((item.kind, item.id))

    def report_changes(self, db: Session, forgotten: ErasureResult) -> None:
        """Add to `forgotten` what has changed since this inventory was taken."""
        remaining = {(item.kind, item.id): item for item, _ in _load_items(db)}
        erased_kinds = [item.kind for item in self._items if (item.kind, item.id) not in remaining]
        forgotten.memories, forgotten.handoffs, forgotten.tasks = map(erased_kinds.count, ("memory", "handoff", "task"))
        for before in self._items:
            if (before.kind, before.id) not in self._readable_keys:
                continue
            if not (after := remaining.get((before.kind, before.id))):
                forgotten.erased_items.append(before)
            elif before.kind == "memory" and after.status != before.status:
                if after.status == "active":
                    forgotten.restored_memories.append(after)
                elif after.status == "retracted":
                    forgotten.retracted_memories.append(before)
