"""Builds the command that starts another tool with a handoff. Throughline prints it and never runs it."""

import shlex
from dataclasses import dataclass
from pathlib import Path

from throughline.continuity.agents.addressees import validate_tool_name
from throughline.continuity.agents.prompts import RESUME_PROMPT
from throughline.continuity.codebase.checkouts import find_checkout
from throughline.continuity.handoffs.formatting import format_handoff
from throughline.continuity.schemas import Handoff
from throughline.db.session import Session
from throughline.errors import ConflictError
from throughline.privacy.markers import wrap_context
from throughline.tool_registry import TOOLS

_COMMANDS = {name: tool.launch_command for name, tool in sorted(TOOLS.items()) if tool.launch_command}


@dataclass(frozen=True)
class LaunchCommand:
    """A shell command that starts `tool` with `handoff` as its first prompt."""

    tool: str
    # For a POSIX shell, or fish.
    command: str
    handoff: Handoff


def build_launch_command(db: Session, handoff: Handoff, tool: str, cwd: Path | None = None) -> LaunchCommand:
    """Build the command that starts `tool` with `handoff`, prefixed with `cd` unless `cwd` is in the checkout."""
    tool = validate_tool_name(tool)
    if tool not in _COMMANDS:
        raise ConflictError(
            f"No command starts {tool} with a prompt. Paste in what `handoff resume` prints,"
            f" or use one of: {', '.join(_COMMANDS)}."
        )
    prompt = f"{RESUME_PROMPT}\n{wrap_context(format_handoff(handoff))}"
    command = f"{_COMMANDS[tool]} {_quote_argument(prompt)}"
    checkout = find_checkout(db, handoff.project_id, cwd, handoff.folder) if handoff.project_id else None
    if checkout and not (cwd and cwd.resolve().is_relative_to(checkout.root)):
        command = f"cd {_quote_argument(str(checkout.root))} && {command}"
    return LaunchCommand(tool, command, handoff)


def _quote_argument(text: str) -> str:
    # A control character could end a paste early, and fish reads a backslash inside single quotes as an escape.
    printable = "".join(character for character in text if character.isprintable() or character == "\n")
    return shlex.quote(printable).replace("\\", r"'\\'")
