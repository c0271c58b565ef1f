"""Runs an ingest: discovers sources and reads the changed ones in parallel batches."""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

import psutil

from throughline.db.session import Session
from throughline.db.workspace import Workspace
from throughline.errors import ConflictError, UnavailableError
from throughline.ingest.batches import INGEST_CALLER, ingest_batch
from throughline.ingest.discovery import DiscoveredSource, count_unread_bytes, discover_sources, filter_changed_sources
from throughline.ingest.reconciliation import reconcile_archive
from throughline.ingest.report import IngestReport, SourceProblem
from throughline.paths import is_demo
from throughline.search.indexing.maintenance import maintain_index
from throughline.search.indexing.term_index import prepare_for_load
from throughline_adapters.contract import Machine

# Called with the number of bytes read so far and the total.
ProgressCallback = Callable[[int, int], None]

_MAX_BATCH_BYTES = 12 << 20
_MAX_BATCH_SOURCES = 200
_MAX_WORKERS = 8
_worker_workspace: Workspace


def run_ingest(
    workspace: Workspace,
    paths: Sequence[Path] = (),
    tool: str | None = None,
    *,
    machine: Machine | None = None,
    progress: ProgressCallback | None = None,
) -> IngestReport:
    """Ingest new content from `paths`, or from every tool's default directories if `paths` is empty."""
    if not paths and is_demo(workspace.home):
        raise ConflictError("The demo workspace does not read your history. Run `throughline ingest` without --demo.")
    sources, problems = discover_sources(paths, tool, machine, workspace.settings.history)
    report = ingest_sources(workspace, sources, progress=progress)
    if paths and report.sources_read < len(sources):
        reported = set(report.problems)
        problems += [problem for problem in _load_earlier_failures(workspace, sources) if problem not in reported]
    report.problems[:0] = problems
    report.failed_paths[:0] = [problem.path for problem in problems]
    return report


def _load_earlier_failures(workspace: Workspace, sources: Sequence[DiscoveredSource]) -> list[SourceProblem]:
    """Return the stored problems of each of `sources` that has never given a message."""
    with workspace.transaction(INGEST_CALLER) as db:
        return db.fetch_rows(
            SourceProblem,
            "SELECT path, reason, code FROM sources, unnest(problems, problem_codes) AS p (reason, code)"
            " WHERE id = ANY (%s) AND messages_seen = 0",
            [[source.id for source in sources]],
        )


def ingest_sources(
    workspace: Workspace,
    sources: Sequence[DiscoveredSource],
    *,
    back_off: bool = False,
    progress: ProgressCallback | None = None,
) -> IngestReport:
    """Ingest each of `sources` that changed since it was last read."""
    with workspace.transaction(INGEST_CALLER) as db:
        pending = filter_changed_sources(db, sources, back_off=back_off)
        was_interrupted = _mark_unfinished(db, len(pending))
        prepare_for_load(db, count_unread_bytes(db, pending))
    report = IngestReport(sources_found=len(sources))
    read_bytes, total_bytes = 0, sum(source.size for source in pending)
    for batch, batch_report in _read_batches(workspace, list(_split_batches(pending))):
        report.add(batch_report)
        read_bytes += sum(source.size for source in batch)
        if progress:
            progress(read_bytes, total_bytes)
    if pending or was_interrupted:
        finish_ingest(workspace, report)
    return report


def finish_ingest(workspace: Workspace, report: IngestReport) -> None:
    """Deduplicate messages, reconcile projects and maintain the index after conversations were written.

    Each step also completes the work of an interrupted run.
    """
    report.messages_added = max(0, report.messages_added - reconcile_archive(workspace, INGEST_CALLER))
    with workspace.transaction(INGEST_CALLER) as db:
        maintain_index(db)
        db.execute("DELETE FROM workspace_state WHERE name = 'unfinished ingest'")


def _mark_unfinished(db: Session, source_count: int) -> bool:
    """Set the flag that makes search report partial coverage, and return whether it was already set."""
    was_marked = bool(db.fetch_value("SELECT true FROM workspace_state WHERE name = 'unfinished ingest'"))
    if source_count:
        db.execute(
            "INSERT INTO workspace_state VALUES ('unfinished ingest', to_jsonb(%s::int))"
            " ON CONFLICT (name) DO UPDATE SET value = excluded.value",
            [source_count],
        )
    return was_marked


def _split_batches(pending: Sequence[DiscoveredSource]) -> Iterator[list[DiscoveredSource]]:
    """Yield batches: large files first, to balance the workers' load, and otherwise newest first."""
    batch: list[DiscoveredSource] = []
    batch_bytes = 0
    for source in sorted(pending, key=lambda source: (source.size < _MAX_BATCH_BYTES, -source.modified_at)):
        batch.append(source)
        batch_bytes += source.size
        if batch_bytes >= _MAX_BATCH_BYTES or len(batch) == _MAX_BATCH_SOURCES:
            yield batch
            batch, batch_bytes = [], 0
    if batch:
        yield batch


def _read_batches(
    workspace: Workspace, batches: list[list[DiscoveredSource]]
) -> Iterator[tuple[list[DiscoveredSource], IngestReport]]:
    core_count = len(os.sched_getaffinity(0)) if sys.platform == "linux" else psutil.cpu_count() or 1
    # One more than the cores, because each worker waits on the disk at every commit.
    worker_count = min(core_count + 1, _MAX_WORKERS, len(batches))
    if worker_count < 2:
        yield from ((batch, ingest_batch(workspace, batch)) for batch in batches)
        return
    # Forking spares each worker the imports, but is safe only without other threads, native ones included.
    start_method = "fork" if sys.platform == "linux" and psutil.Process().num_threads() == 1 else "spawn"
    pool = ProcessPoolExecutor(
        worker_count, multiprocessing.get_context(start_method), _start_worker, (workspace.home, workspace.url)
    )
    try:
        futures = {pool.submit(_read_in_worker, batch): batch for batch in batches}
        for future in as_completed(futures):
            yield futures[future], future.result()
    except BrokenProcessPool:
        raise UnavailableError(
            "An ingest worker was killed. Nothing was lost: run `throughline ingest` again."
        ) from None
    finally:
        pool.shutdown(cancel_futures=True)


def _start_worker(home: Path, url: str | None) -> None:
    global _worker_workspace
    _worker_workspace = Workspace(home, url)
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _read_in_worker(batch: list[DiscoveredSource]) -> IngestReport:
    return ingest_batch(_worker_workspace, batch)
