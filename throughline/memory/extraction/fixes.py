"""Extracts memories of errors and their fixes from recorded commands and edits."""

import re
from collections.abc import Iterator
from dataclasses import replace
from datetime import timedelta

from throughline.db.session import Session
from throughline.history.error_parser import strip_ansi_codes
from throughline.history.fix_detection import MAX_FIX_DISTANCE, DetectedFix, detect_fixes
from throughline.history.fixes import Fix, describe_fix, is_single_line_edit
from throughline.history.tool_calls import MAX_RESULT_DISTANCE, ToolCall, load_call_contexts, load_calls_between
from throughline.memory.store import MAX_LINE_LENGTH, NewMemory, Quote
from throughline.text.formatting import truncate_text

_CONFIDENCE = 0.8
_MAX_COMMAND_LENGTH = 160
# An error within this interval of an edit was probably caused by that edit.
_RECENT_EDIT_WINDOW = timedelta(hours=1)
# Errors whose fix is obvious from the message.
_TRIVIAL_ERROR = re.compile(
    r"(?i)syntax ?error(?!: export)|indentationerror|taberror|nameerror|unboundlocal|undefined: |unused|not used"
    r"|never used|would (?:reformat|have printed)|not (?:properly )?formatted|line too long|no such file|usage:|\.lock"
    r"|conflict"
)
_STATIC_CHECK_COMMAND = re.compile(
    r"lint|fmt|format|clippy|\bvet\b|typecheck|\b(?:tsc|mypy|pyright|ruff|biome|prettier|flake8)\b"
)
# Errors that do not state a cause.
_GENERIC_ERROR = re.compile(
    r"(?i)\b(?:job|task|build|command|script)\b.{0,30}\b(?:failed|occurred)\W*$|panicked at \S+$"
)
_MISSING_DEPENDENCY_ERROR = re.compile(
    r"(?i)command not found|: not found|not recognized as|no module named|cannot find (?:module|package)|not installed"
)
_SELECT_LAST_EDIT_TIME = """
    SELECT at FROM messages WHERE conversation_id = %s AND position < %s AND kind = 'tool_call' AND action = 'edit'
    ORDER BY position DESC LIMIT 1
"""


def extract_fix_memories(db: Session, conversation_id: str, start: int, stop: int) -> Iterator[NewMemory]:
    """Yield a memory for each reusable fix whose passing result is at a position in [`start`, `stop`).

    Calls before `start` are also read, to find the failure.
    """
    calls = load_calls_between(db, conversation_id, start - MAX_FIX_DISTANCE - MAX_RESULT_DISTANCE, stop)
    detected_fixes = [
        detected for detected in detect_fixes(calls) if start <= (detected.passed.result_position or 0) < stop
    ]
    for detected in filter(_is_concise_certain_fix, detected_fixes):
        context = load_call_contexts(db, [conversation_id])[conversation_id]
        fix = describe_fix(db, detected, context)
        if not _has_edit(detected):
            fix = replace(fix, reason=None)  # the agent's next sentence is rarely about a change of environment
        if _is_reusable_fix(db, detected, fix):
            yield NewMemory(
                _format_fix_text(fix, context.cwd),
                "fix",
                "agent",
                confidence=_CONFIDENCE,
                conversation_id=conversation_id,
                quotes=_collect_quotes(detected, fix),
                extractor="fix",
            )


def _is_concise_certain_fix(detected: DetectedFix) -> bool:
    """Return whether the fix is certain, and its commands are short enough to state in full. It needs no query."""
    commands = [call.text for call in (detected.failed, *detected.changes, detected.passed) if call.action == "run"]
    is_too_long = any("\n" in command.strip() or len(command) > _MAX_COMMAND_LENGTH for command in commands)
    return detected.is_certain and not is_too_long


def _has_edit(detected: DetectedFix) -> bool:
    return any(change.action == "edit" for change in detected.changes)


def _is_reusable_fix(db: Session, detected: DetectedFix, fix: Fix) -> bool:
    """Return whether the fix is likely to be needed again.

    That is a gap in the environment, or an explained one-line edit. `throughline fix` finds all the others.
    """
    if _TRIVIAL_ERROR.search(fix.error) or _GENERIC_ERROR.search(fix.error):
        return False
    if not _has_edit(detected):
        adds_variable = detected.passed.command.environment - detected.failed.command.environment
        return bool(adds_variable or _MISSING_DEPENDENCY_ERROR.search(fix.error))
    if not fix.reason or not is_single_line_edit(fix.changes) or _STATIC_CHECK_COMMAND.search(detected.failed.text):
        return False
    edited_at = db.fetch_value(_SELECT_LAST_EDIT_TIME, [detected.failed.conversation_id, detected.failed.position])
    return not edited_at or detected.failed.at - edited_at > _RECENT_EDIT_WINDOW


def _format_fix_text(fix: Fix, cwd: str | None) -> str:
    command, error, remedy = (
        re.sub(rf"cd \"?{re.escape(cwd)}\"? && |{re.escape(cwd)}[/\\]", "", text) if cwd else text
        for text in (fix.failed.command.replace(" 2>&1", ""), fix.error, fix.cure)
    )
    line = f'`{truncate_text(command, 60)}` failed with "{truncate_text(error, 130)}"; fixed by {remedy}.'
    remaining_length = MAX_LINE_LENGTH - len(line) - 1
    return (
        f"{line} {truncate_text(fix.reason.text, remaining_length)}" if fix.reason and remaining_length > 60 else line
    )


def _collect_quotes(detected: DetectedFix, fix: Fix) -> list[Quote]:
    failed = detected.failed
    lines = (line for line in failed.output.split("\n") if failed.errors[0] in strip_ansi_codes(line))
    quotes = [Quote(failed.result_id or "", next(lines).strip()[:MAX_LINE_LENGTH])]
    if fix.reason:
        quotes.append(Quote(fix.reason.message_id, fix.reason.quote))
    return quotes + [_quote_tool_call(call) for call in (*detected.changes[-3:], detected.passed) if call.text.strip()]


def _quote_tool_call(call: ToolCall) -> Quote:
    removed_lines = {line[1:] for line in call.text.split("\n") if line[:1] == "-"}
    added_lines = (
        line for line in call.text.split("\n") if line[:1] == "+" and line[1:] not in removed_lines and line.strip("+ ")
    )
    return Quote(
        call.id, (next(added_lines, call.text) if call.action == "edit" else call.text).strip()[:MAX_LINE_LENGTH]
    )
