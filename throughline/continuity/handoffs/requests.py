"""Summarizes what the user asked for in a conversation."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from throughline.text.formatting import truncate_sentences
from throughline.text.provenance import get_typed_text

_PASTE_MARKER = "[pasted text]"
_MAX_PASTE_LENGTH = 200
# A shorter prompt that names no task, such as "go on", is not a request.
_MIN_REQUEST_BYTES = 16
_MIN_DETAILED_REQUEST_LENGTH = 60
_PLAN_TITLE = re.compile(r"\A.*plan:\s+# +(?:Plan: )?(.+)", re.IGNORECASE)
_SLASH_COMMAND = re.compile(r"/[\w:.-]+\s")
# A request to continue another conversation's work. It has no goal of its own.
_RESUME_REQUEST = re.compile(r"hand-?off|where .{1,40} (?:left off|stopped)|where were we", re.IGNORECASE)


@dataclass(frozen=True)
class Prompt:
    """A user's prompt, and whether it has words other than "yes", "commit", "go on" and the like."""

    text: str
    names_task: bool

    @property
    def states_goal(self) -> bool:
        """Whether the prompt describes new work."""
        return self.names_task and not (len(self.text) < 120 and _RESUME_REQUEST.search(self.text))


def summarize_requests(prompts: list[Prompt], title: str) -> dict[str, str | None]:
    """Return the initial goal and the latest request, by label. `title` substitutes for a missing goal.

    A short latest request ("yes, commit it") is preceded by the last detailed one.
    """
    # A conversation that implements an approved plan opens with the agent's plan in place of a typed goal.
    if plan := _PLAN_TITLE.match(prompts[0].text) if prompts else None:
        opening, later_prompts = {"Agent's plan": plan[1]}, prompts
    elif (index := next((index for index, prompt in enumerate(prompts) if prompt.states_goal), None)) is not None:
        opening, later_prompts = {"Goal": extract_request(prompts[index])}, prompts[index + 1 :]
    else:
        opening, later_prompts = {"Goal": extract_request(prompts[0])} if prompts else {}, prompts[1:]
        opening = opening if title in (opening.get("Goal"), "") else {"Title": title} | opening
    requests = _iterate_requests(reversed(later_prompts))
    latest = next(requests, None)
    is_short = latest and len(latest) < _MIN_DETAILED_REQUEST_LENGTH
    detailed = next((text for text in requests if len(text) >= _MIN_DETAILED_REQUEST_LENGTH and is_short), None)
    return {**opening, "Then": detailed, "Latest request": latest}


def extract_request(prompt: Prompt) -> str:
    """Return the typed text of `prompt`. If nothing but a slash command is typed, quote the start of the paste."""
    typed_text = get_typed_text(prompt.text, paste_marker=_PASTE_MARKER)
    command = match[0] if (match := _SLASH_COMMAND.match(prompt.text)) else ""
    if _PASTE_MARKER not in typed_text or typed_text.replace(_PASTE_MARKER, "").removeprefix(command.strip()).strip():
        return typed_text
    return f"{command}[pasted text: {truncate_sentences(prompt.text[len(command) :], _MAX_PASTE_LENGTH)}]"


def _iterate_requests(prompts: Iterable[Prompt]) -> Iterator[str]:
    for prompt in prompts:
        request = extract_request(prompt)
        if len(request.encode()) >= _MIN_REQUEST_BYTES or _SLASH_COMMAND.match(request):
            yield request
