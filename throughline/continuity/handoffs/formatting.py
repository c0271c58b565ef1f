"""Formats a handoff as text within a token budget, by dropping whole items and sentences."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from throughline.continuity.schemas import Handoff
from throughline.text.authors import describe_author
from throughline.text.formatting import format_count, format_date, truncate_sentences
from throughline.text.validation import CHARACTERS_PER_TOKEN, MAX_TEXT_LENGTH, estimate_tokens

RESUME_TOKENS = 300
_SHORTENED_NOTICE = "Shortened; resuming with `full` gives it all."
_FILE_HEADINGS = {"changed": "Changed since", "missing": "Missing now", "unchanged": "Unchanged", "unknown": "Files"}
_EDITED_HEADINGS = _FILE_HEADINGS | {"unchanged": "Edited, unchanged since", "unknown": "Edited"}
# Priorities of the lines of a reconstructed summary, by label. Other lines have `_DEFAULT_SUMMARY_PRIORITY`.
_SUMMARY_PRIORITIES = {"Goal": 0, "Agent's plan": 0, "Stopped": 2, "Latest request": 3, "Then": 9, "Last reply": 7}
_DEFAULT_SUMMARY_PRIORITY = 4


@dataclass(frozen=True, eq=False)
class _Section:
    label: str
    items: Sequence[str]
    # Item `index` has priority `priority + index * step`. Lower values are included first.
    priority: float
    step: float = 1
    is_bulleted: bool = False
    # The section is one text, which may lose its last sentences. Such a section is first tried at this length.
    short_length: int | None = None


def format_handoff(handoff: Handoff, max_tokens: int | None = RESUME_TOKENS, notice: str = _SHORTENED_NOTICE) -> str:
    """Format `handoff` in about `max_tokens` tokens, or in full if `max_tokens` is None.

    `notice` ends a shortened text. Pass the result through `wrap_context` before sending it to an agent.
    """
    title = _format_title(handoff)
    max_length = MAX_TEXT_LENGTH if max_tokens is None else max_tokens * CHARACTERS_PER_TOKEN
    sections = [section for section in _build_sections(handoff, max_length) if any(section.items)]
    full_text = _join_sections(title, {section: list(section.items) for section in sections})
    if max_tokens is None or estimate_tokens(full_text) <= max_tokens:
        return full_text
    selected = _select_items(title, sections, max_length - len(notice) - 1)
    return f"{_join_sections(title, selected)}\n{notice}"


def format_handoff_headline(handoff: Handoff) -> str:
    """Format the name, status, date and first sentences of `handoff` on one line."""
    summary = truncate_sentences(handoff.summary, 140)
    return f"“{handoff.name}” ({handoff.status}, {format_date(handoff.saved_at)}): {summary}"


def _format_title(handoff: Handoff) -> str:
    timestamp = f"{handoff.saved_at:%Y-%m-%d %H:%M} UTC"
    title = f"Handoff “{handoff.name}”" if handoff.name else "Handoff"
    if handoff.reconstructed:
        saver = "" if handoff.is_own else f" of {describe_author(handoff.owner, is_own=False)}"
        return (
            f"{title}{saver}, reconstructed from {handoff.tool} conversation {handoff.conversation_id} ({timestamp}):"
        )
    agent_tool = (handoff.tool or "unnamed") if handoff.author == "agent" else None
    author = describe_author(handoff.owner, agent_tool, is_own=handoff.is_own)
    return f"{title}, as recorded by {author} on {timestamp}:"


def _build_sections(handoff: Handoff, max_length: int) -> Iterator[_Section]:
    """Yield the sections in display order."""
    if handoff.reconstructed:
        for label, _, text in (line.partition(": ") for line in handoff.summary.splitlines()):
            priority = _SUMMARY_PRIORITIES.get(label, _DEFAULT_SUMMARY_PRIORITY)
            yield _Section(label, [text], priority, short_length=max_length // (6 if priority else 3))
    else:
        yield _Section("Summary", [" ".join(handoff.summary.split())], 0, short_length=max_length // 3)
    if handoff.status != "open":
        note = " ".join((handoff.note or "no note").split())
        yield _Section(f"Marked {handoff.status}", [note], 0, short_length=max_length // 6)
    yield _Section("Branch", [handoff.branch or ""], 1)
    yield _Section("Commits, latest first", handoff.commits[::-1], 4, 3, is_bulleted=True)
    yield _Section("Pull requests", handoff.pull_requests[::-1], 6, 4)
    yield _Section("Last test", [handoff.last_test or ""], 3, short_length=max_length // 4)
    yield _Section("Last failing command", [handoff.failing_command or ""], 3, short_length=max_length // 4)
    yield _Section("In progress", handoff.in_progress, 1, 2, is_bulleted=True)
    next_items = [item for item in handoff.open_items if item not in handoff.in_progress]
    yield _Section("Next" if handoff.reconstructed else "Still open", next_items, 2, 1.5, is_bulleted=True)
    yield _Section("Decided", handoff.decisions, 8 if handoff.reconstructed else 3, 2, is_bulleted=True)
    for state, heading in (_EDITED_HEADINGS if handoff.reconstructed else _FILE_HEADINGS).items():
        paths = [" ".join(file.path.split()) for file in handoff.files if file.state == state]
        is_stale = state in ("changed", "missing") and not handoff.reconstructed
        yield _Section(heading, paths, 2 if is_stale else 8, 1.5)


def _select_items(title: str, sections: list[_Section], max_length: int) -> dict[_Section, list[str]]:
    """Add items in order of priority, skipping each that would exceed `max_length`. Then lengthen the texts."""
    selected: dict[_Section, list[str]] = {section: [] for section in sections}
    candidates = [(section, index) for section in sections for index in range(len(section.items))]
    for section, index in sorted(candidates, key=lambda pair: pair[0].priority + pair[1] * pair[0].step):
        item = section.items[index]
        selected[section].append(truncate_sentences(item, section.short_length) if section.short_length else item)
        if len(_join_sections(title, selected)) > max_length:
            selected[section].pop()
    for section in sorted(sections, key=lambda section: section.priority):
        if section.short_length and selected[section]:
            spare_length = max_length - len(_join_sections(title, selected))
            selected[section] = [truncate_sentences(section.items[0], len(selected[section][0]) + spare_length)]
    return selected


def _join_sections(title: str, selected: dict[_Section, list[str]]) -> str:
    lines = [title]
    for section, items in selected.items():
        omitted_count = len(section.items) - len(items)
        entries = [*items, f"and {omitted_count} more"] if omitted_count else items
        if not items:
            lines += [f"{section.label}: {format_count(omitted_count, 'item')}, not shown"] * section.is_bulleted
        elif section.is_bulleted:
            lines += [f"{section.label}:", *(f"- {entry}" for entry in entries)]
        else:
            lines.append(f"{section.label}: {', '.join(entries)}")
    return "\n".join(lines)
