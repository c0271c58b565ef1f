"""Operations on memories. Each records an input, from which `memory.service` then recomputes statuses."""

import json
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple

from psycopg import sql

from throughline.db.ids import compute_public_id
from throughline.db.session import Session
from throughline.errors import ConflictError, InvalidInputError, validate_choice
from throughline.memory.approval import requires_approval
from throughline.memory.expiry import parse_expiry
from throughline.memory.extraction.explicit import guess_category
from throughline.memory.reflection.pins import mark_latest_versions_inherited
from throughline.memory.reflection.relations import keep_judgements_if_respelled, record_user_conflict
from throughline.memory.reflection.statuses import STATUS_LOCK
from throughline.memory.schemas import CATEGORIES, EVENT_CATEGORIES, Memory
from throughline.memory.store import NewMemory, compute_memory_terms, join_body, split_text_and_body, store_memory
from throughline.privacy.sanitize import sanitize_text

MAX_MEMORY_LENGTH = 20_000
_MAX_TAG_COUNT, _MAX_TAG_LENGTH = 20, 60
_CLEARED_LINKS = {"superseded_by": None, "merged_into": None, "retracted_with": None, "ended_at": None}
# A version that has none of these columns was written by a replay.
_USER_EDITABLE_COLUMNS = (
    "text",
    "body",
    "category",
    "tags",
    "terms",
    "pinned",
    "personal",
    "approved",
    "expires_at",
    "retracted_at",
)
_SELECT_STATUS_BEFORE_RETRACTION = """
    SELECT was ->> 'status' FROM memory_versions WHERE memory_id = %s AND was ? 'retracted_at' ORDER BY id DESC LIMIT 1
"""
_MOVE_DEPENDENTS = """
    WITH RECURSIVE family AS (
        SELECT id, pool FROM memory_chunks WHERE id = %(id)s
        UNION SELECT m.id, m.pool FROM family f
        JOIN memory_chunks m ON m.pool = f.pool AND f.id IN (m.merged_into, m.superseded_by, m.retracted_with)
        WHERE m.owner_id = current_owner())
    UPDATE memory_chunks SET personal = %(personal)s
    WHERE id IN (SELECT id FROM family) AND id <> %(id)s AND project_id IS NOT NULL RETURNING id
"""
_DELETE_VERDICTS_AGAINST = """
    DELETE FROM verdicts v USING memory_chunks loser
    WHERE loser.id = CASE v.keep WHEN 'later' THEN v.earlier_id WHEN 'earlier' THEN v.later_id END
      AND %s IN (loser.id, loser.merged_into) AND NOT v.proposed
    RETURNING v.id IN (SELECT id FROM conflicts)
"""


class _MemoryRow(NamedTuple):
    id: str
    pool: str
    status: str


def store_stated_memory(db: Session, new: NewMemory) -> str:
    """Store what the user or an agent states directly. An agent caller is always stored as the author."""
    _validate_content(new.text, new.body, new.tags)
    if not new.project_id and not new.personal:
        raise InvalidInputError("This memory has no project. Name one with --project, or make it --personal.")
    new.category = validate_choice(new.category or guess_category(new.text), CATEGORIES, "category")
    new.author = "agent" if db.caller.agent else new.author
    new.said_at = new.said_at or datetime.now(UTC)
    if requires_approval(new):
        new.status = "proposed"
    new.pinned |= new.category == "rule" and new.author == "person"
    with db.bypass_scope() as unscoped_db:
        memory_id = store_memory(unscoped_db, new)
    if not memory_id:
        raise ConflictError("That memory is stored already, or was forgotten.")
    return memory_id


def edit_memory(
    db: Session,
    memory: Memory,
    *,
    text: str | None = None,
    body: str | None = None,
    category: str | None = None,
    tags: Sequence[str] | None = None,
    personal: bool | None = None,
) -> None:
    """Update the given fields, keeping the previous text as a version. Editing an agent's memory approves it."""
    db.require_user("edit a memory")
    _validate_content(memory.text if text is None else text, body, tags or ())
    line, overflow = split_text_and_body(sanitize_text(memory.text if text is None else text))
    changes: dict[str, Any] = {
        "text": line,
        "tags": memory.tags if tags is None else [sanitize_text(tag) for tag in tags],
    }
    changes |= _compute_index_fields(db, memory.id, line, changes["tags"])
    is_line_replaced = line != memory.text and (bool(overflow) or not line.endswith("…"))
    if body is None:
        body = _strip_overflow(memory) if is_line_replaced else memory.body
    changes["body"] = join_body(overflow, body)
    if category:
        changes["category"] = validate_choice(category, CATEGORIES, "category")
    changes["expires_at"] = _compute_edited_expiry(memory, line, category or memory.category)
    if personal is not None:
        if not personal and not memory.project:
            raise ConflictError(
                "This memory belongs to no project, so it can only be personal. Remember it anew in one."
            )
        changes["personal"] = personal
        _move_dependents(db, memory, personal)
    _update_columns(db, memory.id, changes | ({"approved": True} if memory.author == "agent" else {}))


def approve_memory(db: Session, memory: Memory) -> None:
    """Activate a proposed memory, confirm a flagged one, or reject an agent's proposal to retract one."""
    db.require_user("approve a memory")
    if memory.missing_references:
        with db.bypass_scope():
            db.execute("UPDATE missing_references SET reviewed = true WHERE memory_id = %s", [memory.id])
    elif memory.status != "proposed" and not memory.retraction_proposed:
        raise ConflictError(f"Memory {memory.id} is {memory.status}; only a proposed or flagged one needs approval.")
    status = {"status": "active"} if memory.status == "proposed" else {}
    _update_columns(db, memory.id, {"approved": True, "retraction_proposed": False, **status})


def pin_memory(db: Session, memory: Memory, pinned: bool = True) -> None:
    """Set the `pinned` flag of `memory`. Agents may not."""
    db.require_user("pin a memory")
    _update_columns(db, memory.id, {"pinned": pinned})


def retract_memory(db: Session, memory: Memory) -> None:
    """Retract `memory`. For an agent caller and a user-owned memory, only set `retraction_proposed`."""
    if memory.status == "retracted":
        raise ConflictError(f"Memory {memory.id} is retracted already. `memory restore` brings it back.")
    if db.caller.agent and is_user_owned(db, memory):
        _update_columns(db, memory.id, {"retraction_proposed": True})
    else:
        _update_columns(db, memory.id, {"status": "retracted", "retraction_proposed": False, **_CLEARED_LINKS})


def record_supersession(db: Session, old: Memory, new_id: str) -> None:
    """Record a verdict that `new_id` replaces `old`. A proposed successor has no effect until it is approved."""
    if old.status != "active":
        raise ConflictError(f"Memory {old.id} is {old.status}; only an active memory can be superseded.")
    if new_id == old.id:
        raise InvalidInputError(f"Memory {old.id} cannot supersede itself.")
    pair = _load_chronologically(db, old.id, new_id)
    if pair[0].pool != pair[1].pool:
        raise InvalidInputError(
            "A memory is superseded by another one of the same project, or a personal one by a personal one."
        )
    if retired := [row.status for row in pair if row.status not in ("active", "proposed")]:
        raise ConflictError(f"Memory {new_id} is {retired[0]}, so it cannot replace another.")
    record_verdict(db, pair[0].id, pair[1].id, "later" if pair[1].id == new_id else "earlier")


def record_verdict(
    db: Session, earlier_id: str, later_id: str, keep: str, note: str | None = None, *, proposed: bool = False
) -> None:
    """Insert or replace the verdict on a pair of memories."""
    with db.bypass_scope():
        db.acquire_lock(STATUS_LOCK)
        db.execute(
            """
            INSERT INTO verdicts (id, project_id, earlier_id, later_id, keep, note, proposed)
            SELECT %s, project_id, %s, id, %s, %s, %s FROM memory_chunks WHERE id = %s
            ON CONFLICT (id) DO UPDATE SET (keep, note, proposed, actor, at)
                = (excluded.keep, excluded.note, excluded.proposed, excluded.actor, excluded.at)
            """,
            [compute_pair_id(earlier_id, later_id), earlier_id, keep, note and sanitize_text(note), proposed, later_id],
        )


def undo_last_change(db: Session, memory: Memory) -> None:
    """Revert the latest change to `memory`, whether a user or reflection made it."""
    db.require_user("undo a memory")
    versions = db.fetch_named(
        "SELECT id, was FROM memory_versions WHERE memory_id = %s AND NOT undone AND NOT is_inherited ORDER BY id DESC",
        [memory.id],
    )
    cause_id = _find_cause_id(db, memory)
    for version in versions:
        previous = version.was
        if restored := {name: previous[name] for name in _USER_EDITABLE_COLUMNS if name in previous}:
            if previous.get("status") == "proposed" or "retracted_at" in previous:
                restored |= {
                    "status": previous["status"] if previous["status"] in ("proposed", "retracted") else "active"
                }
            _restore_version(db, memory, version.id, restored)
            return
        if cause_id:
            if not _withdraw_verdicts_against(db, memory):
                _override_reflection(db, memory, cause_id)
            return
        if memory.status == "stale":
            _update_columns(db, memory.id, {"expires_at": None})
            return
    raise ConflictError(
        f"Nothing has happened to memory {memory.id} that can be undone. `memory retract` withdraws it."
    )


def restore_memory(db: Session, memory: Memory) -> None:
    """Bring back an inactive memory with its current text. A superseded one is then in conflict with its successor."""
    db.require_user("restore a memory")
    if cause_id := _find_cause_id(db, memory):
        _withdraw_verdicts_against(db, memory)
        _override_reflection(db, memory, cause_id)
    elif memory.status == "stale":
        _update_columns(db, memory.id, {"expires_at": None})
    elif memory.status == "retracted":
        was_proposed = db.fetch_value(_SELECT_STATUS_BEFORE_RETRACTION, [memory.id]) == "proposed"
        _update_columns(db, memory.id, {"status": "proposed" if was_proposed else "active"})
    else:
        raise ConflictError(f"Memory {memory.id} is {memory.status}, so there is nothing to restore.")


def apply_field_changes(db: Session, memory_id: str, changes: dict[str, Any]) -> None:
    """Write `changes` by column name, and update the derived columns. `status` is proposed, active or retracted."""
    [stored] = db.fetch_named("SELECT status, retracted_at, text, tags FROM memory_chunks WHERE id = %s", [memory_id])
    if changes.keys() & {"text", "tags"}:
        changes["text"] = split_text_and_body(sanitize_text(changes.get("text", stored.text)))[0]
        changes["tags"] = [sanitize_text(tag) for tag in changes.get("tags", stored.tags)]
        changes |= _compute_index_fields(db, memory_id, changes["text"], changes["tags"])
    if changes.get("body"):
        changes["body"] = sanitize_text(changes["body"])
    requested_status = changes.get("status")
    if requested_status == "active" and stored.status != "proposed" and not stored.retracted_at:
        del changes["status"]  # the current status is derived by replay
    elif requested_status:
        if requested_status == "proposed" and stored.status not in ("active", "proposed"):
            _update_columns(db, memory_id, {"status": "active", **_CLEARED_LINKS})
        changes |= _CLEARED_LINKS
    if changes:
        _update_columns(db, memory_id, changes)


def is_user_owned(db: Session, memory: Memory) -> bool:
    """Return whether a user authored, approved or pinned `memory`."""
    return bool(
        db.fetch_value("SELECT author = 'person' OR approved OR pinned FROM memory_chunks WHERE id = %s", [memory.id])
    )


def compute_pair_id(earlier_id: str, later_id: str) -> str:
    """Return the order-independent id of the conflict between two memories, which is also its verdict's id."""
    return compute_public_id("conflict", *sorted((earlier_id, later_id)))


def _restore_version(db: Session, memory: Memory, version_id: int, restored: dict[str, Any]) -> None:
    if restored.get("status") == "proposed" and memory.status not in ("active", "retracted"):
        _update_columns(db, memory.id, {"status": "active", **_CLEARED_LINKS})
    _move_dependents(db, memory, restored.get("personal", memory.personal))
    _update_columns(db, memory.id, restored)
    with db.bypass_scope():
        db.execute(
            "UPDATE memory_versions SET undone = true WHERE memory_id = %s AND id >= %s", [memory.id, version_id]
        )


def _move_dependents(db: Session, memory: Memory, personal: bool) -> None:
    """Set `personal` on the memories that `memory` retired. Left in its previous pool, they would become active."""
    if personal != memory.personal:
        with db.bypass_scope() as unscoped_db:
            db.acquire_lock(STATUS_LOCK)
            moved_ids = db.fetch_column(_MOVE_DEPENDENTS, {"id": memory.id, "personal": personal})
            mark_latest_versions_inherited(unscoped_db, moved_ids)


def _strip_overflow(memory: Memory) -> str | None:
    """Return the body of `memory` without the leading paragraphs that its truncated line was taken from."""
    line = memory.text.removesuffix("…")
    if line == memory.text or not memory.body or not " ".join(memory.body.split()).startswith(line):
        return memory.body
    return memory.body.split(maxsplit=len(line.split()) - 1)[-1].partition("\n\n")[2]


def _compute_edited_expiry(memory: Memory, text: str, category: str) -> datetime | None:
    """Return `expires_at` after an edit. A changed end date is relative to now; an unchanged one keeps its value."""
    previous_expiry, new_expiry = (
        None if version_category in EVENT_CATEGORIES else parse_expiry(version_text, memory.said_at)
        for version_text, version_category in ((memory.text, memory.category), (text, category))
    )
    if new_expiry == previous_expiry:
        return memory.expires_at
    return new_expiry and (parse_expiry(text, datetime.now(UTC)) or new_expiry)


def _find_cause_id(db: Session, memory: Memory) -> str | None:
    """Return the id of the memory that superseded or absorbed `memory`, or whose retraction covers it."""
    query = "SELECT coalesce(superseded_by, merged_into, retracted_with) FROM memory_chunks WHERE id = %s"
    cause_id: str | None = db.fetch_value(query, [memory.id])
    return cause_id


def _withdraw_verdicts_against(db: Session, memory: Memory) -> bool:
    """Delete the verdicts that retired `memory`. Return whether one of them had resolved a conflict."""
    with db.bypass_scope():
        db.acquire_lock(STATUS_LOCK)
        return any(db.fetch_column(_DELETE_VERDICTS_AGAINST, [memory.id]))


def _override_reflection(db: Session, memory: Memory, cause_id: str) -> None:
    """Keep `memory` active beside `cause_id`: in an open conflict if it was superseded, else as a distinct claim."""
    earlier, later = _load_chronologically(db, memory.id, cause_id)
    is_disputed = memory.status == "superseded"
    record_verdict(db, earlier.id, later.id, "undecided" if is_disputed else "both")
    if is_disputed:
        # The label keeps the conflict open if a later verdict replaces this one and is then withdrawn.
        with db.bypass_scope() as unscoped_db:
            record_user_conflict(unscoped_db, earlier.id, later.id)


def _load_chronologically(db: Session, *ids: str) -> list[_MemoryRow]:
    with db.bypass_scope():
        query = "SELECT id, pool, status FROM memory_chunks WHERE id = ANY (%s) ORDER BY said_at, sequence, id"
        return db.fetch_rows(_MemoryRow, query, [list(ids)])


def _compute_index_fields(db: Session, memory_id: str, text: str, tags: list[str]) -> dict[str, Any]:
    """Return the `terms` and `question` for `text` and `tags`. A changed text may no longer answer the question."""
    question = db.fetch_value("SELECT question FROM memory_chunks WHERE id = %s AND text = %s", [memory_id, text])
    return {"terms": compute_memory_terms(text, tags, question), "question": question}


def _update_columns(db: Session, memory_id: str, changes: Mapping[str, Any]) -> None:
    columns = sql.SQL(", ").join(map(sql.Identifier, changes))
    query = sql.SQL(
        "UPDATE memory_chunks SET ({columns}) = (SELECT {columns} FROM jsonb_populate_record(NULL::memory_chunks, %s))"
        " WHERE id = %s"
    )
    with db.bypass_scope() as unscoped_db:
        db.acquire_lock(STATUS_LOCK)
        with keep_judgements_if_respelled(unscoped_db, memory_id, changes.get("text")):
            db.execute(query.format(columns=columns), [json.dumps(changes, default=str), memory_id])


def _validate_content(text: str, body: str | None, tags: Sequence[str]) -> None:
    if len(text) + len(body or "") > MAX_MEMORY_LENGTH:
        raise InvalidInputError(
            f"A memory may have {MAX_MEMORY_LENGTH:,} characters at most. Keep what a teammate needs to know."
        )
    if not sanitize_text(text).strip():
        raise InvalidInputError("A memory needs some text.")
    if len(tags) > _MAX_TAG_COUNT:
        raise InvalidInputError(f"`tags` has {len(tags)} items; the maximum is {_MAX_TAG_COUNT}.")
    for index, tag in enumerate(tags):
        if len(tag) > _MAX_TAG_LENGTH:
            raise InvalidInputError(f"`tags[{index}]` has {len(tag)} characters; the maximum is {_MAX_TAG_LENGTH}.")
