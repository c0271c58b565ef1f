"""Reads a batch of sources in one transaction, so that bookmarks commit with their rows."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec
import psycopg

from throughline.db.caller import create_system_caller
from throughline.db.locks import ARCHIVE_LOCK, retry_on_deadlock
from throughline.db.session import Session, UnscopedSession
from throughline.db.workspace import Workspace
from throughline.errors import DeadlockError, UnavailableError
from throughline.ingest.buffers import SourceContext
from throughline.ingest.dialogs import add_dialog_prompts
from throughline.ingest.discovery import DiscoveredSource
from throughline.ingest.report import IngestReport, SourceProblem
from throughline.ingest.writer import RecordWriter
from throughline.privacy.sanitize import sanitize_text, sanitize_unicode
from throughline_adapters import registry
from throughline_adapters.contract import MESSAGE_LIMIT, Bookmark, Message, ProblemCode, Unknown, Unreadable
from throughline_adapters.problems import classify_error

INGEST_CALLER = create_system_caller("ingest")
_MAX_PROBLEMS_PER_SOURCE = 20
_MAX_UNKNOWN_TYPES_PER_SOURCE = 50
_MAX_REASON_LENGTH = 400

# The update locks the row, so a concurrent ingest blocks here and then reads the new bookmark.
_LOCK_SOURCES = """
    INSERT INTO sources AS s (id, tool, path) SELECT * FROM unnest(%s::text[], %s::text[], %s::text[]) ORDER BY 1
    ON CONFLICT (id) DO UPDATE SET read_at = now()
    RETURNING id, stamp, adapter_version, bookmark, messages_seen, problems, problem_codes, unknown_records, failures
"""
_UPDATE_SOURCES = """
    UPDATE sources s SET stamp = g.stamp, adapter_version = g.version, bookmark = g.bookmark, failures = 0,
        messages_seen = g.messages_seen, problems = g.problems, problem_codes = g.codes, unknown_records = g.unknown,
        withheld = s.withheld OR s.id = ANY (%s)
    FROM json_to_recordset(%s::json) AS g (
        id text, stamp text, version int, bookmark text, messages_seen bigint, problems text[], codes text[],
        unknown jsonb)
    WHERE s.id = g.id
"""


class _Problem(NamedTuple):
    reason: str
    code: ProblemCode


class _StoredSource(NamedTuple):
    id: str
    stamp: str | None
    adapter_version: int | None
    bookmark: str | None
    messages_seen: int
    problems: list[str]
    problem_codes: list[ProblemCode]
    unknown_records: dict[str, int]
    failures: int


@dataclass
class _ReadResult:
    discovered: DiscoveredSource
    bookmark: Bookmark | None = None
    messages_seen: int = 0
    problems: list[_Problem] = field(default_factory=list)
    unknown: Counter[str] = field(default_factory=Counter)


def ingest_batch(workspace: Workspace, batch: Sequence[DiscoveredSource]) -> IngestReport:
    """Ingest `batch` in one transaction, and return its report.

    On an error, roll back and retry each source separately, so that one failing source does not affect the others.
    """
    try:
        return _commit_batch(workspace, batch)
    except Exception as error:
        if isinstance(error, UnavailableError) and not isinstance(error, DeadlockError):
            raise
        if len(batch) == 1:
            return _record_failure(workspace, batch[0], error)
    report = IngestReport()
    for discovered in batch:
        report.add(ingest_batch(workspace, [discovered]))
    return report


@retry_on_deadlock
def _commit_batch(workspace: Workspace, batch: Sequence[DiscoveredSource]) -> IngestReport:
    report = IngestReport()
    with workspace.transaction(INGEST_CALLER) as db:
        db.acquire_shared_lock(ARCHIVE_LOCK)
        _read_sources(db, batch, report)
    return report


def _read_sources(db: UnscopedSession, batch: Sequence[DiscoveredSource], report: IngestReport) -> None:
    stored_sources = {row.id: row for row in db.fetch_rows(_StoredSource, _LOCK_SOURCES, _build_source_columns(batch))}
    writer = RecordWriter(db, report)
    updates = []
    for discovered in batch:
        stored = stored_sources[discovered.id]
        adapter = registry.adapter(discovered.tool)
        if (stored.stamp, stored.adapter_version, stored.failures) == (discovered.stamp, adapter.version, 0):
            continue
        bookmark = stored.bookmark if stored.adapter_version == adapter.version else None
        after = msgspec.json.decode(bookmark, type=Bookmark) if bookmark else None
        result, is_resumed = _read_source(db, writer, discovered, after)
        messages_seen = result.messages_seen + (stored.messages_seen if after else 0)
        _summarize_problems(result, messages_seen)
        report.add(_build_report(result, messages_seen))
        if is_resumed and not stored.failures:
            problems = list(map(_Problem, stored.problems, stored.problem_codes, strict=True))
            result.problems = list(dict.fromkeys(problems + result.problems))[-_MAX_PROBLEMS_PER_SOURCE - 1 :]
            result.unknown += Counter(stored.unknown_records)
        updates.append(
            {
                "id": discovered.id,
                "stamp": discovered.stamp,
                "version": adapter.version,
                "bookmark": result.bookmark and _encode_json(result.bookmark),
                "messages_seen": messages_seen,
                "problems": [problem.reason for problem in result.problems],
                "codes": [problem.code for problem in result.problems],
                "unknown": result.unknown,
            }
        )
    writer.finish()
    db.execute(_UPDATE_SOURCES, [list(writer.filter.withheld), _encode_json(updates)])


def _read_source(
    db: Session, writer: RecordWriter, discovered: DiscoveredSource, after: Bookmark | None
) -> tuple[_ReadResult, bool]:
    """Pass the source's records to `writer`. Return the result, and whether the read resumed from `after`."""
    result = _ReadResult(discovered)
    source_context = SourceContext(discovered.id, discovered.tool, discovered.modified_at)
    writer.begin_source(source_context)
    records = registry.adapter(discovered.tool).read(discovered.source, after)
    for record in add_dialog_prompts(db, records, writer.get_conversation_id):
        if isinstance(record, Message):
            result.messages_seen += 1
            writer.add_record(record)
        elif isinstance(record, Bookmark):
            result.bookmark = record
        elif isinstance(record, Unreadable):
            result.problems.append(_Problem(record.reason, record.code))
        elif isinstance(record, Unknown):
            result.unknown[record.type] += 1
        else:
            writer.add_record(record)
    if source_context.is_truncated:
        reason = f"a message is over {MESSAGE_LIMIT >> 20} MB, so only its head and tail are kept"
        result.problems.append(_Problem(reason, "truncated"))
    return result, after is not None and not source_context.is_full_read


def _summarize_problems(result: _ReadResult, messages_seen: int) -> None:
    """Sanitize and truncate the problems in `result`, and add one if a non-empty source had no messages."""
    result.unknown = Counter(
        {sanitize_text(name)[:80]: count for name, count in result.unknown.most_common(_MAX_UNKNOWN_TYPES_PER_SOURCE)}
    )
    omitted_count = len(result.problems) - _MAX_PROBLEMS_PER_SOURCE
    result.problems = [
        _Problem(sanitize_text(reason)[:_MAX_REASON_LENGTH], code)
        for reason, code in result.problems[:_MAX_PROBLEMS_PER_SOURCE]
    ]
    if omitted_count > 0:
        result.problems.append(_Problem(f"and {omitted_count:,} more records that could not be read", "damaged_line"))
    is_blank = not result.discovered.size or (result.bookmark and result.bookmark.blank)
    if not messages_seen and not is_blank and not result.problems:
        types = f" (unknown records: {', '.join(list(result.unknown)[:5])})" if result.unknown else ""
        reason = f"{result.discovered.size:,} bytes gave no messages{types}; the format may have changed"
        result.problems.append(_Problem(reason, "unknown_format"))


def _build_report(result: _ReadResult, messages_seen: int = 0) -> IngestReport:
    path = sanitize_unicode(str(result.discovered.source.path))
    return IngestReport(
        sources_read=1,
        failed_paths=[path] if result.problems and not messages_seen else [],
        problems=[
            SourceProblem(path, problem.reason, problem.code, result.discovered.tool) for problem in result.problems
        ],
        unknown_records={f"{result.discovered.tool}: {name}": count for name, count in result.unknown.items()},
    )


def _record_failure(workspace: Workspace, discovered: DiscoveredSource, error: Exception) -> IngestReport:
    """Store `error` as the source's problem. Its bookmark and stored conversations are retained."""
    cause = error.diag.message_primary if isinstance(error, psycopg.Error) else getattr(error, "strerror", None)
    reason = sanitize_text(f"could not be read: {cause or str(error) or type(error).__name__}")[:_MAX_REASON_LENGTH]
    code, version = classify_error(error), registry.adapter(discovered.tool).version
    with workspace.transaction(INGEST_CALLER) as db:
        db.execute(_LOCK_SOURCES, _build_source_columns([discovered]))
        db.execute(
            t"""
            UPDATE sources SET stamp = {discovered.stamp}, failures = failures + 1, problems = {[reason]},
                problem_codes = {[code]}, adapter_version = {version},
                bookmark = CASE WHEN adapter_version = {version} THEN bookmark END
            WHERE id = {discovered.id}
            """
        )
    return _build_report(_ReadResult(discovered, problems=[_Problem(reason, code)]))


def _build_source_columns(batch: Sequence[DiscoveredSource]) -> list[list[str]]:
    return [
        [discovered.id for discovered in batch],
        [discovered.tool for discovered in batch],
        [sanitize_unicode(str(discovered.source.path)) for discovered in batch],
    ]


def _encode_json(value: object) -> str:
    return msgspec.json.encode(value).decode()
