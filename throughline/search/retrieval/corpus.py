"""The search corpus: the conversations that match the session's scope and the filters."""

from dataclasses import dataclass
from string.templatelib import Template

import numpy as np
from numpy.typing import NDArray

from throughline.db.session import Session
from throughline.privacy.sanitize import sanitize_unicode
from throughline.search.indexing.passages import TOOL_CALL_PROSE_KINDS
from throughline.search.retrieval.query import Filters

FloatArray = NDArray[np.float64]
IndexArray = NDArray[np.intp]

_CONVERSATION_DTYPE = np.dtype(
    [("id", "S16"), ("passages", ">i4"), ("terms", ">i8"), ("vectors", ">i4"), ("revision", ">i8"), ("embedded", "?")]
)


@dataclass(frozen=True)
class SearchCorpus:
    """Sizes of the conversations being searched. Each array has one entry per conversation, sorted by id."""

    filters: Filters
    # `filters` as a SQL `search_filter` value.
    filter_sql: Template
    ids: NDArray[np.bytes_]
    passage_counts: FloatArray
    term_counts: FloatArray
    # For the requested model. A revision identifies a conversation's vectors, and is 0 if it has none.
    vector_counts: IndexArray
    vector_revisions: NDArray[np.int64]
    # The number of conversations with nothing left to embed.
    embedded_count: int

    def find_indices(self, ids: NDArray[np.bytes_]) -> tuple[IndexArray, NDArray[np.bool_]]:
        """Return the index of each id and a mask of those present; a conversation may be ingested mid-search."""
        indices = np.searchsorted(self.ids, ids).clip(max=len(self.ids) - 1)
        return indices, self.ids[indices] == ids


def list_passage_kinds(filters: Filters) -> list[str]:
    """Return the passage kinds that the message kinds of `filters` select, or nothing if it selects all."""
    return [*filters.kinds, *(TOOL_CALL_PROSE_KINDS if "tool_call" in filters.kinds else ())]


def build_filter_sql(filters: Filters, exclude_id: str | None) -> Template:
    """Build a SQL `search_filter` value. `exclude_id` is the id of a conversation to exclude."""
    return t"""
        ROW({list(filters.tools) or None}, {list_passage_kinds(filters) or None}, {filters.since}, {filters.until},
            {sanitize_unicode(exclude_id) if exclude_id else None})::search_filter
    """


def load_search_corpus(db: Session, filters: Filters, exclude_id: str | None, model: str) -> SearchCorpus:
    """Load the sizes of the conversations that match `filters`, except `exclude_id`."""
    filter_sql = build_filter_sql(filters, exclude_id)
    [row] = db.fetch_named(t"SELECT measure_search_corpus({filter_sql:q}, {model}) AS packed", binary=True)
    rows = np.frombuffer(row.packed, _CONVERSATION_DTYPE)
    rows = rows.take(np.argsort(rows["id"]))
    return SearchCorpus(
        filters,
        filter_sql,
        np.ascontiguousarray(rows["id"]),
        rows["passages"].astype(float),
        rows["terms"].astype(float),
        rows["vectors"].astype(np.intp),
        rows["revision"].astype(np.int64),
        int(rows["embedded"].sum()),
    )
