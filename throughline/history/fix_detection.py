"""Detects fixes: a failed run, a later passing run of the same work, and the changes between them."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from difflib import SequenceMatcher

from throughline.history.error_parser import compute_error_signature
from throughline.history.shell_parser import ShellCommand, SimpleCommand
from throughline.history.tool_calls import ToolCall

# Maximum distance in messages, and maximum number of changes, over which a fix can be attributed.
MAX_FIX_DISTANCE = 150
_MAX_CHANGE_COUNT = 12
_MAX_CERTAIN_CHANGE_COUNT = 4
_MIN_COMMAND_SIMILARITY = 0.6
_DISPLAY_FLAG = re.compile(
    r"-[vqsx]+$|--(?:verbose|quiet|silent|no-header|nocapture)$|--(?:tb|colou?r|reporter)=|-count=1$"
)
# A run that skips the failing tests does not verify a fix.
_SKIP_FLAG = re.compile(
    r"-k$|-t$|-run\b|-skip\b|-short$|--(?:deselect|ignore|skip|exclude|filter|grep|no-verify|dry-run|collect-only|abort"
    r"|no-run|exit-zero|passWithNoTests)"
)
_USAGE_ERROR = re.compile(
    r"(?i)not found|not recognized|no such (?:file|option|command)|(?:unknown|unrecognized|unexpected|invalid) "
    r"(?:option|flag|argument|command|subcommand|choice)|missing script|no tests? found|can't open file"
)
_SANDBOX_ERROR = re.compile(r"(?i)operation not permitted|sandbox|read-only file system")
_TRANSIENT_ERROR = re.compile(
    r"(?i)timed? ?out|resolve host|connection (?:reset|refused)|rate limit|CONFLICT|\b50[234]\b"
)
# Another process held a lock. Only removing the lock file fixes that; otherwise the retry merely came later.
_LOCK_ERROR = re.compile(r"(?i)\.lock\W*: File exists|index\.lock|(?:could not|unable to|cannot) (?:\w+ )?lock\b")
_TEST_RUN = re.compile(r"(?:pytest|jest|vitest|rspec|\S+ (?:run )?test)(?: |$)")
_DOCUMENTATION_FILE = re.compile(r"\.(?:md|rst)$")


@dataclass(frozen=True)
class DetectedFix:
    """A failed run, the later passing run, and the changes between them."""

    failed: ToolCall
    changes: list[ToolCall]
    passed: ToolCall
    # The command line itself was corrected.
    is_command_corrected: bool
    # Few changes, no different error in between, and the error is not transient.
    is_certain: bool


def detect_fixes(calls: list[ToolCall]) -> Iterator[DetectedFix]:
    """Yield the fixes in `calls`.

    Of several runs with the same error, only the last yields one: the earlier attempts failed.
    """
    for index, call in enumerate(calls):
        if call.errors and not call.command.is_script and (fix := _find_fix(call, calls[index + 1 :])):
            yield fix


def find_last_unresolved_failure(calls: list[ToolCall]) -> ToolCall | None:
    """Return the latest failed run that no later run resolves. An inline script counts only if it is the last run."""
    runs = [call for call in calls if call.outcome]
    for index, call in reversed(list(enumerate(runs))):
        if call.outcome == "failed" and not (call.command.is_script and call is not runs[-1]):
            passed = [later.command for later in runs[index + 1 :] if later.outcome == "passed"]
            is_resolved = any(
                _is_rerun(later, call.command) or (call.errors and _is_corrected_command(later, call))
                for later in passed
            )
            if not is_resolved and not _has_later_commit(call.command, passed):
                return call
    return None


def has_skip_flag(words: Iterable[str]) -> bool:
    """Return whether one of `words` is an option that skips tests or checks."""
    return any(map(_SKIP_FLAG.match, words))


def _has_later_commit(failed: ShellCommand, passed: list[ShellCommand]) -> bool:
    """Return whether `passed` includes a commit and another passing run.

    A commit alone may contain broken work, so it suffices only if `failed` is a git command.
    """
    steps = [step for command in passed for step in command.work_steps]
    is_checked = any(step.words[0] != "git" for step in steps) or failed.work_steps[0].words[0] == "git"
    return is_checked and any(step.words[:2] == ("git", "commit") for step in steps)


def _find_fix(failed: ToolCall, later_calls: list[ToolCall]) -> DetectedFix | None:
    error = failed.errors[0]
    changes: list[ToolCall] = []
    is_direct, run_count = True, 0
    for call in later_calls:
        if call.position > failed.position + MAX_FIX_DISTANCE or len(changes) > _MAX_CHANGE_COUNT:
            break
        if call.position < (failed.result_position or 0):  # issued before the error was returned
            continue
        is_rerun = call.outcome and _is_rerun(call.command, failed.command)
        is_correction = call.outcome and run_count < 3 and _is_corrected_command(call.command, failed)
        if (is_rerun or is_correction) and call.outcome == "failed":
            if compute_error_signature(error) in map(compute_error_signature, call.errors):
                break
            is_direct = False
        elif is_rerun or is_correction:
            is_command_corrected = bool(is_correction) and not (is_rerun and changes)
            is_command_corrected |= bool(call.command.environment - failed.command.environment)
            if _SANDBOX_ERROR.search(error):  # permission grants are not recorded; only the command shows a fix
                changes, is_command_corrected = [], bool(call.command.environment - failed.command.environment)
            if _LOCK_ERROR.search(error):
                changes = [change for change in changes if change.action == "run" and ".lock" in change.text]
                is_command_corrected &= ".lock" in call.text
            if (not changes and not is_command_corrected) or _is_baseline_run(call, changes):
                break
            is_certain = is_direct and len(changes) <= _MAX_CERTAIN_CHANGE_COUNT and not _TRANSIENT_ERROR.search(error)
            return DetectedFix(failed, changes, call, is_command_corrected, is_certain)
        elif _is_candidate_change(call, failed):
            changes.append(call)
        run_count += bool(call.outcome)
    return None


def _is_baseline_run(run: ToolCall, changes: list[ToolCall]) -> bool:
    """Return whether `run` executed while `git stash` had set the work aside. A stash can fix a git command."""
    is_stashed = False
    for call in (*changes, run):
        for step in call.command.work_steps:
            if step.words[:2] == ("git", "stash"):
                is_stashed = step.words[2:3] not in (("pop",), ("apply",), ("drop",))
            elif is_stashed and call is run and step.words[0] != "git":
                return True
    return False


def _is_candidate_change(call: ToolCall, failed: ToolCall) -> bool:
    if call.action == "run":
        return call.command.has_side_effects and not call.is_marked_failed and call.outcome != "failed"
    names = [re.split(r"[/\\]", path)[-1] for path in call.files]
    is_documentation_only = bool(names) and all(
        _DOCUMENTATION_FILE.search(name) and name not in failed.output for name in names
    )
    return not call.is_marked_failed and not is_documentation_only


def _is_rerun(later: ShellCommand, failed: ShellCommand) -> bool:
    """Return whether `later` covers every work step of `failed`, in the same directory."""
    is_other_directory = bool(later.directory and failed.directory and later.directory != failed.directory)
    return not is_other_directory and all(
        any(_covers_step(step, failed_step) for step in later.work_steps) for failed_step in failed.work_steps
    )


def _covers_step(step: SimpleCommand, failed_step: SimpleCommand) -> bool:
    words, failed_words = _strip_display_flags(step), _strip_display_flags(failed_step)
    if words == failed_words or (words[0] == "git" and words == [*failed_words[:2], "--continue"]):
        return True
    # A run of the whole test suite covers a run of one test.
    suite = _TEST_RUN.match(step.line)
    return bool(
        suite and failed_step.line.startswith(suite[0].strip()) and set(words) - {"./..."} <= set(suite[0].split())
    )


def _is_corrected_command(later: ShellCommand, failure: ToolCall) -> bool:
    """Return whether `later` is a corrected invocation of the command in `failure`."""
    failed, error = failure.command, failure.errors[0]
    if later.is_script:
        return False
    if _is_rerun(later, failed):
        changes_directory = bool(later.directory and not failed.directory and _USAGE_ERROR.search(error))
        adds_setup_step = (
            len(later.work_steps) > len(failed.work_steps)
            and later.work_steps[0].has_side_effects
            and later.work_steps[0] not in failed.work_steps
        )
        return changes_directory or adds_setup_step or bool(later.environment - failed.environment)
    words, failed_words = (
        [word for step in command.work_steps for word in _strip_display_flags(step)] for command in (later, failed)
    )
    added, dropped = set(words) - set(failed_words), set(failed_words) - set(words)
    if len(later.work_steps) != len(failed.work_steps) or has_skip_flag(added):
        return False
    if not dropped:
        return any(word.startswith("-") for word in added)
    is_named_in_error = any(
        re.search(rf"(?<![\w-]){re.escape(word)}(?![\w-])", failure.output[:600]) for word in dropped
    )
    is_similar = (
        SequenceMatcher(None, " ".join(words)[:300], " ".join(failed_words)[:300]).ratio() >= _MIN_COMMAND_SIMILARITY
    )
    return is_named_in_error and is_similar and bool(_USAGE_ERROR.search(error))


def _strip_display_flags(step: SimpleCommand) -> list[str]:
    return [word for word in step.words if not _DISPLAY_FLAG.match(word)]
