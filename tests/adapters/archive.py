"""Applies an adapter's records in memory, so that its tests need no database."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import msgspec

from throughline_adapters.contract import Conversation, Message, Record, Unknown, Unreadable, Usage


@dataclass
class StoredConversation:
    """A conversation as ingest would store it."""

    about: Conversation
    messages: dict[str, Message] = field(default_factory=dict)
    usage: dict[str, Usage] = field(default_factory=dict)

    def filter_by_kind(self, kind: str) -> list[Message]:
        return [message for message in self.messages.values() if message.kind == kind]

    def list_texts(self, kind: str) -> list[str]:
        return [message.text for message in self.filter_by_kind(kind)]


@dataclass
class Archive:
    """Applies records by the rules of the contract."""

    conversations: dict[str, StoredConversation] = field(default_factory=dict)
    problems: list[Unreadable] = field(default_factory=list)
    unknown: Counter[str] = field(default_factory=Counter)

    def add(self, records: Iterable[Record]) -> Archive:
        stored = None
        for record in records:
            if isinstance(record, Conversation):
                stored = self.conversations.setdefault(record.native_id, StoredConversation(record))
                updates = {name: value for name, value in msgspec.structs.asdict(record).items() if value is not None}
                stored.about = msgspec.structs.replace(stored.about, **updates)
            elif isinstance(record, Unreadable):
                self.problems.append(record)
            elif isinstance(record, Unknown):
                self.unknown[record.type] += 1
            elif isinstance(record, Message | Usage):
                if stored is None:
                    raise ValueError(f"{record.key} came before any conversation")
                if isinstance(record, Message):
                    stored.messages[record.key] = record
                else:
                    stored.usage[record.key] = max(stored.usage.get(record.key, record), record, key=_get_token_counts)
        return self

    def drop_copies(self) -> None:
        """Remove each shared record from all but the earliest conversation."""
        seen: set[tuple[type, str]] = set()
        for stored in sorted(self.conversations.values(), key=lambda stored: stored.about.started_at or 0):
            tables: tuple[dict[str, Any], ...] = (stored.messages, stored.usage)
            for table in tables:
                for key, record in list(table.items()):
                    if record.shared and (type(record), key) in seen:
                        del table[key]
                    seen.add((type(record), key))


def _get_token_counts(usage: Usage) -> tuple[int, int, int]:
    return usage.input_tokens + usage.cache_write_tokens, usage.cached_tokens, usage.output_tokens
