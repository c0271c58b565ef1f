"""Grows a small sample into a large store of the same format.

Its records are repeated under fresh ids, and its short scripted texts are lengthened with real ones.
"""

import json
import re
import sqlite3
from collections.abc import Iterator
from compression import zstd
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from throughline_adapters.contract import Conversation, Message, Record

_ID_FIELD = re.compile(r"(?i:^(?:uu)?id|_id)$|(?:Id|ID|Uuid)$")
_ID_CANDIDATE = re.compile(r"[\w-]{6,}")
_MAX_ID_TEXT_LENGTH = 200
_SCRIPTED_LENGTHS = range(8, 200)
_ZSTD = b"\x28\xb5\x2f\xfd"


class StoreEnlarger:
    """Enlarges the files of one sample store."""

    def __init__(self, records: list[Record], real_texts: dict[str, Iterator[str]]) -> None:
        """`records` is the parsed sample. `real_texts` maps a message kind to an infinite iterator of texts."""
        self._ids = {record.native_id for record in records if isinstance(record, Conversation)}
        self._text_sources = {
            record.text: real_texts[record.kind]
            for record in records
            if isinstance(record, Message) and record.kind in real_texts and len(record.text) in _SCRIPTED_LENGTHS
        }

    def grow(self, path: Path, copies: int) -> None:
        """Repeat the records in `path` `copies` times, in place. Unsupported formats are left unchanged."""
        if path.suffix == ".jsonl":
            lines = list(map(json.loads, path.read_bytes().splitlines()))
            grown = lines[:1] + self._repeat_records(lines[1:], copies)
            path.write_text("".join(json.dumps(line, ensure_ascii=False) + "\n" for line in grown))
        elif path.suffix == ".json":
            document = json.loads(path.read_bytes())
            values = document.values() if isinstance(document, dict) else [document]
            if lists := [value for value in values if isinstance(value, list)]:
                turns = max(lists, key=lambda value: len(repr(value)))
                turns[:] = self._repeat_records(turns, copies)
                path.write_text(json.dumps(document, ensure_ascii=False))
        elif path.suffix == ".md":
            path.write_text("".join(self._copy_log(path.read_text(), copy) for copy in range(copies)))
        elif path.suffix in (".db", ".vscdb"):
            self._grow_database(path, copies)

    def _repeat_records(self, records: list[Any], copies: int) -> list[Any]:
        ids = {*self._ids, *_find_ids(records)}
        return [self._vary_value(record, ids, copy) for copy in range(copies) for record in records]

    def _grow_database(self, path: Path, copies: int) -> None:
        with closing(sqlite3.connect(path)) as db, db:
            db.row_factory = sqlite3.Row
            names = db.execute("SELECT name FROM pragma_table_list WHERE type = 'table' AND name NOT LIKE 'sqlite%'")
            tables = {name: list(map(dict, db.execute(f'SELECT * FROM "{name}"'))) for (name,) in names.fetchall()}
            ids = {*self._ids, *_find_ids(list(tables.values()))}
            # A search index beside the chats would count as bytes read, though nothing reads it.
            for (trigger,) in db.execute("SELECT name FROM sqlite_schema WHERE type = 'trigger'").fetchall():
                db.execute(f'DROP TRIGGER "{trigger}"')
            for name, rows in tables.items():
                for copy, row in ((copy, row) for copy in range(1, copies) for row in rows):
                    varied = self._vary_value(row, ids, copy)
                    if varied != row:
                        varied |= {"id": None} if isinstance(row.get("id"), int) else {}
                        placeholders = ", ".join("?" * len(row))
                        db.execute(f'INSERT OR IGNORE INTO "{name}" VALUES ({placeholders})', list(varied.values()))

    def _copy_log(self, log: str, copy: int) -> str:
        for text, text_source in self._text_sources.items():
            log = log.replace(text, f"{text}\n{next(text_source)}")
        return re.sub(r"(?<=started at )\d{4}", str(2000 + copy), log)

    def _vary_value(self, value: Any, ids: set[str], copy: int) -> Any:
        if isinstance(value, dict):
            return {
                f"{key}-{copy}" if key in ids else key: self._vary_value(child, ids, copy)
                for key, child in value.items()
            }
        if isinstance(value, list):
            return [self._vary_value(child, ids, copy) for child in value]
        if isinstance(value, bytes) and value.startswith(_ZSTD):
            plain = zstd.decompress(value).decode()
            return zstd.compress(self._vary_value(plain, ids, copy).encode())
        if not isinstance(value, str):
            return value
        if value.startswith(("{", "[")):
            with suppress(ValueError):
                return json.dumps(self._vary_value(json.loads(value), ids, copy), ensure_ascii=False)
        if text_source := self._text_sources.get(value.strip()):
            return f"{value}\n{next(text_source)}"
        if len(value) > _MAX_ID_TEXT_LENGTH:
            return value
        return _ID_CANDIDATE.sub(lambda word: f"{word[0]}-{copy}" if word[0] in ids else word[0], value)


def _find_ids(value: Any, field: str = "") -> Iterator[str]:
    if isinstance(value, dict):
        yield from (record_id for name, child in value.items() for record_id in _find_ids(child, name))
    elif isinstance(value, list):
        yield from (record_id for child in value for record_id in _find_ids(child))
    elif isinstance(value, str) and _ID_FIELD.search(field):
        yield value
