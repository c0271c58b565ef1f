"""Runs the pending jobs in turn, in time slices, for `process` and the service. Several runners may work at once.

To add a job, write a function that takes a `TimeSlice`, and list it in `_JOBS`.
"""

import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from datetime import timedelta

from throughline.db.caller import create_system_caller
from throughline.db.retries import compute_backoff
from throughline.db.workspace import Workspace
from throughline.errors import UnavailableError
from throughline.inference.classifier.service import load_classifier
from throughline.inference.embeddings.factory import load_embedder
from throughline.jobs.llm import extract_with_model, generate_pending_titles
from throughline.jobs.reflection import reflect_pending
from throughline.jobs.status import Step, record_outcome
from throughline.memory.extraction.service import extract_pending, is_current_project_pending
from throughline.memory_files.service import sync_memory_files
from throughline.privacy.logs import describe_error
from throughline.search.indexing.embeddings import count_pending_passages, embed_pending
from throughline.staleness.service import check_repositories

# Receives the job's label, its completed item count and its total item count.
type StepProgressCallback = Callable[[str, int, int], None]

# `process` doubles its slices, so that first results come early and the setup cost of a round is rarely paid.
_INITIAL_SLICE_SECONDS, _MAX_SLICE_SECONDS = 10, 120
_WORKER = create_system_caller("worker")


@dataclass
class ProcessResult:
    """The counts of what one run changed."""

    passages_embedded: int = 0
    memories_extracted: int = 0
    memories_merged: int = 0
    memories_superseded: int = 0
    memories_stale: int = 0
    pairs_judged: int = 0
    pairs_settled: int = 0
    conflicts_opened: int = 0
    conflicts_noted: int = 0
    conversations_titled: int = 0
    memories_read_from_files: int = 0
    memories_flagged: int = 0
    # Why some work could not be done. It stays pending.
    problems: list[str] = field(default_factory=list)


@dataclass
class TimeSlice:
    """One turn of a job: its deadline, and what the job reports."""

    workspace: Workspace
    deadline: float
    # Conversations that were updated more recently than this are not extracted.
    quiet_period: timedelta
    on_progress: Callable[[int, int], None] | None
    result: ProcessResult
    cancel_event: threading.Event
    completed_count: int = 0
    did_work: bool = False
    timed_out: bool = False
    # Set by a job that cannot continue. The runner then backs off.
    failure: str | None = None

    def should_stop(self) -> bool:
        """Return whether the deadline has passed and some work was done, so that slow machines still progress."""
        self.timed_out = self.did_work and time.monotonic() > self.deadline
        return self.timed_out or self.cancel_event.is_set()

    def record_progress(self, completed_count: int, total_count: int) -> None:
        """Record that this slice has completed `completed_count` of the `total_count` items pending at its start."""
        self.did_work, self.completed_count = True, completed_count
        if self.on_progress:
            self.on_progress(completed_count, total_count)

    def add_problems(self, problems: list[str]) -> None:
        """Add each of `problems` that an earlier slice has not reported."""
        self.result.problems.extend([text for text in dict.fromkeys(problems) if text not in self.result.problems])


def _run_model_extraction(time_slice: TimeSlice) -> None:
    extracted = extract_with_model(
        time_slice.workspace,
        time_slice.record_progress,
        quiet_for=time_slice.quiet_period,
        should_stop=time_slice.should_stop,
    )
    time_slice.result.memories_extracted += extracted.count
    time_slice.add_problems(extracted.problems)


def _run_extraction(time_slice: TimeSlice) -> None:
    extracted = extract_pending(
        time_slice.workspace,
        load_classifier(),
        time_slice.record_progress,
        quiet_for=time_slice.quiet_period,
        should_stop=time_slice.should_stop,
    )
    time_slice.result.memories_extracted += extracted.memories
    time_slice.add_problems(extracted.problems)
    if extracted.problems and not time_slice.did_work:
        time_slice.failure = extracted.problems[-1]


def _read_memory_files(time_slice: TimeSlice) -> None:
    synced = sync_memory_files(time_slice.workspace, time_slice.record_progress, time_slice.should_stop)
    time_slice.result.memories_read_from_files += synced.added_count
    time_slice.add_problems(synced.problems)


def _check_repositories(time_slice: TimeSlice) -> None:
    checked = check_repositories(time_slice.workspace, time_slice.record_progress, time_slice.should_stop)
    time_slice.result.memories_flagged += checked.flagged_count
    time_slice.add_problems(checked.problems)


def _generate_titles(time_slice: TimeSlice) -> None:
    titled = generate_pending_titles(
        time_slice.workspace, time_slice.record_progress, should_stop=time_slice.should_stop
    )
    time_slice.result.conversations_titled += titled.count
    time_slice.add_problems(titled.problems)


def _run_reflection(time_slice: TimeSlice) -> None:
    reflected = reflect_pending(time_slice.workspace, time_slice.record_progress, should_stop=time_slice.should_stop)
    result = time_slice.result
    result.memories_merged += reflected.merged
    result.memories_superseded += reflected.superseded
    result.memories_stale += reflected.stale
    result.pairs_judged += reflected.pairs_judged
    result.pairs_settled += reflected.pairs_settled
    result.conflicts_opened += reflected.conflicts_opened
    result.conflicts_noted += reflected.conflicts_noted
    time_slice.add_problems(reflected.problems)


def _run_embedding(time_slice: TimeSlice) -> None:
    workspace, total_count = time_slice.workspace, 0
    try:
        while not time_slice.should_stop() and (batch_count := embed_pending(workspace, limit=1)):
            if time_slice.on_progress and not total_count:
                with workspace.transaction(_WORKER) as db:
                    total_count = batch_count + count_pending_passages(db, load_embedder(workspace.settings).model)
            time_slice.result.passages_embedded += batch_count
            completed_count = time_slice.completed_count + batch_count
            time_slice.record_progress(completed_count, max(completed_count, total_count))
    except UnavailableError as error:
        time_slice.failure = describe_error(error)
        time_slice.add_problems([f"Embedding is paused, and search uses keywords meanwhile: {error}"])


@dataclass(frozen=True)
class _Job:
    label: str
    run: Callable[[TimeSlice], None]


# In running order: reflection follows the jobs that store memories.
_JOBS: dict[Step, _Job] = {
    "model extraction": _Job("Extracting memories with a model", _run_model_extraction),
    "extraction": _Job("Extracting memories", _run_extraction),
    "memory files": _Job("Reading memory files", _read_memory_files),
    "titles": _Job("Writing titles", _generate_titles),
    "reflection": _Job("Reflecting", _run_reflection),
    "repository check": _Job("Checking memories against repositories", _check_repositories),
    "embedding": _Job("Embedding", _run_embedding),
}


class JobRunner:
    """Gives each job a time slice in turn, with exponential backoff for a job that fails.

    An `is_foreground` runner also extracts active conversations, and raises unexpected errors instead of storing them.
    """

    def __init__(
        self, workspace: Workspace, progress: StepProgressCallback | None = None, *, is_foreground: bool = False
    ) -> None:
        self.result = ProcessResult()
        self._workspace, self._progress, self._is_foreground = workspace, progress, is_foreground
        self._settings = workspace.settings
        self._completed_counts: Counter[Step] = Counter()
        self._failure_counts: Counter[Step] = Counter()
        self._retry_times: dict[Step, float] = {}
        # For each job whose last slice timed out: the time and the completed count at which its backlog began.
        self._backlog_starts: dict[Step, tuple[float, int]] = {}
        self._cancel_event = threading.Event()

    def run_round(self, seconds: float) -> bool:
        """Run each job for about `seconds`. Return whether runnable work remains."""
        if "embedding" not in self._backlog_starts or self._is_first_brief_waiting():
            has_backlog = self._run_memory_steps(seconds)
            return self._is_first_brief_waiting() or self.run_step("embedding", seconds) or has_backlog
        # Each job leaves cores idle while it queries or parses, so a backlog is embedded concurrently.
        with ThreadPoolExecutor(1) as executor:
            embedding = executor.submit(self.run_step, "embedding", seconds)
            try:
                return self._run_memory_steps(seconds) | embedding.result()
            except BaseException:
                self._cancel_event.set()
                raise
            finally:
                executor.shutdown()
                self._cancel_event.clear()

    def run_step(self, step: Step, seconds: float, *, skip_quiet_period: bool = False) -> bool:
        """Run the job `step` for about `seconds` and return whether runnable work remains.

        With `skip_quiet_period`, extraction includes conversations that are still active.
        """
        if (settings := self._workspace.settings) != self._settings:
            self._settings, self._retry_times = settings, {}
        started_at = time.monotonic()
        backlog_start = self._backlog_starts.pop(step, (started_at, self._completed_counts[step]))
        if started_at < self._retry_times.get(step, 0):
            return False
        if not self._is_foreground:
            self.result = ProcessResult()
        time_slice = TimeSlice(
            self._workspace,
            started_at + seconds,
            timedelta() if skip_quiet_period else self._quiet_period,
            self._create_progress_callback(step),
            self.result,
            self._cancel_event,
        )
        try:
            _JOBS[step].run(time_slice)
        except Exception as error:
            if self._is_foreground:
                raise
            time_slice.failure = describe_error(error)
        self._completed_counts[step] += time_slice.completed_count
        has_backlog, items_per_second = time_slice.timed_out and not time_slice.failure, None
        if has_backlog:
            initial_time, initial_count = self._backlog_starts[step] = backlog_start
            items_per_second = (self._completed_counts[step] - initial_count) / (time.monotonic() - initial_time)
        if time_slice.did_work or time_slice.failure or self._failure_counts[step] or self._is_foreground:
            self._record_outcome(step, time_slice.failure, items_per_second)
        return has_backlog

    @property
    def _quiet_period(self) -> timedelta:
        return timedelta(seconds=0 if self._is_foreground else self._settings.service.quiet_seconds)

    def _is_first_brief_waiting(self) -> bool:
        """Return whether the current project is in extraction's backlog. Its brief needs no embeddings."""
        if "extraction" not in self._backlog_starts:
            return False
        with self._workspace.transaction(_WORKER) as db:
            return is_current_project_pending(db, self._quiet_period)

    def _run_memory_steps(self, seconds: float) -> bool:
        timed_out_steps = [self.run_step(step, seconds) for step in _JOBS if step != "embedding"]
        return any(timed_out_steps)

    def _create_progress_callback(self, step: Step) -> Callable[[int, int], None] | None:
        """Return a callback that adds the items of earlier slices, so that the progress bar does not restart."""
        progress, offset = self._progress, self._completed_counts[step]
        if progress is None:
            return None
        return lambda completed, total: progress(_JOBS[step].label, offset + completed, offset + total)

    def _record_outcome(self, step: Step, failure: str | None, items_per_second: float | None) -> None:
        if failure:
            self._failure_counts[step] += 1
            delay = compute_backoff(self._failure_counts[step], initial_seconds=30, max_seconds=1800)
            self._retry_times[step] = time.monotonic() + delay
        else:
            del self._failure_counts[step]
        with self._workspace.transaction(_WORKER) as db:
            record_outcome(db, step, failure, items_per_second)


def process_pending(workspace: Workspace, progress: StepProgressCallback | None = None) -> ProcessResult:
    """Run all jobs until no runnable work remains, and return what they changed."""
    runner = JobRunner(workspace, progress, is_foreground=True)
    seconds = _INITIAL_SLICE_SECONDS
    while runner.run_round(seconds):
        seconds = min(2 * seconds, _MAX_SLICE_SECONDS)
    return runner.result
