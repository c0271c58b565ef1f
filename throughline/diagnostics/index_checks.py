"""Checks that passages and the keyword index match the messages, and repairs them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from psycopg.rows import namedtuple_row

from throughline.db.session import Session, UnscopedSession
from throughline.diagnostics.schemas import CheckContext, Finding
from throughline.diagnostics.source_checks import is_ingest_unfinished
from throughline.search.indexing.maintenance import maintain_index
from throughline.search.indexing.passages import MessageText, rebuild_passages, split_passages, unpack_terms
from throughline.text.tokenizer import pack_term_ids

_REPAIR_ADVICE = "Run `throughline doctor --repair`."
_FETCH_BATCH_SIZE = 200
_PASSAGE_SAMPLE_SIZE = 300
_MESSAGES = """
    SELECT m.conversation_id, m.position, m.kind, convert_to(m.text, 'UTF8') AS text, m.files, m.failed,
           p.spans, p.terms
    FROM messages m, LATERAL (
        SELECT coalesce(array_agg(ARRAY[piece, start, stop, term_count] ORDER BY piece), '{}') AS spans,
               coalesce(array_agg(array_send(terms) ORDER BY piece), '{}') AS terms
        FROM passages WHERE conversation_id = m.conversation_id AND position = m.position) p
"""
_ORPHANS = t"""
    FROM passages p
    WHERE NOT EXISTS (SELECT FROM messages m WHERE (m.conversation_id, m.position) = (p.conversation_id, p.position))
"""
_MISCOUNTED = """
    SELECT id FROM conversations c
    WHERE message_count <> (SELECT count(*) FROM messages WHERE conversation_id = c.id)
       OR (passage_count, term_count) <>
          (SELECT count(*), coalesce(sum(p.term_count), 0) FROM passages p WHERE conversation_id = c.id)
"""
_MISSED_BY_INDEX = """
    SELECT count(*) AS probed,
           count(*) FILTER (WHERE NOT row = ANY (ARRAY(SELECT ctid FROM passages WHERE terms @> s.terms))) AS missed
    FROM unnest(%s::tid[]) AS row, LATERAL (SELECT terms FROM passages WHERE ctid = row) s
"""


@dataclass(frozen=True)
class RepairResult:
    """The counts of what a repair changed."""

    messages_indexed: int
    passages_removed: int
    conversations_recounted: int


def check_passages(context: CheckContext) -> Iterator[Finding]:
    """Report passages and conversation counts that do not match the stored messages."""
    if not (db := context.db):
        return
    problem_counts = {
        "Messages whose passages are missing or wrong": sum(map(len, _find_misindexed_messages(db).values())),
        "Passages without a message": db.fetch_value(t"SELECT count(*) {_ORPHANS:q}"),
        "Conversations whose counts are wrong": len(db.fetch_column(_MISCOUNTED)),
    }
    yield from (
        Finding("passages", f"{name}: {number:,}.", _REPAIR_ADVICE) for name, number in problem_counts.items() if number
    )
    if not any(problem_counts.values()):
        yield Finding("passages", f"They agree with all {db.fetch_value('SELECT count(*) FROM messages'):,} messages.")


def check_term_index_validity(context: CheckContext) -> Iterator[Finding]:
    """Report a keyword index that is missing or invalid. A bulk ingest builds it last."""
    if context.db and not _is_term_index_valid(context.db) and not is_ingest_unfinished(context.db):
        yield Finding("index", "The keyword index is missing or unfinished, so search is slow.", _REPAIR_ADVICE)


def check_term_index(context: CheckContext) -> Iterator[Finding]:
    """Report a keyword index that misses a sample of passages."""
    if not (db := context.db) or not _is_term_index_valid(db):
        return
    sample = db.fetch_column("SELECT ctid FROM passages ORDER BY random() LIMIT %s", [_PASSAGE_SAMPLE_SIZE])
    db.execute("SET LOCAL enable_seqscan = off")
    [counts] = db.fetch_named(_MISSED_BY_INDEX, [sample])
    db.execute("RESET enable_seqscan")
    if counts.missed:
        yield Finding(
            "index", f"The keyword index misses {counts.missed} of {counts.probed} passages tried.", _REPAIR_ADVICE
        )
    else:
        yield Finding("index", f"The keyword index finds all {counts.probed} passages tried.")


def repair_indexes(db: UnscopedSession) -> RepairResult:
    """Rebuild derived data. Messages and memories are only read."""
    miscounted = db.fetch_column(_MISCOUNTED)
    removed_count = db.execute(t"DELETE {_ORPHANS:q}").rowcount
    misindexed = _find_misindexed_messages(db)
    for conversation_id, positions in sorted(misindexed.items()):
        rebuild_passages(db, conversation_id, positions)
    db.execute("SELECT refresh_conversations(%s)", [db.fetch_column(_MISCOUNTED)])
    db.execute("DROP INDEX IF EXISTS passages_by_term")
    maintain_index(db, force=True)
    return RepairResult(sum(map(len, misindexed.values())), removed_count, len(miscounted))


def _is_term_index_valid(db: Session) -> bool:
    query = "SELECT indisvalid AND indisready FROM pg_index WHERE indexrelid = to_regclass('passages_by_term')"
    return bool(db.fetch_value(query))


def _find_misindexed_messages(db: Session) -> dict[str, list[int]]:
    """Return, by conversation, the positions of messages whose stored passages differ from the expected ones."""
    misindexed: dict[str, list[int]] = {}
    with db.connection.cursor("messages_to_check", binary=True, row_factory=namedtuple_row) as cursor:
        cursor.itersize = _FETCH_BATCH_SIZE
        row: Any
        for row in cursor.execute(_MESSAGES):
            term_sets = [set(unpack_terms([packed]).tolist()) for packed in row.terms]
            message = MessageText(row.conversation_id, row.position, row.kind, 0, row.text, row.files, row.failed)
            if list(zip(row.spans, term_sets, strict=True)) != list(_compute_expected_passages(message)):
                misindexed.setdefault(row.conversation_id, []).append(row.position)
    return misindexed


def _compute_expected_passages(message: MessageText) -> Iterator[tuple[list[int], set[int]]]:
    for chunk_index, (_, start, stop, text) in enumerate(split_passages(message)):
        if terms := np.frombuffer(pack_term_ids(text), ">i4").tolist():
            yield [chunk_index, start, stop, len(terms)], set(terms)
