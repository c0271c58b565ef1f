"""The pages of the profile, entities, the tree of memories, the timeline, usage and friction."""

from datetime import timedelta
from operator import attrgetter
from typing import Literal

from fastapi import APIRouter, Response

from throughline.conversations.queries import list_conversations
from throughline.insights.corrections import accept_instruction, find_repeated_instructions
from throughline.insights.entities import get_entity_detail, list_entities
from throughline.insights.failing_commands import find_failing_commands
from throughline.insights.friction import build_friction_report
from throughline.insights.profile import build_profile
from throughline.insights.promotion import promote_to_personal
from throughline.insights.timeline import build_timeline, format_duration
from throughline.insights.tree import build_memory_tree
from throughline.insights.usage import group_usage, list_daily_usage, sum_tokens
from throughline.memory.queries import list_memory_ids
from throughline.search.retrieval.query import Filters
from throughline.web.pages import charts
from throughline.web.pages.dependencies import FormField, PageDependency, PageNumber, get_page_window

router = APIRouter()
_LIST_SIZE, _ENTITY_PAGE_SIZE, _DAY_PAGE_SIZE = 20, 60, 30
_FRICTION_LIST_SIZE, _FRICTION_SUMMARY_SIZE = 10, 2
_FRICTION_SUMMARY_PERIOD = timedelta(days=60)
_UNITS = ((1e9, "B"), (1e6, "M"), (1e3, "k"))


@router.get("/profile")
def show_profile(page_context: PageDependency) -> Response:
    """Render the user's profile."""
    with page_context.open_project_transaction() as db:
        user_profile = build_profile(db, _LIST_SIZE)
    return page_context.render("profile.html", profile=user_profile, page_size=_LIST_SIZE)


@router.post("/profile/promote")
def promote_preference(page_context: PageDependency, id: FormField) -> Response:
    """Make a preference personal."""
    with page_context.context.open_transaction() as db:
        promote_to_personal(db, page_context.context.workspace.settings, id)
    return page_context.redirect_with_flash("promoted")


@router.get("/friction")
def show_friction(page_context: PageDependency, tool: str = "", since: str = "", until: str = "") -> Response:
    """Render repeated instructions, failing commands and the costliest conversations."""
    with page_context.open_project_transaction() as db:
        report = build_friction_report(db, page_context.parse_filters(tool, since, until), _FRICTION_LIST_SIZE)
    return page_context.render("friction.html", report=report, tool=tool, since=since, until=until)


@router.get("/friction/summary")
def show_friction_summary(page_context: PageDependency) -> Response:
    """Render the home page's friction section, for the last weeks of work. It is too slow to delay that page."""
    with page_context.open_project_transaction() as db:
        latest = list_conversations(db, limit=1)
        filters = Filters(since=latest[0].ended_at - _FRICTION_SUMMARY_PERIOD if latest else None)
        corrections = [item for item in find_repeated_instructions(db, filters) if not item.rule_id]
        failures = find_failing_commands(db, filters, _FRICTION_SUMMARY_SIZE)
    since = filters.since.astimezone(page_context.time_zone).date() if filters.since else None
    return page_context.render(
        "friction_summary.html", corrections=corrections[:_FRICTION_SUMMARY_SIZE], failures=failures, since=since
    )


@router.post("/friction/accept")
def accept_correction(
    page_context: PageDependency,
    id: FormField,
    text: FormField = "",
    tool: FormField = "",
    since: FormField = "",
    until: FormField = "",
) -> Response:
    """Store the repeated instruction `id` as a rule with `text`. The filters must be those that listed it."""
    filters = page_context.parse_filters(tool, since, until)
    with page_context.open_project_transaction() as db:
        accept_instruction(db, page_context.context.workspace.settings, id, filters, text or None)
    return page_context.redirect_with_flash("remembered")


@router.get("/entities")
def show_entities(page_context: PageDependency, kind: str = "", page: PageNumber = 1) -> Response:
    """Render a page of entities."""
    with page_context.open_project_transaction() as db:
        entities = list_entities(db, kind or None, **get_page_window(page, _ENTITY_PAGE_SIZE))
    return page_context.render("entities.html", entities=entities, kind=kind, page=page, page_size=_ENTITY_PAGE_SIZE)


@router.get("/entity")
def show_entity_detail(page_context: PageDependency, name: str = "") -> Response:
    """Render the entity `name`."""
    with page_context.open_project_transaction() as db:
        entity = get_entity_detail(db, name, _LIST_SIZE)
    return page_context.render("entity.html", entity=entity)


@router.get("/tree")
def show_tree(page_context: PageDependency, depth: Literal["1", "2", "3"] = "1") -> Response:
    """Render the memory tree, expanded to `depth`."""
    with page_context.open_project_transaction() as db:
        scopes = build_memory_tree(db, list_memory_ids(db))
    return page_context.render("tree.html", scopes=scopes, depth=depth)


@router.get("/timeline")
def show_timeline(
    page_context: PageDependency, tool: str = "", since: str = "", until: str = "", page: PageNumber = 1
) -> Response:
    """Render activity by day."""
    filters = page_context.parse_filters(tool, since, until)
    with page_context.open_project_transaction() as db:
        days = build_timeline(db, filters, **get_page_window(page, _DAY_PAGE_SIZE), zone=page_context.time_zone)
    hours = [(day.day, work.tool, work.minutes / 60) for day in days[:_DAY_PAGE_SIZE] for work in day.work]
    chart = charts.build_tool_chart(hours, lambda amount: format_duration(round(amount * 60)) or "0")
    params = {"tool": tool, "since": since, "until": until, "page": page}
    return page_context.render(
        "timeline.html", days=days, page_size=_DAY_PAGE_SIZE, chart=chart, format_duration=format_duration, **params
    )


@router.get("/usage")
def show_usage(
    page_context: PageDependency,
    tool: str = "",
    since: str = "",
    until: str = "",
    measure: Literal["cost", "tokens"] = "cost",
) -> Response:
    """Render token usage and estimated cost."""
    with page_context.open_project_transaction() as db:
        days = list_daily_usage(db, page_context.parse_filters(tool, since, until), page_context.time_zone)
    total = sum_tokens(days)
    measure = measure if total.cost else "tokens"
    amounts = [(row.day, row.tool, getattr(row, measure) or 0) for row in days]
    return page_context.render(
        "usage.html",
        total=total,
        groups={name: group_usage(days, attrgetter(name)) for name in ("tool", "model", "project")},
        chart=charts.build_tool_chart(amounts, _format_dollars if measure == "cost" else _abbreviate_number),
        abbreviate_number=_abbreviate_number,
        tool=tool,
        since=since,
        until=until,
        measure=measure,
    )


def _format_dollars(amount: float) -> str:
    return f"${amount:,.2f}".removesuffix(".00") if amount >= 0.01 else f"${amount:.4f}".rstrip("0").rstrip(".")


def _abbreviate_number(number: float) -> str:
    size, unit = next(((size, unit) for size, unit in _UNITS if number >= size), (1, ""))
    return f"{number / size:,.1f}".removesuffix(".0") + unit
