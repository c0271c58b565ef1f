"""Reads the progress of work from tool calls and replies: the task list, the last test run and the last failure."""

import re
from dataclasses import dataclass
from datetime import datetime

from throughline.history.error_parser import strip_ansi_codes
from throughline.history.fix_detection import find_last_unresolved_failure
from throughline.history.tool_calls import ToolCall
from throughline.text.formatting import truncate_sentences
from throughline.text.sentences import split_sentences, strip_markdown

# Short enough to leave room for the result after it.
_MAX_COMMAND_LENGTH = 120
_MAX_RESULT_LENGTH = 200
_PLAN_ITEM = re.compile(r"^[ \t]*[-*] \[[ ~-]\] +(.+)", re.MULTILINE)
_CREATED_TASK = re.compile(r"Task #(\d+) created[^:]*: (.+)")
_TASK_FIELD = re.compile(r"^(taskId|status|subject): (.+)", re.MULTILINE)
_NEXT_STEPS = re.compile(
    r"^\W{0,6}(?:(?:suggested |recommended )?next(?: steps?| up)?|what's (?:next|left)"
    r"|remaining(?: work| steps| items)?|still (?:to do|open)|left to do|to-?do|follow-ups?)"
    r"[*_ ]*(?::[*_ ]*(?P<inline>\w.*)?)?\n+"
    r"(?P<list>(?:[ \t]*(?:[-*•]|\d+[.)]) .+\n*)*)",
    re.IGNORECASE | re.MULTILINE,
)
_TOP_LEVEL_ITEM = re.compile(r"^ ?(?:[-*•]|\d+[.)]) +(?:\[ \] )?(.+)", re.MULTILINE)
_TEST_COMMAND = re.compile(
    r"(?:py\.?test|unittest|jest|vitest|mocha|rspec|phpunit|ctest|tox|nox|bats|gotestsum|node --test"
    r"|(?!git |gh |docker )\S+ (?:(?:run|-[\w=-]+|(?<=-filter |.... -[CF] )\S+) ){0,4}"
    r"(?:next)?tests?(?:[:_-]\S+)?)(?: |$)"
)
_TEST_COUNT = re.compile(r"\b\d+ (?:tests? )?(?:pass|fail|error|skip)(?:p?ed|ing|s|ures?)?\b", re.IGNORECASE)
_SUMMARY_LINE_COUNT = 8


@dataclass(frozen=True)
class TaskEvent:
    """A call that replaces the agent's task list, or that creates or updates one task, with its result."""

    tool_name: str | None
    text: str
    result: str | None


@dataclass(frozen=True)
class PlanItem:
    """An unfinished item of the agent's task list."""

    text: str
    is_started: bool


def list_unfinished_items(events: list[TaskEvent]) -> list[PlanItem]:
    """Replay `events`, which are in chronological order, and return the items that are not completed."""
    items: dict[str, PlanItem] = {}
    for event in events:
        if event.tool_name == "TaskCreate":
            if created := _CREATED_TASK.match(event.result or ""):
                items[created[1]] = PlanItem(created[2], is_started=False)
        elif event.tool_name == "TaskUpdate":
            fields = dict(_TASK_FIELD.findall(event.text))
            task_id, status = fields.get("taskId", ""), fields.get("status")
            if status in ("completed", "deleted"):
                items.pop(task_id, None)
            elif item := items.get(task_id):
                is_started = status == "in_progress" if status else item.is_started
                items[task_id] = PlanItem(fields.get("subject", item.text), is_started)
        else:
            # A stored list records only completion. Agents work through it in order.
            items = {text: PlanItem(text, index == 0) for index, text in enumerate(_PLAN_ITEM.findall(event.text))}
    return list(items.values())


def extract_next_steps(reply: str) -> list[str]:
    """Return the items under a heading such as "Next steps" in `reply`, and the question that it ends with."""
    steps: list[str] = []
    for match in _NEXT_STEPS.finditer(f"{reply}\n"):
        steps += filter(None, [match["inline"], *_TOP_LEVEL_ITEM.findall(match["list"])])
    steps = list(map(strip_markdown, steps))
    questions = [sentence.text for sentence in split_sentences(reply)[-2:] if sentence.text.endswith("?")]
    return steps + [f"The agent asked: {question}" for question in questions[:1] if question not in steps]


def describe_last_test(calls: list[ToolCall], last_edit_at: datetime | None) -> str | None:
    """Describe the last completed test run in `calls`, or return None if there is none."""
    for run in reversed(calls):
        steps = [step for step in run.command.work_steps if _TEST_COMMAND.match(step.line)]
        if not steps or not run.outcome:
            continue
        output_lines = strip_ansi_codes(run.output).strip().splitlines()[-_SUMMARY_LINE_COUNT:]
        counts = {
            count.split()[-1]: count for line in output_lines for count in _TEST_COUNT.findall(line) if count[0] != "0"
        }
        details = [*counts.values()] if run.outcome == "passed" or counts else run.errors[:1]
        is_stale = last_edit_at is not None and last_edit_at > run.at
        return (
            f"`{truncate_sentences(steps[-1].line, _MAX_COMMAND_LENGTH)}` {run.outcome}"
            + (f" ({truncate_sentences(', '.join(details), _MAX_RESULT_LENGTH)})" if details else "")
            + ", before later edits" * is_stale
        )
    return None


def describe_failure(calls: list[ToolCall]) -> str | None:
    """Describe the last failed run in `calls` that no later run resolves, or return None if there is none."""
    if not (run := find_last_unresolved_failure(calls)):
        return None
    is_edited = any(call.action == "edit" and call.position > run.position for call in calls)
    notes = [f"exit {run.exit_code}"] * bool(run.exit_code) + ["not run again after later edits"] * is_edited
    command = f"`{truncate_sentences(run.text, _MAX_COMMAND_LENGTH)}`" + (f" ({'; '.join(notes)})" if notes else "")
    return f"{command}: {truncate_sentences(run.errors[0], _MAX_RESULT_LENGTH)}" if run.errors else command
