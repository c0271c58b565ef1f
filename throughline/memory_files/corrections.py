"""Applies the edits that correct a memory or instruction file, when the user asks for it."""

import re
from dataclasses import replace
from pathlib import Path

from throughline.continuity.rules.service import read_instructions, write_instructions
from throughline.db.caller import LOCAL_OWNER
from throughline.db.session import Session
from throughline.errors import ConflictError, ForbiddenError
from throughline.memory.conflicts.file_edits import FileEdit, select_outdated_side
from throughline.memory.conflicts.queries import Conflict, find_conflict
from throughline.memory.conflicts.service import resolve_conflict


def apply_file_edits(db: Session, reference: str) -> Conflict:
    """Write the edits of a conflict, and resolve it against the file. Return the conflict with the edits applied.

    No file is changed unless every line is still as it was read.
    """
    db.require_user("have a file corrected")
    if db.caller.owner != LOCAL_OWNER:
        raise ForbiddenError("Only this machine's local user can have its files corrected.")
    conflict = find_conflict(db, reference)
    if not conflict.edits:
        raise ConflictError(
            f"Conflict {conflict.id} has no file to correct. If both sides are files, run `conflicts resolve` first."
        )
    contents: dict[Path, bytes] = {}
    # Last line first, so that an edit does not renumber the remaining ones.
    for edit in sorted(conflict.edits, key=lambda edit: -edit.line):
        path = Path(edit.path).resolve()
        contents[path] = _replace_lines(contents.get(path) or read_instructions(path), edit)
    if conflict.state != "resolved":
        is_earlier = select_outdated_side(conflict.earlier, conflict.later, None) is conflict.earlier
        resolve_conflict(db, conflict.id, "later" if is_earlier else "earlier")
    for path, data in contents.items():
        try:
            write_instructions(path, data)
        except OSError as error:
            raise ConflictError(f"{path} cannot be written: {error.strerror}.") from None
    return replace(find_conflict(db, conflict.id), edits=conflict.edits)


def _replace_lines(data: bytes, edit: FileEdit) -> bytes:
    """Replace `edit.old_text` at `edit.line`, or at its only occurrence if lines were inserted above it."""
    lines = rb"\r?\n".join(re.escape(line.encode()) for line in edit.old_text.split("\n"))
    matches = list(re.finditer(rb"(?:^|\A\xef\xbb\xbf)(" + lines + rb")(?=\r?$)", data, re.MULTILINE))
    matches = [match for match in matches if data.count(b"\n", 0, match.start()) + 1 == edit.line] or matches
    if len(matches) != 1:
        raise ConflictError(
            f"{edit.path}:{edit.line} has changed since it was read, or holds a masked secret. Nothing was written."
            " Run `process` to read it again, or edit it by hand."
        )
    newline = b"\r\n" if b"\r\n" in matches[0][1] else b"\n"
    return data[: matches[0].start(1)] + edit.new_text.encode().replace(b"\n", newline) + data[matches[0].end(1) :]
