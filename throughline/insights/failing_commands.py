"""Finds the commands that fail with the same error in several conversations, and what worked in their place."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

from throughline.db.conversation_cache import ConversationCache
from throughline.db.session import Session
from throughline.history.error_parser import compute_error_signature, extract_error_lines, strip_error_marker
from throughline.history.fix_detection import has_skip_flag
from throughline.history.shell_parser import ShellCommand
from throughline.history.tool_calls import ToolCall, load_call_contexts, load_calls_between, load_runs_by_result
from throughline.search.retrieval.query import Filters
from throughline.text.formatting import truncate_text

_MAX_RESULT_COUNT = 5000
_MAX_EVIDENCE_COUNT = 10
_MIN_CONVERSATION_COUNT = 2
_MAX_COMMAND_LENGTH = 300
# A replacement is among the next runs, and has at least this share of the failed command's words.
_REPLACEMENT_DISTANCE, _REPLACEMENT_RUN_COUNT = 20, 3
_MIN_SHARED_WORD_RATIO = 0.5
# Errors that name no cause, or that only report a path which the agent guessed.
_UNINFORMATIVE_ERROR = re.compile(r"(?i)\b(?:task|job|command|script) failed\b|no such file|^CONFLICT|^\W*[✓✔]")
# Errors that blame the command line or its environment, rather than the project's code.
_INVOCATION_ERROR = re.compile(
    r"(?i)not found|not recognized|unknown |unrecognized|invalid (?:option|flag|arg|choice)|missing script"
    r"|no module named|not permitted|permission denied|could not read from"
)
_LATEST_RESULTS_SQL = """
    SELECT m.conversation_id, m.position, c.revision FROM conversations c JOIN messages m ON m.conversation_id = c.id
    WHERE m.kind = 'tool_result' AND m.failed AND (%(tools)s::text[] IS NULL OR c.tool = ANY (%(tools)s))
      AND coalesce(m.at >= %(since)s, true) AND coalesce(m.at < %(until)s, true)
    ORDER BY m.at DESC, m.id LIMIT %(limit)s
"""
_FAILED_RESULTS_SQL = """
    SELECT conversation_id, position FROM messages WHERE conversation_id = ANY (%s) AND kind = 'tool_result' AND failed
"""


@dataclass(frozen=True)
class FailedRun:
    """One failure of a command."""

    conversation_id: str
    message_id: str
    at: datetime


@dataclass(frozen=True)
class FailingCommand:
    """A command that repeatedly failed with one error."""

    command: str
    error: str
    project: str | None
    failure_count: int
    conversation_count: int
    # The changed command that most often passed next, with no edit in between, and one such run.
    replacement: str | None
    replacement_message_id: str | None
    # Newest first, `_MAX_EVIDENCE_COUNT` at most.
    evidence: list[FailedRun]


@dataclass
class _Failure:
    call: ToolCall
    error: str
    signature: str
    # Only some failures need one, so it is found on first use.
    is_replacement_known: bool = False
    replacement: ToolCall | None = None


def find_failing_commands(db: Session, filters: Filters, limit: int) -> list[FailingCommand]:
    """List recurring failures among the latest `_MAX_RESULT_COUNT`: those with a replacement first, then by spread."""
    params = {"tools": list(filters.tools) or None, "since": filters.since, "until": filters.until}
    rows = db.fetch_named(_LATEST_RESULTS_SQL, params | {"limit": _MAX_RESULT_COUNT})
    failures_by_id = _failure_cache.load_items(db, {row.conversation_id: row.revision for row in rows})
    failure_by_result = {
        (conversation_id, failure.call.result_position): failure
        for conversation_id, failures in failures_by_id.items()
        for failure in failures
    }
    contexts = load_call_contexts(db, (conversation_id for conversation_id, _ in failure_by_result))
    groups: dict[tuple[str | None, str], list[_Failure]] = defaultdict(list)
    for row in rows:
        if failure := failure_by_result.get((row.conversation_id, row.position)):
            groups[contexts[row.conversation_id].project, failure.signature].append(failure)
    results = [
        _summarize_failures(db, project, failures)
        for (project, _), failures in groups.items()
        if len({failure.call.conversation_id for failure in failures}) >= _MIN_CONVERSATION_COUNT
    ]
    results.sort(key=lambda result: (not result.replacement, -result.conversation_count, -result.failure_count))
    return results[:limit]


def _load_failures(db: Session, conversation_ids: list[str]) -> Iterator[tuple[str, _Failure]]:
    for call in load_runs_by_result(db, db.execute(_FAILED_RESULTS_SQL, [conversation_ids]).fetchall()):
        line = next(iter(extract_error_lines(call.output)), None) if call.exit_status == "failed" else None
        if line and not _UNINFORMATIVE_ERROR.search(line) and (error := strip_error_marker(line)):
            yield call.conversation_id, _Failure(call, error, compute_error_signature(error))


_failure_cache = ConversationCache(_load_failures)


def _summarize_failures(db: Session, project: str | None, failures: list[_Failure]) -> FailingCommand:
    latest_failures = failures[:_MAX_EVIDENCE_COUNT]
    for failure in latest_failures:
        if not failure.is_replacement_known:
            failure.replacement, failure.is_replacement_known = _find_replacement(db, failure.call, failure.error), True
    corrected = [(failure, failure.replacement) for failure in latest_failures if failure.replacement]
    counts = Counter(replacement.text for _, replacement in corrected)
    example, replacement = min(
        corrected,
        key=lambda pair: (-counts[pair[1].text], len(pair[1].text)),
        default=(min(failures, key=lambda failure: len(failure.call.text)), None),
    )
    return FailingCommand(
        truncate_text(example.call.text, _MAX_COMMAND_LENGTH),
        example.error,
        project,
        len(failures),
        len({failure.call.conversation_id for failure in failures}),
        truncate_text(replacement.text, _MAX_COMMAND_LENGTH) if replacement else None,
        replacement.id if replacement else None,
        [FailedRun(failure.call.conversation_id, failure.call.id, failure.call.at) for failure in latest_failures],
    )


def _find_replacement(db: Session, failure: ToolCall, error: str) -> ToolCall | None:
    """Return the changed command that passed after `failure`. After an edit, the command was not what was wrong."""
    start = failure.result_position or failure.position
    later_calls = load_calls_between(db, failure.conversation_id, start, start + _REPLACEMENT_DISTANCE)
    for call in later_calls[:_REPLACEMENT_RUN_COUNT]:
        has_passed = call.exit_status == "passed"
        if call.action == "edit" or (has_passed and _collect_words(call.command) == _collect_words(failure.command)):
            return None
        if has_passed and _is_replacement(call, failure, error):
            return call
    return None


def _is_replacement(call: ToolCall, failure: ToolCall, error: str) -> bool:
    """Return whether `call` does the work of `failure` by other means, rather than probing or skipping it."""
    words, failed_words = _collect_words(call.command), _collect_words(failure.command)
    if "||" in call.text or (failure.command.work_steps and not call.command.work_steps):
        return False
    if not _INVOCATION_ERROR.search(error):
        return words > failed_words and not call.command.hides_exit_code and not has_skip_flag(words - failed_words)
    steps = failure.command.work_steps or failure.command.steps[-1:]
    dropped_names = [word for step in steps[:1] for word in step.words[:2] if word not in words]
    is_similar = len(words & failed_words) >= _MIN_SHARED_WORD_RATIO * len(failed_words)
    return is_similar and all(name in failure.output for name in dropped_names)


def _collect_words(command: ShellCommand) -> set[str]:
    steps = command.work_steps or [step for step in command.steps if step.words[:1] not in (("cd",), ("echo",))]
    return {word for step in steps for word in (*step.environment, *step.words)} | command.environment
