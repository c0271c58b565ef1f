"""Creates rules (pinned memories of category "rule") and writes them into instruction files."""

import os
import re
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from throughline.config import Settings
from throughline.continuity.codebase.checkouts import Checkout
from throughline.continuity.codebase.files import detect_utf16_codec, transcode_to_utf8
from throughline.continuity.handoffs.service import find_handoff
from throughline.db.session import Session
from throughline.errors import ConflictError, InvalidInputError, NotFoundError
from throughline.memory import lifecycle
from throughline.memory.queries import find_memory, list_memories
from throughline.memory.schemas import Memory
from throughline.memory.service import reflect_and_load
from throughline.memory.store import NewMemory, split_text_and_body

START_MARKER, END_MARKER = "<!-- throughline:rules:start -->", "<!-- throughline:rules:end -->"
_PREAMBLE = ["## Rules", "<!-- Written by `throughline rule sync`, which replaces this section. -->", ""]
_MARKER = re.compile(rb"(?:^|\A\xef\xbb\xbf)(<!-- throughline:rules:(start|end) -->)[ \t]*\r?$", re.MULTILINE)
_IMPORTS_AGENTS = re.compile(rb"(?:^|\s)@(?:\./)?AGENTS\.md\b")
_MAX_FILE_BYTES = 1 << 20


@dataclass(frozen=True)
class RuleSyncResult:
    """The result of writing the rules to one file."""

    path: str
    rules: int
    changed: bool


def list_rules(db: Session) -> list[Memory]:
    """Return the active rules, oldest first, so that a new rule appends one line to a file."""
    pinned = [memory for memory in list_memories(db, "active", ["rule"]) if memory.pinned]
    return sorted(pinned, key=lambda memory: (memory.said_at, memory.id))


def create_rules_from(db: Session, reference: str, numbers: Sequence[int] = ()) -> list[str]:
    """Create rules from one memory, or from a handoff's decisions, and return their ids.

    `numbers` selects decisions, counted from 1; the default is all.
    """
    db.require_user("make a rule. Propose it with `remember`")
    try:
        handoff = find_handoff(db, reference)
    except NotFoundError:
        try:
            ids = [_convert_to_rule(db, find_memory(db, reference))]
        except NotFoundError:
            raise NotFoundError(
                f"{reference[:80]!r} is neither a memory's id nor a handoff. See `memory list` and `handoff list`."
            ) from None
    else:
        if not handoff.decisions or not all(0 < number <= len(handoff.decisions) for number in numbers):
            raise InvalidInputError(
                f"That handoff has {len(handoff.decisions)} decisions. `handoff resume --full` lists them."
            )
        decisions = [handoff.decisions[number - 1] for number in numbers] or handoff.decisions
        ids = [_create_rule_from_text(db, text, handoff.project_id) for text in dict.fromkeys(decisions)]
    return ids


def sync_rules(
    db: Session, checkout: Checkout, files: Sequence[str] = (), *, dry_run: bool = False
) -> list[RuleSyncResult]:
    """Write the project's rules between the markers in `files`. Personal rules are omitted: the files are shared."""
    db.require_user("have rules written into a repository. Ask them to run `rule sync`")
    lines = [format_rule_line(rule) for rule in list_rules(db) if not rule.personal]
    targets = dict.fromkeys(resolve_instruction_file(checkout, name) for name in files or _list_default_files(checkout))
    # Compute every new content before writing, so that one invalid file leaves all files unchanged.
    before = {real_path: read_instructions(real_path) for real_path in targets}
    after = {real_path: _replace_section(data, lines, real_path) for real_path, data in before.items()}
    for real_path, data in after.items():
        if data != before[real_path] and not dry_run:
            write_instructions(real_path, data)
    return [
        RuleSyncResult(checkout.to_relative_path(real_path), len(lines), after[real_path] != before[real_path])
        for real_path in targets
    ]


def format_rule_line(rule: Memory) -> str:
    """Format `rule` as a list item, escaping HTML comment delimiters so that it cannot forge a marker."""
    text = "".join(character for character in " ".join(rule.text.split()) if character.isprintable())
    return "- " + text.replace("<!--", "&lt;!--").replace("-->", "--&gt;")


def resolve_instruction_file(checkout: Checkout, name: str) -> Path:
    """Resolve `name` in `checkout`, or raise `ConflictError` if it is outside."""
    if not (real_path := checkout.resolve_path(name)):
        raise ConflictError(f"{name} is outside the project and was not changed. Name a file inside {checkout.root}.")
    return real_path


def read_instructions(real_path: Path) -> bytes:
    """Return the file's content as UTF-8, or empty bytes if it does not exist."""
    if not real_path.exists():
        return b""
    if (
        not real_path.is_file()
        or real_path.stat().st_size > _MAX_FILE_BYTES
        or b"\0" in (data := transcode_to_utf8(real_path.read_bytes()))
    ):
        raise ConflictError(f"{real_path} is not a text file of 1 MB or less, so it was not changed.")
    return data


def find_rules_section(data: bytes, real_path: Path) -> tuple[int, int] | None:
    """Return the byte range of the rules section, markers included, or None if there is none."""
    markers = list(_MARKER.finditer(data))
    if markers and [marker[2] for marker in markers] != [b"start", b"end"]:
        raise ConflictError(
            f"{real_path} must contain {START_MARKER} once, then {END_MARKER} once. Fix or remove the markers."
        )
    return (markers[0].start(1), markers[1].end(1)) if markers else None


def _convert_to_rule(db: Session, memory: Memory) -> str:
    if memory.status != "active":
        raise ConflictError(f"Memory {memory.id} is {memory.status}; only an active one can become a rule.")
    lifecycle.edit_memory(db, memory, category="rule")
    lifecycle.pin_memory(db, memory)
    return memory.id


def _create_rule_from_text(db: Session, text: str, project_id: str | None) -> str:
    """Create a rule with `text`. An active memory with the same text is converted, keeping its evidence."""
    memory_id = db.fetch_value(
        "SELECT id FROM memory_chunks WHERE project_id = %s AND text = %s AND status = 'active'",
        [project_id, split_text_and_body(text)[0]],
    )
    if memory_id:
        return _convert_to_rule(db, find_memory(db, memory_id))
    return lifecycle.store_stated_memory(db, NewMemory(text, "rule", "person", project_id=project_id))


def _list_default_files(checkout: Checkout) -> list[str]:
    agents, claude = (str(checkout.root / name) for name in ("AGENTS.md", "CLAUDE.md"))
    existing = [name for name in (agents, claude) if os.path.lexists(name)]
    if len(existing) == 2 and _IMPORTS_AGENTS.search(read_instructions(resolve_instruction_file(checkout, claude))):
        return [agents]
    return existing or [agents]


def _replace_section(data: bytes, lines: list[str], real_path: Path) -> bytes:
    newline = b"\r\n" if 2 * data.count(b"\r\n") > data.count(b"\n") else b"\n"
    section = newline.join(line.encode() for line in [START_MARKER, *(_PREAMBLE + lines if lines else []), END_MARKER])
    if span := find_rules_section(data, real_path):
        return data[: span[0]] + section + data[span[1] :]
    if not lines:
        return data
    separator = b"" if not data else newline if data.endswith(b"\n") else 2 * newline
    return data + separator + section + newline


def write_instructions(real_path: Path, data: bytes) -> None:
    """Replace the file's content with the UTF-8 `data`, keeping its encoding, mode and links."""
    if real_path.exists() and (codec := detect_utf16_codec(real_path.read_bytes())):
        data = data.decode().encode(codec)
    # Replacing the file would break its hard links and bypass its read-only mode.
    if not real_path.exists() or real_path.stat().st_nlink > 1 or not os.access(real_path, os.W_OK):
        real_path.write_bytes(data)
        return
    with tempfile.TemporaryDirectory(prefix=".throughline-", dir=real_path.parent) as directory:
        temp_path = Path(directory, real_path.name)
        temp_path.write_bytes(data)
        shutil.copymode(real_path, temp_path)
        temp_path.replace(real_path)


def promote_to_rules(db: Session, settings: Settings, reference: str, numbers: Sequence[int] = ()) -> list[Memory]:
    """Create rule memories with `create_rules_from`, and reflect on each."""
    return [reflect_and_load(db, settings, memory_id) for memory_id in create_rules_from(db, reference, numbers)]
