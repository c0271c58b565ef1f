"""Summarizes what was asked, shipped and decided, by day, project and tool."""

from collections import defaultdict
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta, tzinfo
from itertools import chain
from operator import attrgetter
from typing import Any
from zoneinfo import ZoneInfo

from throughline.db.conversation_cache import ConversationCache
from throughline.db.session import Session
from throughline.errors import InvalidInputError
from throughline.history.shipped import Commit, PullRequest, load_shipped_work
from throughline.memory.queries import load_memories
from throughline.memory.schemas import Memory
from throughline.search.retrieval.query import Filters

# Midnight in every time zone falls on a slot boundary.
_SLOT_MINUTES = 15
_MAX_DECISIONS_PER_DAY = 5
_CONVERSATIONS_SQL = """
    SELECT c.id, c.revision, c.title, c.tool, p.name AS project, c.started_at, c.ended_at,
           CASE WHEN c.relation = 'subagent' THEN c.parent_id END AS parent_id
    FROM conversations c LEFT JOIN projects p ON p.id = c.project_id
    WHERE (%(tools)s::text[] IS NULL OR c.tool = ANY (%(tools)s))
      AND coalesce(c.ended_at >= %(since)s, true) AND coalesce(c.started_at < %(until)s, true)
"""
# Messages are aggregated to positions and then looked up, because ordered aggregates would sort every message's text.
# `request` is only read for a conversation's later days, and `names_task` is slow, so it is loaded separately.
_SLOTS_SQL = """
    SELECT conversation_id::text, start, prompt_count, edit_count, prompt_positions,
           (SELECT id::text FROM messages m WHERE m.conversation_id = slot.conversation_id
              AND m.position = slot.message_position) AS message_id
    FROM (SELECT conversation_id, date_bin(make_interval(mins => %(minutes)s), at, '2000-01-01Z') AS start,
                 count(*) FILTER (WHERE kind = 'prompt') AS prompt_count,
                 count(*) FILTER (WHERE action = 'edit') AS edit_count,
                 coalesce(min(position) FILTER (WHERE kind = 'prompt'), min(position)) AS message_position,
                 array_agg(position) FILTER (WHERE kind = 'prompt' AND origin <> 'answer') AS prompt_positions
          FROM messages
          WHERE conversation_id = ANY (%(ids)s) AND coalesce(at >= %(since)s, true) AND coalesce(at < %(until)s, true)
          GROUP BY 1, 2) slot
"""
_REQUESTS_SQL = """
    SELECT (SELECT format_title(text)
            FROM (SELECT text FROM messages WHERE conversation_id = entry.id AND position = ANY (entry.positions::int[])
                  ORDER BY position OFFSET 0) prompt
            WHERE names_task(text) LIMIT 1) AS request
    FROM unnest(%s::text[], %s::text[]) WITH ORDINALITY AS entry (id, positions, index) ORDER BY index
"""
_DECISIONS_SQL = """
    SELECT id::text, said_at FROM memory_chunks m
    WHERE status IN ('active', 'superseded', 'stale') AND (%(tools)s::text[] IS NULL OR tool = ANY (%(tools)s))
      AND (category IN ('decision', 'rule') OR id IN (SELECT superseded_by FROM memory_chunks)) AND extractor <> 'file'
      AND (requested_projects() IS NULL OR project_id = ANY (requested_projects()))
      AND coalesce(said_at >= %(since)s, true) AND coalesce(said_at < %(until)s, true)
    ORDER BY author = 'person' DESC, said_at DESC, sequence DESC, id
"""


@dataclass
class ConversationDay:
    """What one conversation was asked, and what it shipped, on one day."""

    id: str
    title: str
    # The start of its first 15-minute slot, and a message in that slot.
    at: datetime
    message_id: str
    # The title on the day that it started; later, the day's first prompt that names a task.
    request: str = ""
    commits: list[Commit] = field(default_factory=list)
    pull_requests: list[PullRequest] = field(default_factory=list)


@dataclass
class WorkSummary:
    """One tool's activity in one project on one day. Sub-agent activity is attributed to the parent."""

    project: str | None
    tool: str
    prompts: int = 0
    edits: int = 0
    # Counted in 15-minute slots that contain a message.
    minutes: int = 0
    conversations: list[ConversationDay] = field(default_factory=list)


@dataclass(frozen=True)
class TimelineDay:
    """One day's activity and decisions."""

    day: date
    # The number of inactive days since the previous active day.
    gap_days: int
    # Concurrent agents are counted once.
    minutes: int
    work: list[WorkSummary]
    decision_count: int
    # User-authored first, then newest first.
    decisions: list[Memory]


@dataclass(frozen=True)
class _Conversation:
    id: str
    revision: int
    title: str
    tool: str
    project: str | None
    started_at: datetime
    ended_at: datetime
    parent_id: str | None


@dataclass(frozen=True, slots=True)
class _Slot:
    conversation_id: str
    start: datetime
    prompt_count: int
    edit_count: int
    message_id: str
    prompt_positions: list[int] | None


def parse_time_zone(name: str | None) -> tzinfo | None:
    """Parse an IANA time zone name. Returns None, meaning local time, if `name` is empty."""
    try:
        return ZoneInfo(name) if name else None
    except KeyError, ValueError, OSError:
        raise InvalidInputError(
            f"{str(name)[:80]!r} is not a time zone. Give one such as Europe/Berlin, or UTC."
        ) from None


def build_timeline(
    db: Session, filters: Filters, limit: int, offset: int = 0, zone: tzinfo | None = None
) -> list[TimelineDay]:
    """List the most recent days with activity or decisions, newest first."""
    params: dict[str, Any] = {"tools": list(filters.tools) or None, "since": filters.since, "until": filters.until}
    decision_ids = defaultdict(list)
    for decision in db.fetch_named(_DECISIONS_SQL, params):
        decision_ids[decision.said_at.astimezone(zone).date()].append(decision.id)
    conversations = {row.id: row for row in db.fetch_rows(_Conversation, _CONVERSATIONS_SQL, params)}
    # Load one extra day to compute the last visible day's `gap_days`.
    recent = _select_recent_conversations(list(conversations.values()), filters, offset + limit + 1, zone)
    work, slots = _aggregate_work(db, _list_slots(db, recent, filters), conversations, zone)
    days = sorted(work.keys() | decision_ids.keys(), reverse=True)[offset : offset + limit + 1]
    visible_ids = {day: decision_ids[day][:_MAX_DECISIONS_PER_DAY] for day in days[:limit]}
    memories = {memory.id: memory for memory in load_memories(db, list(chain.from_iterable(visible_ids.values())))}
    timeline = [
        TimelineDay(
            day,
            (day - earlier).days - 1,
            len(slots[day]) * _SLOT_MINUTES,
            sorted(work[day].values(), key=lambda summary: -summary.minutes),
            len(decision_ids[day]),
            [memories[memory_id] for memory_id in visible_ids[day] if memory_id in memories],
        )
        for day, earlier in zip(visible_ids, [*days[1:], *(last - timedelta(1) for last in days[-1:])], strict=False)
    ]
    _attach_shipped_work(db, timeline, filters, zone)
    return timeline


def format_duration(minutes: int) -> str:
    """Format `minutes` as, for example, "1 h 15 min"."""
    hours, remainder = divmod(minutes, 60)
    return " ".join(f"{number} {unit}" for number, unit in ((hours, "h"), (remainder, "min")) if number)


def _select_recent_conversations(
    conversations: list[_Conversation], filters: Filters, day_count: int, zone: tzinfo | None
) -> list[_Conversation]:
    """Return the conversations that can overlap the latest `day_count` active days.

    A conversation's first and last days are active, which bounds how far back messages must be read.
    """
    timestamps = (
        timestamp for conversation in conversations for timestamp in (conversation.started_at, conversation.ended_at)
    )
    active_days = {
        timestamp.astimezone(zone).date() for timestamp in timestamps if not filters.until or timestamp < filters.until
    }
    earliest = sorted(active_days)[-day_count] if len(active_days) >= day_count else date.min
    return [conversation for conversation in conversations if conversation.ended_at.astimezone(zone).date() >= earliest]


def _list_slots(db: Session, conversations: list[_Conversation], filters: Filters) -> list[_Slot]:
    """List the activity of `conversations` in the time range of `filters`, oldest first."""
    whole_revisions = {
        conversation.id: conversation.revision
        for conversation in conversations
        if filters.includes_time(conversation.started_at) and filters.includes_time(conversation.ended_at)
    }
    slots = list(chain.from_iterable(_slot_cache.load_items(db, whole_revisions).values()))
    if split_ids := [conversation.id for conversation in conversations if conversation.id not in whole_revisions]:
        slots += [slot for _, slot in _load_slots(db, split_ids, filters.since, filters.until)]
    return sorted(slots, key=attrgetter("start", "conversation_id"))


def _load_slots(
    db: Session, ids: list[str], since: datetime | None = None, until: datetime | None = None
) -> list[tuple[str, _Slot]]:
    params = {"ids": ids, "since": since, "until": until, "minutes": _SLOT_MINUTES}
    return [(slot.conversation_id, slot) for slot in db.fetch_rows(_Slot, _SLOTS_SQL, params)]


_slot_cache = ConversationCache(_load_slots)


def _aggregate_work(
    db: Session, rows: list[_Slot], conversations: dict[str, _Conversation], zone: tzinfo | None
) -> tuple[dict[date, dict[tuple[str | None, str], WorkSummary]], dict[date, set[datetime]]]:
    """Return, per day, the activity of each (project, tool) and the set of active slots."""
    work: dict[date, dict[tuple[str | None, str], WorkSummary]] = defaultdict(dict)
    slots: dict[date, set[datetime]] = defaultdict(set)
    entries: dict[tuple[date, str], ConversationDay] = {}
    prompt_positions: dict[tuple[date, str], list[int]] = defaultdict(list)
    counted = set()
    for slot in rows:
        conversation, day = conversations[slot.conversation_id], slot.start.astimezone(zone).date()
        key = (conversation.project, conversation.tool)
        summary = work[day].get(key) or work[day].setdefault(key, WorkSummary(*key))
        summary.prompts, summary.edits = summary.prompts + slot.prompt_count, summary.edits + slot.edit_count
        summary.minutes += 0 if (key, slot.start) in counted else _SLOT_MINUTES
        counted.add((key, slot.start))
        slots[day].add(slot.start)
        root = conversations.get(conversation.parent_id or "", conversation)
        if not (entry := entries.get((day, root.id))):
            entry = entries[day, root.id] = ConversationDay(
                root.id, root.title, slot.start, slot.message_id, root.title
            )
            summary.conversations.append(entry)
        if conversation is root and root.started_at.astimezone(zone).date() < day:
            prompt_positions[day, root.id] += slot.prompt_positions or []
    ids = [conversation_id for _, conversation_id in prompt_positions]
    # Postgres has no jagged arrays, so each list is passed as an array literal.
    literals = [f"{{{','.join(map(str, positions))}}}" for positions in prompt_positions.values()]
    for entry_key, row in zip(prompt_positions, db.fetch_named(_REQUESTS_SQL, [ids, literals]), strict=True):
        entries[entry_key].request = row.request or entries[entry_key].title
    return work, slots


def _attach_shipped_work(db: Session, days: list[TimelineDay], filters: Filters, zone: tzinfo | None) -> None:
    entries = [(day.day, entry) for day in days for work in day.work for entry in work.conversations]
    shipped = load_shipped_work(db, (entry.id for _, entry in entries))

    def is_on_day(at: datetime, day: date) -> bool:
        return filters.includes_time(at) and at.astimezone(zone).date() == day

    for day, entry in entries:
        entry.commits = [commit for commit in shipped[entry.id].commits if is_on_day(commit.at, day)]
        entry.pull_requests = [request for request in shipped[entry.id].pull_requests if is_on_day(request.at, day)]
