"""Determines who wrote the text of Claude Code's `user` rows."""

import re

from throughline_adapters.claude_code.schemas import Row, RowOrigin, ToolUseResult
from throughline_adapters.contract import Message
from throughline_adapters.questions import Answer, build_answer_prompt

_COMPACTION_PREFIX = "This session is being continued from a previous conversation"
_PLAN_PREFIX = "Implement the following plan:\n\n"
_PLAN_FEEDBACK = "\n\nUser feedback on this plan: "
_TOOL_LOADED = "Tool loaded."
_COMMAND_NAME = re.compile(r"<command-name>/?([^<]*)</command-name>")
# Their arguments configure the client and are no request to the model.
_CLIENT_COMMAND_NAMES = """
    add-dir advisor agents cd clear color compact config context copy effort exit export fast feedback bug help hooks
    ide login logout mcp memory model output-style permissions plugin plugins reload-plugins remote-control rename
    resume rewind sandbox status tag theme usage vim voice branch fork
"""
_CLIENT_COMMANDS = frozenset(_CLIENT_COMMAND_NAMES.split())
_PROGRAM_ENTRYPOINTS = ("sdk-", "mcp", "claude-code-github-action")
# Front ends that a user types into run the SDK too. They add this context, or let the user interrupt.
_FRONT_END_MARKERS = ("<system_instruction>", "<system-instruction>", "<ide_", "[Request interrupted by user")
_FRONT_END_DIRECTORIES = ("/conductor/workspaces/", "/.conductor/")


def is_user_row(row: Row) -> bool:
    """Return False if the row's fields say that the client or an agent wrote its text."""
    is_generated = row.is_meta or row.is_sidechain or row.prompt_source == "system"
    return not is_generated and _get_origin_kind(row) in (None, "human")


def is_sdk_row(row: Row) -> bool:
    """Return whether the row's prompt came through `claude -p` or the SDK, and is not marked as typed."""
    if _get_origin_kind(row) == "human":
        return False
    if row.entrypoint in (None, "cli"):
        return row.prompt_source == "sdk"
    return (row.entrypoint or "").startswith(_PROGRAM_ENTRYPOINTS)


def shows_front_end(row: Row, message: Message) -> bool:
    """Return whether `message` shows that a user types into the program that runs the SDK."""
    if message.kind == "injected" and message.text.startswith(_FRONT_END_MARKERS):
        return True
    return row.entrypoint != "sdk-cli" and any(part in (row.cwd or "") for part in _FRONT_END_DIRECTORIES)


def classify_text(message: Message, row: Row) -> list[Message]:
    """Corrects the kind of a text `message`, and returns it with any prompt that is embedded in it."""
    text = message.text
    if row.is_compact_summary or (not row.prompt_source and text.startswith(_COMPACTION_PREFIX)):
        message.kind = "summary"
    elif not is_user_row(row):
        pass
    elif row.plan_content or text.startswith(_PLAN_PREFIX):
        message.kind = "injected"
        _, separator, feedback = text.rpartition(_PLAN_FEEDBACK)
        if separator:
            return [message, Message(f"{message.key}:feedback", "prompt", feedback, message.at, message.shared)]
    elif text == _TOOL_LOADED:
        message.kind = "injected"
    elif message.kind == "injected" and text.startswith("<command-") and (command := _parse_command(text)):
        message.kind, message.text = "prompt", command
    return [message]


def extract_recorded_answers(result: Message, outcome: ToolUseResult) -> list[Message]:
    """Return the prompt for the answers that the row of an `AskUserQuestion` result records."""
    if not isinstance(outcome.answers, dict) or not isinstance(outcome.questions, list):
        return []
    annotations = outcome.annotations if isinstance(outcome.annotations, dict) else {}
    answers = []
    for question, answer in outcome.answers.items():
        annotation = annotations.get(question)
        notes = annotation.get("notes") if isinstance(annotation, dict) else None
        parts = [*(answer if isinstance(answer, list) else [answer]), notes]
        answers.append(Answer(question, [part for part in parts if isinstance(part, str)]))
    return build_answer_prompt(result, answers, outcome.questions)


def _parse_command(text: str) -> str | None:
    """Return "/name arguments". The tags come in any order, and built-in commands put the name first."""
    name = _COMMAND_NAME.search(text)
    arguments = text.partition("<command-args>")[2].rpartition("</command-args>")[0].strip()
    if not name or not arguments or (text.startswith("<command-name>") and name[1] in _CLIENT_COMMANDS):
        return None
    return f"/{name[1]} {arguments}"


def _get_origin_kind(row: Row) -> str | None:
    return row.origin.kind if isinstance(row.origin, RowOrigin) else row.origin
