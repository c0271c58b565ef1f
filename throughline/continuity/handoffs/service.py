"""Saves and resumes handoffs, which record the state of unfinished work."""

import uuid
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec

from throughline.continuity.codebase.checkouts import Checkout, find_checkout, hash_file
from throughline.continuity.codebase.files import list_uncommitted_files, read_current_branch
from throughline.continuity.handoffs.reconstruction import reconstruct_handoff
from throughline.continuity.schemas import HANDOFF_OUTCOMES, HANDOFF_STATUSES, Handoff, HandoffFile
from throughline.conversations.queries import find_conversation
from throughline.db.ids import compute_public_id
from throughline.db.session import Session
from throughline.errors import InvalidInputError, NotFoundError, validate_choice
from throughline.privacy.sanitize import sanitize_text
from throughline.text.validation import MAX_ITEM_COUNT, validate_items, validate_text

_MAX_NAME_LENGTH = 100
_MIN_ID_PREFIX_LENGTH = 4

# A NULL parameter disables its condition.
_SELECT_HANDOFFS = r"""
    SELECT json_agg(selected)::text FROM (
        SELECT h.id, h.name, p.name AS project, h.project_id, summary, failing_command, files, folder, author, tool,
               string_to_array(decisions, E'\n') AS decisions, string_to_array(open_items, E'\n') AS open_items,
               string_to_array(commits, E'\n') AS commits, string_to_array(pull_requests, E'\n') AS pull_requests,
               string_to_array(in_progress, E'\n') AS in_progress, branch, last_test,
               reconstructed, conversation_id, saved_at, status, note,
               (SELECT name FROM owners WHERE id = h.owner_id) AS owner, h.owner_id = current_owner() AS is_own
        FROM handoffs h JOIN projects p ON p.id = h.project_id
        WHERE (h.name = %(name)s::text AND starts_with(h.id, %(id_prefix)s::text) AND status = %(status)s) IS NOT FALSE
        ORDER BY saved_at DESC LIMIT %(limit)s
    ) selected
"""
_INSERT_HANDOFF = """
    INSERT INTO handoffs (id, project_id, conversation_id, reconstructed, name, author, tool, summary, decisions,
        open_items, failing_command, folder, files, branch, commits, pull_requests, last_test, in_progress)
    VALUES (%(id)s, %(project_id)s, %(conversation_id)s, %(reconstructed)s, %(name)s, %(author)s, %(tool)s, %(summary)s,
        %(decisions)s, %(open_items)s, %(failing_command)s, %(folder)s, %(files)s, %(branch)s, %(commits)s,
        %(pull_requests)s, %(last_test)s, %(in_progress)s)
"""
_DECODER = msgspec.json.Decoder(list[Handoff])


@dataclass(frozen=True)
class NewHandoff:
    """The input of `save_handoff`."""

    name: str
    # If None, the handoff is reconstructed from the latest conversation, and the lists below are added to it.
    summary: str | None = None
    decisions: Sequence[str] = ()
    open_items: Sequence[str] = ()
    files: Sequence[str] = ()
    tool: str | None = None
    # The conversation in which an agent saves it.
    conversation_id: str | None = None


def save_handoff(db: Session, project_id: str, new_handoff: NewHandoff, cwd: Path | None = None) -> Handoff:
    """Store a handoff. An open handoff with the same name gets the status "replaced"."""
    name = " ".join(validate_text(new_handoff.name, "A handoff's name", _MAX_NAME_LENGTH).split())
    paths = validate_items(new_handoff.files, "files").splitlines()
    checkout = find_checkout(db, project_id, cwd)
    row: dict[str, Any] = {
        "id": compute_public_id("handoff", uuid.uuid4().hex),
        "project_id": project_id,
        "name": name,
        "author": "agent" if db.caller.agent else "person",
        "tool": new_handoff.tool and sanitize_text(new_handoff.tool),
        "decisions": validate_items(new_handoff.decisions, "decisions"),
        "open_items": validate_items(new_handoff.open_items, "open items"),
        "folder": str(checkout.root) if checkout else None,
        "conversation_id": new_handoff.conversation_id,
        "reconstructed": new_handoff.summary is None,
        "failing_command": None,
        "branch": None,
        "commits": "",
        "pull_requests": "",
        "last_test": None,
        "in_progress": "",
    }
    files = [_hash_handoff_file(path, checkout) for path in paths]
    if new_handoff.summary is not None:
        row["summary"] = validate_text(new_handoff.summary, "A handoff's summary")
        if new_handoff.conversation_id and (recorded := reconstruct_handoff(db, new_handoff.conversation_id)):
            row |= _get_shipped_columns(recorded)
        # Git honours repository configuration, so run it only in the checkout that the caller is already in.
        if checkout and cwd and cwd.resolve().is_relative_to(checkout.root):
            row["branch"] = read_current_branch(checkout) or row["branch"]
            files = files or [
                _hash_handoff_file(str(checkout.root / path), checkout)
                for path in list_uncommitted_files(checkout)[:MAX_ITEM_COUNT]
            ]
    else:
        with db.act_as(replace(db.caller, projects=(project_id,))):
            reconstructed = reconstruct_handoff(db, cwd=cwd)
        if not reconstructed:
            raise InvalidInputError("This project has no conversation to rebuild a handoff from. Give a summary.")
        for column in ("summary", "conversation_id", "failing_command", "author", "tool"):
            row[column] = getattr(reconstructed, column)
        for column in ("decisions", "open_items", "in_progress"):
            row[column] = "\n".join([*row[column].splitlines(), *getattr(reconstructed, column)])
        row |= _get_shipped_columns(reconstructed)
        files += reconstructed.files
    hashes = {file.path: file.hash for file in files}
    row["files"] = msgspec.json.encode([{"path": path, "hash": digest} for path, digest in hashes.items()]).decode()
    with db.bypass_scope():
        db.acquire_lock(f"handoffs {project_id}")
        db.execute(
            "UPDATE handoffs SET status = 'replaced' WHERE project_id = %s AND name = %s AND status = 'open'",
            [project_id, name],
        )
        db.execute(_INSERT_HANDOFF, row)
        [saved] = _select_handoffs(db, id_prefix=row["id"])
    return _add_file_states(db, saved, cwd)


def resume_handoff(
    db: Session,
    name: str | None = None,
    cwd: Path | None = None,
    *,
    conversation: str | None = None,
    excluded_conversation_id: str | None = None,
) -> Handoff:
    """Return the handoff `name`, else the latest open one, else a reconstructed one.

    Reconstruction uses the conversation whose id is `name`, else the latest other than `excluded_conversation_id`.
    `conversation` (an id or "latest") forces reconstruction from that conversation.
    """
    if name and conversation:
        raise InvalidInputError("Give a handoff's name or a conversation, not both.")
    if conversation:
        conversation_id = None if conversation == "latest" else find_conversation(db, conversation).id
        if handoff := reconstruct_handoff(db, conversation_id, cwd=cwd):
            return handoff
        raise NotFoundError("There is no work to rebuild a handoff from. `conversations` lists what is stored.")
    if name:
        try:
            return _add_file_states(db, find_handoff(db, name), cwd)
        except NotFoundError:
            with suppress(NotFoundError):
                return resume_handoff(db, cwd=cwd, conversation=name)
            raise
    if handoff := find_latest_open_handoff(db, cwd) or reconstruct_handoff(
        db, excluded_conversation_id=excluded_conversation_id, cwd=cwd
    ):
        return handoff
    raise NotFoundError(
        "There is no open handoff here, and no conversation to rebuild one from."
        " `ingest` reads new conversations, and `handoff save` makes a handoff."
    )


def find_latest_open_handoff(db: Session, cwd: Path | None = None) -> Handoff | None:
    """Return the newest open handoff, or None.

    Its files are compared with the checkout at `cwd`, else with the checkout where it was saved.
    """
    matches = list_handoffs(db, "open", 1)
    return _add_file_states(db, matches[0], cwd) if matches else None


def find_handoff(db: Session, reference: str) -> Handoff:
    """Return the newest handoff whose name or id prefix is `reference`."""
    reference = " ".join(sanitize_text(reference[: 2 * _MAX_NAME_LENGTH]).split())
    matches = _select_handoffs(db, name=reference)
    if not matches and len(reference) >= _MIN_ID_PREFIX_LENGTH:
        matches = _select_handoffs(db, id_prefix=reference)
    if not matches:
        latest_names = ", ".join(dict.fromkeys(str(handoff.name) for handoff in list_handoffs(db, "any", 5)))
        hint = f"The latest are: {latest_names}." if latest_names else "None is saved here; `handoff save` makes one."
        raise NotFoundError(f"No handoff named {reference[:_MAX_NAME_LENGTH]!r}. {hint}")
    if len(projects := sorted({str(handoff.project) for handoff in matches})) > 1:
        raise InvalidInputError(f"{' and '.join(projects)} each have a handoff {reference!r}. Name the project.")
    return matches[0]


def list_handoffs(db: Session, status: str = "any", limit: int | None = None) -> list[Handoff]:
    """Return the handoffs with `status`, newest first."""
    validate_choice(status, (*HANDOFF_STATUSES, "any"), "handoff's status")
    return _select_handoffs(db, status=None if status == "any" else status, limit=limit)


def set_handoff_outcome(db: Session, reference: str, outcome: str, note: str | None = None) -> Handoff:
    """Set a handoff's status to `outcome`. Only "open" handoffs appear in briefs."""
    validate_choice(outcome, (*HANDOFF_OUTCOMES, "open"), "handoff's outcome")
    handoff = find_handoff(db, reference)
    note = validate_text(note, "A note") if note else handoff.note
    with db.bypass_scope():
        db.execute("UPDATE handoffs SET status = %s, note = %s WHERE id = %s", [outcome, note, handoff.id])
    return replace(handoff, status=outcome, note=note)


def save_checkpoint(db: Session, conversation_id: str) -> Handoff | None:
    """Record a compaction and return the conversation's state, or None if it is out of scope."""
    handoff = reconstruct_handoff(db, conversation_id)
    if handoff:
        with db.bypass_scope():
            db.execute(
                "INSERT INTO checkpoints VALUES (%s) ON CONFLICT (conversation_id) DO UPDATE SET at = excluded.at",
                [conversation_id],
            )
    return handoff


def load_checkpoint(db: Session, conversation_id: str) -> Handoff | None:
    """Reconstruct a compacted conversation's state, including messages ingested since; None if never compacted."""
    is_compacted = db.fetch_value("SELECT true FROM checkpoints WHERE conversation_id = %s", [conversation_id])
    return reconstruct_handoff(db, conversation_id) if is_compacted else None


def _select_handoffs(
    db: Session,
    *,
    name: str | None = None,
    id_prefix: str | None = None,
    status: str | None = None,
    limit: int | None = None,
) -> list[Handoff]:
    params = {"name": name, "id_prefix": id_prefix, "status": status, "limit": limit}
    return _DECODER.decode(db.fetch_value(_SELECT_HANDOFFS, params) or "[]")


def _get_shipped_columns(handoff: Handoff) -> dict[str, str | None]:
    return {
        "branch": handoff.branch,
        "commits": "\n".join(handoff.commits),
        "pull_requests": "\n".join(handoff.pull_requests),
        "last_test": handoff.last_test,
    }


def _hash_handoff_file(path: str, checkout: Checkout | None) -> HandoffFile:
    real_path = checkout.resolve_path(path) if checkout else None
    return (
        HandoffFile(sanitize_text(checkout.to_relative_path(real_path)), hash_file(real_path))
        if checkout and real_path
        else HandoffFile(path, None)
    )


def _add_file_states(db: Session, handoff: Handoff, cwd: Path | None) -> Handoff:
    if not (handoff.files and handoff.folder and handoff.project_id):
        return handoff
    checkout = find_checkout(db, handoff.project_id, cwd, handoff.folder)
    if not checkout:
        return handoff
    root_checkout = replace(checkout, cwd=checkout.root)
    return replace(handoff, files=[_add_file_state(file, root_checkout) for file in handoff.files])


def _add_file_state(file: HandoffFile, checkout: Checkout) -> HandoffFile:
    real_path = checkout.resolve_path(file.path)
    if not real_path or real_path.is_dir():
        return file
    current_hash = hash_file(real_path)
    return replace(
        file, state="missing" if current_hash is None else "unchanged" if current_hash == file.hash else "changed"
    )
