"""Prevents forgotten text from being read again from a file, which `forget` does not modify."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache

from throughline.db.ids import compute_public_id
from throughline.db.session import Session
from throughline.memory.phrases import normalize_phrase
from throughline.memory_files.formats import Entry
from throughline.memory_files.markdown import Span

# Stands in for a message id, so these tombstones match no message and are never pushed.
_TOMBSTONE_ID = compute_public_id("memory files")
_INSERT_PHRASE = """
    INSERT INTO tombstones (kind, id, span_length, span_digest) VALUES ('span', %s, %s, %s) ON CONFLICT DO NOTHING
"""
_PHRASES = "SELECT span_length, span_digest FROM tombstones WHERE id = %s AND owner_id = current_owner()"
_DELETE_MEMORIES = """
    WITH deleted AS (
        DELETE FROM memory_chunks
        WHERE extractor = 'file' AND owner_id = current_owner() AND (project_id = %(project)s OR id IN (
            SELECT memory_id FROM file_evidence WHERE origin_conversation_id = ANY (%(conversations)s)))
        RETURNING id)
    INSERT INTO tombstones (kind, id) SELECT 'memory', id FROM deleted ON CONFLICT DO NOTHING
"""


def tombstone_phrases(db: Session, phrases: Iterable[str]) -> None:
    """Record the word count and a digest of each of `phrases`, so that no file's copy of it is stored."""
    for words in filter(None, map(_split_words, phrases)):
        db.execute(_INSERT_PHRASE, [_TOMBSTONE_ID, len(words), compute_public_id(*words)])


def erase_file_memories(db: Session, *, project_id: str | None = None, conversation_ids: Sequence[str] = ()) -> None:
    """Delete and tombstone the file memories of `project_id`, and those learned in `conversation_ids`."""
    db.execute(_DELETE_MEMORIES, {"project": project_id, "conversations": list(conversation_ids)})


class ForgottenPhrases:
    """Detects the phrases recorded by `tombstone_phrases`."""

    def __init__(self, db: Session) -> None:
        self._digests_by_length: dict[int, set[str]] = defaultdict(set)
        for row in db.fetch_named(_PHRASES, [_TOMBSTONE_ID]):
            self._digests_by_length[row.span_length].add(row.span_digest)
        self._is_in = cache(self._contains_phrase)

    def filter(self, entry: Entry) -> Entry | None:
        """Return `entry` without its body, summaries or neighboring text if they hold a phrase; None if it does."""
        if self._is_in(entry.text) or self._is_in(entry.span.quote):
            return None
        span = entry.span
        return replace(
            entry,
            span=Span(span.line, span.quote, span.quote) if self._is_in(span.line_text) else span,
            body=None if self._is_in(entry.body or "") else entry.body,
            summaries=[(path, summary) for path, summary in entry.summaries if not self._is_in(summary.line_text)],
        )

    def _contains_phrase(self, text: str) -> bool:
        words = _split_words(text) if self._digests_by_length else []
        return any(
            compute_public_id(*words[start : start + length]) in digests
            for length, digests in self._digests_by_length.items()
            for start in range(len(words) - length + 1)
        )


def _split_words(text: str) -> list[str]:
    return re.findall(r"[a-z0-9]+|\w", normalize_phrase(text))
