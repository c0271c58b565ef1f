"""`search_code`: ranks a checkout's files with a term index that each search refreshes."""

import os
import stat
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from xxhash import xxh3_64_hexdigest

from throughline.continuity.codebase.checkouts import Checkout
from throughline.continuity.codebase.files import decode_and_redact, list_readable_files, read_bytes
from throughline.continuity.codebase.views import find_matching_fragments, format_numbered_lines, split_source_lines
from throughline.db.bulk import copy_rows
from throughline.db.ids import compute_public_id
from throughline.db.session import Session
from throughline.errors import ConflictError, InvalidInputError
from throughline.privacy.redaction import RULES_VERSION
from throughline.search.retrieval.text_ranking import TermCounts, count_terms, rank_texts

MAX_FILE_COUNT = 50_000
_MAX_INDEXED_BYTES = 1 << 20
_PATH_WEIGHT = 3
_SNIPPET_LINES, _SNIPPET_WIDTH = 6, 160
# A file modified this recently could change again without a change of mtime.
_MTIME_RESOLUTION_NS = 2_000_000_000
_COLUMNS = dict.fromkeys(("project_id", "checkout_id", "path", "stamp", "hash"), "text") | {
    "term_count": "int4",
    "terms": "bytea",
    "frequencies": "bytea",
}


@dataclass(frozen=True)
class CodeHit:
    """A matching file with its BM25 score."""

    path: str
    score: float
    # Numbered lines. Empty when only the path matches.
    snippet: str


@dataclass(frozen=True)
class CodeResults:
    """The hits of one search, and the number of files searched."""

    hits: list[CodeHit]
    files: int
    # The number of new or changed files that this search tokenized.
    indexed: int


class _IndexEntry(NamedTuple):
    stamp: str | None
    hash: str
    terms: TermCounts


def search_code(db: Session, checkout: Checkout, query: str, limit: int = 8) -> CodeResults:
    """Refresh the checkout's index and return up to `limit` files that match `query`, best first."""
    if not query.strip():
        raise InvalidInputError("`query` is empty; give at least one search term.")
    with db.bypass_scope():
        index, indexed_count = _refresh_index(db, checkout)
    paths = sorted(index)
    ranking = rank_texts(query, [index[path].terms for path in paths])[:limit]
    hits = [
        CodeHit(paths[position], round(score, 3), _build_snippet(checkout, paths[position], query))
        for position, score in ranking
    ]
    return CodeResults(hits, len(paths), indexed_count)


def format_code_results(results: CodeResults) -> str:
    """Format each hit as its path and snippet."""
    hits = [f"{hit.path}\n{hit.snippet}".rstrip() for hit in results.hits]
    return "\n\n".join(hits) or f"Nothing matches in {results.files:,} files."


def _refresh_index(db: Session, checkout: Checkout) -> tuple[dict[str, _IndexEntry], int]:
    """Update `code_files`. Return the entries by path and the number of files tokenized."""
    paths = list_readable_files(checkout)
    if len(paths) > MAX_FILE_COUNT:
        raise ConflictError(f"{checkout.root} has over {MAX_FILE_COUNT:,} files. Put generated ones in .gitignore.")
    checkout_id = compute_public_id("checkout", str(checkout.root))
    db.acquire_lock(f"code index {checkout_id}")
    rows = db.fetch_named(
        "SELECT path, stamp, hash, term_count, terms, frequencies FROM code_files WHERE checkout_id = %s",
        [checkout_id],
        binary=True,
    )
    stored = {
        row.path: _IndexEntry(row.stamp, row.hash, TermCounts(row.term_count, row.terms, row.frequencies))
        for row in rows
    }
    index = {path: entry for path in paths if (entry := _index_file(checkout, path, stored.get(path)))}
    changed = {path: entry for path, entry in index.items() if entry is not stored.get(path)}
    if outdated := [path for path in stored if path in changed or path not in index]:
        db.execute("DELETE FROM code_files WHERE checkout_id = %s AND path = ANY (%s)", [checkout_id, outdated])
    if changed:
        new_rows = (
            (checkout.project_id, checkout_id, path, entry.stamp, entry.hash, *entry.terms)
            for path, entry in changed.items()
        )
        copy_rows(db, "code_files", _COLUMNS, new_rows)
    return index, sum(path not in stored or entry.hash != stored[path].hash for path, entry in changed.items())


def _index_file(checkout: Checkout, path: str, entry: _IndexEntry | None) -> _IndexEntry | None:
    """Return the file's current entry, reusing `entry` if the file is unchanged.

    A symlink or unreadable file gives None; a binary or oversized file gets an entry with no terms.
    """
    with suppress(OSError):
        status = os.lstat(f"{checkout.root}/{path}")
        stamp = f"{RULES_VERSION}:{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}:{status.st_ino}"
        if entry and entry.stamp == stamp:
            return entry
        if stat.S_ISREG(status.st_mode):
            data = read_bytes(checkout.root / path, _MAX_INDEXED_BYTES)
            digest = xxh3_64_hexdigest(data or b"", RULES_VERSION)
            if entry and entry.hash == digest:
                terms = entry.terms
            else:
                terms = count_terms("" if data is None else f"{path} " * _PATH_WEIGHT + decode_and_redact(data))
            return _IndexEntry(
                stamp if time.time_ns() - status.st_mtime_ns > _MTIME_RESOLUTION_NS else None, digest, terms
            )
    return None


def _build_snippet(checkout: Checkout, path: str, query: str) -> str:
    """Return the highest-ranked lines of the file's highest-ranked chunk."""
    try:
        text = decode_and_redact(read_bytes(checkout.root / path, _MAX_INDEXED_BYTES) or b"")
    except FileNotFoundError:
        return ""
    chunk = [line for fragment in find_matching_fragments(split_source_lines(text), query, 1) for line in fragment]
    selected = {
        0,
        *(
            position
            for position, _ in rank_texts(query, [count_terms(line) for _, line in chunk])[: _SNIPPET_LINES - 1]
        ),
    }
    return format_numbered_lines(
        [(number, line[:_SNIPPET_WIDTH]) for position, (number, line) in enumerate(chunk) if position in selected]
    )
