"""Erases a memory with its copies, and blanks its text in everything else that its owner has stored."""

from collections import defaultdict
from functools import partial

from throughline.db.session import Session, UnscopedSession
from throughline.erasure.rewrite import rewrite_messages, rewrite_prose_columns
from throughline.ingest.tombstones import FORGOTTEN_PLACEHOLDER, compute_span_digest
from throughline.memory.phrases import Phrase, normalize_phrase
from throughline.memory_files.tombstones import tombstone_phrases

_PLACEHOLDER = FORGOTTEN_PLACEHOLDER.decode()
# A shorter text, such as "yes, do that", means something else in another context. It is blanked only in the messages
# that it was quoted from, and its copies are erased only in its own pool.
MIN_DISTINCTIVE_LENGTH = 20

_WITH_DUPLICATES = """
    WITH roots AS (SELECT coalesce(merged_into, id) AS id FROM memory_chunks WHERE id = ANY (%s))
    SELECT id FROM memory_chunks
    WHERE owner_id = current_owner() AND ARRAY[id, merged_into, retracted_with] && ARRAY(TABLE roots)
"""
_WORDINGS = """
    SELECT quote FROM evidence WHERE memory_id = ANY (%(ids)s)
    UNION SELECT quote FROM file_evidence WHERE memory_id = ANY (%(ids)s)
    UNION SELECT wording FROM memory_chunks, unnest(ARRAY[text, body]::text[]) AS wording
    WHERE id = ANY (%(ids)s) AND wording IS NOT NULL
    UNION SELECT was ->> 'text' FROM memory_versions WHERE memory_id = ANY (%(ids)s) AND was ? 'text'
"""
_CANDIDATE_MESSAGES = """
    SELECT m.conversation_id, m.position, m.id, c.owner_id, m.text
    FROM messages m JOIN conversations c ON c.id = m.conversation_id
    WHERE (m.conversation_id, m.id) IN (
        SELECT conversation_id, message_id FROM evidence WHERE memory_id = ANY (%(ids)s))
    UNION
    SELECT m.conversation_id, m.position, m.id, c.owner_id, m.text
    FROM messages m JOIN conversations c ON c.id = m.conversation_id
    WHERE c.owner_id = current_owner() AND m.text ILIKE ANY (%(patterns)s::text[])
"""
_INSERT_SPAN_TOMBSTONE = """
    INSERT INTO tombstones (owner_id, kind, id, span_length, span_digest, at)
    VALUES (%s, 'span', %s, %s, %s, clock_timestamp()) ON CONFLICT DO NOTHING
"""
# A tool's title often repeats a message, truncated or paraphrased. The first prompt replaces it.
_ERASE_TITLES = """
    WITH untitled AS (
        UPDATE conversations SET tool_title = NULL
        WHERE tool_title IS NOT NULL
          AND (id = ANY (%(ids)s) OR owner_id = current_owner() AND tool_title ILIKE ANY (%(patterns)s::text[]))
        RETURNING owner_id, id)
    INSERT INTO tombstones (owner_id, kind, id) SELECT owner_id, 'title', id FROM untitled ON CONFLICT DO NOTHING
"""
_DELETE_MEMORIES = """
    WITH deleted AS (DELETE FROM memory_chunks WHERE id = ANY (%s) RETURNING owner_id, id)
    INSERT INTO tombstones (owner_id, kind, id) SELECT owner_id, 'memory', id FROM deleted ON CONFLICT DO NOTHING
"""
_RETRACT_MEMORIES = """
    UPDATE memory_chunks SET status = 'retracted', superseded_by = NULL, merged_into = NULL, retracted_with = NULL,
        ended_at = NULL
    WHERE id = ANY (%s)
"""


def erase_memory(db: UnscopedSession, memory_id: str) -> int:
    """Erase a memory and its copies, and return the number of messages in which its text was blanked."""
    memory_ids, wordings = _find_copies(db, memory_id)
    phrases = [Phrase(wording) for wording in sorted(wordings, key=lambda wording: (-len(wording), wording))]
    distinctive_phrases = [phrase for phrase in phrases if len(phrase.text) >= MIN_DISTINCTIVE_LENGTH]
    tombstone_phrases(db, [phrase.text for phrase in distinctive_phrases])
    blanked_count = _blank_messages(db, memory_ids, phrases, distinctive_phrases)
    db.execute(_DELETE_MEMORIES, [memory_ids])
    for phrase in distinctive_phrases:
        blank_prose(db, phrase)
    return blanked_count


def blank_prose(db: UnscopedSession, phrase: Phrase) -> None:
    """Blank `phrase` in the owner's prose columns.

    A memory whose text loses the phrase no longer states what was said, so it is retracted.
    """
    rows = db.fetch_named(
        "SELECT id, text FROM memory_chunks WHERE owner_id = current_owner() AND text ILIKE %s", [phrase.like_pattern]
    )
    db.execute(_RETRACT_MEMORIES, [[row.id for row in rows if phrase.pattern.search(row.text)]])
    rewrite_prose_columns(db, partial(phrase.pattern.sub, _PLACEHOLDER), phrase.like_pattern, db.caller.owner)


def _find_copies(db: Session, memory_id: str) -> tuple[list[str], set[str]]:
    """Return the ids of a memory, its duplicates and the owner's memories of equal text, and all their wordings."""
    pool = db.fetch_value("SELECT pool FROM memory_chunks WHERE id = %s", [memory_id])
    ids_by_key = defaultdict(list)
    for row in db.fetch_named("SELECT id, pool, text FROM memory_chunks WHERE owner_id = current_owner()"):
        ids_by_key[normalize_phrase(row.text)].append((row.id, row.pool))
    memory_ids = {memory_id}
    while True:
        memory_ids.update(db.fetch_column(_WITH_DUPLICATES, [list(memory_ids)]))
        wordings = {
            wording
            for wording in db.fetch_column(_WORDINGS, {"ids": list(memory_ids)})
            if normalize_phrase(wording) not in ("", _PLACEHOLDER)
        }
        copy_ids = {
            other_id
            for wording in wordings
            for other_id, other_pool in ids_by_key[normalize_phrase(wording)]
            if other_pool == pool or len(wording) >= MIN_DISTINCTIVE_LENGTH
        }
        if copy_ids <= memory_ids:
            return list(memory_ids), wordings
        memory_ids |= copy_ids


def _blank_messages(
    db: UnscopedSession, memory_ids: list[str], phrases: list[Phrase], distinctive_phrases: list[Phrase]
) -> int:
    evidence_ids = set(db.fetch_column("SELECT message_id FROM evidence WHERE memory_id = ANY (%s)", [memory_ids]))
    patterns = list({phrase.like_pattern for phrase in distinctive_phrases})
    blanked_messages = []
    for row in db.fetch_named(_CANDIDATE_MESSAGES, {"ids": memory_ids, "patterns": patterns}):
        text, is_evidence = row.text, row.id in evidence_ids
        for phrase in phrases if is_evidence else distinctive_phrases:
            # A quote may end inside a word, where the phrase's pattern does not match.
            for span in phrase.find_variants(text) + ([phrase.text] if is_evidence else []):
                if span in text:
                    text = text.replace(span, _PLACEHOLDER)
                    digest = compute_span_digest(row.id, span.encode())
                    db.execute(_INSERT_SPAN_TOMBSTONE, [row.owner_id, row.id, len(span.encode()), digest])
        if text != row.text:
            blanked_messages.append((row.conversation_id, row.position, text))
    db.execute(_ERASE_TITLES, {"ids": [message[0] for message in blanked_messages], "patterns": patterns})
    return rewrite_messages(db, blanked_messages)
