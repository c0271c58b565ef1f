"""Serves hook and MCP reads from the server, falling back to local data when it is unavailable.

Every hook imports this module, so the rest of the package is imported lazily, on connected machines only.
"""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

from throughline.continuity.agents.addressees import UnknownAddresseeError
from throughline.continuity.agents.context import AgentSession, ContextWindow
from throughline.continuity.agents.injections import ContextItem
from throughline.db.caller import LOCAL_OWNER
from throughline.db.session import Session
from throughline.errors import (
    InvalidInputError,
    NotFoundError,
    ThroughlineError,
    UnauthenticatedError,
    UnavailableError,
)
from throughline.privacy.sanitize import sanitize_text
from throughline.projects.scope import Project
from throughline.sync.client.config import ServerConfig, get_outage_marker_path, load_server_config

if TYPE_CHECKING:
    from throughline.sync.protocol import StrictStruct

type QueryParams = dict[str, Any]

# Brief sections that depend on this machine's settings, directories and running agents.
LOCAL_SECTIONS = ("moments", "work", "others")
# Sections that combine local and server items. The others come from the server alone, because only it knows what other
# machines have superseded.
_COMBINED_SECTIONS = ("roles", "tasks")
READ_ONLY_TOOLS = ("recall", "search", "thread")
# Tools that take an ID, which may exist only on the server.
TOOLS_WITH_IDS = ("revise", "tasks")
_TOOL_PATH = "/api/push/tool"
_HOOK_TIMEOUT_SECONDS, _TOOL_TIMEOUT_SECONDS = 1.0, 15.0
# After a failed request, agents skip the server for this long.
_OUTAGE_BACKOFF_SECONDS = 30
_LOCAL_ONLY_NOTICE = "This is from this machine alone, and may lack other machines' work and later changes. {}"
_SERVER_ONLY_NOTICE = "This is stored on the server, {}."


@dataclass(frozen=True)
class ServerConnection:
    """Sends read requests to the server. `db` is the caller's local session."""

    db: Session
    home: Path
    config: ServerConfig
    # Tells the user why a result is local only.
    notices: list[str] = field(default_factory=list, kw_only=True)

    def try_request[T](
        self,
        path: str,
        request: StrictStruct | QueryParams,
        response_type: type[T],
        timeout_seconds: float = _TOOL_TIMEOUT_SECONDS,
        *,
        synced_project: Project | None = None,
    ) -> T | None:
        """Return the server's response, or None with a notice if it fails or `synced_project` has unpushed changes.

        A server that lacks those changes could return withdrawn memories.
        """
        from throughline.sync.client.outbox import has_unsent_changes

        if synced_project:
            with self.db.bypass_scope() as unscoped_db:
                if has_unsent_changes(unscoped_db, [synced_project.id]):
                    self.notices.append(_LOCAL_ONLY_NOTICE.format("A change made here awaits `throughline push`."))
                    return None
        try:
            return self.send_request(path, request, response_type, timeout_seconds)
        except ThroughlineError as error:
            self.notices.append(_LOCAL_ONLY_NOTICE.format(error))
            return None

    def send_request[T](
        self,
        path: str,
        request: StrictStruct | QueryParams,
        response_type: type[T],
        timeout_seconds: float = _TOOL_TIMEOUT_SECONDS,
    ) -> T:
        """POST a struct, or GET with query parameters. After an outage, fail at once for `_OUTAGE_BACKOFF_SECONDS`."""
        outage_marker = get_outage_marker_path(self.home)
        with suppress(FileNotFoundError):
            if 0 <= time.time() - outage_marker.stat().st_mtime < _OUTAGE_BACKOFF_SECONDS:
                raise UnavailableError("A recent request to the server failed.")
        from throughline.sync.client import http

        try:
            if isinstance(request, dict):
                params = {name: value for name, value in request.items() if value is not None}
                return http.send_request(self.config, "GET", path, response_type, timeout_seconds, params=params)
            return http.post_request(self.config, path, request, response_type, timeout_seconds)
        except UnavailableError:
            outage_marker.touch()
            raise

    def includes_project(self, project: Project | None) -> bool:
        """Return whether `project` is pushed. No data of another, including its prompts and name, may be sent."""
        return bool(project and self.config.includes_project(project.id) and not project.excluded)


@dataclass(frozen=True)
class RemoteServer(ServerConnection):
    """The server client of an agent in one project. `db` is scoped to that agent."""

    agent_session: AgentSession
    project: Project

    def fetch_brief_sections(self, context: ContextWindow) -> dict[str, list[ContextItem]]:
        """Return the brief sections that the server provides, by name, or an empty dict if it is unavailable."""
        from throughline.continuity.briefs.sections import BRIEF_SECTIONS

        sections = self._fetch_items(context, None)
        for section in BRIEF_SECTIONS:
            if section.name in sections and section.name in _COMBINED_SECTIONS:
                sections[section.name] += section.load_items(self.db, self.agent_session, context)
        return sections

    def fetch_memories(self, context: ContextWindow, prompt: str) -> list[ContextItem] | None:
        """Return the server's memories relevant to `prompt`, or None if it is unavailable."""
        return self._fetch_items(context, sanitize_text(prompt)).get("memories")

    def run_tool(
        self, name: str, arguments: dict[str, Any], run_locally: Callable[[], list[ContextItem]]
    ) -> list[ContextItem]:
        """Run a read-only tool on the server, and any other with `run_locally`.

        Writes run locally, where the user's messages are stored, and are pushed later.
        """
        request = self._build_tool_call(name, arguments)
        if name in READ_ONLY_TOOLS:
            items = self.try_request(_TOOL_PATH, request, list[ContextItem], synced_project=self.project)
            return items if items is not None else [*run_locally(), *map(ContextItem, self.notices)]
        if name == "tasks" and arguments.get("action", "list") in ("list", "history"):
            remote_items = self.try_request(_TOOL_PATH, request, list[ContextItem]) or []
            local_items = run_locally()
            # An empty list is one item without sources, which says so.
            task_lists = [items for items in (remote_items, local_items) if items and items[0].sources]
            return [*chain(*task_lists or [local_items]), *map(ContextItem, self.notices)]
        try:
            return run_locally()
        except (NotFoundError, UnknownAddresseeError) as error:
            if name in TOOLS_WITH_IDS:
                with suppress_server_errors(error):
                    return [
                        *self.send_request(_TOOL_PATH, request, list[ContextItem]),
                        ContextItem(_SERVER_ONLY_NOTICE.format(self.config.url)),
                    ]
            raise

    def _fetch_items(self, context: ContextWindow, prompt: str | None) -> dict[str, list[ContextItem]]:
        from throughline.sync.protocol import HookRequest

        request = HookRequest(
            self.project.identity,
            self.agent_session.tool,
            self.agent_session.conversation_id,
            context.cause,
            context.begun_at,
            context.briefed,
            sorted(context.injected_ids),
            prompt,
        )
        sections = self.try_request(
            "/api/push/hook", request, dict[str, list[ContextItem]], _HOOK_TIMEOUT_SECONDS, synced_project=self.project
        )
        return sections or {}

    def _build_tool_call(self, name: str, arguments: dict[str, Any]) -> StrictStruct:
        from throughline.sync.protocol import ToolCall

        redacted = redact_fields(arguments)
        return ToolCall(
            self.project.identity, self.agent_session.tool, self.agent_session.conversation_id, name, redacted
        )


def get_server_connection(db: Session, home: Path) -> ServerConnection | None:
    """Return the connection, or None unless this machine's user reads from a server."""
    try:
        config = load_server_config(home)
    except InvalidInputError:  # `push`, `connect` and `doctor` report it
        return None
    return ServerConnection(db, home, config) if config and config.read and db.caller.owner == LOCAL_OWNER else None


def get_remote_server(db: Session, home: Path, agent_session: AgentSession) -> RemoteServer | None:
    """Return the server client, or None unless the session's project is pushed."""
    connection, project = get_server_connection(db, home), agent_session.project
    if not (connection and project and connection.includes_project(project)):
        return None
    return RemoteServer(db, home, connection.config, agent_session, project)


def suppress_server_errors(local_error: ThroughlineError) -> AbstractContextManager[None, bool | None]:
    """Suppress the errors of a retry on the server that say less than `local_error`.

    Only the server knows its members, so its error always replaces that of an unknown addressee.
    """
    if isinstance(local_error, UnknownAddresseeError):
        return nullcontext()
    return suppress(NotFoundError, UnavailableError, UnauthenticatedError)


def redact_fields(fields: dict[str, Any]) -> dict[str, Any]:
    """Return `fields` with the secrets in every string masked, at any depth."""
    return {name: _redact_value(value) for name, value in fields.items()}


def _redact_value(value: object) -> object:
    if isinstance(value, dict):
        return redact_fields(value)
    if isinstance(value, list | tuple):
        return [_redact_value(item) for item in value]
    return sanitize_text(value) if isinstance(value, str) else value
