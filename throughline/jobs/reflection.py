"""Runs reflection over every pool with pending memories, then recomputes statuses."""

from collections.abc import Callable
from dataclasses import dataclass, field

from throughline.db.caller import create_system_caller
from throughline.db.workspace import Workspace
from throughline.inference.embeddings.factory import load_embedder
from throughline.insights.similarity import compare_preferences
from throughline.jobs.llm import judge_uncertain_pairs
from throughline.memory.conflicts.detection import StatusChanges, recompute_statuses
from throughline.memory.queries import load_memories
from throughline.memory.reflection.comparison import ReflectionPass, count_pending_memories_by_pool
from throughline.memory.reflection.service import load_reflection_models, reflect_pool

_REFLECTION_CALLER = create_system_caller("reflection")
_SELECT_STATUSES = "SELECT id, status, coalesce(superseded_by, merged_into, retracted_with) AS cause FROM memory_chunks"


@dataclass(frozen=True)
class StatusChange:
    """A status transition that a dry run predicts."""

    memory_id: str
    text: str
    was: str
    becomes: str
    because_of: str | None


@dataclass
class ReflectionResult(StatusChanges):
    """Counts and problems from one reflection run."""

    pairs_judged: int = 0
    # Pairs that a language model reviewed; `problems` says why it stopped early.
    pairs_settled: int = 0
    problems: list[str] = field(default_factory=list)
    # Listed only by a dry run.
    changes: list[StatusChange] = field(default_factory=list)


def reflect_pending(
    workspace: Workspace,
    progress: Callable[[int, int], None] | None = None,
    *,
    should_stop: Callable[[], bool] = lambda: False,
) -> ReflectionResult:
    """Reflect on all pending memories, committing each slice. Concurrent workers never label a pair twice."""
    settings = workspace.settings
    with workspace.transaction(_REFLECTION_CALLER) as db:
        pending_counts = count_pending_memories_by_pool(db, load_embedder(settings).model)
    pair_count = completed_count = 0
    if pending_counts:
        models = load_reflection_models(settings)
        with workspace.transaction(_REFLECTION_CALLER) as db:
            pools = count_pending_memories_by_pool(db, models.space)
        for pool, memory_count in pools.items():
            with workspace.transaction(_REFLECTION_CALLER) as db:
                reflection = ReflectionPass(db, pool, models)
            initial_count = len(reflection.remaining)
            while reflection.remaining and not should_stop():
                with workspace.transaction(_REFLECTION_CALLER) as db:
                    pair_count += reflection.run_slice(db)
                if progress:
                    progress(
                        completed_count + memory_count * (initial_count - len(reflection.remaining)) // initial_count,
                        sum(pools.values()),
                    )
            completed_count += memory_count
    review = judge_uncertain_pairs(workspace, progress, should_stop=should_stop)
    with workspace.transaction(_REFLECTION_CALLER) as db:
        status_changes = recompute_statuses(db)
    compare_preferences(workspace, should_stop)
    return ReflectionResult(
        **vars(status_changes), pairs_judged=pair_count, pairs_settled=review.count, problems=review.problems
    )


def preview_reflection(workspace: Workspace) -> ReflectionResult:
    """Return what `reflect_pending` would change, using a transaction that is rolled back."""
    models = load_reflection_models(workspace.settings)
    with workspace.transaction(_REFLECTION_CALLER) as db, db.connection.transaction(force_rollback=True):
        previous_statuses = {row.id: row.status for row in db.fetch_named(_SELECT_STATUSES)}
        pair_count = sum(reflect_pool(db, pool, models) for pool in count_pending_memories_by_pool(db, models.space))
        status_changes = recompute_statuses(db)
        causes = {
            row.id: row.cause
            for row in db.fetch_named(_SELECT_STATUSES)
            if previous_statuses.get(row.id, row.status) != row.status
        }
        changes = [
            StatusChange(m.id, m.text, previous_statuses[m.id], m.status, causes[m.id])
            for m in load_memories(db, list(causes))
        ]
    return ReflectionResult(**vars(status_changes), pairs_judged=pair_count, changes=changes)
