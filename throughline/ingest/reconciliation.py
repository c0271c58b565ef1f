"""Resolves what concurrent writers cannot: messages that conversations share, and projects that are one repository."""

from throughline.db.caller import SystemCaller
from throughline.db.locks import ARCHIVE_LOCK, retry_on_deadlock
from throughline.db.workspace import Workspace
from throughline.ingest.deduplication import deduplicate_messages
from throughline.projects.reconciliation import reconcile_projects


@retry_on_deadlock
def reconcile_archive(workspace: Workspace, caller: SystemCaller) -> int:
    """Deduplicate messages and reconcile projects in one transaction, and return the number of messages removed."""
    with workspace.transaction(caller) as db:
        db.acquire_shared_lock(ARCHIVE_LOCK)
        removed_count = deduplicate_messages(db)
        reconcile_projects(db)
    return removed_count
