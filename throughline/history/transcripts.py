"""Loads a conversation together with what it shipped."""

from dataclasses import dataclass

from throughline.conversations.queries import Transcript, load_transcript
from throughline.db.session import Session
from throughline.history.shipped import ShippedWork, load_shipped_work


@dataclass(frozen=True)
class ConversationDetail(Transcript):
    """A conversation with one page of its messages, and its branches, commits and pull requests."""

    shipped: ShippedWork


def load_conversation_detail(db: Session, reference: str, limit: int | None, offset: int = 0) -> ConversationDetail:
    """Like `load_transcript`, but also load the shipped work of the conversation and its sub-agents."""
    transcript = load_transcript(db, reference, limit, offset)
    return ConversationDetail(**vars(transcript), shipped=load_shipped_work(db, [transcript.id])[transcript.id])
