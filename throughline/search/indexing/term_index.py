"""Manages the GIN index on `passages.terms` around a bulk load.

A rebuilt index is a fraction of the size of an incrementally updated one. Without the index, search falls back to a
sequential scan.
"""

from contextlib import suppress

import psycopg

from throughline.db.session import UnscopedSession

_MIN_BULK_LOAD_BYTES = 40 << 20
_SOURCE_BYTES_PER_PASSAGE = 4000


def prepare_for_load(db: UnscopedSession, source_bytes: int) -> None:
    """Drop the index if `source_bytes` would add more passages than are stored.

    The caller must then call `complete_term_index`.
    """
    if source_bytes < _MIN_BULK_LOAD_BYTES:
        return
    if source_bytes / _SOURCE_BYTES_PER_PASSAGE > db.fetch_value(
        "SELECT coalesce(sum(passage_count), 0) FROM conversations"
    ):
        with suppress(psycopg.errors.LockNotAvailable), db.connection.transaction():
            db.execute("SET LOCAL lock_timeout = '200ms'; DROP INDEX IF EXISTS passages_by_term; RESET lock_timeout")


def complete_term_index(db: UnscopedSession) -> None:
    """Build the index if it is missing; otherwise flush its pending list, which every search would scan."""
    db.acquire_lock("term index")
    if db.fetch_value("SELECT to_regclass('passages_by_term')"):
        db.execute("SELECT gin_clean_pending_list('passages_by_term')")
    else:
        # The least with which Postgres builds in two processes.
        db.execute("SET LOCAL maintenance_work_mem = '64MB'")
        db.execute("CREATE INDEX IF NOT EXISTS passages_by_term ON passages USING gin (terms)")
