"""Roo Code, and the versions of Kilo Code that use its format."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

from throughline_adapters.cline.task_store import ROO_EXTENSIONS, discover_tasks, is_roo, read_task, recognise_task
from throughline_adapters.contract import Bookmark, Machine, Record, Source, Unreadable
from throughline_adapters.documents import read_header
from throughline_adapters.editors import list_user_directories

# The editor's settings allow comments, so they are searched rather than parsed.
_CUSTOM_STORAGE_PATH = re.compile(
    rb'^[ \t{]*"(?:roo-cline|kilo-code)\.customStoragePath"\s*:\s*("(?:[^"\\\n]|\\["\\/])+")', re.MULTILINE
)


class Roo:
    """Adapter for Roo Code and Kilo Code tasks."""

    tool = "roo"
    version = 2

    def roots(self, machine: Machine) -> list[Path]:
        stores = []
        for user_directory in list_user_directories(machine):
            stores += [user_directory / "globalStorage" / extension for extension in ROO_EXTENSIONS]
            for custom_path in _CUSTOM_STORAGE_PATH.findall(read_header(user_directory / "settings.json")):
                stores.append(Path(json.loads(custom_path.decode(errors="replace"), strict=False)))
        return [store / "tasks" for store in dict.fromkeys(stores)]

    def discover(self, machine: Machine) -> Iterator[Source | Unreadable]:
        return discover_tasks(self.roots(machine))

    def recognise(self, path: Path) -> Source | None:
        return recognise_task(path) if is_roo(path) else None

    def read(self, source: Source, after: Bookmark | None) -> Iterator[Record]:
        return read_task(source.path, prompt_includes_cache=True)
