"""Handles a hook in its own process when no service responds.

It never downloads, creates, migrates or loads a model.
"""

import os
import subprocess
import sys
import time
from typing import Any

import psycopg

from throughline.db.binaries import MAJOR_VERSION
from throughline.db.migrations import get_stored_revision, list_known_revisions
from throughline.db.pooler import open_connection
from throughline.db.workspace import Workspace
from throughline.erasure.redaction import ensure_redacted
from throughline.errors import UnavailableError
from throughline.paths import get_cache_directory, get_workspace_directory

_START_SERVER_CODE = (
    "import pathlib, sys; from throughline.db.server import PrivateServer;"
    " PrivateServer(pathlib.Path(sys.argv[1])).start()"
)


class _ReadyWorkspace(Workspace):
    def connect(self) -> psycopg.Connection[Any]:
        connection = self._wait_for_connection()
        if get_stored_revision(connection) != list_known_revisions()[-1]:
            connection.close()
            raise UnavailableError("The database awaits a migration. Run `throughline status`.")
        return connection

    def _wait_for_connection(self) -> psycopg.Connection[Any]:
        """Connect, starting the private server if needed. Only the hook's deadline bounds the wait."""
        starter = None
        while True:
            has_exited = starter is not None and starter.poll() is not None
            try:
                return open_connection(self.conninfo, is_external=bool(self.url))
            except psycopg.OperationalError:
                if self.url or has_exited or not _has_postgres_binaries():
                    raise UnavailableError("The database is not running. Run `throughline status`.") from None
            # A detached process completes startup even if this one times out. -P keeps the agent's untrusted working
            # directory off the import path.
            starter = starter or subprocess.Popen(
                [sys.executable, "-P", "-c", _START_SERVER_CODE, self.home],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
            time.sleep(0.03)


def handle_hook_without_service(request: dict[str, Any]) -> dict[str, Any]:
    """Handle `request` in this process, or return an empty response if no database exists."""
    from throughline.hooks.handlers import handle_hook

    workspace = _open_existing_workspace()
    return handle_hook(workspace, request, with_models=False) if workspace else {"text": ""}


def build_brief_without_service(tool: str, cwd: str) -> dict[str, Any] | None:
    """Build a cacheable brief in this process, or return None if no database exists."""
    from throughline.daemon.briefs import build_cached_brief

    workspace = _open_existing_workspace()
    return build_cached_brief(workspace, tool, cwd) if workspace else None


def _open_existing_workspace() -> Workspace | None:
    if not (os.environ.get("THROUGHLINE_DATABASE_URL") or get_workspace_directory().is_dir()):
        return None
    workspace = _ReadyWorkspace.from_environment()
    if not (workspace.url or (workspace.home / "postgres").is_dir()):
        return None
    ensure_redacted(workspace)
    return workspace


def _has_postgres_binaries() -> bool:
    download_marker = get_cache_directory() / f"postgres-{MAJOR_VERSION}" / "complete"
    return bool(os.environ.get("THROUGHLINE_PG_BIN")) or download_marker.exists()
