"""Parses a statement's expiry date, such as "until Friday"."""

import calendar
import re
from datetime import UTC, date, datetime, time, timedelta

from throughline.text.dates import MONTH_PATTERN, WEEKDAYS, parse_month

_UNTIL = re.compile(
    rf"""\b(?:until|till|til)\s+(?P<article>the\s+)?(?:
        (?P<iso>\d{{4}}-\d\d-\d\d)
      | (?P<tomorrow>tomorrow)
      | (?P<next>next\s+)?(?:this\s+)?(?P<weekday>{"|".join(WEEKDAYS)})
      | end\s+of\s+(?:the\s+|this\s+)?(?P<period>week|month|year)
      | (?:end\s+of\s+)?(?:(?P<day>\d\d?)(?:st|nd|rd|th)?\s+(?:of\s+)?)?{MONTH_PATTERN}
        (?:\s+(?P<day_after>\d\d?)(?:st|nd|rd|th)?\b)?(?:,?\s+(?P<year>\d{{4}}))?
    )\b""",
    re.IGNORECASE | re.VERBOSE,
)
# These months are also given names. One is a date only if it ends its clause, unlike in "until Jan has signed off".
_GIVEN_NAMES = frozenset({"jan", "mar", "april", "may", "june", "jun", "august"})
_DATE_BOUNDARY = re.compile(
    r"""\s*(?:$|[^\w\s'’])|\s+(?:\d|(?:at|because|since|so|as|for|due|while|when|unless|but|in|on|to|morning|afternoon
    |evening|night|noon|midnight|eod|utc|inclusive|please|only|next|this|last)\b)""",
    re.IGNORECASE | re.VERBOSE,
)
# "until Friday's build passes" and "until the March release is out" state a condition.
_POSSESSIVE = re.compile(r"['’]s\b")
# "We used Heroku until March" describes the past, so it has no expiry.
_PAST_TENSE = re.compile(r"\b(?:was|were|had|used|ran|did|didn't|wasn't|up)\b", re.IGNORECASE)


def parse_expiry(text: str, said_at: datetime) -> datetime | None:
    """Return the end of the day that `text` names, in UTC, or None. An ambiguous day resolves to the later date."""
    match = _UNTIL.search(text)
    if not match or _PAST_TENSE.search(text[: match.start()]) or _is_condition(match):
        return None
    try:
        end = datetime.combine(_resolve_end_date(match, said_at.date()) + timedelta(days=1), time(), UTC)
    except ValueError, OverflowError:  # such as 31 June
        return None
    return end if end > said_at else None


def _is_condition(match: re.Match[str]) -> bool:
    """Return whether the matched words begin a clause, and so name no date."""
    if _POSSESSIVE.match(match.string, match.end()):
        return True
    has_number = match["day"] or match["day_after"] or match["year"]
    is_ambiguous = not has_number and (match["article"] or (match["month"] or "").lower() in _GIVEN_NAMES)
    is_period_end = "end" in match[0].lower()
    return bool(is_ambiguous) and not is_period_end and not _DATE_BOUNDARY.match(match.string, match.end())


def _resolve_end_date(match: re.Match[str], today: date) -> date:
    period = (match["period"] or "").lower()
    if match["iso"]:
        return date.fromisoformat(match["iso"])
    if match["tomorrow"]:
        return today + timedelta(days=1)
    if match["weekday"]:
        days_ahead = WEEKDAYS.index(match["weekday"].lower()) - today.weekday()
        return today + timedelta(days=days_ahead + 7 if days_ahead <= 0 or match["next"] else days_ahead)
    if period == "week":
        return today + timedelta(days=6 - today.weekday())
    month = {"month": today.month, "year": 12}.get(period) or parse_month(match["month"])
    day = int(match["day"] or match["day_after"] or 0)
    year = int(match["year"] or today.year + ((month, day or 31) < (today.month, today.day)))
    return date(year, month, day or calendar.monthrange(year, month)[1])
