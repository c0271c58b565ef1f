"""`search --regex`: a scan of all stored text. RE2 matches in linear time, so no pattern can hang it."""

import time
from typing import Any

import re2
from psycopg.rows import namedtuple_row

from throughline.db.session import Session
from throughline.errors import InvalidInputError
from throughline.privacy.sanitize import sanitize_unicode
from throughline.search.retrieval.corpus import build_filter_sql
from throughline.search.retrieval.excerpts import MAX_EXCERPT_LENGTH, build_excerpt
from throughline.search.retrieval.exchanges import load_exchanges
from throughline.search.retrieval.hits import Hit, HitSource, Passage, SearchResults, get_coverage_notices
from throughline.search.retrieval.query import Filters
from throughline.search.retrieval.results import list_empty_result_notices
from throughline.search.retrieval.snippets import build_snippet_around

_TIMEOUT_SECONDS = 20
_MAX_PROGRAM_SIZE = 5000
# Long texts are scanned in overlapping chunks, so that the deadline is checked between them.
_CHUNK_BYTES, _OVERLAP_BYTES = 1 << 17, 1 << 14
_MESSAGE_BATCH_SIZE = 200


def search_regex(
    db: Session, pattern: str, filters: Filters | None = None, limit: int = 10, *, exclude_id: str | None = None
) -> SearchResults:
    """Return the first match of `pattern` in each conversation, most recently active first."""
    compiled = _compile_pattern(pattern)
    notices = get_coverage_notices(db)
    filters = filters or Filters()
    query = t"""
        SELECT c.id, c.native_id, c.tool, c.project, c.title, m.id AS message_id, m.kind, m.at, m.position,
               textsend(m.text) AS text
        FROM (SELECT c.*, j.name AS project FROM conversations c LEFT JOIN projects j ON j.id = c.project_id
              WHERE c.id IN (SELECT id FROM filter_conversations({build_filter_sql(filters, exclude_id):q}))
              ORDER BY ended_at DESC, c.id OFFSET 0) c,
        LATERAL (SELECT * FROM messages
                 WHERE conversation_id = c.id AND coalesce(kind = ANY ({list(filters.kinds) or None}::text[]), true)
                   AND coalesce(at >= {filters.since}::timestamptz, true)
                   AND coalesce(at < {filters.until}::timestamptz, true)
                 ORDER BY position OFFSET 0) m
    """
    matches: dict[str, tuple[Passage, str, list[tuple[int, int]]]] = {}
    try:
        with db.connection.cursor("messages_to_scan", binary=True, row_factory=namedtuple_row) as cursor:
            cursor.itersize = _MESSAGE_BATCH_SIZE
            deadline = time.monotonic() + _TIMEOUT_SECONDS
            row: Any
            for row in cursor.execute(query):
                if row.id not in matches and (span := _find_match(compiled, row.text, deadline)):
                    snippet, highlights = build_snippet_around(row.text, *span)
                    source = HitSource(
                        row.id, row.native_id, row.tool, row.project, row.title, row.message_id, row.kind, row.at
                    )
                    is_cut = snippet.startswith("…"), snippet.endswith("…")
                    matches[row.id] = (
                        Passage(source, row.position, row.kind, snippet.strip("…"), *is_cut),
                        snippet,
                        highlights,
                    )
                if len(matches) == limit:
                    break
    except TimeoutError:
        notices.append(f"The scan stopped after {_TIMEOUT_SECONDS} seconds. Narrow it with a project or a filter.")
    exchanges = load_exchanges(db, [passage for passage, _, _ in matches.values()])
    hits = [
        Hit(
            **vars(passage.origin),
            snippet=snippet,
            highlights=highlights,
            score=1.0,
            excerpt=build_excerpt(exchange.parts, {}, MAX_EXCERPT_LENGTH),
        )
        for (passage, snippet, highlights), exchange in zip(matches.values(), exchanges, strict=True)
    ]
    return SearchResults(hits, notices if hits else notices + list_empty_result_notices(db))


def _find_match(compiled: Any, text: bytes, deadline: float) -> tuple[int, int] | None:
    """Return the byte range of the first match in `text`. Raises TimeoutError after `deadline`."""
    for start in range(0, len(text), _CHUNK_BYTES):
        if time.monotonic() > deadline:
            raise TimeoutError
        if match := compiled.search(text, start, start + _CHUNK_BYTES + _OVERLAP_BYTES):
            return match.start(), match.end()
    return None


def _compile_pattern(pattern: str) -> Any:
    options = re2.Options()
    options.log_errors = False
    try:
        compiled = re2.compile(b"(?m)" + sanitize_unicode(pattern).encode(), options)
    except re2.error as error:
        cause = error.args[0].decode(errors="replace").replace("(?m)", "", 1)[:200]
        raise InvalidInputError(
            f"The pattern is not valid: {cause}. The syntax is RE2's, which has no lookaround."
        ) from None
    if compiled.programsize > _MAX_PROGRAM_SIZE:
        raise InvalidInputError("The pattern is too large. Shorten it, or lower its repeat counts.")
    return compiled
