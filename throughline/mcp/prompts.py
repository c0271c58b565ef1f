"""MCP prompts, which clients show as slash commands."""

from dataclasses import dataclass
from typing import Any

from mcp import types

from throughline.continuity.agents.prompts import INBOX_PROMPT, RESUME_PROMPT, SAVE_PROMPT
from throughline.privacy.markers import EXTRACTION_REQUEST


@dataclass(frozen=True)
class Prompt:
    """A prompt's description, text and optional tool call."""

    description: str
    cue: str
    # The (tool, action) whose result is appended to `cue`, which saves the model a call.
    tool_action: tuple[str, str] | None = None
    takes_name: bool = False

    def to_mcp_prompt(self, name: str) -> types.Prompt:
        """Convert to the SDK's prompt type, under `name`."""
        argument = types.PromptArgument(name="name", description="The handoff's name", required=False)
        return types.Prompt(name=name, description=self.description, arguments=[argument] if self.takes_name else [])

    def build_tool_request(self, name: str) -> dict[str, Any] | None:
        """Build the tool request whose result accompanies the prompt, or None if there is none."""
        if not self.tool_action:
            return None
        return {
            "name": self.tool_action[0],
            "arguments": {"action": self.tool_action[1]} | ({"name": name} if name else {}),
        }


PROMPTS = {
    "resume": Prompt("Pick up where the last agent stopped", RESUME_PROMPT, ("handoff", "resume"), takes_name=True),
    "handoff": Prompt("Save where the work stands, for the next agent", SAVE_PROMPT, takes_name=True),
    "inbox": Prompt("Show the tasks waiting for this agent", INBOX_PROMPT, ("tasks", "list")),
    "extract": Prompt("Extract memories from this project's unread conversations", EXTRACTION_REQUEST),
}
