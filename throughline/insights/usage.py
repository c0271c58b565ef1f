"""Aggregates agents' token usage and its list-price cost."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from datetime import date, datetime, tzinfo
from functools import cache
from typing import NamedTuple

from throughline.db.conversation_cache import ConversationCache, group_items
from throughline.db.session import Session
from throughline.errors import validate_choice
from throughline.insights.prices import PROMPT_STEPS, PriceList
from throughline.search.retrieval.query import Filters

GROUP_KEYS = ("tool", "model", "project", "branch", "conversation", "day", "week", "month")
_PERIOD_FORMATS = {"day": "%Y-%m-%d", "week": "%G-W%V", "month": "%Y-%m"}
# A sub-agent's usage is attributed to its parent.
_CONVERSATIONS_SQL = """
    SELECT c.id, c.revision, c.tool, p.name AS project, coalesce(parent.id, c.id) AS conversation,
           coalesce(parent.title, c.title) AS title, coalesce(parent.branch, c.branch) AS branch
    FROM conversations c LEFT JOIN projects p ON p.id = c.project_id
    LEFT JOIN conversations parent ON parent.id = c.parent_id AND c.relation = 'subagent'
    WHERE %(tools)s::text[] IS NULL OR c.tool = ANY (%(tools)s)
"""
# Rows are per 15-minute slot, because midnight in every time zone falls on a slot boundary.
_USAGE_SQL = """
    SELECT c.id AS conversation_id, u.* FROM conversations c, LATERAL (
        SELECT min(called_at) AS first_at, max(called_at) AS last_at, model, service_tier,
               width_bucket(input_tokens + cached_tokens + cache_write_tokens - 1, %(steps)s::bigint[]) AS step,
               ARRAY[sum(input_tokens), sum(cached_tokens), sum(cache_write_tokens - cache_write_1h_tokens),
                     sum(cache_write_1h_tokens), sum(output_tokens)]::float8[] AS token_counts
        FROM (SELECT *, coalesce(at, c.started_at) AS called_at FROM usage WHERE conversation_id = c.id) call
        WHERE coalesce(called_at >= %(since)s, true) AND coalesce(called_at < %(until)s, true)
        GROUP BY date_bin('15 minutes', called_at, '2000-01-01Z'), model, service_tier, step) u
    WHERE c.id = ANY (%(ids)s)
"""


@dataclass(frozen=True)
class TokenTotals:
    """Token counts and their cost."""

    # Input tokens that were not read from the cache.
    input_tokens: int
    cached_tokens: int
    output_tokens: int
    # US dollars at list price, for the models whose price is known. None if there is no such model.
    cost: float | None
    # The part of `input_tokens` that was written to the cache.
    cache_write_tokens: int
    unpriced_tokens: int

    @property
    def tokens(self) -> int:
        """The total token count."""
        return self.input_tokens + self.cached_tokens + self.output_tokens


@dataclass(frozen=True)
class UsageRow(TokenTotals):
    """Usage of one tool, model and project."""

    tool: str
    model: str | None
    project: str | None


@dataclass(frozen=True)
class DailyUsageRow(UsageRow):
    """Usage of one tool, model and project on one day."""

    day: date


@dataclass(frozen=True)
class UsageGroup(TokenTotals):
    """Usage for one value of a key in `GROUP_KEYS`."""

    # A name, a conversation id, or an ISO 8601 day, week or month. None if unknown.
    key: str | None
    # Only for a conversation.
    title: str | None


class _Conversation(NamedTuple):
    id: str
    revision: int
    tool: str
    project: str | None
    # These three are the parent's, for a sub-agent.
    conversation: str
    title: str
    branch: str | None


class _UsageBucket(NamedTuple):
    """A conversation's calls of one model, at one price, in one 15-minute slot."""

    first_at: datetime
    last_at: datetime
    model: str | None
    tokens: TokenTotals


def list_daily_usage(db: Session, filters: Filters, zone: tzinfo | None = None) -> list[DailyUsageRow]:
    """List usage by day in `zone` (default: local), tool, model and project, newest first.

    A call that a fork repeats counts once.
    """
    groups = _sum_groups(
        ((source.tool, bucket.model, source.project, bucket.first_at.astimezone(zone).date()), bucket.tokens)
        for source, bucket in _list_buckets(db, filters)
    )
    rows = [
        DailyUsageRow(**vars(tokens), tool=tool, model=model, project=project, day=day)
        for (tool, model, project, day), tokens in groups.items()
    ]
    return sorted(rows, key=lambda row: row.day, reverse=True)


def summarize_usage_by(db: Session, filters: Filters, key: str, zone: tzinfo | None = None) -> list[UsageGroup]:
    """Sum usage by `key`, one of `GROUP_KEYS`. Periods are listed newest first, other groups highest cost first.

    Periods are in `zone`, which defaults to local time.
    """
    validate_choice(key, GROUP_KEYS, "grouping key")

    def get_group(conversation: _Conversation, bucket: _UsageBucket) -> tuple[str | None, str | None]:
        if key in _PERIOD_FORMATS:
            return bucket.first_at.astimezone(zone).strftime(_PERIOD_FORMATS[key]), None
        value = getattr(bucket if key == "model" else conversation, key)
        return value, conversation.title if key == "conversation" else None

    groups = _sum_groups(
        (get_group(conversation, bucket), bucket.tokens) for conversation, bucket in _list_buckets(db, filters)
    )
    rows = [UsageGroup(**vars(tokens), key=value, title=title) for (value, title), tokens in groups.items()]
    return sorted(rows, key=lambda row: row.key or "", reverse=True) if key in _PERIOD_FORMATS else rows


def summarize_usage(days: Iterable[DailyUsageRow]) -> list[UsageRow]:
    """Sum daily usage by tool, model and project, highest cost first."""
    by_key = group_usage(days, lambda row: (row.tool, row.model, row.project))
    return [
        UsageRow(**vars(tokens), tool=tool, model=model, project=project)
        for (tool, model, project), tokens in by_key.items()
    ]


def group_usage[K](days: Iterable[DailyUsageRow], by: Callable[[DailyUsageRow], K]) -> dict[K, TokenTotals]:
    """Sum daily usage by the key function `by`, highest cost first."""
    return _sum_groups((by(row), row) for row in days)


def sum_tokens(rows: Iterable[TokenTotals]) -> TokenTotals:
    """Sum token counts and costs."""
    inputs = cached = outputs = cache_written = unpriced = 0
    costs = []
    for row in rows:
        inputs, cached, outputs = inputs + row.input_tokens, cached + row.cached_tokens, outputs + row.output_tokens
        cache_written, unpriced = cache_written + row.cache_write_tokens, unpriced + row.unpriced_tokens
        costs += [] if row.cost is None else [row.cost]
    return TokenTotals(inputs, cached, outputs, round(sum(costs), 6) if costs else None, cache_written, unpriced)


def format_cost(tokens: TokenTotals) -> str:
    """Format the cost as $1.20, or as $1.20+ if some models have no known price."""
    if tokens.cost is None:
        return "unknown"
    amount = "<$0.01" if 0 < tokens.cost < 0.005 else f"${tokens.cost:,.2f}"
    return f"{amount}+" if tokens.unpriced_tokens else amount


def _list_buckets(db: Session, filters: Filters) -> list[tuple[_Conversation, _UsageBucket]]:
    conversations = db.fetch_rows(_Conversation, _CONVERSATIONS_SQL, {"tools": list(filters.tools) or None})
    buckets = _bucket_cache.load_items(db, {conversation.id: conversation.revision for conversation in conversations})
    if filters.since or filters.until:
        bounds = list(filter(None, (filters.since, filters.until)))
        split_ids = [
            conversation_id
            for conversation_id, group in buckets.items()
            if any(bucket.first_at < bound <= bucket.last_at for bucket in group for bound in bounds)
        ]
        buckets |= group_items(split_ids, _load_buckets(db, split_ids, filters.since, filters.until))
    return [
        (conversation, bucket)
        for conversation in conversations
        for bucket in buckets[conversation.id]
        if filters.includes_time(bucket.first_at)
    ]


def _load_buckets(
    db: Session, ids: list[str], since: datetime | None = None, until: datetime | None = None
) -> Iterator[tuple[str, _UsageBucket]]:
    get_rates = cache(_price_list.get_rates)
    for row in db.fetch_named(_USAGE_SQL, {"ids": ids, "since": since, "until": until, "steps": list(PROMPT_STEPS)}):
        # They are in the order of `Rates`.
        if not any(counts := row.token_counts):
            continue
        uncached, cached, written_5m, written_1h, output = map(int, counts)
        cache_written = written_5m + written_1h
        rates = get_rates(row.model, row.first_at.date(), row.step, row.service_tier)
        cost = math.sumprod(rates, counts) if rates else None
        unpriced = 0 if rates else int(sum(counts))
        tokens = TokenTotals(uncached + cache_written, cached, output, cost, cache_written, unpriced)
        yield row.conversation_id, _UsageBucket(row.first_at, row.last_at, row.model, tokens)


_price_list = PriceList()
_bucket_cache = ConversationCache(_load_buckets)


def _sum_groups[K](keyed_rows: Iterable[tuple[K, TokenTotals]]) -> dict[K, TokenTotals]:
    groups = defaultdict(list)
    for key, row in keyed_rows:
        groups[key].append(row)
    group_totals = [(key, sum_tokens(group)) for key, group in groups.items()]
    return dict(sorted(group_totals, key=lambda pair: (-(pair[1].cost or 0), -pair[1].tokens, str(pair[0]))))
