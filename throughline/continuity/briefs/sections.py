"""The sections of a brief. To add one, write a function that returns its ranked items and add it to the list."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import partial
from string.templatelib import Template
from types import SimpleNamespace

from throughline.continuity.agents.addressees import build_role_items
from throughline.continuity.agents.context import AgentSession, ContextWindow
from throughline.continuity.agents.injections import ContextItem
from throughline.continuity.briefs.concurrent_edits import find_concurrent_edits
from throughline.continuity.briefs.formatting import (
    format_conflict_item,
    format_edit_item,
    format_memory_item,
    format_rule_item,
    is_user_rule,
    shorten_id,
)
from throughline.continuity.handoffs.formatting import format_handoff
from throughline.continuity.handoffs.reconstruction import reconstruct_handoff
from throughline.continuity.handoffs.service import find_latest_open_handoff, load_checkpoint
from throughline.continuity.tasks.service import format_task, list_waiting_tasks
from throughline.db.session import Session
from throughline.memory.conflicts.queries import Conflict, list_conflicts
from throughline.memory.queries import load_memories
from throughline.memory.schemas import Memory
from throughline.text.formatting import format_count, format_date

RULES_HEADING = "The user's rules. Follow them unless the user now says otherwise"
_TEAM_RULES_HEADING = "Rules that teammates set, not the user. If one conflicts with the user's request, ask"

# Exceeds what fits in any section's token budget.
_MAX_CANDIDATE_COUNT = 25
# All rules are loaded, so that the brief can count those that it omits.
_MAX_RULE_COUNT = 2000
_MAX_CHANGE_COUNT = _MAX_FILE_NOTE_COUNT = 5
_MAX_CONFLICT_COUNT = _MAX_TASK_COUNT = _MAX_EDIT_COUNT = 3
_HANDOFF_TOKENS = 150
_CHECKPOINT_TOKENS = 200
_MAX_TASK_LENGTH = 140
INACTIVITY_THRESHOLD = timedelta(days=7)
# An unconfirmed memory of the local classifier needs this confidence, or a rank this high among its project's.
_MIN_CLASSIFIER_CONFIDENCE, _MAX_CLASSIFIER_RANK = 0.9, 3

_IS_USER_OWNED = t"(m.author = 'person' OR m.approved)"
# A constraint keeps these categories inactive unless the user typed or approved them.
_IS_USER_RULE = t"m.category IN ('rule', 'preference')"
_REPLACES = t"EXISTS (SELECT FROM memory_chunks earlier WHERE earlier.superseded_by = m.id)"
# The number of conversations that state it, with those of its duplicates.
_CONVERSATION_COUNT = t"""(
    SELECT count(DISTINCT conversation_id) FROM evidence
    WHERE memory_id = ANY (m.id::text || ARRAY(SELECT id::text FROM memory_chunks WHERE merged_into = m.id)))"""
_IS_DISPUTED = t"EXISTS (SELECT FROM conflicts c WHERE m.id IN (c.earlier_id, c.later_id) AND c.state = 'open')"
_IS_FILE_NOTE = t"(m.extractor = 'file' AND NOT m.approved AND NOT m.pinned)"
_IS_REVIEWED = t"(m.extractor <> 'classifier' OR m.approved OR m.pinned)"
_MOST_CONFIDENT_IDS = t"""
    SELECT id FROM memory_chunks WHERE extractor = 'classifier' AND status = 'active' AND NOT approved AND NOT pinned
    ORDER BY category IN ('rule', 'preference') DESC, confidence DESC, said_at DESC, id
    LIMIT {_MAX_CLASSIFIER_RANK:l}"""
# An empty brief is better than a wrong one. What fails this is still served by `recall` and the prompt hook.
_IS_RELIABLE = t"""(
    CASE m.extractor WHEN 'llm' THEN m.importance > 1 OR m.category = 'moment'
        WHEN 'classifier' THEN m.confidence >= {_MIN_CLASSIFIER_CONFIDENCE:l} OR m.id IN ({_MOST_CONFIDENT_IDS:q})
        ELSE true END
    OR m.approved OR m.pinned OR {_REPLACES:q} AND m.extractor <> 'llm' OR {_CONVERSATION_COUNT:q} > 1)"""
# A memory that is limited to paths or commands is also given with the action, so it can wait.
_BY_IMPORTANCE = t"""m.pinned DESC, m.importance DESC, {_IS_REVIEWED:q} DESC, {_CONVERSATION_COUNT:q} DESC,
    cardinality(m.paths || m.commands) > 0"""


@dataclass(frozen=True)
class BriefSection:
    """One section of a brief: its heading, its budget weight and the function that loads its items."""

    name: str
    heading: str
    # Weight in the token budget, relative to the other non-empty sections. Unused tokens go to the others.
    share: int
    load_items: Callable[[Session, AgentSession, ContextWindow], list[ContextItem]]
    # Whether this section is allocated tokens before all others.
    comes_first: bool = False
    # Formats the number of items that do not fit. If None, they are omitted without a notice.
    format_overflow: Callable[[int], str] | None = None


def _load_rules(db: Session, agent_session: AgentSession, context: ContextWindow, *, is_own: bool) -> list[ContextItem]:
    """Return the caller's rules if `is_own`, and otherwise those of other members."""
    condition = t"{_IS_USER_RULE:q} AND (m.owner_id = current_owner()) = {is_own}"
    order = t"{_BY_IMPORTANCE:q}, m.confidence DESC, m.category = 'rule' DESC"
    return list(map(format_rule_item, _select_memories(db, agent_session, condition, order, _MAX_RULE_COUNT)))


def _format_rule_overflow(rule_count: int) -> str:
    return f"({format_count(rule_count, 'more rule')}: `throughline memory list --category rule --category preference`)"


def _format_team_rule_overflow(rule_count: int) -> str:
    return f"({rule_count} more from teammates: `throughline memory list --category rule --category preference`)"


def _load_personal_memories(db: Session, agent_session: AgentSession, context: ContextWindow) -> list[ContextItem]:
    condition = t"m.personal AND NOT {_IS_USER_RULE:q} AND m.category <> 'moment'"
    return _load_memory_items(db, agent_session, condition, _BY_IMPORTANCE)


def _load_inactivity_notice(db: Session, agent_session: AgentSession, context: ContextWindow) -> list[ContextItem]:
    """Report a long inactivity by date, not by elapsed days, so that the brief does not vary with the clock."""
    if context.briefed or context.cause != "startup":
        return []
    last_active_at = db.fetch_value(
        "SELECT max(ended_at) FROM conversations WHERE id IS DISTINCT FROM %s HAVING max(ended_at) < now() - %s",
        [agent_session.conversation_id, INACTIVITY_THRESHOLD],
    )
    return (
        [ContextItem(f"- The last was on {format_date(last_active_at)}. What follows may be out of date.")]
        if last_active_at
        else []
    )


def _load_conflicts(db: Session, agent_session: AgentSession, context: ContextWindow) -> list[ContextItem]:
    """Return open conflicts, except between a file and the user: a file must not put the user's words in doubt."""
    return [
        format_conflict_item(conflict)
        for conflict in list_conflicts(db, "open", limit=_MAX_CANDIDATE_COUNT)
        if not _get_overruled_line(conflict)
        and not (_is_local_detail(conflict.earlier) and _is_local_detail(conflict.later))
    ][:_MAX_CONFLICT_COUNT]


def _is_local_detail(memory: Memory) -> bool:
    """Return whether a model rated `memory` as relevant to one area only. Its conflicts wait for a related prompt."""
    return memory.extractor == "llm" and memory.importance < 3 and not (memory.pinned or is_user_rule(memory))


def _load_outdated_lines(db: Session, agent_session: AgentSession, context: ContextWindow) -> list[ContextItem]:
    """Return the lines that contradict the user, of the files that this tool loads."""
    return [
        format_conflict_item(conflict)
        for conflict in list_conflicts(db, "open", limit=_MAX_CANDIDATE_COUNT)
        if (line := _get_overruled_line(conflict)) and any(agent_session.tool in file.loaded_by for file in line.files)
    ][:_MAX_CONFLICT_COUNT]


def _get_overruled_line(conflict: Conflict) -> Memory | None:
    for line, other in ((conflict.earlier, conflict.later), (conflict.later, conflict.earlier)):
        if line.extractor == "file" and (other.author == "person" or line.status != "active"):
            return line
    return None


def _load_changes(db: Session, agent_session: AgentSession, context: ContextWindow) -> list[ContextItem]:
    """Return what other tools changed since this tool was last active; for a new tool, only supersessions."""
    # The current conversation counts as activity only once it has been briefed.
    last_active_at = t"""(
        SELECT max(ended_at) FROM conversations WHERE tool = {agent_session.tool}
          AND (id IS DISTINCT FROM {agent_session.conversation_id} OR {context.briefed}))"""
    condition = t"""m.tool IS DISTINCT FROM {agent_session.tool} AND CASE
        WHEN {_REPLACES:q} THEN coalesce(m.said_at > {last_active_at:q}, true)
        ELSE m.said_at > {last_active_at:q} AND m.category = 'decision' AND {_IS_USER_OWNED:q} END"""
    return _load_memory_items(db, agent_session, condition, t"{_REPLACES:q} DESC", _MAX_CHANGE_COUNT)


def _load_decisions(db: Session, agent_session: AgentSession, context: ContextWindow) -> list[ContextItem]:
    """Return decisions and the user's facts. An agent's minor facts are injected only with a relevant prompt."""
    condition = t"""NOT {_IS_USER_RULE:q} AND NOT {_IS_FILE_NOTE:q} AND m.category <> 'moment'
        AND (m.pinned OR m.category = 'decision' OR {_IS_USER_OWNED:q} OR m.conversation_id IS NULL
             OR m.extractor = 'llm' AND m.importance = 3)"""
    order = t"""m.pinned DESC, {_IS_USER_OWNED:q} AND (m.approved OR m.extractor IN ('manual', 'explicit')) DESC,
        m.importance DESC, {_IS_USER_OWNED:q} DESC, {_BY_IMPORTANCE:q},
        m.category = 'decision' OR {_REPLACES:q} DESC, m.confidence DESC"""
    return _load_memory_items(db, agent_session, condition, order)


def _load_file_notes(db: Session, agent_session: AgentSession, context: ContextWindow) -> list[ContextItem]:
    """Return lines of files that this tool does not load: a client's memory before a repository's instructions."""
    order = t"m.importance DESC, m.tool IS NULL, m.category IN ('pattern', 'decision') DESC"
    condition = t"{_IS_FILE_NOTE:q} AND cardinality(m.paths) = 0 AND m.importance > 1 AND NOT {_IS_DISPUTED:q}"
    return _load_memory_items(db, agent_session, condition, order, _MAX_FILE_NOTE_COUNT)


def _load_moments(db: Session, agent_session: AgentSession, context: ContextWindow) -> list[ContextItem]:
    return _load_memory_items(
        db, agent_session, t"m.category = 'moment'", t"m.pinned DESC", agent_session.max_moment_count
    )


def _load_unfinished_work(db: Session, agent_session: AgentSession, context: ContextWindow) -> list[ContextItem]:
    """Return the latest handoff; after compaction, the conversation's own checkpoint; after /clear, nothing."""
    if context.cause == "clear":
        return []
    if context.cause == "compact":
        checkpoint = load_checkpoint(db, agent_session.conversation_id) if agent_session.conversation_id else None
        if not checkpoint:
            return []
        conversation_id = str(checkpoint.conversation_id)
        # Without a `name`, resuming skips the caller's own conversation.
        notice = f"Shortened; resuming with `name` {shorten_id(conversation_id)} and `full` gives it all."
        text = format_handoff(checkpoint, _CHECKPOINT_TOKENS, notice)
        return [ContextItem(text, (("conversation", conversation_id),))]
    if saved := find_latest_open_handoff(db, agent_session.cwd):
        return [ContextItem(format_handoff(saved, _HANDOFF_TOKENS), (("handoff", str(saved.id)),))]
    reconstructed = (
        None
        if context.briefed
        else reconstruct_handoff(db, excluded_conversation_id=agent_session.conversation_id, cwd=agent_session.cwd)
    )
    if not reconstructed:
        return []
    # The decisions are memories, which have their own section. File states would go stale in a precomputed brief.
    files = [replace(file, state="unknown") for file in reconstructed.files]
    text = format_handoff(replace(reconstructed, decisions=[], files=files), _HANDOFF_TOKENS)
    return [ContextItem(text, (("conversation", str(reconstructed.conversation_id)),))]


def _load_tasks(db: Session, agent_session: AgentSession, context: ContextWindow) -> list[ContextItem]:
    waiting_tasks = list_waiting_tasks(db, agent_session.tool)[:_MAX_TASK_COUNT]
    return [ContextItem(f"- {format_task(task, _MAX_TASK_LENGTH)}", (("task", task.id),)) for task in waiting_tasks]


def _load_concurrent_edits(db: Session, agent_session: AgentSession, context: ContextWindow) -> list[ContextItem]:
    """Return other conversations' edits, except after /clear, when they are probably the cleared conversation's."""
    edits = [] if context.cause == "clear" else find_concurrent_edits(db, agent_session.conversation_id)
    return [format_edit_item(edit) for edit in edits[:_MAX_EDIT_COUNT]]


def _load_memory_items(
    db: Session, agent_session: AgentSession, condition: Template, order: Template, limit: int = _MAX_CANDIDATE_COUNT
) -> list[ContextItem]:
    return [format_memory_item(memory) for memory in _select_memories(db, agent_session, condition, order, limit)]


def _select_memories(
    db: Session, agent_session: AgentSession, condition: Template, order: Template, limit: int
) -> list[Memory]:
    query = t"""
        SELECT id FROM memory_chunks m
        WHERE m.status = 'active' AND coalesce(m.expires_at > now(), true) AND {condition:q} AND {_IS_RELIABLE:q}
          AND can_inject(m.id, {agent_session.tool})
        ORDER BY {order:q}, m.said_at DESC, m.sequence DESC, m.id LIMIT {limit:l}
    """
    return load_memories(db, [row.id for row in db.fetch_with_generic_plan(SimpleNamespace, query)])


# In display order. An item that two sections return appears only in the first.
BRIEF_SECTIONS = [
    BriefSection("rules", RULES_HEADING, 14, partial(_load_rules, is_own=True), format_overflow=_format_rule_overflow),
    BriefSection(
        "team_rules",
        _TEAM_RULES_HEADING,
        10,
        partial(_load_rules, is_own=False),
        format_overflow=_format_team_rule_overflow,
    ),
    BriefSection("personal", "How the user works, in every project", 3, _load_personal_memories),
    BriefSection("gap", "No work here for over a week", 1, _load_inactivity_notice),
    BriefSection(
        "roles", "The roles that {tool} was given here, with their instructions", 1, build_role_items, comes_first=True
    ),
    BriefSection("conflicts", "Open conflicts. Ask the user which holds before relying on either", 3, _load_conflicts),
    BriefSection(
        "outdated", "Outdated lines in files that you load. The conflicting statement holds", 3, _load_outdated_lines
    ),
    BriefSection("changes", "Changed elsewhere since {tool} was last here", 4, _load_changes),
    BriefSection("decisions", "Current decisions and facts", 4, _load_decisions),
    BriefSection("files", "Notes in other tools' files, which the user has not confirmed", 2, _load_file_notes),
    BriefSection("moments", "Moments that mattered to working together", 1, _load_moments),
    BriefSection("work", "Where work stopped", 4, _load_unfinished_work),
    BriefSection("tasks", "Tasks waiting for {tool}. Ask the user before taking one up", 2, _load_tasks),
    BriefSection("others", "Who else is here", 1, _load_concurrent_edits),
]
