"""Makes a preference personal."""

from throughline.config import Settings
from throughline.db.session import Session
from throughline.errors import InvalidInputError
from throughline.insights.profile import group_preferences
from throughline.memory import lifecycle
from throughline.memory.queries import find_memory, load_memories
from throughline.memory.schemas import Memory
from throughline.memory.service import reflect_after_project_change


def promote_to_personal(db: Session, settings: Settings, reference: str) -> Memory:
    """Make a preference and its equivalents in other projects personal. Return the memory that they merge into."""
    memory = find_memory(db, reference)
    group = next(
        (ids for memories in group_preferences(db) if memory.id in (ids := [member.id for member in memories])), None
    )
    if not group:
        raise InvalidInputError(
            "Only a rule or preference of your own that holds is promoted. `memory edit --personal` moves any."
        )
    for member in load_memories(db, group):
        if not member.personal:
            lifecycle.edit_memory(db, member, personal=True)
    reflect_after_project_change(db, settings)
    return find_memory(db, find_memory(db, memory.id).merged_into or memory.id)
