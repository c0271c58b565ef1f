"""Conversation sharing. A conversation is private until its owner shares it with the project's members."""

from dataclasses import dataclass

from throughline.conversations.queries import find_conversation
from throughline.db.session import Session
from throughline.errors import ConflictError


@dataclass(frozen=True)
class SharingStatus:
    """Whether a conversation is shared."""

    conversation_id: str
    shared: bool


def set_conversation_shared(db: Session, reference: str, shared: bool = True) -> SharingStatus:
    """Share or unshare one conversation, including its future messages. Its forks and sub-agents stay private."""
    db.require_user("share a conversation")
    conversation = find_conversation(db, reference)
    if shared and not conversation.project:
        raise ConflictError(
            "This conversation is in no project granted to you, so it cannot be shared. Reassign it first."
        )
    with db.bypass_scope():
        db.execute("UPDATE conversations SET team_may_read = %s WHERE id = %s", [shared, conversation.id])
    return SharingStatus(conversation.id, shared)


def is_shared(db: Session, conversation_id: str) -> bool:
    """Return whether the conversation is shared with its project's members."""
    return bool(db.fetch_value("SELECT team_may_read FROM conversations WHERE id = %s", [conversation_id]))
