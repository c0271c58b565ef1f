"""Connects this machine to a server and disconnects it. `NOTICE` tells the user who can read the pushed data."""

import socket
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec

from throughline.db.workspace import Workspace
from throughline.errors import InvalidInputError, ThroughlineError
from throughline.sync.client.config import (
    ServerConfig,
    get_server_config_path,
    load_server_config,
    require_server_config,
    save_server_config,
)
from throughline.sync.client.http import post_request, send_request
from throughline.sync.client.push import (
    PUSH_CALLER,
    PushResult,
    SelectedProject,
    format_refusal,
    list_selected_projects,
    preview_push,
)
from throughline.sync.protocol import HelloRequest, HelloResponse

NOTICE = """\
What goes to the server, with secrets redacted first:
  - The whole conversations of those projects, past and future: prompts, replies, thinking, commands and output.
  - Their memories, your personal memories, and what you forget, retract or rule on.
Who sees it there:
  - A project's memories, with the words that they quote from your conversations: everyone granted that project.
  - Your conversations: only you, until you share one.
  - Your personal memories: only you.
  - Whoever runs the server can read its database, and may have it send turns to a language model."""

_PLACEHOLDER_MACHINE_ID = "0" * 16
_TIMEOUT_SECONDS = 10


@dataclass(frozen=True)
class ConnectionSummary:
    """The saved connection settings, and the counts of data not yet pushed."""

    url: str
    member: str
    projects: list[str]
    all_projects: bool
    keep_pushing: bool
    read: bool
    waiting: PushResult
    problems: list[str]


class _SignInResponse(msgspec.Struct):
    id: str
    token: str


def authenticate_with_password(config: ServerConfig, name: str, password: str) -> ServerConfig:
    """Return `config` with a new machine token, obtained by signing in. `password` is not stored."""
    body = {"name": name, "password": password, "token_name": socket.gethostname()[:100] or "unnamed"}
    issued = send_request(msgspec.structs.replace(config, token=""), "POST", "/api/sign-in", _SignInResponse, json=body)
    return msgspec.structs.replace(config, token=issued.token, token_id=issued.id)


def authenticate_with_token(config: ServerConfig, token: str) -> ServerConfig:
    """Return `config` with `token` set. Raise InvalidInputError unless it is non-empty printable ASCII."""
    token = token.strip().removeprefix("\ufeff")
    if not (token.isascii() and token.isprintable() and token):
        raise InvalidInputError(
            "Give a token on standard input, or sign in with --name. `throughline tokens add` makes tokens."
        )
    return msgspec.structs.replace(config, token=token)


def connect_to_server(workspace: Workspace, config: ServerConfig) -> ConnectionSummary:
    """Save `config` if the server allows its token to push, and revoke whichever token is no longer used."""
    with workspace.transaction(PUSH_CALLER) as db:
        projects = list_selected_projects(db, config)
    previous_config = load_server_config(workspace.home)
    try:
        member, refusals = send_hello(config, projects)
    except ThroughlineError:
        if not previous_config or previous_config.token != config.token:
            _revoke_token(config)
        raise
    save_server_config(workspace.home, msgspec.structs.replace(config, member=member))
    if previous_config and previous_config.token != config.token:
        _revoke_token(previous_config)
    return describe_connection(workspace, refusals)


def send_hello(
    config: ServerConfig, projects: list[SelectedProject], timeout_seconds: float = _TIMEOUT_SECONDS
) -> tuple[str, list[str]]:
    """Return the name of the token's member, and an error message for each of `projects` that is refused."""
    request = HelloRequest(_PLACEHOLDER_MACHINE_ID, [project.identity for project in projects])
    response = post_request(config, "/api/push/hello", request, HelloResponse, timeout_seconds)
    return response.member, [format_refusal(project) for project in projects if project.identity in response.refused]


def describe_connection(workspace: Workspace, problems: list[str]) -> ConnectionSummary:
    """Summarize the saved connection without contacting the server."""
    config = require_server_config(workspace.home)
    with workspace.transaction(PUSH_CALLER) as db:
        names = [project.name for project in list_selected_projects(db, config)]
    pending = preview_push(workspace, config)
    return ConnectionSummary(
        config.url, config.member, names, config.projects is None, config.keep_pushing, config.read, pending, problems
    )


def disconnect_from_server(home: Path) -> tuple[ServerConfig, bool]:
    """Delete the saved configuration; return it and whether its token was revoked. Pushed data stays on the server."""
    config = require_server_config(home)
    get_server_config_path(home).unlink()
    return config, _revoke_token(config)


def _revoke_token(config: ServerConfig) -> bool:
    """Revoke the token if `connect` created it. A user-supplied token may be in use elsewhere."""
    if config.token_id:
        with suppress(ThroughlineError):
            send_request(config, "DELETE", f"/api/tokens/{config.token_id}", object, _TIMEOUT_SECONDS)
            return True
    return False
