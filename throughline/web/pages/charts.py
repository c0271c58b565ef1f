"""Lays out a chart of stacked columns over time, in percentages, for `charts.html` to draw at any width."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import date, timedelta
from math import ceil, floor, log10

_MIN_COLUMN_COUNT, _MAX_COLUMN_COUNT = 14, 100
_LABEL_COUNT, _MAX_GRID_LINE_COUNT = 5, 4
_BAR_WIDTH_RATIO = 0.76


@dataclass(frozen=True)
class ChartSegment:
    """One tool's segment of a stacked column."""

    tool: str
    title: str
    x: float
    y: float
    height: float


@dataclass(frozen=True)
class Chart:
    """The layout of a stacked column chart, in percentages."""

    period: str
    tools: list[str]
    width: float
    blocks: list[ChartSegment]
    # (position, label) pairs.
    lines: list[tuple[float, str]]
    dates: list[tuple[float, str]]


def build_tool_chart(amounts: Iterable[tuple[date, str, float]], format_value: Callable[[float], str]) -> Chart | None:
    """Lay out `amounts` by day, or by weeks if there are too many days. Returns None if no amount is positive."""
    if not (points := [(day, tool, amount) for day, tool, amount in amounts if amount > 0]):
        return None
    first_day, last_day = min(points)[0], max(points)[0]
    span_days = (last_day - first_day).days + 1
    days_per_column = 1 if span_days <= _MAX_COLUMN_COUNT else 7 * ceil(span_days / 7 / _MAX_COLUMN_COUNT)
    first_day = first_day - timedelta(
        first_day.weekday() if days_per_column > 1 else max(0, _MIN_COLUMN_COUNT - span_days)
    )
    column_count = (last_day - first_day).days // days_per_column + 1
    columns: dict[int, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    totals: dict[str, float] = defaultdict(float)
    for day, tool, amount in points:
        columns[(day - first_day).days // days_per_column][tool] += amount
        totals[tool] += amount
    tools = sorted(totals, key=lambda tool: -totals[tool])
    ticks = _compute_ticks(max(sum(column.values()) for column in columns.values()))

    def format_start_date(column: int) -> str:
        day = first_day + timedelta(column * days_per_column)
        return f"{day.day} {day:%b}" + (f" {day.year}" if span_days > 365 else "")

    blocks = []
    for column, amount_by_tool in columns.items():
        top = 100.0
        for tool in filter(amount_by_tool.__contains__, tools):
            height = 100 * amount_by_tool[tool] / ticks[-1]
            top -= height
            prefix = "From " if days_per_column > 1 else ""
            title = f"{prefix}{format_start_date(column)}, {tool}: {format_value(amount_by_tool[tool])}"
            blocks.append(
                ChartSegment(tool, title, 100 * (column + (1 - _BAR_WIDTH_RATIO) / 2) / column_count, top, height)
            )
    step = ceil(column_count / _LABEL_COUNT)
    return Chart(
        {1: "day", 7: "week"}.get(days_per_column, f"{days_per_column // 7} weeks"),
        tools,
        100 * _BAR_WIDTH_RATIO / column_count,
        blocks,
        [(100 - 100 * value / ticks[-1], format_value(value)) for value in ticks],
        [
            (100 * (column + 0.5) / column_count, format_start_date(column))
            for column in range(step // 2, column_count, step)
        ],
    )


def _compute_ticks(max_value: float) -> list[float]:
    """Return round axis values from zero to the first that reaches `max_value`."""
    unit = 10.0 ** floor(log10(max_value / _MAX_GRID_LINE_COUNT))
    step = next(unit * factor for factor in (1, 2, 5, 10, 20) if unit * factor * _MAX_GRID_LINE_COUNT >= max_value)
    return [step * number for number in range(ceil(max_value / step) + 1)]
