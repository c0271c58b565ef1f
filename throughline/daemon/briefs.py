"""Builds the briefs in `db.brief_cache`, and keeps those of recently used directories precomputed."""

import logging
import os
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from throughline.continuity.agents.context import AgentSession, ContextWindow, scope_to_agent
from throughline.continuity.agents.injections import list_logged_sources, log_cached_deliveries
from throughline.continuity.briefs.sections import INACTIVITY_THRESHOLD
from throughline.continuity.briefs.service import compose_brief
from throughline.continuity.codebase.checkouts import find_checkout
from throughline.continuity.handoffs.service import list_handoffs
from throughline.daemon.ipc_client import get_installation_id
from throughline.db.brief_cache import HOOK_ACTOR_PREFIX, compute_stamp, load_or_build_brief
from throughline.db.caller import Caller
from throughline.db.ids import compute_public_id
from throughline.db.session import Session
from throughline.db.workspace import Workspace
from throughline.privacy.logs import describe_error
from throughline.projects.paths import normalize_directory
from throughline.projects.scope import find_project_at
from throughline.sync.client.config import get_server_config_path
from throughline.sync.client.queries import get_remote_server
from throughline.tool_registry import CONTRACTS

_REFRESH_SECONDS = 1
# Changes made by other machines invalidate nothing here, so such a brief is shared only among concurrent hooks.
_SHARED_LIFETIME_SECONDS = 5
# A brief serves any new conversation. No stored conversation has this id.
_NEW_CONVERSATION_ID = compute_public_id("new conversation")
# The first moment at which the clock alone changes the brief. Other conversations' edits are listed for minutes.
_SELECT_EXPIRY = """
    SELECT extract(epoch FROM least(
        now() + interval '30 days',
        (SELECT max(ended_at) + %(gap)s FROM conversations HAVING max(ended_at) + %(gap)s > now()),
        (SELECT min(expires_at) FROM memory_chunks WHERE status = 'active' AND expires_at > now()),
        (SELECT min(lease_until) FROM tasks WHERE lease_until > now()),
        (SELECT now() + interval '1 minute' FROM conversations WHERE ended_at > now() - interval '15 minutes' LIMIT 1)
    ))::float8
"""
_SELECT_RECENT_NATIVE_IDS = "SELECT native_id FROM conversations WHERE tool = %s ORDER BY ended_at DESC LIMIT 100"
# Each recent directory, for the tools that were used in it and for those whose start hook is in use.
_SELECT_RECENT_TARGETS = """
    SELECT DISTINCT tool, cwd FROM (
        SELECT cwd, array_agg(DISTINCT tool) AS tools FROM conversations
        WHERE cwd IS NOT NULL AND project_id IS NOT NULL AND owner_id = current_owner()
        GROUP BY cwd ORDER BY max(ended_at) DESC LIMIT 8
    ) recent, unnest(tools || ARRAY(
        SELECT tool FROM hook_invocations WHERE event = 'start' AND last_at > now() - interval '30 days')) AS tool
"""
_log = logging.getLogger(__name__)


def build_cached_brief(workspace: Workspace, tool: str, cwd: str) -> dict[str, Any]:
    """Return the brief that any new conversation of `tool` in `cwd` receives, with the conditions for reusing it."""
    directory = Path(normalize_directory(cwd) or cwd)
    real_directory = Path(os.path.realpath(cwd))
    # These files determine the settings, the database and the directory's project.
    watched_paths = [
        workspace.home / "config.toml",
        workspace.home / "postgres",
        get_server_config_path(workspace.home),
        *(parent / name for parent in [real_directory, *real_directory.parents] for name in (".git", ".git/config")),
    ]
    stamps = {str(path): compute_stamp(str(path)) for path in watched_paths}
    is_reusable = _are_briefs_reusable(workspace)
    with workspace.transaction(Caller(HOOK_ACTOR_PREFIX + tool, projects=(), agent=True)) as db:
        project = find_project_at(db, directory)
        agent_session = AgentSession(
            tool, project, _NEW_CONVERSATION_ID, directory, workspace.settings.moments.in_brief
        )
        with scope_to_agent(db, agent_session):
            stamps |= {path: compute_stamp(path) for path in _list_handoff_paths(db, real_directory)}
            text, sources = "", []
            if not (project and project.excluded):
                server, context = get_remote_server(db, workspace.home, agent_session), ContextWindow()
                remote_items = server.fetch_brief_sections(context) if server else {}
                brief = compose_brief(db, agent_session, context, remote_items=remote_items)
                text, sources = brief.text, list_logged_sources("start", brief.items)
            expires_at = time.time() + _SHARED_LIFETIME_SECONDS
            if is_reusable:
                expires_at = db.fetch_value(_SELECT_EXPIRY, {"gap": INACTIVITY_THRESHOLD})
            return {
                "text": text,
                "sources": sources,
                "project_id": agent_session.stored_project_id,
                "is_excluded": bool(project and project.excluded),
                # The brief may describe these conversations, so they need one of their own.
                "native_ids": db.fetch_column(_SELECT_RECENT_NATIVE_IDS, [tool]),
                "expires_at": expires_at,
                "is_reusable": is_reusable,
                "stamps": stamps,
            }


def run_brief_loop(workspace: Workspace, is_idle: Callable[[], bool], stop_event: threading.Event) -> None:
    """Log delivered briefs and, while `is_idle`, rebuild the invalidated ones, until `stop_event` is set."""
    targets: list[tuple[str, str]] = []
    targets_expire_at = 0.0
    while not stop_event.wait(_REFRESH_SECONDS):
        try:
            delivery_count = log_cached_deliveries(workspace)
            if not _are_briefs_reusable(workspace) or not is_idle():
                continue
            if delivery_count or time.monotonic() > targets_expire_at:
                targets = _list_recent_targets(workspace)
                targets_expire_at = time.monotonic() + 60
            for tool, cwd in targets:
                _precompute_brief(workspace, tool, cwd)
        except Exception as error:
            _log.warning("Precomputing briefs failed, and will be tried again: %s", describe_error(error))
            stop_event.wait(30)


def precompute_briefs(workspace: Workspace) -> None:
    """Build the missing briefs of recently used directories, so that start hooks need no database."""
    if _are_briefs_reusable(workspace):
        for tool, cwd in _list_recent_targets(workspace):
            _precompute_brief(workspace, tool, cwd)


def _are_briefs_reusable(workspace: Workspace) -> bool:
    return not workspace.url and not get_server_config_path(workspace.home).exists()


def _list_recent_targets(workspace: Workspace) -> list[tuple[str, str]]:
    with workspace.transaction(Caller("service")) as db:
        targets = db.fetch_named(_SELECT_RECENT_TARGETS)
    return [(tool, cwd) for tool, cwd in targets if tool in CONTRACTS and CONTRACTS[tool].has_binding("start")]


def _precompute_brief(workspace: Workspace, tool: str, cwd: str) -> None:
    home = str(workspace.home)
    load_or_build_brief(home, tool, cwd, get_installation_id(), lambda _: build_cached_brief(workspace, tool, cwd))


def _list_handoff_paths(db: Session, directory: Path) -> list[str]:
    """Return the paths of the files whose state the latest open handoff reports."""
    return [
        os.path.join(checkout.root, file.path)
        for handoff in list_handoffs(db, "open", 1)
        if handoff.project_id and (checkout := find_checkout(db, handoff.project_id, directory, handoff.folder))
        for file in handoff.files
    ]
