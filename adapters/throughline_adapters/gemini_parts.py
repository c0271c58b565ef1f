"""Parses message parts in the format of Google's API, which Gemini CLI and Qwen Code store unchanged."""

import re
from typing import Any

from msgspec import Struct

from throughline_adapters.calls import classify_action, format_as_text, tool_result
from throughline_adapters.contract import Message
from throughline_adapters.speech import detect_origin, user_messages

SNAPSHOT = "<state_snapshot>"
_REFERENCED_FILES = "--- Content from referenced files ---"
_CLIENT_PREFIXES = (
    "System: ",
    "I ran the following shell command:\n",
    "This is the Gemini CLI. We are setting up the context",
    "Here is the user's editor context",
    "Here is a summary of changes in the user's editor context",
)
_STATUS_FOOTER = re.compile(
    r"^(?:Exit Code: (-?\d{1,10}|\(none\))\n?)?(?:Signal: (.*)\n?)?(?:Background PIDs: .*\n?)?"
    r"(?:Process Group PGID: .*\n?)?\Z",
    re.M,
)
_UNFINISHED_PREFIXES = ("Command was cancelled", "Command was automatically cancelled", "Command moved to background")


class Function(Struct, gc=False):
    """A function call or its response."""

    id: str | None = None
    name: str | None = None
    args: Any = None
    response: Any = None


class Part(Struct, gc=False, rename="camel"):
    """One part of a message's content."""

    text: str | None = None
    thought: bool | str | None = None
    function_call: Function | None = None
    function_response: Function | None = None


Parts = str | Part | list[Part | str] | None


def convert_parts(content: Parts) -> list[Part]:
    """Normalize `content` to a list of parts."""
    items = content if isinstance(content, list) else [content] if content else []
    return [Part(item) if isinstance(item, str) else item for item in items]


def join_text_parts(parts: list[Part], *, thought: bool = False) -> str:
    """Concatenate the text of `parts`: the reasoning if `thought` is true, otherwise the rest."""
    return "".join([part.text for part in parts if part.text and bool(part.thought) == thought]).strip()


def is_snapshot(text: str) -> bool:
    """Return whether `text` is a compression summary, which the model may open with its reasoning."""
    stripped = text.lstrip()
    return stripped.startswith(SNAPSHOT) or (stripped.startswith(("<scratchpad>", "```")) and SNAPSHOT in stripped)


def convert_user_parts(
    key: str, sent: Parts, displayed: Parts, at: float | None, *, human: bool, shared: bool = False
) -> list[Message]:
    """Convert a user turn to messages. `displayed` is the typed text if the client expanded it into `sent`."""
    typed = [part.text for part in convert_parts(displayed) if part.text]
    user_texts, injected_texts = list(typed), list[str]()
    is_expanded = bool(typed)
    for text in [part.text for part in convert_parts(sent) if part.text and part.text not in typed]:
        if is_snapshot(text):
            return [Message(key, "summary", text.strip(), at, shared)]
        leading_text, marker, files = text.partition(_REFERENCED_FILES)
        (injected_texts if is_expanded or leading_text.startswith(_CLIENT_PREFIXES) else user_texts).append(
            leading_text
        )
        injected_texts.append(marker + files)
        is_expanded = is_expanded or bool(marker)
    messages = [message for text in user_texts for message in user_messages(key, text, human=human)]
    prompt = [message.text for message in messages if message.kind == "prompt"]
    injected_texts = [message.text for message in messages if message.kind == "injected"] + injected_texts
    merged = [Message(key, "prompt", "\n".join(prompt), at, shared, origin=detect_origin(prompt[0]))] if prompt else []
    return merged + user_messages(
        f"{key}:injected", "\n".join(filter(None, injected_texts)), at, shared=shared, human=False
    )


def convert_function_response(
    key: str, function: Function, at: float | None, *, failed: bool, shared: bool = False
) -> Message:
    """Convert a function response to a `tool_result` message, with a shell command's exit code."""
    response, exit_code = function.response, None
    if isinstance(response, dict):
        failed = failed or bool(response.get("error"))
        response = response.get("error") or response.get("output", response)
    text = format_as_text(response).removeprefix("<untrusted_context>\n").removesuffix("\n</untrusted_context>")
    if classify_action(function.name or "") == "run":
        footer = _STATUS_FOOTER.search(text, max(0, len(text) - 300))
        code, signal = footer.groups() if footer else (None, None)
        if code and code != "(none)":
            exit_code = int(code)
        elif not (failed or code or signal or text.startswith(_UNFINISHED_PREFIXES)):
            exit_code = 0  # Gemini CLI reports only nonzero codes
    return tool_result(
        key,
        text,
        call_id=function.id,
        at=at,
        name=function.name,
        exit_code=exit_code,
        failed=failed,
        shared=shared,
    )
