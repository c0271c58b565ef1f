"""Text formatting that all interfaces share."""

import re
from datetime import datetime

_SENTENCE_END = re.compile(r"(?<!\b\d)(?<!e\.g)(?<!i\.e)[.!?;](?= )|[。！？]")
_WORD_BOUNDARY = re.compile(r" |(?<=[\u0e00-\u0e7f\u3000-\u9fff])")


def format_count(number: int, noun: str, plural: str | None = None) -> str:
    """Return `number` with the singular or plural of `noun`, as in "1,200 messages"."""
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def format_date(timestamp: datetime) -> str:
    """Return the date of `timestamp` in local time, as in "2026-03-31"."""
    return timestamp.astimezone().date().isoformat()


def format_remaining_time(seconds: int | None) -> str:
    """Return an estimate such as "about 3 minutes left", or "" for None."""
    if seconds is None:
        return ""
    return "under a minute left" if seconds < 60 else f"about {format_count(round(seconds / 60), 'minute')} left"


def truncate_text(text: str, max_length: int) -> str:
    """Truncate `text` to `max_length`, on one line so that stored text cannot imitate a heading."""
    line = " ".join(text.split())
    return line if len(line) <= max_length else line[: max_length - 1].rstrip() + "…"


def truncate_sentences(text: str, max_length: int) -> str:
    """Return, on one line, the leading sentences of `text` that fit in `max_length`, followed by an ellipsis.

    If they fill less than a third of it, return the leading words instead. A word is never split.
    """
    line = " ".join(text.split())
    if len(line) <= max_length:
        return line
    prefix = line[: max(max_length - 1, 0)]
    end = max((match.end() for match in _SENTENCE_END.finditer(prefix) if match.end() < len(prefix)), default=0)
    if end < max_length // 3:
        end = max(
            (match.start() for match in _WORD_BOUNDARY.finditer(prefix) if match.start() < len(prefix)), default=0
        )
    return f"{line[:end]} …".lstrip()
