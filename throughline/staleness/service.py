"""Checks each project's active memories against its checkout, whenever HEAD or a memory changes."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from throughline.continuity.codebase.checkouts import Checkout, list_checkouts
from throughline.db.caller import create_system_caller
from throughline.db.ids import compute_public_id
from throughline.db.session import Session
from throughline.db.workspace import Workspace
from throughline.errors import UnavailableError
from throughline.insights.mentions import is_common_word
from throughline.privacy.sanitize import sanitize_text
from throughline.staleness.references import Reference, extract_references
from throughline.staleness.repository import Commit, Repository

_CALLER = create_system_caller("repository check")
# Code is often committed some hours after the conversation that names it.
_COMMIT_DELAY = timedelta(days=1)
_FAILED_PREFIX = "failed:"

# A dead end names what was abandoned, and a moment is not about the code.
_PENDING_MEMORIES = """
    SELECT m.id, m.text, coalesce(max(revision.replaced_at), m.said_at) AS stated_at, min(c.head) AS checked_head,
           EXISTS (SELECT FROM missing_references WHERE memory_id = m.id AND NOT reviewed) AS is_flagged
    FROM memory_chunks m LEFT JOIN repository_checks c ON c.memory_id = m.id
    LEFT JOIN memory_versions revision ON revision.memory_id = m.id AND revision.was ? 'text' AND NOT revision.undone
    WHERE m.project_id = %(project)s AND m.status = 'active' AND NOT m.personal
      AND m.category NOT IN ('dead_end', 'moment') AND NOT coalesce(c.head LIKE '%%' || %(head)s, false)
    GROUP BY m.id
"""
_PROJECTS_WITH_MEMORIES = "SELECT DISTINCT project_id FROM memory_chunks WHERE status = 'active'"
_DELETE_UNREVIEWED = "DELETE FROM missing_references WHERE memory_id = ANY (%s) AND NOT reviewed RETURNING memory_id"
_INSERT_MISSING = """
    INSERT INTO missing_references (memory_id, id, kind, name, removed_in, removed_at)
    SELECT id, %s, %s, %s, %s, %s FROM memory_chunks WHERE id = %s AND text = %s ON CONFLICT DO NOTHING
"""
_RECORD_CHECK = """
    INSERT INTO repository_checks SELECT id, %s FROM memory_chunks WHERE id = %s AND text = %s
    ON CONFLICT (memory_id) DO UPDATE SET head = excluded.head
"""


@dataclass
class RepositoryCheckResult:
    """The number of newly flagged memories, and the repositories that could not be read."""

    flagged_count: int = 0
    problems: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class _PendingMemory:
    id: str
    text: str
    stated_at: datetime
    checked_head: str | None
    is_flagged: bool


def check_repositories(
    workspace: Workspace, progress: Callable[[int, int], None], should_stop: Callable[[], bool]
) -> RepositoryCheckResult:
    """Flag each memory that names something which existed when it was stated and is missing at HEAD.

    A flag is cleared if the name exists again. No status changes.
    """
    result = RepositoryCheckResult()
    with workspace.transaction(_CALLER) as db:
        project_ids = set(db.fetch_column(_PROJECTS_WITH_MEMORIES))
        checkouts = [checkout for checkout in list_checkouts(db) if checkout.project_id in project_ids]
    for completed_count, checkout in enumerate(checkouts, 1):
        if should_stop():
            break
        try:
            if os.path.lexists(checkout.root / ".git") and _check_project(workspace, checkout, result):
                progress(completed_count, len(checkouts))
        except UnavailableError as error:
            result.problems.append(sanitize_text(f"Memories were not checked against {checkout.root}: {error}"))
    return result


def _check_project(workspace: Workspace, checkout: Checkout, result: RepositoryCheckResult) -> bool:
    """Return whether any memory was pending."""
    repository = Repository(checkout.root)
    if not (head := repository.head):
        return False
    with workspace.transaction(_CALLER) as db:
        memories = db.fetch_rows(_PendingMemory, _PENDING_MEMORIES, {"project": checkout.project_id, "head": head})
    if not memories:
        return False
    try:
        removals = list(_find_removals(repository, checkout, memories))
    except UnavailableError:
        # A timeout or a missing object would recur at every poll, so the next attempt waits for another HEAD.
        with workspace.transaction(_CALLER) as db:
            _record_checks(db, _FAILED_PREFIX + head, memories)
        raise
    with workspace.transaction(_CALLER) as db:
        result.flagged_count += _replace_flags(db, memories, removals)
        _record_checks(db, head, memories)
    return True


def _find_removals(
    repository: Repository, checkout: Checkout, memories: Sequence[_PendingMemory]
) -> Iterator[tuple[_PendingMemory, Reference, Commit]]:
    references = {memory: _extract_checkable_references(memory.text, checkout) for memory in memories}
    head_index = len(repository.commits) - 1
    existing = repository.filter_existing(set().union(*references.values()), head_index)
    _narrow_to_new_removals(repository, references)
    candidates: dict[int, list[tuple[_PendingMemory, Reference]]] = defaultdict(list)
    for memory in memories:
        for index in _find_baseline_indexes(repository, memory) - {head_index}:
            candidates[index] += [(memory, reference) for reference in references[memory] - existing]
    for index, pairs in sorted(candidates.items()):
        removed = repository.filter_existing({reference for _, reference in pairs}, index)
        commits = {reference: repository.find_removal(reference, index) for reference in removed}
        yield from ((memory, reference, commits[reference]) for memory, reference in pairs if reference in removed)


def _narrow_to_new_removals(repository: Repository, references: dict[_PendingMemory, set[Reference]]) -> None:
    """For an unflagged memory that was checked at an ancestor of HEAD, keep the references that existed there.

    Most candidates never existed, and would otherwise be searched for in old commits whenever HEAD changes.
    """
    indexes = {commit.id: index for index, commit in enumerate(repository.commits)}
    memories_by_index: dict[int, list[_PendingMemory]] = defaultdict(list)
    for memory in references:
        if memory.checked_head in indexes and not memory.is_flagged:
            index = indexes[memory.checked_head]
            if repository.commits[index].committed_at > memory.stated_at + _COMMIT_DELAY:
                memories_by_index[index].append(memory)
    for index, memories in memories_by_index.items():
        existing = repository.filter_existing(set().union(*(references[memory] for memory in memories)), index)
        for memory in memories:
            references[memory] &= existing


def _find_baseline_indexes(repository: Repository, memory: _PendingMemory) -> set[int]:
    indexes = (repository.find_index_at(memory.stated_at + delay) for delay in (timedelta(), _COMMIT_DELAY))
    return {index for index in indexes if index is not None}


def _extract_checkable_references(text: str, checkout: Checkout) -> set[Reference]:
    """Omit untracked paths that are still on disk, and dependencies named like an English word outside code."""
    return {
        reference
        for reference in extract_references(text, checkout.root.as_posix())
        if not (reference.kind == "path" and os.path.lexists(checkout.root / reference.name))
        and not (reference.kind == "dependency" and is_common_word(reference.name) and f"`{reference.name}" not in text)
    }


def _replace_flags(
    db: Session, memories: Sequence[_PendingMemory], removals: list[tuple[_PendingMemory, Reference, Commit]]
) -> int:
    db.acquire_lock("repository check")
    previously_flagged_ids = set(db.fetch_column(_DELETE_UNREVIEWED, [[memory.id for memory in memories]]))
    flagged_ids = set()
    for memory, reference, commit in removals:
        reference_columns = [compute_public_id(reference.kind, reference.name), reference.kind, reference.name]
        if db.execute(
            _INSERT_MISSING, [*reference_columns, commit.id, commit.committed_at, memory.id, memory.text]
        ).rowcount:
            flagged_ids.add(memory.id)
    return len(flagged_ids - previously_flagged_ids)


def _record_checks(db: Session, head: str, memories: Sequence[_PendingMemory]) -> None:
    db.connection.cursor().executemany(_RECORD_CHECK, [(head, memory.id, memory.text) for memory in memories])
