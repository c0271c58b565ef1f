"""The home page."""

from fastapi import APIRouter, Response

from throughline.continuity.handoffs.reconstruction import reconstruct_handoff
from throughline.continuity.handoffs.service import find_latest_open_handoff
from throughline.conversations.queries import list_conversations
from throughline.memory.conflicts.queries import list_conflicts
from throughline.memory.extraction.llm.backlog import dismiss_extraction_offer, find_extraction_offer
from throughline.memory.overview import list_latest_replacements
from throughline.memory.queries import list_memories
from throughline.web.pages.dependencies import PageDependency
from throughline.web.pages.work import load_shipped_by_conversation

router = APIRouter()
_CATEGORIES_BY_HEADING = {
    "Decisions": ["decision"],
    "Rules": ["rule"],
    "Preferences": ["preference"],
    "Facts and patterns": ["fact", "pattern", "dead_end", "reference"],
}
_SECTION_SIZE, _SIDEBAR_SIZE = 5, 3
_SHIPPED_CONVERSATION_COUNT = 10


@router.get("/")
def show_home(page_context: PageDependency, as_of: str = "") -> Response:
    """Render active memories, open conflicts, recent changes and the latest handoff."""
    timestamp = page_context.parse_as_of(as_of)
    with page_context.open_project_transaction() as db:
        conversations = list_conversations(db, limit=_SHIPPED_CONVERSATION_COUNT, subagents=False)
        values = {
            "memory_groups": [
                (heading, categories, memories)
                for heading, categories in _CATEGORIES_BY_HEADING.items()
                if (memories := list_memories(db, "active", categories, as_of=timestamp, limit=_SECTION_SIZE + 1))
            ],
            "changes": list_latest_replacements(db, _SIDEBAR_SIZE, timestamp),
            "conflicts": [] if timestamp else list_conflicts(db, "open", limit=_SIDEBAR_SIZE),
            "handoff": None if timestamp else find_latest_open_handoff(db) or reconstruct_handoff(db),
            "conversations": conversations[:_SIDEBAR_SIZE],
            "shipped": [] if timestamp else load_shipped_by_conversation(db, conversations)[:_SIDEBAR_SIZE],
            "extraction_offer": None if timestamp else find_extraction_offer(db, "dashboard"),
        }
    return page_context.render("home.html", as_of=as_of, page_size=_SECTION_SIZE, **values)


@router.post("/extraction-offer/dismiss")
def dismiss_offer(page_context: PageDependency) -> Response:
    """Stop showing the offer of extraction to this user."""
    with page_context.context.open_transaction() as db, db.bypass_scope() as unscoped_db:
        dismiss_extraction_offer(unscoped_db, "dashboard")
    return page_context.redirect_with_flash("removed")
