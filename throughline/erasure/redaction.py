"""Applies better redaction rules to what was stored under older ones."""

from collections.abc import Iterator
from typing import Any

from psycopg.rows import namedtuple_row

from throughline.db.caller import create_system_caller
from throughline.db.session import Session
from throughline.db.state import read_state, write_state
from throughline.db.workspace import Workspace
from throughline.privacy.redaction import RULES_VERSION
from throughline.privacy.sanitize import sanitize_text

RULES_VERSION_KEY = "redaction rules"


def ensure_redacted(workspace: Workspace) -> None:
    """Redact stored text again if the rules have changed. Every entry point calls it before its first read."""
    with workspace.transaction(create_system_caller("redaction")) as db:
        if (read_state(db, RULES_VERSION_KEY) or 0) >= RULES_VERSION:
            return
        # Imported lazily: every command calls this function, and nearly all return above.
        from throughline.erasure.rewrite import rewrite_messages, rewrite_prose_columns

        db.acquire_lock("redaction")
        if (read_state(db, RULES_VERSION_KEY) or 0) < RULES_VERSION:
            rewrite_messages(db, _iterate_redacted_messages(db))
            rewrite_prose_columns(db, sanitize_text)
            _redact_branches(db)
            write_state(db, RULES_VERSION_KEY, RULES_VERSION)


def _redact_branches(db: Session) -> None:
    for branch in db.fetch_column("SELECT DISTINCT branch FROM conversations WHERE branch IS NOT NULL"):
        if (redacted_branch := sanitize_text(branch)) != branch:
            db.execute(t"UPDATE conversations SET branch = {redacted_branch} WHERE branch = {branch}")


def _iterate_redacted_messages(db: Session) -> Iterator[tuple[str, int, str]]:
    with db.connection.cursor("messages_to_redact", row_factory=namedtuple_row) as cursor:
        cursor.execute("SELECT conversation_id, position, text FROM messages")
        row: Any
        for row in cursor:
            if (redacted_text := sanitize_text(row.text)) != row.text:
                yield row.conversation_id, row.position, redacted_text
