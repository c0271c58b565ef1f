"""Records and withdraws verdicts on conflicts. Both take effect immediately."""

from throughline.db.session import Session
from throughline.errors import ConflictError, InvalidInputError, NotFoundError, validate_choice
from throughline.memory.conflicts.detection import recompute_statuses
from throughline.memory.conflicts.queries import Conflict, find_conflict
from throughline.memory.lifecycle import record_verdict
from throughline.memory.reflection.statuses import STATUS_LOCK

KEEP_CHOICES = ("later", "earlier", "both")
_MAX_NOTE_LENGTH = 2000


def resolve_conflict(db: Session, reference: str, keep: str, note: str | None = None) -> Conflict:
    """Record the verdict `keep` and return the updated conflict. An agent's verdict is only proposed."""
    validate_choice(keep, KEEP_CHOICES, "verdict")
    if len(note or "") > _MAX_NOTE_LENGTH:
        raise InvalidInputError(f"`note` has {len(note or ''):,} characters; the maximum is {_MAX_NOTE_LENGTH:,}.")
    db.acquire_lock(STATUS_LOCK)
    conflict = find_conflict(db, reference)
    if conflict.state == "resolved":
        raise ConflictError(f"Conflict {conflict.id} has a verdict already. `conflicts undo` withdraws it.")
    record_verdict(db, conflict.earlier.id, conflict.later.id, keep, note, proposed=db.caller.agent)
    recompute_statuses(db)
    return find_conflict(db, conflict.id)


def undo_verdict(db: Session, reference: str) -> Conflict | None:
    """Delete a conflict's verdict. Return the reopened conflict, or None if later changes removed it."""
    db.require_user("withdraw a verdict")
    db.acquire_lock(STATUS_LOCK)
    conflict = find_conflict(db, reference)
    if not conflict.verdict:
        raise ConflictError(f"Conflict {conflict.id} has no verdict to withdraw.")
    with db.bypass_scope():
        db.execute("DELETE FROM verdicts WHERE id = %s", [conflict.id])
    recompute_statuses(db)
    try:
        return find_conflict(db, conflict.id)
    except NotFoundError:
        return None
