"""Cursor keeps three stores: the editor's database, the CLI's databases, and transcripts of both."""

from collections.abc import Iterator
from pathlib import Path

from throughline_adapters.content_keys import OccurrenceCounter, compute_fingerprint
from throughline_adapters.contract import Bookmark, Conversation, Machine, Message, Record, Source, Unreadable
from throughline_adapters.cursor.cli import has_cli_chat, read_cli_store, recognise_cli_store
from throughline_adapters.cursor.editor import has_editor_chat, read_editor_store, recognise_editor_store
from throughline_adapters.cursor.transcripts import TRANSCRIPT_DIRECTORY, read_transcript, recognise_transcript
from throughline_adapters.editors import list_user_directories
from throughline_adapters.files import find
from throughline_adapters.sqlite import attach_wal_companions, is_database


class Cursor:
    """Adapter for Cursor's editor database, CLI databases and transcripts."""

    tool = "cursor"
    version = 2

    def roots(self, machine: Machine) -> list[Path]:
        return [*_list_editor_roots(machine), *_list_cli_roots(machine), _get_config_directory(machine) / "projects"]

    def discover(self, machine: Machine) -> Iterator[Source | Unreadable]:
        for root in _list_editor_roots(machine):
            yield from attach_wal_companions(find(root, "state.vscdb", depth=int(root.name == "workspaceStorage")))
        for root in _list_cli_roots(machine):
            yield from attach_wal_companions(find(root, "store.db", depth=2))
        projects = _get_config_directory(machine) / "projects"
        for directory in sorted(projects.glob(f"*/{TRANSCRIPT_DIRECTORY}")):
            yield from find(directory, ".jsonl", ".txt", depth=2)

    def recognise(self, path: Path) -> Source | None:
        return recognise_editor_store(path) or recognise_cli_store(path) or recognise_transcript(path)

    def read(self, source: Source, after: Bookmark | None) -> Iterator[Record]:
        path = source.path
        if not is_database(source):
            records = _read_unless_in_database(path)
        elif path.name == "store.db" or recognise_cli_store(path):
            records = read_cli_store(path)
        else:
            records = read_editor_store(path, after)
        # The stores share no message ids. Keying prompts by text prevents duplicates when a transcript is read before
        # the database is updated.
        occurrences = OccurrenceCounter()
        for record in records:
            if isinstance(record, Conversation):
                occurrences = OccurrenceCounter()
            elif isinstance(record, Message) and record.kind == "prompt":
                record.key = occurrences.next_key(compute_fingerprint(record.text))
            yield record


def _get_config_directory(machine: Machine) -> Path:
    return machine.folder("CURSOR_CONFIG_DIR", machine.home / ".cursor")


def _list_editor_roots(machine: Machine) -> list[Path]:
    user_directories = list_user_directories(machine, "Cursor")
    return [
        user_directory / storage
        for user_directory in user_directories
        for storage in ("globalStorage", "workspaceStorage")
    ]


def _list_cli_roots(machine: Machine) -> list[Path]:
    cursor_directory, config = (
        _get_config_directory(machine),
        machine.folder("XDG_CONFIG_HOME", machine.home / ".config"),
    )
    return list(
        dict.fromkeys((cursor_directory / "chats", cursor_directory / "acp-sessions", config / "cursor" / "chats"))
    )


def _read_unless_in_database(path: Path) -> Iterator[Record]:
    """Read a transcript unless a database has the same chat, since transcripts lack timestamps and results."""
    machines = _list_candidate_machines(path)
    user_directories = list(
        dict.fromkeys(
            user_directory for machine in machines for user_directory in list_user_directories(machine, "Cursor")
        )
    )
    cli_roots = {root for machine in machines for root in _list_cli_roots(machine)}
    if any(has_cli_chat(root, path.stem) for root in cli_roots) or any(
        has_editor_chat(user_directory, path.stem) for user_directory in user_directories
    ):
        return iter([Bookmark(blank=True)])
    return read_transcript(path, user_directories)


def _list_candidate_machines(transcript: Path) -> list[Machine]:
    """Return the local machine, or one per platform if `transcript` is in a copied home directory."""
    local_machine = Machine.current()
    if transcript.is_relative_to(_get_config_directory(local_machine)):
        return [local_machine]
    homes = [directory.parent for directory in transcript.parents if directory.name == ".cursor"]
    return [Machine(home, {}, platform) for home in homes[:1] for platform in ("linux", "darwin", "win32")]
