"""Pushes changes periodically while this machine is connected to a team server."""

import logging
import threading

from throughline.daemon.instance import ServiceInstance
from throughline.db.retries import compute_backoff
from throughline.db.workspace import Workspace
from throughline.privacy.logs import describe_error
from throughline.sync.client.config import load_server_config

_INTERVAL_SECONDS, _MAX_BACKOFF_SECONDS = 10, 120
_log = logging.getLogger(__name__)


def run_push_loop(workspace: Workspace, stop_event: threading.Event) -> None:
    """Push pending changes until `stop_event` is set, with exponential backoff after failures."""
    instance = ServiceInstance(workspace.home)
    failure_count = 0
    while not stop_event.wait(
        compute_backoff(failure_count + 1, initial_seconds=_INTERVAL_SECONDS, max_seconds=_MAX_BACKOFF_SECONDS)
    ):
        try:
            problems = [] if instance.is_paused else push_pending(workspace)
        except Exception as error:
            problems = [describe_error(error)]
        for problem in problems:
            _log.warning("A push was incomplete and will be retried: %s", problem)
        failure_count = failure_count + 1 if problems else 0


def push_pending(workspace: Workspace) -> list[str]:
    """Push pending changes if automatic push is enabled, and return the error messages."""
    server_config = load_server_config(workspace.home)
    if not server_config or not server_config.keep_pushing:
        return []
    from throughline.sync.client.push import PushResult, preview_push, push_changes

    if preview_push(workspace, server_config) == PushResult():
        return []
    return push_changes(workspace).problems
