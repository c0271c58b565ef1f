"""Transcript layout: pages of bounded rendering cost, with tool activity grouped between prompts and replies."""

import re
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from throughline.conversations.outline import OutlineEntry
from throughline.conversations.queries import StoredMessage
from throughline.history.tool_calls import ToolCall
from throughline.text.formatting import truncate_text

OPTIONAL_KINDS = ("thinking", "injected")
# Characters displayed before truncation: for replies and the target message, and for other messages.
MAX_REPLY_LENGTH, MAX_OTHER_LENGTH = 12_000, 2_000
_MAX_LISTED_PROMPT_COUNT = 80
_MATCH_CONTEXT_LENGTH = 1_000
_DIRECTORY_CHANGE_PREFIX = re.compile(r"""\Acd (?:"[^"]*"|'[^']*'|\S+)(?: && |; | *\n)""")
_ICON_BY_ACTION = {"run": "run", "edit": "edit", "read": "file", "plan": "audit", "delegate": "delegate"}
_ICON_BY_KIND = {"thinking": "spark", "injected": "injection", "summary": "file"}
# Weight approximates rendering cost in bytes of Markdown. Pages preferably end before a prompt.
_SOFT_PAGE_WEIGHT, _MAX_PAGE_WEIGHT, _MESSAGE_WEIGHT = 20_000, 32_000, 90
_MAX_PARSED_LENGTH_BY_KIND = {"reply": MAX_REPLY_LENGTH, "prompt": MAX_OTHER_LENGTH}


@dataclass
class Step:
    """A collapsible message, with its result if it is a tool call."""

    message: StoredMessage
    result: StoredMessage | None = None
    # "passed" or "failed"; None if the result is unknown, or a step other than a command did not fail.
    outcome: str | None = None

    @property
    def ids(self) -> list[str]:
        """The ids of the message and its result."""
        return [message.id for message in (self.message, self.result) if message]

    @property
    def label(self) -> str:
        """The action, which is the same in every tool: Codex's older patches are calls of a tool named `shell`."""
        message = self.message
        if message.kind != "tool_call":
            return message.kind.replace("_", " ").capitalize()
        action = message.action or "other"
        return action.capitalize() if action in _ICON_BY_ACTION else message.tool_name or "Tool call"

    @property
    def icon(self) -> str:
        """The name of the icon for the action or kind."""
        return _ICON_BY_ACTION.get(self.message.action or "") or _ICON_BY_KIND.get(self.message.kind, "fix")

    def format_summary(self, cwd: str | None) -> str:
        """Return the one-line summary, with paths relative to `cwd`."""
        message = self.message
        summary = ", ".join(message.files) if message.files and message.action != "run" else message.text
        summary = format_command(summary[:1000]) if message.action == "run" else summary
        return truncate_text(summary[:400].replace(f"{cwd}/", "") if cwd else summary[:400], 160)


@dataclass
class StepGroup:
    """Consecutive steps between prompts or replies."""

    steps: list[Step] = field(default_factory=list)

    @property
    def action_counts(self) -> Counter[str]:
        """The number of steps per action or kind."""
        return Counter(step.message.action or step.message.kind for step in self.steps)

    @property
    def failure_count(self) -> int:
        """The number of failed steps."""
        return sum(step.outcome == "failed" for step in self.steps)

    def contains_message(self, message_id: str) -> bool:
        """Return whether a step contains `message_id`."""
        return any(message_id in step.ids for step in self.steps)


def format_command(command: str) -> str:
    """Return `command` on one line, with its line breaks marked and without a leading `cd DIRECTORY &&`."""
    return " ↵ ".join(filter(None, map(str.strip, _DIRECTORY_CHANGE_PREFIX.sub("", command).splitlines())))


def paginate_outline(outline: Iterable[OutlineEntry]) -> list[list[OutlineEntry]]:
    """Split `outline` into pages of bounded weight."""
    pages: list[list[OutlineEntry]] = [[]]
    weight = 0
    for entry in outline:
        # A result stays with its call, unless there is nothing but results.
        if weight > {"prompt": _SOFT_PAGE_WEIGHT, "tool_result": 2 * _MAX_PAGE_WEIGHT}.get(
            entry.kind, _MAX_PAGE_WEIGHT
        ):
            pages.append([])
            weight = 0
        pages[-1].append(entry)
        weight += _MESSAGE_WEIGHT + min(entry.size, _MAX_PARSED_LENGTH_BY_KIND.get(entry.kind, 0))
    return pages


def build_table_of_contents(pages: list[list[OutlineEntry]], page: int) -> list[tuple[OutlineEntry, bool]]:
    """Return (prompt, is on `page`) pairs. In long conversations, other pages list only their first prompt."""
    items = []
    limit = (
        None if sum(bool(entry.opening) for entries in pages for entry in entries) <= _MAX_LISTED_PROMPT_COUNT else 1
    )
    for number, entries in enumerate(pages, 1):
        prompts = [(entry, number == page) for entry in entries if entry.opening]
        items += prompts if number == page else prompts[:limit]
    return items


def group_messages(
    messages: Iterable[StoredMessage], visible_kinds: Collection[str], target_id: str, calls: Iterable[ToolCall]
) -> list[StoredMessage | StepGroup]:
    """Group `messages` for display.

    Optional kinds are omitted unless in `visible_kinds`; `target_id` is always included.
    `calls` determines the outcome of commands.
    """
    outcomes = {call.id: _get_outcome(call) for call in calls if call.action == "run"}
    blocks: list[StoredMessage | StepGroup] = []
    pending_calls: dict[str | None, Step] = {}
    for message in messages:
        if message.kind in ("prompt", "reply"):
            blocks.append(message)
        elif message.kind == "tool_result" and message.call_id in pending_calls:
            pending_calls.pop(message.call_id).result = message
        elif message.kind not in OPTIONAL_KINDS or message.kind in visible_kinds or message.id == target_id:
            step = Step(message, outcome=outcomes.get(message.id, "failed" if message.failed else None))
            if blocks and isinstance(latest := blocks[-1], StepGroup):
                latest.steps.append(step)
            else:
                blocks.append(StepGroup([step]))
            if message.kind == "tool_call":
                pending_calls[message.call_id] = step
    return blocks


def crop_to_match(text: str, terms: Collection[str]) -> str:
    """Drop the start of `text`, if necessary, so that the longest of `terms` survives truncation."""
    match = re.search(re.escape(max(terms, key=len)), text, re.IGNORECASE)
    if not match or match.start() < MAX_REPLY_LENGTH - _MATCH_CONTEXT_LENGTH:
        return text
    start = match.start() - _MATCH_CONTEXT_LENGTH
    return f"[… {start:,} characters omitted]\n{text[start:]}"


def _get_outcome(call: ToolCall) -> str | None:
    """Return the exit status that fix detection uses, except that a pipeline's success proves nothing."""
    status = call.exit_status
    return None if status == "passed" and call.command.hides_exit_code else status
