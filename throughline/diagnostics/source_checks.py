"""Checks that every source on disk has been ingested completely."""

import math
import os
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from throughline.db.session import Session
from throughline.diagnostics.schemas import CheckContext, Finding
from throughline.ingest.discovery import DiscoveredSource, discover_sources, filter_changed_sources, stat_source
from throughline.ingest.report import SourceProblem
from throughline_adapters import registry
from throughline_adapters.contract import ProblemCode, Source

_INGEST_ADVICE = "Run `throughline ingest`."
_ADVICE: dict[ProblemCode, str] = {
    "encrypted": "docs/tools.md describes how that tool's new chats are captured. Earlier chats cannot be read.",
    "permission_denied": "Give your user the right to read it, and run `throughline ingest`.",
    "locked": "Its tool is holding it. Run `throughline ingest` again when that is idle or closed.",
    "truncated": "Only the middle of that text is missing. If you need it, keep the file.",
    "too_large": "That is past what Throughline reads, and is not archived. Keep the file.",
    "unknown_format": "Upgrade Throughline, which then reads it again. Until then, keep the file.",
    "adapter_unavailable": "Reinstall or remove the package that provides this adapter.",
    "not_regular_file": "Remove it, or put the file that it should be in its place.",
    "misconfigured": "Correct `[history] directories` in config.toml.",
}
_DEFAULT_ADVICE = (
    "What was read before is kept. If the tool still opens it, upgrade Throughline; else restore it from a backup."
)
_UNKNOWN_RECORD = "unknown_record"
# The rest of a source with these problems was read, so they are notes.
_SKIPPED_CODES = ("damaged_line", _UNKNOWN_RECORD)
_MAX_REASON_COUNT = 3
_MAX_INGEST_DELAY_SECONDS = 300
_STORED_PROBLEMS = t"""
    SELECT path, reason, code, tool FROM sources, LATERAL (
        SELECT * FROM unnest(problems, problem_codes)
        UNION ALL SELECT left(kind, 80), {_UNKNOWN_RECORD}::text FROM jsonb_object_keys(unknown_records) AS kind
    ) AS p (reason, code) ORDER BY path
"""


def check_sources(context: CheckContext) -> Iterator[Finding]:
    """Report sources that are new, changed, missing, undiscoverable or not fully read."""
    discovered, problems = discover_sources(machine=context.machine, history=context.workspace.settings.history)
    tools = Counter(source.tool for source in discovered)
    listed = ", ".join(f"{tool} ({number:,})" for tool, number in sorted(tools.items()))
    yield Finding("tools", f"Sources in the usual places: {listed or 'none'}.")
    db = context.db
    yield from explain_problems(problems + (list_stored_problems(db) if db else []))
    if context.has_database and not db:  # what has been read is unknown
        return
    is_ingesting = bool(db and is_ingest_unfinished(db))
    if is_ingesting:
        advice = None if context.is_watching else _INGEST_ADVICE
        yield Finding("sources", "An ingest is running, or was interrupted.", advice)
    # The service has had no time to read a source that was modified after this.
    cutoff = (
        math.inf if not context.is_watching else -math.inf if is_ingesting else time.time() - _MAX_INGEST_DELAY_SECONDS
    )
    stored = dict(db.execute("SELECT id, failures FROM sources").fetchall()) if db else {}
    overdue = [source for source in discovered if source.modified_at < cutoff]
    if new_sources := [source for source in overdue if source.id not in stored]:
        yield Finding(
            "sources", f"New sources, never read: {len(new_sources):,}.", _INGEST_ADVICE, _list_paths(new_sources)
        )
    if db:
        yield from _check_changed_sources(db, {source.id for source in discovered}, overdue, stored)


def is_ingest_unfinished(db: Session) -> bool:
    """Return whether an ingest is running or was interrupted."""
    return bool(db.fetch_value("SELECT true FROM workspace_state WHERE name = 'unfinished ingest'"))


def list_stored_problems(db: Session) -> list[SourceProblem]:
    """Return the read errors and unknown records that earlier ingests stored, for the files that still exist."""
    return [problem for problem in db.fetch_rows(SourceProblem, _STORED_PROBLEMS) if os.path.lexists(problem.path)]


def explain_problems(problems: list[SourceProblem]) -> Iterator[Finding]:
    """Yield one finding for each path's problems. Paths of one tool that have the same problems share a finding."""
    problems_by_source = defaultdict(list)
    for problem in problems:
        problems_by_source[problem.tool, problem.path].append(problem)
    groups: dict[tuple[str | None, frozenset[str]], list[SourceProblem]] = defaultdict(list)
    for (tool, _), source_problems in problems_by_source.items():
        signature = frozenset(item.code if item.code in _SKIPPED_CODES else item.reason for item in source_problems)
        groups[tool, signature] += source_problems
    for (tool, _), group in groups.items():
        paths = tuple(dict.fromkeys(problem.path for problem in group))
        errors = [problem for problem in group if problem.code not in _SKIPPED_CODES]
        sentences = [f"Not fully read: {_join_reasons(errors)}."] if errors else []
        if damaged := [problem for problem in group if problem.code == "damaged_line"]:
            sentences.append(f"Skipped damaged lines{f' ({_join_reasons(damaged)})' if len(paths) == 1 else ''}.")
        if unknown := [problem for problem in group if problem.code == _UNKNOWN_RECORD]:
            sentences.append(
                f"Skipped records of unknown kinds ({_join_reasons(unknown)}); a newer Throughline may read them."
            )
        advice = " ".join(dict.fromkeys(_ADVICE.get(problem.code, _DEFAULT_ADVICE) for problem in errors))
        yield Finding("sources", " ".join(sentences), advice or None, paths, tool)


def _check_changed_sources(
    db: Session, discovered_ids: set[str], overdue: list[DiscoveredSource], failures: dict[str, int]
) -> Iterator[Finding]:
    explicit_sources, missing_paths = [], []
    for row in db.fetch_named("SELECT id, tool, path FROM sources ORDER BY path"):
        if not os.path.lexists(row.path):
            missing_paths.append(row.path)
        elif row.id not in discovered_ids and row.tool in registry.list_tools() and os.path.isfile(row.path):
            with suppress(OSError):
                source_path = Path(row.path)
                recognised = registry.adapter(row.tool).recognise(source_path)
                stamped = stat_source(row.tool, recognised or Source(source_path))
                explicit_sources += [stamped] if stamped else []
    for sources, fix in ((overdue, _INGEST_ADVICE), (explicit_sources, "Run `throughline ingest PATH` on each.")):
        if outdated := [source for source in filter_changed_sources(db, sources) if failures.get(source.id) == 0]:
            yield Finding(
                "sources", f"Sources changed since they were read: {len(outdated):,}.", fix, _list_paths(outdated)
            )
    if missing_paths:
        yield Finding(
            "sources",
            f"Sources that are gone, whose history is kept: {len(missing_paths):,}.",
            paths=tuple(missing_paths),
        )


def _join_reasons(problems: list[SourceProblem]) -> str:
    reasons = list(dict.fromkeys(problem.reason for problem in problems))
    omitted = [f"and {len(reasons) - _MAX_REASON_COUNT:,} more"] if len(reasons) > _MAX_REASON_COUNT else []
    return "; ".join(reasons[:_MAX_REASON_COUNT] + omitted)


def _list_paths(sources: list[DiscoveredSource]) -> tuple[str, ...]:
    return tuple(str(source.source.path) for source in sources)
