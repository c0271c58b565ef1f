"""`recall` for the CLI and the API. Only a connected machine imports the server client, which would delay start-up."""

from dataclasses import replace
from datetime import datetime
from pathlib import Path

from throughline.db.session import Session
from throughline.db.workspace import Workspace
from throughline.inference.embeddings.factory import load_embedder
from throughline.memory.retrieval import RecallResult, recall_context
from throughline.sync.client.config import get_server_config_path


def recall_in_scope(
    db: Session,
    workspace: Workspace,
    question: str,
    limit: int,
    *,
    as_of: datetime | None,
    known_at: datetime | None,
    cwd: Path | None = None,
) -> RecallResult:
    """Recall from the server if `db` is scoped to one pushed project, and otherwise from this machine."""
    notices: list[str] = []
    if get_server_config_path(workspace.home).exists():
        from throughline.sync.client.reads import recall_from_server

        remote_result, notices = recall_from_server(db, workspace.home, question, limit, as_of, known_at, cwd)
        if remote_result:
            return remote_result
    embedder = load_embedder(workspace.settings, is_background=False)
    result = recall_context(db, question, embedder, limit, as_of=as_of, known_at=known_at)
    return replace(result, notices=notices + result.notices)
