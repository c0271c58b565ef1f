"""Formats memories, conflicts, fixes and edits for an agent, each as one dated line with an id."""

from collections.abc import Sequence

from throughline.continuity.agents.context import AgentSession
from throughline.continuity.agents.injections import ContextItem
from throughline.continuity.briefs.concurrent_edits import ConcurrentEdit, format_concurrent_edit
from throughline.db.ids import compute_public_id
from throughline.history.fixes import Fix
from throughline.memory.conflicts.queries import Conflict
from throughline.memory.schemas import USER_ONLY_CATEGORIES, Memory, format_file_source, format_missing_references
from throughline.privacy.markers import wrap_context
from throughline.text.authors import describe_author
from throughline.text.formatting import format_date, truncate_sentences, truncate_text

# Lookups accept any id prefix, and a full id costs about ten tokens.
_SHORT_ID_LENGTH = 8
_MAX_TEXT_LENGTH = 300
_MAX_REPLACED_TEXT_LENGTH = 90
_MAX_REASON_LENGTH = 160
_MAX_SCOPE_COUNT = 3


def shorten_id(public_id: str) -> str:
    """Return the prefix of `public_id` that agents are shown."""
    return public_id[:_SHORT_ID_LENGTH]


def format_memory_item(memory: Memory, max_length: int = _MAX_TEXT_LENGTH) -> ContextItem:
    """Format `memory` with its origin, the memory it replaced and the memories that dispute it."""
    line = f"{truncate_sentences(memory.text, max_length)} ({_format_origin(memory)}, {shorten_id(memory.id)})"
    return _build_memory_item(memory, f"Dead end: {line}" if memory.category == "dead_end" else line)


def format_rule_item(rule: Memory) -> ContextItem:
    """Format the whole text of a member's rule, with its reason and the paths and commands that it is limited to."""
    reason = f" Why: {truncate_sentences(rule.body, _MAX_REASON_LENGTH)}" if rule.body else ""
    scopes = [truncate_text(scope, _MAX_TEXT_LENGTH) for scope in rule.paths + rule.commands if scope not in rule.text]
    notes = [f"set by {describe_author(rule.owner, is_own=False)}"] * (not rule.is_own) + [
        "every project"
    ] * rule.personal
    notes += [f"for {scope}" for scope in scopes[:_MAX_SCOPE_COUNT]]
    text = " ".join(rule.text.split())
    return _build_memory_item(rule, f"{text}{reason} ({', '.join([*notes, shorten_id(rule.id)])})")


def is_user_rule(memory: Memory) -> bool:
    """Return whether `memory` is a rule or preference. The database activates one only if typed or approved."""
    return memory.category in USER_ONLY_CATEGORIES


def format_conflict_item(conflict: Conflict) -> ContextItem:
    """Format both memories of `conflict`, the later one first."""
    earlier, later = (
        f'"{truncate_sentences(memory.text, _MAX_TEXT_LENGTH // 2)}" ({_format_origin(memory)})'
        for memory in (conflict.earlier, conflict.later)
    )
    sources = (("conflict", conflict.id), ("memory", conflict.earlier.id), ("memory", conflict.later.id))
    return ContextItem(f"- Conflict {shorten_id(conflict.id)}: later {later}, against earlier {earlier}", sources)


def format_fix_item(fix: Fix) -> ContextItem:
    """Format an error and the change that resolved it."""
    reason = f" Why: {truncate_text(fix.reason.text, _MAX_TEXT_LENGTH)}" if fix.reason else ""
    return ContextItem(
        f'- "{truncate_text(fix.error, _MAX_TEXT_LENGTH)}"'
        f" {'went away' if fix.certain else 'may have gone away'} after: "
        f"{truncate_text(fix.cure, _MAX_TEXT_LENGTH)}{reason}"
        f" ({fix.tool}, {format_date(fix.failed.at)}, message {shorten_id(fix.failed.message_id)})",
        (("message", fix.failed.message_id),),
    )


def format_edit_item(edit: ConcurrentEdit) -> ContextItem:
    """Format an edit made by another active conversation."""
    return ContextItem(
        f"- {format_concurrent_edit(edit)}", (("edit", compute_public_id(edit.conversation_id, edit.path)),)
    )


def _build_memory_item(memory: Memory, line: str) -> ContextItem:
    if memory.replaces:
        line += f' It replaced: "{truncate_sentences(memory.replaces[0].text, _MAX_REPLACED_TEXT_LENGTH)}"'
    if note := format_missing_references(memory):
        line += f" May be outdated: {note}."
    if memory.disputed_by:
        line += f" Disputed by {', '.join(map(shorten_id, memory.disputed_by[:2]))}: ask the user which holds."
    return ContextItem(f"- {line}", (("memory", memory.id),))


def _format_origin(memory: Memory) -> str:
    if memory.extractor == "file" and memory.files:
        removal = "formerly " if memory.files[0].removed_at else ""
        return f"{removal}in {format_file_source(memory.files[0])}, {format_date(memory.said_at)}"
    speaker = "agent's remark" if memory.author == "agent" else None
    if not memory.is_own:
        speaker = f"by {describe_author(memory.owner, is_own=False)}" + ("'s agent" if speaker else "")
    return ", ".join(filter(None, [speaker, memory.tool, format_date(memory.said_at)]))


def frame_as_history(agent_session: AgentSession, lines: Sequence[str]) -> str:
    """Wrap `lines` as history, with no line that has the authority of a rule."""
    return frame_context(agent_session, lines, has_rules=False)


def frame_context(agent_session: AgentSession, lines: Sequence[str], *, has_rules: bool) -> str:
    """Prefix `lines` with the project name, and wrap them in markers that exclude them from ingestion."""
    project_line = (
        f"Project: {agent_session.project.name}"
        if agent_session.project
        else "No project here, so personal memories only."
    )
    return wrap_context("\n".join([project_line, *lines]), has_rules=has_rules)
