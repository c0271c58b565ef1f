"""Finds conversations similar to a given one."""

import numpy as np

from throughline.conversations.queries import find_conversation_by_any_id
from throughline.db.session import Session
from throughline.db.vectors import register_vector_types
from throughline.inference.embeddings.base import NullEmbedder
from throughline.search.retrieval.corpus import load_search_corpus
from throughline.search.retrieval.hits import SearchResults, read_passages, to_passage_refs
from throughline.search.retrieval.query import Filters, parse_query
from throughline.search.retrieval.results import ScoredPassage, build_hits
from throughline.search.retrieval.semantic import compare_vectors
from throughline.search.retrieval.service import search_conversations

# Unrelated conversations share programming vocabulary, which gives them about this cosine.
_MIN_COSINE = 0.4
_MEAN_VECTOR_SQL = "SELECT model, vector FROM conversation_vectors WHERE conversation_id = %s AND vector_count > 0"


def find_related_conversations(db: Session, reference: str, limit: int = 10) -> SearchResults:
    """List the conversations most similar to `reference`, each with its nearest passage.

    Compares stored vectors, so no model is loaded.
    """
    conversation = find_conversation_by_any_id(db, reference)
    register_vector_types(db)
    if not (rows := db.fetch_named(_MEAN_VECTOR_SQL, [conversation.id])):
        results = search_conversations(
            db, conversation.title.replace('"', " "), limit=limit, embedder=NullEmbedder(), exclude_id=conversation.id
        )
        notice = "This conversation has no vectors, so its title was looked for. `throughline process` embeds speech."
        return SearchResults(results.hits, [*results.notices, notice])
    mean = rows[0]
    corpus = load_search_corpus(db, Filters(), conversation.id, mean.model)
    if not len(corpus.ids):
        return SearchResults([])
    semantic = compare_vectors(db, corpus, mean.vector.to_numpy().astype(np.float32), [], limit, budget=0)
    ranked = sorted(
        zip(semantic.topic[semantic.conversation_indices].tolist(), to_passage_refs(semantic.passage), strict=True),
        reverse=True,
    )
    cosines = {ref: cosine for cosine, ref in ranked[:limit] if cosine >= _MIN_COSINE}
    passages = read_passages(db, list(cosines))
    query = parse_query(conversation.title)
    scored_passages = [ScoredPassage(passages[ref], cosine) for ref, cosine in cosines.items() if ref in passages]
    return SearchResults(build_hits(db, scored_passages, query, dict.fromkeys(query.terms, 1), limit))
