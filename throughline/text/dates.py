"""Parses dates: option values such as "3d", and English expressions such as "last week" or "on 8 May 2025"."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from typing import TYPE_CHECKING

from throughline.errors import InvalidInputError

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

_MONTHS = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
]
WEEKDAYS = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"]
_NUMBERS = {"a": 1, "one": 1, "two": 2, "three": 3, "four": 4, "five": 5, "six": 6, "a couple of": 2, "a few": 3}
_DAYS_PER_UNIT = {"day": 1, "week": 7, "month": 30, "year": 365}
MONTH_PATTERN = "(?P<month>" + "|".join(f"{name[:3]}(?:{name[3:]})?" for name in _MONTHS) + r"|sept)\b"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th)?\b"
_YEAR = r"(?P<year>20\d\d)\b"
_COUNT = r"(?P<count>\d{1,3}|" + "|".join(_NUMBERS) + ")"
_UNIT = "(?P<unit>day|week|month|year)"
# Most specific first. A bare month or year requires a preposition: "may" is also a verb, and 2048 a size.
_DATE_PATTERNS = [
    re.compile(rf"\b{pattern}\b", re.IGNORECASE | re.ASCII)
    for pattern in (
        rf"{_YEAR}-(?P<month>\d\d)-{_DAY}",
        rf"{_DAY} (?:of )?{MONTH_PATTERN},? ?{_YEAR}",
        rf"{MONTH_PATTERN} {_DAY},? ?{_YEAR}",
        rf"{MONTH_PATTERN},? (?:of )?{_YEAR}",
        rf"{MONTH_PATTERN} {_DAY}",
        rf"(?:on|from|the|around) {_DAY} (?:of )?{MONTH_PATTERN}",
        rf"(?:in|during|from|of|last|early|mid|late|around)[ -](?P<month>{'|'.join(_MONTHS)})",
        rf"(?:on|last|this) (?P<weekday>{'|'.join(WEEKDAYS)})",
        "(?P<near>yesterday|last night|today|this morning|this afternoon)",
        rf"{_COUNT} {_UNIT}s? (?P<ago>ago)",
        rf"(?P<past>last|past) {_COUNT} {_UNIT}s",
        rf"(?P<which>last|past|this) {_UNIT}",
        rf"(?:in|during|from|of) {_YEAR}",
    )
]
# A month without a year matches that month in each of this many years.
_MAX_YEARS_BACK = 10
# Events are discussed more after they happen than before. Proximity decays to 1/e in this many days.
_DECAY_DAYS_BEFORE, _DECAY_DAYS_AFTER = 1.0, 5.0
_SECONDS_PER_DAY = 86_400
_AGE = re.compile(r"(\d{1,4})([hdw])")
_HOURS_PER_UNIT = {"h": 1, "d": 24, "w": 168}


@dataclass(frozen=True)
class DateMentions:
    """A date expression and the periods that it can refer to."""

    words: str
    # Candidate (start, stop) pairs, newest first.
    periods: tuple[tuple[datetime, datetime], ...]

    def compute_proximity(self, seconds: NDArray[np.float64]) -> NDArray[np.float64]:
        """Score each Unix timestamp in `seconds`: 1 inside a period, decaying exponentially outside."""
        import numpy as np  # imported here, because hooks use this module

        starts, stops = np.array([[start.timestamp(), stop.timestamp()] for start, stop in self.periods]).T[:, :, None]
        distance = (
            np.maximum((starts - seconds) / _DECAY_DAYS_BEFORE, (seconds - stops) / _DECAY_DAYS_AFTER).clip(0).min(0)
        )
        proximity: NDArray[np.float64] = np.exp(-distance / _SECONDS_PER_DAY)
        return proximity


def parse_time(text: str, *, end: bool = False, zone: tzinfo | None = None) -> datetime:
    """Parse a date, an ISO 8601 time, or an age such as 12h, 3d or 2w. With `end`, a date means the end of that day.

    Input without a UTC offset is in `zone`, which defaults to local time.
    """
    if age := _AGE.fullmatch(text):
        return datetime.now(UTC) - timedelta(hours=int(age[1]) * _HOURS_PER_UNIT[age[2]])
    try:
        timestamp = datetime.fromisoformat(text)
        timestamp += timedelta(days=1) if end and len(text) <= len("2026-01-31") else timedelta()
        return timestamp.replace(tzinfo=timestamp.tzinfo or zone).astimezone(UTC)
    except ValueError, OverflowError:
        raise InvalidInputError(
            f"{text[:80]!r} is not a time. Write 2026-03-31, 2026-03-31T14:00Z, or an age such as 3d."
        ) from None


def parse_month(text: str) -> int:
    """Return the number of a month that is given in digits or matches `MONTH_PATTERN`."""
    return int(text) if text.isdigit() else [name[:3] for name in _MONTHS].index(text[:3].lower()) + 1


def parse_date_mentions(text: str, now: datetime) -> DateMentions | None:
    """Parse the most specific date expression in `text`. Day boundaries use the time zone of `now`."""
    for pattern in _DATE_PATTERNS:
        if match := pattern.search(text):
            groups = {name: value.lower() for name, value in match.groupdict().items() if value}
            with suppress(ValueError, OverflowError):  # earlier than `date.min`
                days = (
                    list(_resolve_calendar_dates(groups, now.date()))
                    if groups.keys() & {"month", "year"}
                    else [_resolve_relative_dates(groups, now.date())]
                )
                if days:
                    starts, stops = (
                        [datetime.combine(day, time(), now.tzinfo) for day in bounds]
                        for bounds in zip(*days, strict=True)
                    )
                    return DateMentions(match[0], tuple(zip(starts, stops, strict=True)))
    return None


def _resolve_calendar_dates(groups: dict[str, str], today: date) -> Iterator[tuple[date, date]]:
    for year in [int(groups["year"])] if "year" in groups else range(today.year, today.year - _MAX_YEARS_BACK, -1):
        if "month" not in groups:
            start, stop = date(year, 1, 1), date(year + 1, 1, 1)
        else:
            month = parse_month(groups["month"])
            try:
                start = date(year, month, int(groups.get("day", 1)))
            except ValueError:  # the day does not exist in this year
                continue
            stop = start + timedelta(1) if "day" in groups else _get_next_month_start(start)
        if start <= today:
            yield start, stop


def _resolve_relative_dates(groups: dict[str, str], today: date) -> tuple[date, date]:
    tomorrow = today + timedelta(1)
    if "weekday" in groups:
        day = today - timedelta((today.weekday() - WEEKDAYS.index(groups["weekday"])) % 7 or 7)
        return day, day + timedelta(1)
    if "near" in groups:
        return (today - timedelta(1), today) if groups["near"] in ("yesterday", "last night") else (today, tomorrow)
    unit, count = groups["unit"], groups.get("count", "one")
    offset = timedelta(_DAYS_PER_UNIT[unit] * (_NUMBERS.get(count) or int(count)))
    if "ago" in groups:
        tolerance = timedelta(_DAYS_PER_UNIT[unit] // 2)
        return today - offset - tolerance, tomorrow - offset + tolerance
    if "past" in groups or groups["which"] == "past":
        return today - offset, tomorrow
    start = _get_period_start(unit, today)
    return (start, tomorrow) if groups["which"] == "this" else (_get_period_start(unit, start - timedelta(1)), start)


def _get_period_start(unit: str, day: date) -> date:
    return {
        "day": day,
        "week": day - timedelta(day.weekday()),
        "month": day.replace(day=1),
        "year": day.replace(month=1, day=1),
    }[unit]


def _get_next_month_start(month_start: date) -> date:
    return (month_start + timedelta(31)).replace(day=1)
