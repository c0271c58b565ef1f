"""Prompts that Throughline sends to an agent on the user's behalf. The MCP handshake imports this module."""

from throughline.privacy.markers import EXTRACTION_REQUEST

RESUME_PROMPT = "Continue the work recorded below. Check it against the files first, and say what you will do next."
SAVE_PROMPT = (
    "Save a handoff with Throughline's `handoff` tool: a short summary of the goal and how far it got, the decisions"
    " made, the open items, and the files that matter."
)
INBOX_PROMPT = (
    "Tell me which of the tasks below are waiting. When I pick one, claim it with Throughline's `tasks` tool before"
    " you start, and send the result back with that tool when you finish."
)
# Transcripts record these as user prompts, but they do not describe the work.
ALL_PROMPTS = (RESUME_PROMPT, SAVE_PROMPT, INBOX_PROMPT, EXTRACTION_REQUEST)
