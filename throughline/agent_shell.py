"""Detects that a coding agent's shell tool started this process. It imports no third-party library."""

import os

from throughline.tool_registry import TOOLS

_TOOL_BY_VARIABLE = {variable: name for name, tool in TOOLS.items() for variable in tool.shell_variables}
# A convention that several tools follow, so it is checked last.
_TOOL_BY_VARIABLE["AI_AGENT"] = "agent"


def get_agent_variable() -> str | None:
    """Return the name of the environment variable that identifies an agent's shell, or None in the user's shell."""
    return next((name for name in _TOOL_BY_VARIABLE if os.environ.get(name, "") not in ("", "0", "false")), None)


def get_agent_tool() -> str | None:
    """Return the tool name of the agent that runs this command, or None if the user runs it."""
    variable = get_agent_variable()
    return _TOOL_BY_VARIABLE[variable] if variable else None


def get_user_environment() -> dict[str, str]:
    """Return the environment without the agents' variables, for a child process that acts for the user."""
    return {name: value for name, value in os.environ.items() if name not in _TOOL_BY_VARIABLE}
