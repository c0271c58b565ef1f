"""Discovers Kiro CLI's stores, and selects the reader for each."""

from collections.abc import Iterator
from pathlib import Path

from throughline_adapters.contract import Bookmark, Machine, Record, Source, Unreadable
from throughline_adapters.files import find
from throughline_adapters.kiro_cli import database, entry_log, message_log
from throughline_adapters.sqlite import attach_wal_companions, recognise_database


class KiroCLI:
    """The adapter for Kiro CLI."""

    tool = "kiro-cli"
    version = 1

    def roots(self, machine: Machine) -> list[Path]:
        data_directory = machine.app_config if machine.platform == "darwin" else machine.xdg_data
        return [machine.folder("KIRO_HOME", machine.home / ".kiro") / "sessions", data_directory / "kiro-cli"]

    def discover(self, machine: Machine) -> Iterator[Source | Unreadable]:
        sessions_directory, data_directory = self.roots(machine)
        for item in find(sessions_directory, ".jsonl", depth=2):
            if isinstance(item, Unreadable):
                yield item
            elif item.path.name == message_log.FILE_NAME or item.path.parent.name == "cli":
                yield _create_log_source(item.path)
        yield from attach_wal_companions(find(data_directory, "data.sqlite3", depth=0))

    def recognise(self, path: Path) -> Source | None:
        log_format = message_log if path.name == message_log.FILE_NAME else entry_log
        if log_format.has_format(path):
            return _create_log_source(path)
        return recognise_database(path, conversations_v2="key conversation_id value")

    def read(self, source: Source, after: Bookmark | None) -> Iterator[Record]:
        if source.path.name == message_log.FILE_NAME:
            return message_log.read_log(source.path, source.companions[0], after)
        if source.companions[0].suffix == ".json":
            return entry_log.read_log(source.path, source.companions[0], after)
        return database.read_database(source.path, after)


def _create_log_source(path: Path) -> Source:
    is_message_log = path.name == message_log.FILE_NAME
    return Source(path, (path.with_name("session.json") if is_message_log else path.with_suffix(".json"),))
