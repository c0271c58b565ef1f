"""Memory use cases for every interface: apply a change, run reflection, and return the updated memory."""

from collections.abc import Callable, Sequence
from typing import Concatenate

from throughline.config import Settings
from throughline.db.session import Session, UnscopedSession
from throughline.errors import InvalidInputError
from throughline.memory import lifecycle
from throughline.memory.conflicts.detection import recompute_statuses
from throughline.memory.moments import prune_moments
from throughline.memory.queries import find_memory, load_memories
from throughline.memory.reflection.comparison import count_pending_memories_by_pool
from throughline.memory.reflection.service import load_reflection_models, reflect_pool
from throughline.memory.schemas import Memory
from throughline.memory.store import NewMemory

# A pool with more pending memories is left to `process`, so that a request never blocks on a backlog.
_MAX_INLINE_PENDING_COUNT = 20


def create_memory(db: Session, settings: Settings, new: NewMemory) -> Memory:
    """Store `new` and reflect on it. The caller sets `project_id` (through `projects.scope`) and `author`."""
    memory_id = lifecycle.store_stated_memory(db, new)
    if new.category == "moment":
        with db.bypass_scope() as unscoped_db:
            prune_moments(unscoped_db)
    return reflect_and_load(db, settings, memory_id)


def change_memory[**P](
    db: Session,
    settings: Settings,
    reference: str,
    action: Callable[Concatenate[Session, Memory, P], None],
    /,
    *args: P.args,
    **kwargs: P.kwargs,
) -> Memory:
    """Apply `action`, an operation from `memory.lifecycle`, to the memory `reference`, and return it updated."""
    memory = find_memory(db, reference)
    action(db, memory, *args, **kwargs)
    return reflect_and_load(db, settings, memory.id)


def change_memories(
    db: Session, settings: Settings, references: Sequence[str], action: Callable[[Session, Memory], None]
) -> list[str]:
    """Apply `action` to each of `references`, recomputing statuses once. Return the ids that changed."""
    memories = [find_memory(db, reference) for reference in dict.fromkeys(references)]
    for memory in memories:
        action(db, memory)
    reloaded = load_memories(db, [memory.id for memory in memories])
    reflect_after_project_change(db, settings)
    return [memory.id for memory in memories if memory not in reloaded]


def supersede_memory(
    db: Session, settings: Settings, reference: str, *, by: str | None = None, new: NewMemory | None = None
) -> Memory:
    """Supersede `reference` with the stored memory `by` or with `new`, and return the successor.

    An agent's successor to a user-owned memory is proposed, and takes effect when it is approved.
    """
    old = find_memory(db, reference)
    needs_approval = db.caller.agent and lifecycle.is_user_owned(db, old)
    if new and not by:
        new.project_id = db.fetch_value("SELECT project_id FROM memory_chunks WHERE id = %s", [old.id])
        new.category, new.personal = new.category or old.category, old.personal
        new.status = "proposed" if needs_approval else new.status
        successor_id = lifecycle.store_stated_memory(db, new)
    elif by and not new and not needs_approval:
        successor_id = find_memory(db, by).id
    else:
        raise InvalidInputError("Give the new text, or else the id of the memory that replaces it.")
    lifecycle.record_supersession(db, old, successor_id)
    return reflect_and_load(db, settings, successor_id)


def reflect_and_load(db: Session, settings: Settings, memory_id: str) -> Memory:
    """Reflect on the pool of `memory_id`, and return that memory with its resulting status."""
    with db.bypass_scope() as unscoped_db:
        _reflect_inline(
            unscoped_db, settings, db.fetch_column("SELECT pool FROM memory_chunks WHERE id = %s", [memory_id])
        )
        # Unscoped, because an agent is told of the proposal that it has just made, though it cannot list it.
        return load_memories(db, [memory_id])[0]


def reflect_after_project_change(db: Session, settings: Settings) -> None:
    """Run reflection on the dirty pools, such as after a reassignment or merge moved memories between them."""
    with db.bypass_scope() as unscoped_db:
        _reflect_inline(unscoped_db, settings, db.fetch_column("SELECT DISTINCT pool FROM dirty_pools"))


def _reflect_inline(db: UnscopedSession, settings: Settings, pools: list[str]) -> None:
    pending_counts = count_pending_memories_by_pool(db)
    for pool in pools:
        if 0 < pending_counts.get(pool, 0) <= _MAX_INLINE_PENDING_COUNT and db.try_acquire_lock(f"reflect {pool}"):
            reflect_pool(db, pool, load_reflection_models(settings, is_background=False))
    recompute_statuses(db)
