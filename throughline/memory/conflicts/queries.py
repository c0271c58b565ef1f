"""Reads conflicts in the session's scope."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from throughline.db.session import Session
from throughline.errors import validate_choice
from throughline.memory.conflicts.file_edits import FileEdit, build_file_edits, describe_file_conflict
from throughline.memory.queries import load_memories
from throughline.memory.schemas import Memory
from throughline.text.formatting import format_date

KINDS = ("contradiction", "supersession", "drift")
STATES = ("open", "noted", "resolved")

_SELECT_CONFLICTS = """
    SELECT c.id, c.kind, c.state, c.earlier_id, c.later_id, c.found_at, v.keep, v.actor, v.note, v.at, v.proposed
    FROM conflicts c JOIN memory_chunks later ON later.id = c.later_id
    LEFT JOIN verdicts v ON v.id = c.id AND v.keep <> 'undecided'
"""


@dataclass(frozen=True)
class Verdict:
    """A decision on which memory of a conflict to keep."""

    keep: str
    actor: str
    note: str | None
    at: datetime
    # True for an agent's verdict, which has no effect until a user confirms it.
    proposed: bool


@dataclass(frozen=True)
class Conflict:
    """Two memories that disagree, with the verdict on them if there is one."""

    id: str
    kind: str
    state: str
    reason: str
    earlier: Memory
    later: Memory
    found_at: datetime
    verdict: Verdict | None
    # The changes that would correct the outdated side's files. `conflicts fix` applies them.
    edits: list[FileEdit]


def list_conflicts(
    db: Session, state: str | None = None, kind: str | None = None, limit: int | None = None, offset: int = 0
) -> list[Conflict]:
    """List conflicts, open first and then newest first. `state=None` omits resolved ones; "any" includes them."""
    rows = db.execute(
        _SELECT_CONFLICTS
        + """
        WHERE CASE coalesce(%(state)s, '') WHEN '' THEN c.state <> 'resolved' WHEN 'any' THEN true
                   ELSE c.state = %(state)s END
          AND c.kind = coalesce(%(kind)s, c.kind)
        ORDER BY c.state <> 'open', later.said_at DESC, c.id LIMIT %(limit)s OFFSET %(offset)s
        """,
        {
            "state": state and validate_choice(state, (*STATES, "any"), "state of a conflict"),
            "kind": kind and validate_choice(kind, KINDS, "kind of conflict"),
            "limit": limit,
            "offset": offset,
        },
    )
    return _build_conflicts(db, rows.fetchall())


def find_conflict(db: Session, reference: str) -> Conflict:
    """Return the conflict whose id starts with `reference`."""
    conflict_id = db.resolve_id_prefix("conflicts", reference, "conflict")
    return _build_conflicts(db, db.execute(_SELECT_CONFLICTS + "WHERE c.id = %s", [conflict_id]).fetchall())[0]


def _build_conflicts(db: Session, rows: list[Any]) -> list[Conflict]:
    memories = {
        memory.id: memory for memory in load_memories(db, [memory_id for row in rows for memory_id in row[3:5]])
    }
    conflicts = []
    for conflict_id, kind, state, earlier_id, later_id, found_at, *verdict_columns in rows:
        if (earlier := memories.get(earlier_id)) and (later := memories.get(later_id)):
            verdict = Verdict(*verdict_columns) if verdict_columns[0] else None
            reason, edits = _format_reason(kind, earlier, later), []
            if kind == "contradiction":
                reason = describe_file_conflict(earlier, later) or reason
                edits = build_file_edits(earlier, later, verdict.keep if verdict and not verdict.proposed else None)
            conflicts.append(Conflict(conflict_id, kind, state, reason, earlier, later, found_at, verdict, edits))
    return conflicts


def _format_reason(kind: str, earlier: Memory, later: Memory) -> str:
    first, second = (
        f"{f'in {m.tool}' if m.tool else 'directly'} on {format_date(m.said_at)}" for m in (earlier, later)
    )
    if kind == "supersession":
        return f"A change made {second} replaced what was said {first}."
    if kind == "drift":
        return f"This was said only {first}, a tool since left, and its subject moved on {second}."
    return f"What was said {second} cannot hold together with what was said {first}, which was never withdrawn."
