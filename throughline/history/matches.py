"""Describes a conversation that matched a commit, pull request or line: what it was asked, edited and why."""

from dataclasses import dataclass, replace
from datetime import datetime

from throughline.db.session import Session
from throughline.history.blame import BlameEntry, load_request
from throughline.history.rationale import Rationale, load_nearby_replies, select_rationale
from throughline.history.shipped import Commit, PullRequest, ShippedWork, load_shipped_work
from throughline.history.tool_calls import load_call_contexts
from throughline.text.formatting import truncate_text

_MAX_REASON_LENGTH = 400
_POSITIONS_SQL = "SELECT id, position FROM messages WHERE conversation_id = %s AND id = ANY (%s)"
_EARLIER_EDITS_SQL = """
    SELECT conversation_id, position, id, at, files, left(text, 600) AS text FROM messages
    WHERE conversation_id = %s AND position < %s AND action = 'edit' AND files IS NOT NULL ORDER BY position
"""


@dataclass(frozen=True)
class RecordedEdit:
    """An `edit` tool call."""

    conversation_id: str
    position: int
    id: str
    at: datetime
    files: list[str]
    text: str


@dataclass(frozen=True)
class Match:
    """A conversation's part in a change. It has a commit, a pull request or an edit."""

    conversation_id: str
    # See `BlameEntry.matched_by`.
    matched_by: str
    commit: Commit | None = None
    pull_request: PullRequest | None = None
    edits: tuple[RecordedEdit, ...] = ()


def build_blame_entries(db: Session, matches: list[Match], limit: int) -> list[BlameEntry]:
    """Build one entry per conversation from its first match, completed by its later ones."""
    merged: dict[str, Match] = {}
    for match in matches:
        first = merged.get(match.conversation_id, match)
        merged[match.conversation_id] = replace(
            first,
            commit=first.commit or match.commit,
            pull_request=first.pull_request or match.pull_request,
            edits=first.edits or match.edits,
        )
    return [_build_entry(db, match) for match in list(merged.values())[:limit]]


def _build_entry(db: Session, match: Match) -> BlameEntry:
    conversation_id = match.conversation_id
    context = load_call_contexts(db, [conversation_id])[conversation_id]
    work = load_shipped_work(db, [conversation_id])[conversation_id]
    pull_request = match.pull_request and next(
        (other for other in work.pull_requests if other.number == match.pull_request.number), match.pull_request
    )
    event = match.commit or pull_request
    edits, commits = list(match.edits), [match.commit] if match.commit else []
    if event:
        position, event_edits, event_commits = _load_event_scope(db, conversation_id, event, work)
        edits, commits = edits or event_edits, commits or event_commits
    if edits:
        position = edits[0].position
    files = sorted({context.to_relative_path(file) for edit in edits for file in edit.files})
    return BlameEntry(
        conversation_id,
        context.tool,
        context.project,
        context.title,
        event.message_id if event else edits[-1].id,
        event.at if event else edits[-1].at,
        files,
        len(edits),
        0,
        load_request(db, conversation_id, position),
        _find_rationale(db, commits, edits),
        match.matched_by,
        commits[0] if commits else None,
        pull_request,
    )


def _load_event_scope(
    db: Session, conversation_id: str, event: Commit | PullRequest, work: ShippedWork
) -> tuple[int, list[RecordedEdit], list[Commit]]:
    """Return the position at which the work for `event` was done, with its edits and commits.

    They follow the previous commit, or for a pull request the previous one. A merge has none.
    """
    message_ids = [other.message_id for other in (event, *work.commits, *work.pull_requests)]
    positions = dict(db.execute(_POSITIONS_SQL, [conversation_id, message_ids]).fetchall())
    stop = positions[event.message_id]
    if isinstance(event, PullRequest) and not event.url:
        return stop, [], []
    peers = work.commits if isinstance(event, Commit) else work.pull_requests
    start = max((position for peer in peers if (position := positions.get(peer.message_id, -1)) < stop), default=-1)
    earlier_edits = db.fetch_rows(RecordedEdit, _EARLIER_EDITS_SQL, [conversation_id, stop])
    commits = [commit for commit in work.commits if start < positions.get(commit.message_id, -1) <= stop]
    # Work that was split into several commits precedes them all.
    position = earlier_edits[-1].position if earlier_edits else stop
    return position, [edit for edit in earlier_edits if edit.position > start], commits


def _find_rationale(db: Session, commits: list[Commit], edits: list[RecordedEdit]) -> Rationale | None:
    """Return the first paragraph of a commit's body, else a cause that the agent stated near the first edit."""
    for commit in commits:
        if paragraph := commit.body.partition("\n\n")[0]:
            return Rationale(truncate_text(paragraph, _MAX_REASON_LENGTH), commit.message_id, paragraph)
    if not edits:
        return None
    first = edits[0]
    subject = " ".join([*(commit.subject for commit in commits), *first.files, first.text[:600]])
    return select_rationale(load_nearby_replies(db, first.conversation_id, first.position), subject)
