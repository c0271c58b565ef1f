"""Edits files outside the workspace, and keeps the manifest (`setup.json`) used to undo each edit.

The manifest stores no copy of a configuration file, since those can contain API keys.
"""

import os
import shutil
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import Flag, auto
from pathlib import Path

import msgspec

from throughline.errors import InvalidInputError
from throughline.integrations.config_formats import FORMATS
from throughline.integrations.config_merge import ConfigEntry, UnsafeEditError, has_throughline_entries, merge_entries
from throughline.paths import create_private_directory

_BOM = "\ufeff"


class Component(Flag):
    """The integrations in a file whose use `doctor` can observe."""

    NONE = 0
    MCP_SERVER = auto()
    HOOKS = auto()


@dataclass(frozen=True)
class InstallTarget:
    """A configuration file to merge `entries` into, or a whole file to write as `text`."""

    path: Path
    # For display: "MCP server", "hooks" or "skill".
    description: str
    entries: Sequence[ConfigEntry] = ()
    text: str | None = None
    # Initial text of a new configuration file, if not the format's default.
    seed: str | None = None
    components: Component = Component.NONE


class UndoRecord(msgspec.Struct):
    """The state needed to undo the edit of one file. Field names are persisted in `setup.json`."""

    tool: str
    holds: str
    is_whole: bool
    existed: bool
    # If the file was missing or only whitespace: its original text, and the seed that replaced it.
    unseeded: tuple[str, str] | None = None
    blanks: dict[str, str] = {}
    # Time of the last edit. Earlier hook invocations do not verify the current configuration.
    wired_at: float = 0


class InstallManifest(msgspec.Struct):
    """The files and directories that setup has changed. Field names are persisted in `setup.json`."""

    program: str | None = None
    files: dict[str, UndoRecord] = {}
    folders: list[str] = []

    @staticmethod
    def get_path(home: Path) -> Path:
        """Return the path of the manifest, which exists only while setup has changed a file."""
        return home / "setup.json"

    @classmethod
    def load(cls, home: Path) -> InstallManifest:
        """Read `setup.json` in `home`, or return an empty manifest if it is missing."""
        path = cls.get_path(home)
        try:
            return msgspec.json.decode(path.read_bytes(), type=cls)
        except FileNotFoundError:
            return cls()
        except msgspec.MsgspecError as error:
            raise InvalidInputError(f"{path} is damaged: {error}. Delete it, and try again.") from None

    def save(self, home: Path) -> None:
        """Write `setup.json` in `home`, or delete it if no files are recorded."""
        if self.files:
            write_atomically(self.get_path(create_private_directory(home)), msgspec.json.encode(self))
        else:
            self.get_path(home).unlink(missing_ok=True)


@dataclass(frozen=True)
class FileEdit:
    """A planned change to one file."""

    path: Path
    # None if the file does not exist.
    before: bytes | None
    after: bytes | None
    # None for an uninstall.
    undo_record: UndoRecord | None


def plan_install(tool: str, target: InstallTarget, manifest: InstallManifest) -> FileEdit:
    """Plan the edit that installs `target`. Raises UnsafeEditError or OSError."""
    before, existing = _read_file(target.path), manifest.files.get(str(target.path))
    undo_record = existing or UndoRecord(tool, target.description, target.text is not None, before is not None)
    undo_record = msgspec.structs.replace(undo_record, blanks=dict(undo_record.blanks), wired_at=time.time())
    if target.text is not None:
        if not existing and before not in (None, target.text.encode()):
            raise UnsafeEditError("a file of your own is there")
        return _require_writable(FileEdit(target.path, before, target.text.encode(), undo_record))
    text = _decode_utf8(before or b"")
    if not text.removeprefix(_BOM).strip() and (seed := target.seed or FORMATS[target.path.suffix].seed):
        undo_record.unseeded, text = (text, seed), seed
    return _require_writable(
        FileEdit(
            target.path, before, _merge_into_text(text, target.path, target.entries, undo_record).encode(), undo_record
        )
    )


def plan_uninstall(target: InstallTarget, manifest: InstallManifest) -> FileEdit:
    """Plan the edit that uninstalls `target`.

    Entries are recognized by content, so this also works without a manifest record, though less exactly.
    """
    before, existing = _read_file(target.path), manifest.files.get(str(target.path))
    if before is None:
        return FileEdit(target.path, None, None, None)
    if target.text is not None:
        return FileEdit(target.path, before, None if existing or before == target.text.encode() else before, None)
    if not existing and b"throughline" not in before:
        return FileEdit(target.path, before, before, None)
    undo_record = existing or UndoRecord("", "", is_whole=False, existed=True)
    text = _merge_into_text(_decode_utf8(before), target.path, (), undo_record)
    if undo_record.unseeded and text == undo_record.unseeded[1]:
        text = undo_record.unseeded[0]
    return _require_writable(
        FileEdit(target.path, before, text.encode() if text or undo_record.existed else None, None)
    )


def is_installed_in(target: InstallTarget) -> bool:
    """Return whether a configuration file contains Throughline entries of any version."""
    if target.text is not None:
        return False
    with suppress(OSError, ValueError, UnsafeEditError):
        return has_throughline_entries(
            FORMATS[target.path.suffix].parse(_decode_utf8(target.path.read_bytes()).removeprefix(_BOM))
        )
    return False


def apply_edit(edit: FileEdit, manifest: InstallManifest, home: Path) -> None:
    """Apply `edit`. The manifest is written first and cleared last, so an interrupted edit can still be undone."""
    real_path = Path(os.path.realpath(edit.path))
    if edit.undo_record:
        manifest.files[str(edit.path)] = edit.undo_record
        manifest.folders += [str(directory) for directory in real_path.parents if not directory.exists()]
        manifest.save(home)
    if edit.after is None:
        real_path.unlink(missing_ok=True)
    elif edit.after != edit.before:
        real_path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(real_path, edit.after)
    if not edit.undo_record:
        for directory in real_path.parents:
            if str(directory) in manifest.folders:
                with suppress(OSError):
                    directory.rmdir()
                    manifest.folders.remove(str(directory))
        manifest.files.pop(str(edit.path), None)
        manifest.save(home)


def write_atomically(path: Path, content: bytes) -> None:
    """Replace `path` atomically. An existing file keeps its permissions; a new file is owner-only."""
    descriptor, temporary_path = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with open(descriptor, "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(descriptor)
        if path.exists():
            shutil.copymode(path, temporary_path)
        os.replace(temporary_path, path)
    finally:
        Path(temporary_path).unlink(missing_ok=True)


def _read_file(path: Path) -> bytes | None:
    if not path.exists():
        return None
    if not path.is_file():
        raise UnsafeEditError("it is not a regular file")
    return path.read_bytes()


def _decode_utf8(content: bytes) -> str:
    try:
        return content.decode()
    except UnicodeDecodeError:
        raise UnsafeEditError("it is not UTF-8") from None


def _merge_into_text(text: str, path: Path, entries: Sequence[ConfigEntry], undo_record: UndoRecord) -> str:
    bom = _BOM if text.startswith(_BOM) else ""
    newline = "\r\n" if 0 < text.count("\r\n") == text.count("\n") else "\n"
    normalized = text.removeprefix(bom).replace(newline, "\n")
    if not entries and not normalized.strip():
        return text
    return bom + merge_entries(normalized, FORMATS[path.suffix], entries, undo_record.blanks).replace("\n", newline)


def _require_writable(edit: FileEdit) -> FileEdit:
    """Reject an edit to a read-only file, since replacing it would bypass its permissions."""
    if edit.before not in (None, edit.after) and not edit.path.stat().st_mode & 0o200:
        raise UnsafeEditError("it is read-only")
    return edit
