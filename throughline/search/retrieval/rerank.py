"""`search --deep`: reranks the top conversations' best passages with a cross-encoder."""

from collections.abc import Mapping

from throughline.db.session import Session
from throughline.inference.reranker import Reranker
from throughline.search.retrieval.hits import Passage, PassageRef, read_passages

# A short passage is extended with its adjacent messages, up to this many characters in total.
_MAX_CONTEXT_LENGTH = 600


def rerank_passages(
    db: Session, reranker: Reranker, question: str, refs_by_conversation: Mapping[int, set[PassageRef]]
) -> dict[int, float]:
    """Return each conversation's highest reranker logit, minus that of the lowest-scoring conversation."""
    passages = read_passages(
        db,
        [
            neighbour
            for group in refs_by_conversation.values()
            for ref in group
            for neighbour in _get_adjacent_refs(ref)
        ],
    )
    logits = {
        index: max(reranker.score_texts(question, texts))
        for index, group in refs_by_conversation.items()
        if (texts := [_build_context_text(passages, ref) for ref in group if ref in passages])
    }
    return {index: logit - min(logits.values()) for index, logit in logits.items()}


def _get_adjacent_refs(ref: PassageRef) -> tuple[PassageRef, PassageRef, PassageRef]:
    conversation_id, position, _ = ref
    return PassageRef(conversation_id, position - 1, 0), ref, PassageRef(conversation_id, position + 1, 0)


def _build_context_text(passages: Mapping[PassageRef, Passage], ref: PassageRef) -> str:
    text = passages[ref].text
    padding = (_MAX_CONTEXT_LENGTH - len(text)) // 2
    before, _, after = (
        passages[neighbour].text
        if padding > 0 and neighbour in passages and passages[neighbour].origin.kind in ("prompt", "reply")
        else ""
        for neighbour in _get_adjacent_refs(ref)
    )
    return f"{before[-padding:]} {text} {after[:padding]}"
