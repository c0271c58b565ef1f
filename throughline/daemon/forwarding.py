"""Forwards read-only commands to the service, which has their modules and models already loaded."""

import os
import sys

from throughline.agent_shell import get_agent_tool, get_agent_variable
from throughline.daemon.ipc_client import call_service

# These commands are idempotent, so they can be rerun locally after any failure in the service.
_FORWARDABLE_COMMANDS = {
    *("search", "recall", "thread", "show", "conversations", "related", "fix", "how", "blame", "audit"),
    *("profile", "entities", "entity", "timeline", "usage", "friction", "brief", "status"),
    *("memory list", "memory show", "memory history", "conflicts list", "conflicts show", "projects list"),
    *("handoff resume", "handoff to", "handoff list", "handoff search", "task list", "task show", "task history"),
}
_TIMEOUT_SECONDS = 5
_DEFAULT_WIDTH = 80


def is_forwardable(arguments: list[str]) -> bool:
    """Return whether the command in `arguments` may run in the service."""
    # A deep search may have a model to download, and the service need not hold it in memory.
    # `friction --accept` writes.
    if {"--help", "-", "--deep", "--accept"}.intersection(argument.partition("=")[0] for argument in arguments):
        return False
    if arguments in (["ingest"], ["ingest", "--json"]):
        return True
    return " ".join(arguments[:1]) in _FORWARDABLE_COMMANDS or " ".join(arguments[:2]) in _FORWARDABLE_COMMANDS


def forward_command(arguments: list[str]) -> bool:
    """Run the command in the service and print its output. Return False if the caller must run it instead."""
    if not is_forwardable(arguments):
        return False
    try:
        is_terminal = os.isatty(1)
        request = {
            "arguments": arguments,
            "cwd": os.getcwd(),
            "agent_tool": get_agent_tool(),
            "agent_variable": get_agent_variable(),
            "colour": should_use_colour(is_terminal),
            "width": get_terminal_width() if is_terminal else None,
            "time_zone": os.environ.get("TZ"),
            # Environment variables determine the agents' transcript and configuration directories.
            "environment": dict(os.environ) if arguments[0] in ("ingest", "status") else None,
        }
    except OSError:
        return False
    reply = call_service("cli", request, _TIMEOUT_SECONDS)
    if reply is None:
        return False
    try:
        for descriptor, text in ((2, reply["err"]), (1, reply["out"])):
            with open(descriptor, "wb", closefd=False) as stream:
                stream.write(text.encode(errors="replace"))
    except BrokenPipeError:  # as with `| head`
        sys.exit(1)
    except OSError as error:
        sys.exit(f"Error: {error.strerror}")
    return True


def get_terminal_width() -> int:
    """Return the number of columns of stdout, which must be a terminal."""
    return os.get_terminal_size(1).columns or _DEFAULT_WIDTH


def should_use_colour(is_terminal: bool) -> bool:
    """Return whether to style the output, which depends on `NO_COLOR`, `FORCE_COLOR` and `TERM` too."""
    if os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb":
        return False
    return is_terminal or bool(os.environ.get("FORCE_COLOR"))
