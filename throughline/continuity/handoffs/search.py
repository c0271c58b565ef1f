"""Keyword search over handoffs."""

from throughline.continuity.handoffs.service import list_handoffs
from throughline.continuity.schemas import Handoff
from throughline.db.session import Session
from throughline.search.retrieval.text_ranking import count_terms, rank_texts


def search_handoffs(db: Session, query: str, status: str = "any", limit: int | None = None) -> list[Handoff]:
    """Return the handoffs that match `query`, best first; for a blank `query`, all of them, newest first."""
    if not query.strip():
        return list_handoffs(db, status, limit)
    handoffs = list_handoffs(db, status)
    return [
        handoffs[index]
        for index, _ in rank_texts(query, [count_terms(_build_search_text(handoff)) for handoff in handoffs])[:limit]
    ]


def _build_search_text(handoff: Handoff) -> str:
    parts = [handoff.name, handoff.summary, handoff.failing_command, handoff.note, *handoff.decisions]
    return " ".join(filter(None, [*parts, *handoff.open_items, *(file.path for file in handoff.files)]))
