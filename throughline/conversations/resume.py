"""Builds the command that resumes a conversation in its original tool."""

import shlex
from dataclasses import dataclass

from throughline.conversations.queries import ConversationSummary, find_conversation, find_conversation_by_any_id
from throughline.db.session import Session
from throughline.errors import ConflictError, NotFoundError
from throughline.tool_registry import get_tool

_MAX_SUBAGENT_DEPTH = 10


@dataclass(frozen=True)
class ResumeCommand:
    """A shell command that resumes a conversation, with any caveats."""

    # The parent's id if a sub-agent conversation was requested.
    conversation_id: str
    tool: str
    native_id: str
    cwd: str | None
    # For a POSIX shell.
    command: str
    notes: list[str]


def build_resume_command(db: Session, reference: str) -> ResumeCommand:
    """Build the resume command for `reference`, a conversation or message id. Raises ConflictError if there is none."""
    requested = find_conversation_by_any_id(db, reference)
    conversation = _find_root_conversation(db, requested)
    tool, native_id, cwd = conversation.tool, conversation.native_id, conversation.cwd
    template, note = get_tool(tool).resume_command, get_tool(tool).resume_note
    if not template or native_id.startswith("-") or not (native_id + (cwd or "")).isprintable():
        raise ConflictError(
            f"No command reopens this {tool} conversation. Open it from that tool's own history,"
            f" or read it with `throughline show {conversation.id}`."
        )
    command = template.format(shlex.quote(native_id))
    notes = [note] if note else []
    if conversation is not requested:
        notes.append("That is a sub-agent's conversation, so this resumes its parent.")
    if cwd:
        command = f"cd {shlex.quote('./' + cwd if cwd.startswith('-') else cwd)} && {command}"
    return ResumeCommand(conversation.id, tool, native_id, cwd, command, notes)


def _find_root_conversation(db: Session, conversation: ConversationSummary) -> ConversationSummary:
    for _ in range(_MAX_SUBAGENT_DEPTH):
        if conversation.relation != "subagent" or not conversation.parent_id:
            break
        try:
            conversation = find_conversation(db, conversation.parent_id)
        except NotFoundError:
            raise ConflictError(
                "That is a sub-agent's conversation, and its parent is not stored."
                f" Read it with `throughline show {conversation.id}`."
            ) from None
    return conversation
