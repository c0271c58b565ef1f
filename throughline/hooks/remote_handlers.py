"""Server-side hook handler for connected clients, which merge the items into their own brief and log them."""

from throughline.continuity.agents.context import ContextWindow, scope_to_agent
from throughline.continuity.agents.injections import ContextItem
from throughline.continuity.briefs.formatting import format_memory_item
from throughline.continuity.briefs.relevance import select_relevant_memories
from throughline.continuity.briefs.sections import BRIEF_SECTIONS
from throughline.db.caller import Caller
from throughline.db.workspace import Workspace
from throughline.inference.embeddings.factory import load_embedder
from throughline.memory.recall import record_memory_use
from throughline.privacy.sanitize import sanitize_unicode
from throughline.sync.client.queries import LOCAL_SECTIONS
from throughline.sync.protocol import HookRequest
from throughline.sync.server.projects import create_remote_session


def handle_remote_hook(workspace: Workspace, caller: Caller, request: HookRequest) -> dict[str, list[ContextItem]]:
    """Return context items by section: brief sections, or relevant memories if `request.prompt` is set."""
    context = ContextWindow(request.cause, request.begun_at, request.briefed, frozenset(request.given))
    with workspace.transaction(caller) as db:
        agent_session = create_remote_session(db, request.project, request.tool, request.conversation_id)
        with scope_to_agent(db, agent_session):
            if request.prompt is None:
                return {
                    section.name: section.load_items(db, agent_session, context)
                    for section in BRIEF_SECTIONS
                    if section.name not in LOCAL_SECTIONS
                }
            embedder = load_embedder(workspace.settings, is_background=False)
            memories = select_relevant_memories(db, sanitize_unicode(request.prompt), embedder, agent_session, context)
            record_memory_use(db, memories[:1])
            return {"memories": [format_memory_item(memory) for memory in memories]}
