"""Finds past fixes for an error: the failed run, the changes, and the passing run."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from itertools import islice

from throughline.db.conversation_cache import ConversationCache
from throughline.db.ids import MAX_POSITION
from throughline.db.session import Session
from throughline.errors import InvalidInputError
from throughline.history.error_parser import (
    compute_error_signature,
    extract_error_lines,
    strip_ansi_codes,
    strip_error_marker,
)
from throughline.history.fix_detection import MAX_FIX_DISTANCE, DetectedFix, detect_fixes
from throughline.history.rationale import Rationale, extract_diagnosis, load_utterances, select_rationale
from throughline.history.shell_parser import parse_shell_command
from throughline.history.tool_calls import (
    CallContext,
    MessageRef,
    ToolCall,
    compute_term_ids,
    find_messages_with_terms,
    load_call_contexts,
    load_calls_between,
    load_runs_by_result,
)
from throughline.privacy.sanitize import sanitize_text
from throughline.text.formatting import truncate_text
from throughline.text.tokenizer import tokenize_text

# Minimum share of an error's terms that one line of a recorded failure must contain.
_MIN_SIMILARITY = 0.7
# The first quoted name must match: a missing 'numpy' and a missing 'ledger' have different fixes.
_QUOTED_NAME = re.compile(r"(?<!\w)(['\"`])(\S+?)\1")
_MAX_RESULT_COUNT, _MAX_FAILURE_COUNT = 150, 30
_MAX_HOOK_RESULT_COUNT, _MAX_HOOK_FAILURE_COUNT = 20, 10
# With fewer terms, as in "AssertionError: assert False", unrelated errors can match.
_MIN_DISTINCTIVE_TERM_COUNT = 5
_RECENT_CONVERSATION_COUNT = 500
_MAX_QUERY_LENGTH = 20_000
_WORD = re.compile(r"\w+")
_MAX_PATTERN_WORD_COUNT, _MAX_SCAN_COUNT = 20, 500
# A query with more words may be a whole output, which is scanned for its longest words.
_MAX_LINE_WORD_COUNT, _MAX_LONG_WORD_COUNT = 8, 3
_MAX_DIFF_LINES = 12
# Messages to read after the passing run, where an agent's summary often states the cause.
_SUMMARY_DISTANCE = 6

_RECENT_CONVERSATIONS_SQL = """
    SELECT id, ended_at, revision FROM (SELECT * FROM conversations ORDER BY ended_at DESC, id OFFSET 0) c
    WHERE (SELECT true FROM messages WHERE conversation_id = c.id AND action = 'run' LIMIT 1) LIMIT %s
"""
_SCAN_RESULTS_SQL = """
    SELECT m.conversation_id, m.position FROM unnest(%(ids)s::text[]) AS c (id), LATERAL (
        SELECT conversation_id, position FROM messages
        WHERE conversation_id = c.id AND kind = 'tool_result' AND text LIKE ANY (%(patterns)s)
        ORDER BY position DESC OFFSET 0) m
    LIMIT %(limit)s
"""


@dataclass(frozen=True)
class CommandRun:
    """One execution of a shell command."""

    message_id: str
    command: str
    at: datetime


@dataclass(frozen=True)
class FixChange:
    """An edit or command between the failed run and the passing run."""

    message_id: str
    # For `edit`, `text` is the start of the diff; for `run`, it is the command.
    action: str
    files: list[str]
    text: str


@dataclass(frozen=True)
class Fix:
    """An error and the changes that resolved it."""

    conversation_id: str
    tool: str
    project: str | None
    title: str
    error: str
    # One-line summary of the fix.
    cure: str
    reason: Rationale | None
    failed: CommandRun
    changes: list[FixChange]
    passed: CommandRun
    certain: bool


def find_fixes(db: Session, error: str | None, limit: int, offset: int = 0, *, uncertain: bool = False) -> list[Fix]:
    """List one page of the fixes for `error`, most similar first, or of the latest fixes if `error` is None.

    `error` is keywords, an error line or a whole output. Fixes that are not `certain` require `uncertain`.
    """
    detected_fixes = _iterate_recent_fixes(db) if error is None else _iterate_matching_fixes(db, error)
    fixes = _describe_fixes(db, (detected for detected in detected_fixes if uncertain or detected.is_certain))
    return list(islice(_deduplicate_fixes(fixes), offset, offset + limit))


def find_known_fix(db: Session, command: str, output: str) -> Fix | None:
    """Return the latest high-confidence fix for an identical failure, or None. Hooks call it with any run's output."""
    work_steps = parse_shell_command(sanitize_text(command[:4000])).work_steps
    errors = [
        compute_error_signature(line)
        for line in extract_error_lines(sanitize_text(output[:10_000] + "\n" + output[10_000:][-6000:]))
    ]
    if not work_steps or not errors or len(terms := compute_term_ids(errors[0])) < _MIN_DISTINCTIVE_TERM_COUNT:
        return None
    identical_failures = [
        call
        for call in _load_failed_calls(db, find_messages_with_terms(db, terms, ["tool_result"], _MAX_HOOK_RESULT_COUNT))
        if list(map(compute_error_signature, call.errors)) == errors
        and {step.words[0] for step in work_steps} & {step.words[0] for step in call.command.work_steps}
    ]
    fixes = _describe_fixes(db, _detect_fixes_for(db, identical_failures[:_MAX_HOOK_FAILURE_COUNT]))
    return next((fix for fix in fixes if fix.certain and (fix.changes or fix.passed.command != command)), None)


def describe_fix(db: Session, detected: DetectedFix, context: CallContext) -> Fix:
    """Build the `Fix` for `detected`, with change excerpts, a summary and the rationale."""
    failed, passed = detected.failed, detected.passed
    changes = [
        FixChange(call.id, call.action, [context.to_relative_path(path) for path in call.files], _build_excerpt(call))
        for call in detected.changes
    ]
    replies = []
    for utterance in load_utterances(db, context.conversation_id, failed.position, passed.position + _SUMMARY_DISTANCE):
        if utterance.kind == "reply":
            replies.append(utterance)
        if utterance.position > passed.position:
            break
    subject = "\n".join([failed.errors[0], *(f"{' '.join(change.files)} {change.text}" for change in changes)])
    reason = select_rationale(replies, subject + (passed.text if detected.is_command_corrected else ""))
    earlier_replies = [
        utterance for utterance in replies if utterance.position < (detected.changes or [passed])[0].position
    ]
    return Fix(
        context.conversation_id,
        context.tool,
        context.project,
        context.title,
        strip_error_marker(failed.errors[0]),
        _summarize_fix(detected, changes),
        reason or (extract_diagnosis(earlier_replies[-1]) if earlier_replies else None),
        CommandRun(failed.id, failed.text, failed.at),
        changes,
        CommandRun(passed.id, passed.text, passed.at),
        detected.is_certain,
    )


def _iterate_recent_fixes(db: Session) -> Iterator[DetectedFix]:
    """Yield the fixes of recent conversations, newest first, reading conversations only as far as needed."""
    pending: list[DetectedFix] = []
    for conversation in db.fetch_named(_RECENT_CONVERSATIONS_SQL, [_RECENT_CONVERSATION_COUNT]):
        while pending and pending[-1].passed.at > conversation.ended_at:
            yield pending.pop()
        pending += _fix_cache.load_items(db, {conversation.id: conversation.revision})[conversation.id]
        pending.sort(key=lambda detected: (detected.passed.at, detected.failed.position))
    yield from reversed(pending)


def _detect_all_fixes(db: Session, conversation_ids: list[str]) -> Iterator[tuple[str, DetectedFix]]:
    for conversation_id in conversation_ids:
        for detected in detect_fixes(load_calls_between(db, conversation_id, 0, MAX_POSITION)):
            yield conversation_id, detected


_fix_cache = ConversationCache(_detect_all_fixes)


def _iterate_matching_fixes(db: Session, error: str) -> Iterator[DetectedFix]:
    """Yield the fixes of failures similar to `error`: those that the term index finds, else those that a scan finds.

    The index holds only part of a long output, so the scan covers the conversations that recent fixes come from.
    """
    error = strip_ansi_codes(sanitize_text(error)).strip()
    lines = (extract_error_lines(error) if "\n" in error else []) or [error[:_MAX_QUERY_LENGTH]]
    signatures = [signature for signature in map(compute_error_signature, lines) if compute_term_ids(signature)]
    if not signatures:
        raise InvalidInputError("`error` has no searchable term; expected an error message or keywords from one.")
    has_certain_fix = False
    for find_results in (_look_up_results, _scan_results):
        failures = {call.id: call for call in _load_failed_calls(db, find_results(db, signatures))}
        scores = {id_: _score_failure(signatures, call) for id_, call in failures.items()}
        similar = sorted((id_ for id_ in failures if scores[id_]), key=lambda id_: -scores[id_])
        for detected in _detect_fixes_for(db, [failures[id_] for id_ in similar[:_MAX_FAILURE_COUNT]]):
            has_certain_fix |= detected.is_certain
            yield detected
        if has_certain_fix:
            return


def _look_up_results(db: Session, signatures: list[str]) -> list[MessageRef]:
    return [
        ref
        for terms in map(compute_term_ids, signatures)
        for ref in find_messages_with_terms(
            db, terms, ["tool_result"], _MAX_RESULT_COUNT, math.ceil(_MIN_SIMILARITY * len(terms))
        )
    ]


def _scan_results(db: Session, signatures: list[str]) -> list[MessageRef]:
    # Every word of an error line must occur, in order.
    patterns = ["%" + "%".join(_WORD.findall(signature)[:_MAX_PATTERN_WORD_COUNT]) + "%" for signature in signatures]
    if len(words := set(_WORD.findall(signatures[0]))) > _MAX_LINE_WORD_COUNT:
        patterns += [f"%{word}%" for word in sorted(words, key=lambda word: (-len(word), word))[:_MAX_LONG_WORD_COUNT]]
    ids = db.fetch_column(_RECENT_CONVERSATIONS_SQL, [_RECENT_CONVERSATION_COUNT])
    return db.execute(_SCAN_RESULTS_SQL, {"ids": ids, "patterns": patterns, "limit": _MAX_SCAN_COUNT}).fetchall()


def _load_failed_calls(db: Session, result_refs: list[MessageRef]) -> list[ToolCall]:
    return [call for call in load_runs_by_result(db, list(dict.fromkeys(result_refs))) if call.errors]


def _score_failure(signatures: list[str], failure: ToolCall) -> float:
    """Return the similarity of `failure` to the most specific of `signatures` that it matches, or 0."""
    recorded_signature = compute_error_signature(failure.errors[0])
    is_distinctive = len(compute_term_ids(recorded_signature)) >= _MIN_DISTINCTIVE_TERM_COUNT
    for index, signature in enumerate(signatures):
        if recorded_signature == signature or (is_distinctive and recorded_signature in signature):
            return 2 / (index + 1)
    similarity = _compute_similarity(signatures[0], failure)
    return similarity if similarity >= _MIN_SIMILARITY else 0


def _compute_similarity(signature: str, failure: ToolCall) -> float:
    error_terms = set(tokenize_text(signature, as_query=True))
    quoted = _QUOTED_NAME.search(signature)
    required_terms = set(tokenize_text(quoted[2], as_query=True)) if quoted else set()
    lines = failure.errors if len(error_terms) > 2 else [*failure.errors, failure.text]
    shared = [error_terms.intersection(tokenize_text(line)) for line in [*lines, " ".join(lines[:2])]]
    return max((len(terms) for terms in shared if required_terms <= terms), default=0) / len(error_terms)


def _detect_fixes_for(db: Session, failures: list[ToolCall]) -> Iterator[DetectedFix]:
    for failure in failures:
        calls = load_calls_between(db, failure.conversation_id, failure.position, failure.position + MAX_FIX_DISTANCE)
        detected = next(detect_fixes(calls), None)
        if detected and detected.failed.id == failure.id:
            yield detected


def _describe_fixes(db: Session, detected_fixes: Iterator[DetectedFix]) -> Iterator[Fix]:
    for detected in detected_fixes:
        conversation_id = detected.failed.conversation_id
        yield describe_fix(db, detected, load_call_contexts(db, [conversation_id])[conversation_id])


def _deduplicate_fixes(fixes: Iterator[Fix]) -> Iterator[Fix]:
    seen = set()
    for fix in fixes:
        if (key := (fix.project, compute_error_signature(fix.error), fix.cure)) not in seen:
            seen.add(key)
            yield fix


def _build_excerpt(call: ToolCall) -> str:
    if call.action == "run":
        return call.text
    lines = [line for line in call.text.splitlines() if line[:1] in ("-", "+") and line[:4] not in ("--- ", "+++ ")]
    unchanged = {line[1:] for line in lines if line[0] == "-"} & {line[1:] for line in lines if line[0] == "+"}
    changed = [line for line in lines if line[1:].strip() and line[1:] not in unchanged]
    if len(changed) > _MAX_DIFF_LINES:
        # Truncate a long removal to leave room for the added lines.
        removed, added = ([line for line in changed if line[0] == sign] for sign in "-+")
        changed = removed[: max(_MAX_DIFF_LINES - len(added), _MAX_DIFF_LINES // 2)] + added
    return "\n".join((changed or lines or call.text.splitlines())[:_MAX_DIFF_LINES])


def is_single_line_edit(changes: list[FixChange]) -> bool:
    """Return whether `changes` has exactly one edit, which adds, removes or replaces one line."""
    edits = [change.text for change in changes if change.action == "edit"]
    return len(edits) == 1 and [line[:1] for line in edits[0].splitlines()] in (["-", "+"], ["+"], ["-"])


def _summarize_fix(detected: DetectedFix, changes: list[FixChange]) -> str:
    files = list(dict.fromkeys(path for change in changes for path in change.files))
    edits = [change.text for change in changes if change.action == "edit"]
    commands = list(
        dict.fromkeys(f"`{truncate_text(change.text, 80)}`" for change in changes if change.action == "run")
    )
    parts = []
    if edits:
        diff = edits[0].splitlines() if is_single_line_edit(changes) else []
        file_list = format_name_list(files or ["a file"])
        if len(diff) == 2:
            parts.append(
                f"changing `{truncate_text(diff[0][1:], 70)}` to `{truncate_text(diff[1][1:], 70)}` in {file_list}"
            )
        elif diff:
            verb = "adding `{}` to" if diff[0][0] == "+" else "removing `{}` from"
            parts.append(f"{verb.format(truncate_text(diff[0][1:], 70))} {file_list}")
        else:
            parts.append(f"editing {file_list}")
    if commands:
        parts.append(f"running {format_name_list(commands)}")
    if detected.is_command_corrected:
        parts.append(f"running it as `{truncate_text(detected.passed.text, 140)}`")
    return " and ".join(parts)


def format_name_list(names: list[str]) -> str:
    """Format `names` as "a and b" or "a, b and 3 more"."""
    return " and ".join(names) if len(names) <= 2 else f"{names[0]}, {names[1]} and {len(names) - 2} more"
