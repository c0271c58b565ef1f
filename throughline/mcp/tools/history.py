"""Handler for the `history` tool."""

from collections.abc import Iterator

from throughline.continuity.agents.injections import ContextItem
from throughline.continuity.briefs.formatting import shorten_id
from throughline.db.session import Session
from throughline.history.shipped import format_commit, format_pull_request
from throughline.insights.friction import build_friction_report
from throughline.insights.timeline import build_timeline
from throughline.insights.usage import format_cost, summarize_usage_by
from throughline.mcp.dispatch import ToolContext
from throughline.mcp.schemas import HistoryArguments
from throughline.search.retrieval.query import Filters, parse_filters
from throughline.text.formatting import format_count, truncate_text

_MAX_TEXT_LENGTH = 120
_MAX_SHIPPED_COUNT = 3


def handle_history(call: ToolContext, arguments: HistoryArguments) -> list[ContextItem]:
    """Return the project's conversations by date, its friction report, or its token usage."""
    filters = parse_filters(since=arguments.since, until=arguments.until)
    if arguments.view == "friction":
        items = list(_iterate_friction(call.db, filters, max(arguments.limit // 2, 1)))
    elif arguments.view == "usage":
        items = [
            ContextItem(
                f"- {_clip_text(group.title or group.key or 'unknown')}: {format_cost(group)}, {group.tokens:,} tokens"
            )
            for group in summarize_usage_by(call.db, filters, arguments.by or "model")[: arguments.limit]
        ]
    else:
        items = list(_iterate_conversations(call.db, filters, arguments.limit + 1))
        if len(items) > arguments.limit:
            items[arguments.limit :] = [ContextItem("There are more. Raise `limit`, or set `until`.")]
    return items or [ContextItem("Nothing is on record for that.")]


def _iterate_conversations(db: Session, filters: Filters, day_count: int) -> Iterator[ContextItem]:
    for day in build_timeline(db, filters, day_count):
        entries = [(work.tool, conversation) for work in day.work for conversation in work.conversations]
        for tool, conversation in sorted(entries, key=lambda entry: entry[1].at, reverse=True):
            shipped = [*map(format_pull_request, conversation.pull_requests), *map(format_commit, conversation.commits)]
            text = f"{day.day} {tool}: {_clip_text(conversation.request)}"
            if shipped:
                text += f" → {'; '.join(map(_clip_text, shipped[:_MAX_SHIPPED_COUNT]))}"
            if len(shipped) > _MAX_SHIPPED_COUNT:
                text += f"; {len(shipped) - _MAX_SHIPPED_COUNT} more"
            yield _cite_message(text, conversation.message_id)


def _iterate_friction(db: Session, filters: Filters, limit: int) -> Iterator[ContextItem]:
    report = build_friction_report(db, filters, limit)
    for correction in report.corrections:
        text = f'Typed in {correction.conversation_count} conversations: "{_clip_text(correction.text)}"'
        yield _cite_message(text, correction.evidence[0].message_id)
    for entry in report.failing_commands:
        text = f'`{_clip_text(entry.command)}` failed {entry.failure_count}× with "{_clip_text(entry.error)}"'
        replacement = f"; `{entry.replacement}` worked" if entry.replacement else ""
        yield _cite_message(text + replacement, entry.evidence[0].message_id)
    for conversation in report.costly_conversations:
        commit_count = format_count(conversation.commit_count, "commit")
        yield ContextItem(f"- Cost {format_cost(conversation)}, {commit_count}: {_clip_text(conversation.title)}")


def _cite_message(text: str, message_id: str) -> ContextItem:
    return ContextItem(f"- {text} (message {shorten_id(message_id)})", (("message", message_id),))


def _clip_text(text: str) -> str:
    return truncate_text(text, _MAX_TEXT_LENGTH)
