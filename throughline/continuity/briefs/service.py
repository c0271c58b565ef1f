"""Composes the brief that an agent starts with, dividing a token budget among sections."""

from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain

from throughline.continuity.agents.context import AgentSession, ContextWindow
from throughline.continuity.agents.injections import ContextItem
from throughline.continuity.briefs.formatting import frame_context
from throughline.continuity.briefs.sections import BRIEF_SECTIONS, RULES_HEADING, BriefSection
from throughline.db.session import Session
from throughline.text.validation import estimate_tokens

BRIEF_TOKENS = 500
# A section ends once this many of its items have not fit. Otherwise the shortest of its worst items fill the brief.
_MAX_SKIPPED_COUNT = 3

type _ItemsBySection = dict[BriefSection, list[ContextItem]]


@dataclass(frozen=True)
class Brief:
    """The text of a brief, its estimated token count and the items in it."""

    # Empty if no section has items.
    text: str
    tokens: int
    items: list[ContextItem]
    # The candidates that did not fit in the token budget, by section and then by rank.
    omitted: list[ContextItem]
    # Why a connected machine's brief lacks the server's items.
    notices: Sequence[str] = ()


def compose_brief(
    db: Session,
    agent_session: AgentSession,
    context: ContextWindow,
    budget: int = BRIEF_TOKENS,
    remote_items: Mapping[str, list[ContextItem]] = {},
) -> Brief:
    """Build a brief of at most `budget` tokens, omitting items already injected into `context`.

    `db` must come from `scope_to_agent`. `remote_items` maps section names to items fetched from a team server.
    """
    included_ids = set(context.injected_ids)
    candidates: dict[BriefSection, list[ContextItem]] = {}
    for section in BRIEF_SECTIONS:
        section_items = remote_items.get(section.name)
        if section_items is None:
            section_items = section.load_items(db, agent_session, context)
        new_items = [item for item in section_items if not item.ids or not item.ids <= included_ids]
        candidates[section] = [replace(item, part=section.name) for item in new_items]
        included_ids.update(*(item.ids for item in new_items))
    headings = {section: section.heading.format(tool=agent_session.tool) + ":" for section in BRIEF_SECTIONS}
    has_rules = any(items for section, items in candidates.items() if section.heading == RULES_HEADING)
    reserved_lines = [
        section.format_overflow(len(items))
        for section, items in candidates.items()
        if items and section.format_overflow
    ]
    reserved_tokens = estimate_tokens(frame_context(agent_session, reserved_lines, has_rules=has_rules))
    selected, omitted = _allocate_budget(candidates, headings, budget - reserved_tokens)
    lines = []
    for section, items in selected.items():
        lines += [headings[section], *(item.text for item in items)] if items else []
        if omitted[section] and section.format_overflow:
            lines.append(section.format_overflow(len(omitted[section])))
    text = frame_context(agent_session, lines, has_rules=has_rules) if lines else ""
    return Brief(text, estimate_tokens(text), list(chain(*selected.values())), list(chain(*omitted.values())))


def _allocate_budget(
    candidates: _ItemsBySection, headings: dict[BriefSection, str], remaining_tokens: int
) -> tuple[_ItemsBySection, _ItemsBySection]:
    """Return the selected and the omitted items. Each comes from the section with the lowest usage per `share`."""
    pending = {section: deque(items) for section, items in candidates.items()}
    selected: _ItemsBySection = {section: [] for section in candidates}
    omitted: _ItemsBySection = {section: [] for section in candidates}
    used_tokens = dict.fromkeys(candidates, 0)
    while pending_sections := [section for section, items in pending.items() if items]:
        section = min(
            pending_sections,
            key=lambda candidate: (
                not candidate.comes_first,
                used_tokens[candidate] / candidate.share,
                estimate_tokens(pending[candidate][0].text),
            ),
        )
        item = pending[section].popleft()
        cost = estimate_tokens(f"{item.text}\n" if selected[section] else f"{headings[section]}\n{item.text}\n")
        if cost <= remaining_tokens:
            selected[section].append(item)
            used_tokens[section] += cost
            remaining_tokens -= cost
        else:
            omitted[section].append(item)
            if len(omitted[section]) == _MAX_SKIPPED_COUNT:
                omitted[section] += pending.pop(section)
    return selected, omitted
