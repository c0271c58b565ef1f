"""Search result types, and loading of the passages that they refer to."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from throughline.db.bulk import to_postgres_timestamp
from throughline.db.session import Session
from throughline.search.indexing.passages import PASSAGE_BYTES_SQL, SPEECH_KINDS, abridge_tool_text

# Leading fields of each packed passage row that the SQL search functions return.
PASSAGE_REF_FIELDS = [("id", "S16"), ("position", ">i4"), ("piece", ">i4"), ("at", ">i8")]


class PassageRef(NamedTuple):
    """The primary key of a passage."""

    conversation_id: str
    position: int
    piece: int


@dataclass(frozen=True)
class HitSource:
    """The conversation and message that a hit comes from."""

    conversation_id: str
    native_id: str
    tool: str
    project: str | None
    title: str
    message_id: str
    kind: str
    at: datetime


@dataclass(frozen=True)
class Hit(HitSource):
    """A matching exchange, with a snippet of its best passage."""

    snippet: str
    # Start and stop of each match in the snippet, in characters.
    highlights: list[tuple[int, int]]
    score: float
    # The prompt, the match, and the commits and final reply of that turn, abridged to plain text.
    excerpt: str
    # With `explain`: the components that sum to `score`.
    explanation: dict[str, float] | None = None


@dataclass(frozen=True)
class SearchResults:
    """Hits in rank order."""

    hits: list[Hit]
    # Explain incomplete results or a rewritten query.
    notices: list[str] = field(default_factory=list)


class Passage(NamedTuple):
    """A passage's indexed text and its source."""

    origin: HitSource
    position: int
    # One of `PASSAGE_KINDS`.
    kind: str
    text: str
    # Whether the text continues before and after the passage.
    omits_start: bool
    omits_end: bool


def to_passage_refs(rows: NDArray[np.void]) -> list[PassageRef]:
    """Convert packed passage rows to passage references."""
    return [
        PassageRef(conversation_id.decode(), *rest)
        for conversation_id, *rest in rows[["id", "position", "piece"]].tolist()
    ]


def to_epoch_seconds(rows: NDArray[np.void]) -> NDArray[np.float64]:
    """Return the Unix timestamp of each packed passage row."""
    return np.asarray((rows["at"] - to_postgres_timestamp(0)) / 1e6)


def read_passages(db: Session, refs: Sequence[PassageRef]) -> dict[PassageRef, Passage]:
    """Load the passages at `refs`, omitting any that were deleted concurrently."""
    if not refs:
        return {}
    conversation_ids, positions, pieces = map(list, zip(*refs, strict=True))
    # `OFFSET 0` fences each subquery, so that a bad plan cannot apply row-level security to a whole table.
    query = t"""
        SELECT hit.*, c.native_id, c.tool, (SELECT name FROM projects WHERE id = c.project_id) AS project, c.title,
               m.id AS message_id, m.kind, m.at, m.files, m.failed, p.kind AS passage_kind, p.start,
               p.stop < octet_length(m.text) AS is_continued, {PASSAGE_BYTES_SQL:q} AS text
        FROM unnest({conversation_ids}::text[], {positions}::int[], {pieces}::int[]) AS hit (id, position, piece),
        LATERAL (SELECT * FROM passages WHERE (conversation_id, position, piece) = (hit.id, hit.position, hit.piece)
                 OFFSET 0) p,
        LATERAL (SELECT * FROM messages WHERE (conversation_id, position) = (hit.id, hit.position) OFFSET 0) m,
        LATERAL (SELECT * FROM conversations WHERE id = hit.id OFFSET 0) c
    """
    passages = {}
    for row in db.fetch_with_generic_plan(SimpleNamespace, query, binary=True):
        is_abridged = row.piece == 0 and row.kind not in SPEECH_KINDS
        passages[PassageRef(row.id, row.position, row.piece)] = Passage(
            HitSource(row.id, row.native_id, row.tool, row.project, row.title, row.message_id, row.kind, row.at),
            row.position,
            row.passage_kind,
            (abridge_tool_text(row.text, row.files, row.failed) if is_abridged else row.text).decode(errors="ignore"),
            omits_start=row.start > 0 and row.passage_kind != "commit",
            omits_end=row.is_continued and row.passage_kind != "commit",
        )
    return passages


def get_coverage_notices(db: Session) -> list[str]:
    """Return a notice if an unfinished ingest makes results incomplete."""
    if db.fetch_value("SELECT true FROM workspace_state WHERE name = 'unfinished ingest'"):
        return ["An ingest is running or was interrupted, so coverage is partial. `throughline ingest` finishes it."]
    return []
