"""Returns a stored memory to review when its evidence turns out not to be text that the user typed."""

from throughline.db.session import Session
from throughline.db.state import read_state, write_state
from throughline.memory import lifecycle
from throughline.memory.extraction.explicit import extract_explicit_memories
from throughline.text.provenance import PROVENANCE_VERSION, mask_untyped_text

_STATE_NAME = "provenance version"
# Re-reading a source can change a prompt's origin, so prompts from programs are checked on every run.
_UNREVIEWED_MEMORIES = """
    SELECT memory.id, memory.conversation_id, memory.message_id, message.text, message.origin, evidence.quote
    FROM memory_chunks memory
    JOIN evidence ON (evidence.memory_id, evidence.message_id) = (memory.id, memory.message_id)
    JOIN messages message ON (message.conversation_id, message.id) = (memory.conversation_id, memory.message_id)
    WHERE memory.author = 'person' AND NOT memory.approved AND NOT memory.pinned
      AND memory.status NOT IN ('proposed', 'retracted') AND (%(check_all)s OR message.origin = 'program')
      -- A model's quote of an answer includes the agent's question.
      AND (memory.extractor, message.origin) <> ('llm', 'answer')
"""


def demote_untyped_memories(db: Session) -> None:
    """Set the user's memories that quote pasted or generated text to `proposed`, unless approved or pinned."""
    check_all = read_state(db, _STATE_NAME) != PROVENANCE_VERSION
    for row in db.fetch_named(_UNREVIEWED_MEMORIES, {"check_all": check_all}):
        if row.quote not in row.text or row.quote in mask_untyped_text(row.text, row.origin):
            continue
        explicit_memories = extract_explicit_memories(row.conversation_id, row.message_id, row.text, row.origin)
        if row.quote not in (memory.text for memory in explicit_memories):
            lifecycle.apply_field_changes(db, row.id, {"status": "proposed"})
    if check_all:
        write_state(db, _STATE_NAME, PROVENANCE_VERSION)
