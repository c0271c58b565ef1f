"""Diagnostics and export routes."""

from collections.abc import Iterator
from datetime import UTC
from tempfile import SpooledTemporaryFile
from typing import IO, Annotated, Literal

from fastapi import Query
from fastapi.responses import StreamingResponse

from throughline.conversations.export import select_conversations, serialize_conversations
from throughline.diagnostics import index_checks
from throughline.diagnostics.service import Diagnosis, run_diagnostics
from throughline.search.retrieval.query import parse_filters
from throughline.web.api.routing import ProjectQuery, Since, Tools, Until, create_router
from throughline.web.dependencies import RequestDependency

router = create_router("archive")
_CHUNK_BYTES = 1 << 20
_FORMATS = {
    "jsonl": ("application/jsonl", "conversations.jsonl"),
    "markdown": ("text/markdown", "conversations.md"),
    "html": ("text/html", "conversations.html"),
}


@router.get("/doctor", operation_id="doctor")
def get_diagnosis(context: RequestDependency) -> Diagnosis:
    """Check the archive's completeness and integrity, without changing it. Admins only."""
    context.require_admin()
    return run_diagnostics(context.workspace)


@router.post("/doctor/repair", operation_id="repair")
def repair_index(context: RequestDependency) -> index_checks.RepairResult:
    """Rebuild passages and their index. Messages and memories stay. Admins only."""
    with context.open_admin_transaction() as db:
        return index_checks.repair_indexes(db)


@router.get("/export", response_class=StreamingResponse, operation_id="export")
def export_conversations(
    context: RequestDependency,
    id: Annotated[list[str] | None, Query(description="Only this conversation. Repeat it for several.")] = None,
    format: Literal["jsonl", "markdown", "html"] = "jsonl",
    speech_only: Annotated[bool, Query(description="Only prompts and replies. Not for jsonl.")] = False,
    project: ProjectQuery = None,
    tool: Tools = None,
    since: Since = None,
    until: Until = None,
    limit: Annotated[int | None, Query(ge=1, le=2**31)] = None,
) -> StreamingResponse:
    """Export conversations as JSON Lines that `ingest` can import, as Markdown or as an HTML page."""
    media_type, filename = _FORMATS[format]
    # Buffer the export, so that a failure cannot truncate it and a slow client holds no transaction.
    file = SpooledTemporaryFile(_CHUNK_BYTES)  # noqa: SIM115
    with context.open_project_transaction(project) as db:
        filters = parse_filters(tool, None, since, until, UTC)
        conversations = select_conversations(db, id or (), filters, limit, speech_only=speech_only)
        for chunk in serialize_conversations(db, conversations, format, speech_only=speech_only):
            file.write(chunk.encode())
    headers = {"Content-Disposition": f'attachment; filename="{filename}"'}
    return StreamingResponse(_read_chunks(file), media_type=media_type, headers=headers)


def _read_chunks(file: IO[bytes]) -> Iterator[bytes]:
    with file:
        file.seek(0)
        while chunk := file.read(_CHUNK_BYTES):
            yield chunk
