"""Dispatches a JSON tool call to its handler. It is independent of the protocol, so it runs in any process."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import msgspec

from throughline.continuity.agents.context import AgentSession, find_live_conversation, scope_to_agent
from throughline.continuity.agents.injections import ContextItem, log_injection, record_hook_invocation
from throughline.continuity.agents.writes import set_writing_conversation
from throughline.continuity.briefs.formatting import frame_as_history
from throughline.continuity.codebase.read_cache import ReaderIdentity
from throughline.db.caller import LOCAL_OWNER, Caller
from throughline.db.ids import compute_public_id
from throughline.db.read_retry import retry_read
from throughline.db.session import Session
from throughline.db.workspace import Workspace
from throughline.errors import ConflictError, InvalidInputError, NotFoundError, ThroughlineError
from throughline.inference.embeddings.base import Embedder
from throughline.inference.embeddings.factory import load_embedder
from throughline.mcp.schemas import FILE_TOOLS, TOOLS, Tool
from throughline.privacy.sanitize import sanitize_unicode
from throughline.projects.scope import Project, find_project, find_project_at, require_included
from throughline.sync.client.queries import get_remote_server

_PROJECT_ALLOWLIST_HINT = (
    "The user lists projects for clients with no working directory in config.toml: [mcp] projects = [...]."
)


class ToolRequest(msgspec.Struct):
    """A tool call and the identity of the client that made it."""

    name: str
    arguments: dict[str, Any] = {}
    # The calling tool's name, working directory and native conversation id, if known.
    tool: str = "mcp"
    # A stdio server outlives upgrades, so the key of its requests to the service is fixed.
    directory: str | None = msgspec.field(default=None, name="folder")
    session: str | None = None
    # Set only if file tools are enabled: the server's connection id and the client's id for this call.
    connection: str | None = None
    call_id: str | None = None


@dataclass(frozen=True)
class ToolContext:
    """The context passed to a tool handler. `db` is scoped to the agent's project."""

    workspace: Workspace
    db: Session
    agent_session: AgentSession
    directory: str | None
    # False outside the service, where every client process would load its own copy of the models.
    with_models: bool
    reader_identity: ReaderIdentity

    @property
    def cwd(self) -> Path | None:
        return Path(self.directory) if self.directory else None

    @property
    def embedder(self) -> Embedder | None:
        return load_embedder(self.workspace.settings, is_background=False) if self.with_models else None

    def get_writable_project(self) -> Project:
        """Return the project to write to, registering its repository if it is not yet stored."""
        project = self.agent_session.project
        if project and not project.stored and self.directory:
            project = find_project_at(self.db, self.directory, create=True)
        if not project:
            raise ConflictError(f"This client is in no project. {_PROJECT_ALLOWLIST_HINT}")
        return project


def dispatch_tool_call(
    workspace: Workspace, payload: dict[str, Any], *, with_models: bool = True, owner: str = LOCAL_OWNER
) -> dict[str, Any]:
    """Run the `ToolRequest` in `payload` and return {text, is_error}."""
    try:
        request = msgspec.convert(payload, ToolRequest)
        tool = _find_tool(request.name, [*TOOLS, *FILE_TOOLS] if request.connection else TOOLS)
        run_tool = partial(_run_tool, workspace, request, tool, with_models=with_models, owner=owner)
        text = retry_read(run_tool) if tool.read_only else run_tool()
    except msgspec.ValidationError as error:
        return {"text": f"The arguments are not valid: {sanitize_unicode(str(error))[:300]}.", "is_error": True}
    except ThroughlineError as error:
        return {"text": str(error), "is_error": True}
    return {"text": text, "is_error": False}


def _run_tool(workspace: Workspace, request: ToolRequest, tool: Tool, *, with_models: bool, owner: str) -> str:
    raw_arguments = {name: value for name, value in request.arguments.items() if value is not None}
    project_name = str(raw_arguments.pop("project", ""))
    arguments = msgspec.convert(raw_arguments, tool.arguments, strict=False)
    caller = Caller(format_agent_actor(request.tool, owner), owner, projects=(), agent=True)
    with workspace.transaction(caller) as db:
        record_hook_invocation(db, request.tool, "mcp")
    with workspace.transaction(caller) as db:
        conversation_id = (
            compute_public_id(request.tool, sanitize_unicode(request.session)) if request.session else None
        )
        agent_session = AgentSession(
            request.tool, _resolve_project(db, workspace, request.directory, project_name), conversation_id
        )
        agent_session = replace(agent_session, conversation_id=find_live_conversation(db, agent_session))
        set_writing_conversation(db, agent_session.conversation_id)
        with scope_to_agent(db, agent_session):
            handler = resolve_name(tool.handler)
            reader_identity = ReaderIdentity(request.connection, request.tool, request.call_id, request.session)
            run_locally = partial(
                handler,
                ToolContext(workspace, db, agent_session, request.directory, with_models, reader_identity),
                arguments,
            )
            server = get_remote_server(db, workspace.home, agent_session)
            items: list[ContextItem] = (
                server.run_tool(tool.name, raw_arguments, run_locally) if server else run_locally()
            )
        if not tool.returns_history:
            return "\n".join(item.text for item in items)
        hint = (
            []
            if agent_session.project or request.directory
            else [f"To read a project, name it. {_PROJECT_ALLOWLIST_HINT}"]
        )
        text = frame_as_history(agent_session, [*(item.text for item in items), *hint])
        log_injection(db, agent_session, f"mcp:{tool.name}", text, items)
    return text


def format_agent_actor(tool: str, owner: str) -> str:
    """Return the audit actor for `tool`, which includes `owner` on a team server."""
    return f"mcp:{tool}" if owner == LOCAL_OWNER else f"mcp:{tool}:{owner}"


def filter_granted_projects(db: Session, names: Sequence[str]) -> Sequence[str]:
    """Return the project `names` granted to the caller. Other names must not be disclosed to a member."""
    if db.caller.owner == LOCAL_OWNER:
        return names
    granted = []
    for name in names:
        with suppress(NotFoundError, InvalidInputError):
            find_project(db, name)
            granted.append(name)
    return granted


def _find_tool(name: str, tools: list[Tool]) -> Tool:
    for tool in tools:
        if tool.name == name:
            return tool
    raise InvalidInputError(f"There is no tool {name[:80]!r}. Use one of: {', '.join(tool.name for tool in tools)}.")


def _resolve_project(db: Session, workspace: Workspace, directory: str | None, project_name: str) -> Project | None:
    """Return the project at `directory`, or else `project_name` if `[mcp] projects` allows it."""
    project = find_project_at(db, directory) if directory else None
    if project:
        if project_name and project_name not in (project.name, project.identity, directory, "."):
            raise ConflictError(f"This client works in {project.name}, and sees no other project. Leave out `project`.")
    elif (allowed := filter_granted_projects(db, workspace.settings.mcp.projects)) or project_name:
        if project_name not in allowed:
            raise ConflictError(
                f"Give `project`, one of: {', '.join(allowed) or 'none so far'}. {_PROJECT_ALLOWLIST_HINT}"
            )
        try:
            project = find_project(db, project_name)
        except InvalidInputError:
            raise NotFoundError(
                f"Several projects are named {project_name}. The user can correct [mcp] projects."
            ) from None
    require_included(project, is_agent=True)
    return project
