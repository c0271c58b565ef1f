"""The workspace-wide report of `status` and the Health page."""

from dataclasses import dataclass
from datetime import datetime

from throughline.continuity.codebase.read_cache import TokenSavings, compute_token_savings
from throughline.daemon.instance import ServiceInstance, ServiceStatus
from throughline.db.caller import Caller
from throughline.db.session import UnscopedSession
from throughline.db.workspace import Workspace
from throughline.diagnostics.schemas import Finding
from throughline.diagnostics.service import Diagnosis
from throughline.jobs.llm import ModelsStatus, get_models_status
from throughline.jobs.status import StepStatus, list_step_statuses
from throughline.memory.overview import ReviewCounts, count_review_items
from throughline.projects.merge_candidates import MergeCandidate, find_merge_candidates

_FROM_CONVERSATIONS = t"""
    FROM conversations c WHERE message_count > 0 AND NOT EXISTS (SELECT FROM excluded_projects WHERE id = c.project_id)
"""


@dataclass(frozen=True)
class ToolStatus:
    """The counts and latest activity of one tool."""

    tool: str
    conversations: int
    messages: int
    last_active_at: datetime


@dataclass(frozen=True)
class MemberStatus:
    """What a server has received from one member's machines."""

    name: str
    machine_count: int
    conversation_count: int
    last_push_at: datetime


@dataclass(frozen=True)
class WorkspaceStatus:
    """The counts, pending work and problems of a workspace."""

    conversations: int
    messages: int
    projects: int
    # Those that the caller can see.
    active_memories: int
    review: ReviewCounts
    tools: list[ToolStatus]
    members: list[MemberStatus]
    sources: int
    sources_with_problems: int
    last_ingest_at: datetime | None
    database_bytes: int
    file_memory: TokenSavings
    work: list[StepStatus]
    service: ServiceStatus
    language_models: ModelsStatus
    merge_candidates: list[MergeCandidate]
    # As in `Diagnosis`.
    ok: bool
    findings: list[Finding]


def get_workspace_status(workspace: Workspace, db: UnscopedSession, diagnosis: Diagnosis) -> WorkspaceStatus:
    """Return the status of the entire workspace. Its counts include every member's private conversations."""
    tools = db.fetch_rows(
        ToolStatus,
        t"""
        SELECT tool, count(*) AS conversations, sum(message_count) AS messages, max(ended_at) AS last_active_at
        {_FROM_CONVERSATIONS:q} GROUP BY tool ORDER BY 2 DESC, 1
        """,
    )
    members = db.fetch_rows(
        MemberStatus,
        t"""
        SELECT name, count(*) AS machine_count, max(last_at) AS last_push_at,
               (SELECT count(*) {_FROM_CONVERSATIONS:q} AND c.owner_id = o.id) AS conversation_count
        FROM received_uploads r JOIN owners o ON o.id = r.owner_id GROUP BY o.id ORDER BY name
        """,
    )
    [sources] = db.fetch_named(
        "SELECT count(*) AS total, count(*) FILTER (WHERE problems <> '{}') AS with_problems, max(read_at) AS read_at"
        " FROM sources"
    )
    with db.act_as(Caller(db.caller.actor, db.caller.owner)) as scoped_db:
        active_count = scoped_db.fetch_value("SELECT count(*) FROM memory_chunks WHERE status = 'active'")
        review = count_review_items(scoped_db)
    return WorkspaceStatus(
        conversations=sum(tool.conversations for tool in tools),
        messages=sum(tool.messages for tool in tools),
        projects=db.fetch_value(t"SELECT count(DISTINCT project_id) {_FROM_CONVERSATIONS:q}"),
        active_memories=active_count,
        review=review,
        tools=tools,
        members=members,
        sources=sources.total,
        sources_with_problems=sources.with_problems,
        last_ingest_at=sources.read_at,
        database_bytes=db.fetch_value("SELECT pg_database_size(current_database())"),
        file_memory=compute_token_savings(db),
        work=list_step_statuses(db, workspace.settings),
        service=ServiceInstance(workspace.home).get_status(),
        language_models=get_models_status(db, workspace.settings.models),
        merge_candidates=find_merge_candidates(db),
        ok=diagnosis.ok,
        findings=diagnosis.findings,
    )
