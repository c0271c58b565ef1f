"""Recovers what the user typed into a tool's dialog: answers to the agent's questions, and rejection feedback."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec

from throughline_adapters.contract import Message
from throughline_adapters.decoding import InvalidJSONError, decode_json

# In lower case, without separators or a namespace.
_QUESTION_TOOLS = frozenset(
    {"askuserquestion", "askuser", "askquestion", "askquestions", "requestuserinput", "question", "clarify"}
)
_PLAN_TOOLS = frozenset({"exitplanmode"})
_NAMESPACE = re.compile(r"^(?:copilot_|vscode_|functions\.)")
_ARGUMENT_NAME = re.compile(r"^([a-z]\w{0,40}): ", re.M)
_QUOTED_ANSWERS = ("User has answered your question", "Your questions have been answered")
_QUOTED_PAIR = re.compile(r'(?:: |, )"([^"]*)"="')
_QUOTED_END = ". You can now continue"
_LABELLED_ANSWERS = "User has provided the following answers:"
_LABELLED_PAIR = re.compile(r"^\*\*(.{1,200}?)\*\*: ", re.M)
_SINGLE_ANSWER = re.compile(r"User (?:responded|selected|answered): *(\S.*)", re.S)
_CLARIFICATION = "The user wants to clarify these questions."
_CLARIFIED_PAIR = re.compile(r'^- "(.*)"\n +Answer: (.+)', re.M)
_REJECTIONS = (
    "The user doesn't want to proceed with this tool use.",
    "The user rejected ",
    "Error: The user rejected ",
    "Plan rejected.",
)
_FEEDBACK = re.compile(
    r"(?:the user said|reason for the rejection|following feedback|User feedback):\s*(\S.*?)"
    r"(?:\n\nNote: The user's.*)?\Z",
    re.S,
)
_NO_ANSWER = ("Unanswered", "(no option selected)", "(notes only)", "None of the above")
_ANY = msgspec.json.Decoder()


class Answer(NamedTuple):
    question: str
    # The labels of chosen options, and text that the user typed.
    parts: list[str]


@lru_cache(maxsize=1024)
def is_question_tool(name: str | None) -> bool:
    """Return whether a tool of this name puts a question to the user."""
    return bool(name) and _normalize_name(name or "") in _QUESTION_TOOLS


def extract_feedback(result: Message) -> list[Message]:
    """Return the prompt that the user typed when rejecting the tool call or plan that has this `result`."""
    if not result.text.startswith(_REJECTIONS) or result.exit_code is not None:
        return []
    is_rejection = result.failed or _normalize_name(result.tool_name or "") in _PLAN_TOOLS
    if not is_rejection or not (feedback := _FEEDBACK.search(result.text)):
        return []
    key, text = f"{result.key}:reason", feedback[1].strip()
    if text.startswith(_CLARIFICATION):
        answers = [Answer(question, [answer]) for question, answer in _CLARIFIED_PAIR.findall(text)]
        return [*build_answer_prompt(result, answers, []), Message(key, "injected", text, result.at, result.shared)]
    return [Message(key, "prompt", text, result.at, result.shared)]


def extract_answers(arguments: str, result: Message) -> list[Message]:
    """Return the prompt for the answers in the `result` of a question tool. `arguments` is the call's text."""
    if result.failed:
        return []
    _, *fields = _ARGUMENT_NAME.split(arguments)
    call = dict(zip(fields[::2], map(str.strip, fields[1::2]), strict=True))
    if "questions" in call:
        listed = _parse_json(call["questions"])
    else:
        listed = [{"question": call.get("question"), "options": _parse_json(call.get("options", ""))}]
    questions = [item for item in listed if isinstance(item, dict)] if isinstance(listed, list) else []
    return build_answer_prompt(result, _parse_answers(result.text.strip(), questions), questions)


def build_answer_prompt(result: Message, answers: Iterable[Answer], questions: list[Any]) -> list[Message]:
    """Return one prompt of origin `answer`, or none if every answer is empty. `questions` holds the options."""
    questions_by_text = {_get_text(item): item for item in questions if isinstance(item, dict)}
    blocks = []
    for question, parts in answers:
        descriptions = _get_descriptions(questions_by_text.get(question, {}))
        lines = []
        for part in dict.fromkeys(part.strip() for part in parts):
            if part and part not in _NO_ANSWER:
                labels = part.split(", ") if descriptions.keys() >= set(part.split(", ")) else [part]
                lines += [
                    part,
                    *(_format_blockquote(descriptions[label]) for label in labels if descriptions.get(label)),
                ]
        if lines:
            blocks.append("\n".join([_format_blockquote(question), *lines]).strip())
    if not blocks:
        return []
    return [Message(f"{result.key}:answer", "prompt", "\n\n".join(blocks), result.at, result.shared, origin="answer")]


def _parse_answers(text: str, questions: list[dict[str, Any]]) -> list[Answer]:
    if text.startswith(_QUOTED_ANSWERS):  # Claude Code, opencode
        _, *fields = _QUOTED_PAIR.split(text.rsplit(_QUOTED_END, 1)[0])
        pairs = zip(fields[::2], fields[1::2], strict=True)
        return [Answer(question, [answer.removesuffix('"')]) for question, answer in pairs]
    if text.startswith(_LABELLED_ANSWERS):  # Qwen Code
        _, *fields = _LABELLED_PAIR.split(text)
        answers: Any = dict(zip(fields[::2], fields[1::2], strict=True))
    elif single := _SINGLE_ANSWER.match(text):  # Copilot CLI
        answers = [single[1]]
    elif isinstance(document := _parse_json(text), dict):  # Codex, Gemini CLI, Hermes, Vibe, VS Code
        answers = document.get("answers") or [document.get("user_response")]
    else:
        return []
    if isinstance(answers, list):
        answers = {str(index): answer for index, answer in enumerate(answers)}
    if not isinstance(answers, dict):
        return []
    texts = {
        str(name): _get_text(question)
        for index, question in enumerate(questions)
        for name in (index, question.get("id"), question.get("header"), _get_text(question))
    }
    return [Answer(texts[name], _get_parts(answer)) for name, answer in answers.items() if name in texts]


def _get_parts(answer: Any) -> list[str]:
    if isinstance(answer, dict):
        answer = [answer.get(name) for name in ("answers", "answer", "selected", "freeText")]
    values = answer if isinstance(answer, list) else [answer]
    flattened = [item for value in values for item in (value if isinstance(value, list) else [value])]
    return [item.removeprefix("user_note: ") for item in flattened if isinstance(item, str)]


def _get_text(question: dict[str, Any]) -> str:
    return str(question.get("question") or question.get("prompt") or question.get("message") or "")


def _get_descriptions(question: dict[str, Any]) -> dict[str, str]:
    options = question.get("options")
    listed = [item for item in options if isinstance(item, dict)] if isinstance(options, list) else []
    return {str(option.get("label")): str(option.get("description") or "") for option in listed}


def _format_blockquote(text: str) -> str:
    return "\n".join(f"> {line}" for line in text.strip().splitlines())


def _normalize_name(name: str) -> str:
    return _NAMESPACE.sub("", name).replace("_", "").replace("-", "").lower()


def _parse_json(text: str) -> Any:
    try:
        return decode_json(text.encode(errors="replace"), _ANY)
    except InvalidJSONError:
        return None
