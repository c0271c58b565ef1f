"""The profile, entities, the tree of memories, the timeline, usage and friction."""

from datetime import UTC
from typing import Annotated

from fastapi import Query

from throughline.insights import corrections, entities, friction, profile, promotion, timeline, tree, usage
from throughline.memory.queries import list_memory_ids
from throughline.memory.schemas import Memory
from throughline.search.retrieval.query import parse_filters
from throughline.web.api.routing import (
    MAX_PAGE_SIZE,
    Limit,
    PaginationDependency,
    ProjectQuery,
    RequestBody,
    Since,
    Tools,
    Until,
    create_router,
)
from throughline.web.dependencies import RequestDependency

router = create_router("insights")
UsageTimeZone = Annotated[str, Query(description="For days, `since` and `until`, such as Europe/Berlin.")]


class AcceptCorrectionRequest(RequestBody):
    """`text` rewords the rule."""

    text: str | None = None


@router.get("/profile")
def show_profile(context: RequestDependency, project: ProjectQuery = None, limit: Limit = 10) -> profile.Profile:
    """Return your preferences, repeated instructions and agent autonomy statistics."""
    with context.open_project_transaction(project) as db:
        return profile.build_profile(db, limit)


@router.post("/memories/{id}/promote")
def promote_memory(context: RequestDependency, id: str) -> Memory:
    """Make a preference personal, with its wordings in other projects."""
    with context.open_transaction() as db:
        return promotion.promote_to_personal(db, context.workspace.settings, id)


@router.get("/entities")
def list_entities(
    context: RequestDependency, page: PaginationDependency, project: ProjectQuery = None, kind: str | None = None
) -> list[entities.Entity]:
    """List the libraries, services, files and people that memories mention, most mentioned first."""
    with context.open_project_transaction(project) as db:
        return entities.list_entities(db, kind, page.limit, page.offset)


@router.get("/entity")
def show_entity(
    context: RequestDependency, name: str, project: ProjectQuery = None, limit: Limit = 10
) -> entities.EntityDetail:
    """Return an entity's current and superseded memories, and related entities."""
    with context.open_project_transaction(project) as db:
        return entities.get_entity_detail(db, name, limit)


@router.get("/tree", operation_id="memory_tree")
def get_memory_tree(
    context: RequestDependency,
    project: ProjectQuery = None,
    status: Annotated[str, Query(description="A status, or any.")] = "active",
    category: Annotated[list[str] | None, Query()] = None,
    tag: str | None = None,
    limit: Annotated[int | None, Query(ge=1, le=MAX_PAGE_SIZE, description="Maximum per category.")] = None,
) -> list[tree.ScopeNode]:
    """Return memories grouped by project and category."""
    with context.open_project_transaction(project) as db:
        return tree.build_memory_tree(db, list_memory_ids(db, status, category or (), tag=tag), limit)


@router.get("/timeline")
def list_days(
    context: RequestDependency,
    page: PaginationDependency,
    project: ProjectQuery = None,
    tool: Tools = None,
    since: Since = None,
    until: Until = None,
    time_zone: Annotated[
        str | None, Query(description="For days, `since` and `until`, such as Europe/Berlin. Default: the server's.")
    ] = None,
) -> list[timeline.TimelineDay]:
    """List activity by day, project and tool, with gaps and decisions, newest first."""
    zone = timeline.parse_time_zone(time_zone)
    filters = parse_filters(tool, None, since, until, zone)
    with context.open_project_transaction(project) as db:
        return timeline.build_timeline(db, filters, page.limit, page.offset, zone)


@router.get("/usage")
def list_usage(
    context: RequestDependency,
    page: PaginationDependency,
    project: ProjectQuery = None,
    tool: Tools = None,
    since: Since = None,
    until: Until = None,
    time_zone: UsageTimeZone = "UTC",
) -> list[usage.UsageRow]:
    """List tokens and estimated cost by tool, model and project, highest cost first."""
    zone = timeline.parse_time_zone(time_zone) or UTC
    filters = parse_filters(tool, None, since, until, zone)
    with context.open_project_transaction(project) as db:
        return page.slice_items(usage.summarize_usage(usage.list_daily_usage(db, filters, zone)))


@router.get("/usage/daily")
def list_daily_usage(
    context: RequestDependency,
    page: PaginationDependency,
    project: ProjectQuery = None,
    tool: Tools = None,
    since: Since = None,
    until: Until = None,
    time_zone: UsageTimeZone = "UTC",
) -> list[usage.DailyUsageRow]:
    """List tokens and estimated cost per day, newest first."""
    zone = timeline.parse_time_zone(time_zone) or UTC
    filters = parse_filters(tool, None, since, until, zone)
    with context.open_project_transaction(project) as db:
        return page.slice_items(usage.list_daily_usage(db, filters, zone))


@router.get("/usage/groups")
def list_usage_groups(
    context: RequestDependency,
    page: PaginationDependency,
    by: Annotated[str, Query(description="tool, model, project, branch, conversation, day, week or month.")],
    project: ProjectQuery = None,
    tool: Tools = None,
    since: Since = None,
    until: Until = None,
    time_zone: UsageTimeZone = "UTC",
) -> list[usage.UsageGroup]:
    """List tokens and estimated cost for each value of one key."""
    zone = timeline.parse_time_zone(time_zone) or UTC
    filters = parse_filters(tool, None, since, until, zone)
    with context.open_project_transaction(project) as db:
        return page.slice_items(usage.summarize_usage_by(db, filters, by, zone))


@router.get("/friction")
def show_friction(
    context: RequestDependency,
    project: ProjectQuery = None,
    tool: Tools = None,
    since: Since = None,
    until: Until = None,
    limit: Limit = 10,
) -> friction.FrictionReport:
    """Return your repeated instructions, the commands that keep failing, and the costliest conversations."""
    with context.open_project_transaction(project) as db:
        return friction.build_friction_report(db, parse_filters(tool, None, since, until, UTC), limit)


@router.post("/friction/corrections/{id}/accept")
def accept_correction(
    context: RequestDependency,
    id: str,
    body: AcceptCorrectionRequest | None = None,
    project: ProjectQuery = None,
    tool: Tools = None,
    since: Since = None,
    until: Until = None,
) -> Memory:
    """Store a repeated instruction as a rule. Pass the filters that listed it."""
    filters = parse_filters(tool, None, since, until, UTC)
    with context.open_project_transaction(project) as db:
        return corrections.accept_instruction(db, context.workspace.settings, id, filters, body.text if body else None)
