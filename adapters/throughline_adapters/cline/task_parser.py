"""Parser for the API history of a Cline or Roo Code task, where tool calls are native or XML in the text."""

import re
from collections import deque
from collections.abc import Iterator
from typing import Any

from msgspec import Struct, field

from throughline_adapters.blocks import Block, Content, convert_blocks, extract_content_text
from throughline_adapters.calls import classify_action, format_as_text, tool_call, tool_result
from throughline_adapters.contract import Kind, Message, Unknown
from throughline_adapters.speech import unwrap_query

# Tools whose named argument is a message to the user: tool name -> (message kind, argument name).
_MESSAGE_TOOLS: dict[str, tuple[Kind, str]] = {
    "attempt_completion": ("reply", "result"),
    "ask_followup_question": ("reply", "question"),
    "plan_mode_respond": ("reply", "response"),
    "plan_mode_response": ("reply", "response"),
    "act_mode_respond": ("reply", "response"),
    "condense": ("summary", "context"),
    "summarize_task": ("summary", "context"),
}
_ACTION_TOOLS = """execute_command read_file write_to_file replace_in_file apply_diff apply_patch insert_content
    search_and_replace edit_file search_files list_files list_code_definition_names codebase_search
    browser_action web_fetch web_search use_mcp_tool access_mcp_resource load_mcp_documentation new_task
    new_rule switch_mode fetch_instructions update_todo_list run_slash_command use_skill report_bug"""
_ELEMENT = re.compile(rf"(?<!`)<(thinking|{'|'.join([*_MESSAGE_TOOLS, *_ACTION_TOOLS.split()])})>")
_ARGUMENT = re.compile(r"<(\w{1,40})>")
_PATH = re.compile(r"<path>([^<]+)</path>")
_RESULT = re.compile(r"\[(\w+)(?: .{0,20000}?)?\] Result:\s*", re.DOTALL)
_EXIT_CODE = re.compile(r"exit code:? (-?\d{1,10})\b", re.IGNORECASE)
_FAILURE_PREFIXES = ("The tool execution failed", "The user denied", '{"status":"error"', '{"status":"denied"')


class Turn(Struct):
    """One entry of `api_conversation_history.json`."""

    role: str = "assistant"
    content: Content = None
    ts: Any = None
    reasoning_content: str | None = None
    is_summary: bool | None = field(default=None, name="isSummary")
    is_truncation_marker: bool | None = field(default=None, name="isTruncationMarker")

    def extract_text(self) -> str:
        """Return the text of the turn's content."""
        return extract_content_text(self.content)


class TurnParser:
    """Converts consecutive turns to messages. The caller assigns message keys."""

    def __init__(self, cwd: str | None, *, with_prompts: bool) -> None:
        self._cwd = cwd
        self._with_prompts = with_prompts
        self._tool_names: dict[str | None, str] = {}
        self._pending_call_ids: deque[str] = deque()

    def parse_turn(self, turn: Turn, at: float | None) -> Iterator[Message | Unknown]:
        """Yield the messages of `turn`, with timestamp `at`."""
        if turn.is_summary or turn.is_truncation_marker:
            yield from _build_messages("summary" if turn.is_summary else "injected", turn.extract_text(), at)
            return
        parts = turn.content if isinstance(turn.content, list) else [turn.content or ""]
        blocks = [Block("text", part) if isinstance(part, str) else part for part in parts]
        if turn.role == "assistant":
            self._pending_call_ids.clear()
            yield from _build_messages("thinking", turn.reasoning_content, at)
            yield from self._parse_assistant_blocks(blocks, at)
        else:
            yield from self._parse_user_blocks(deque(blocks), at)

    def _parse_assistant_blocks(self, blocks: list[Block], at: float | None) -> Iterator[Message | Unknown]:
        for block in blocks:
            if block.type == "tool_use":
                yield from self._parse_call(block.name or "unknown", block.input, block.id, at)
            elif block.type == "reasoning":
                yield from _build_messages("thinking", block.text, at)
            elif block.type == "text":
                yield from self._parse_prose(block.text or "", at)
            elif block.type != "thoughtSignature":
                yield from convert_blocks("", "assistant", [block], at)

    def _parse_prose(self, text: str, at: float | None) -> Iterator[Message]:
        start = 0
        while open_tag := _ELEMENT.search(text, start):
            yield from _build_messages("reply", text[start : open_tag.start()], at)
            name = open_tag[1]
            body, start = _read_until(text, f"</{name}>", open_tag.end())
            if name == "thinking":
                yield from _build_messages("thinking", body, at)
            else:
                call_id = f"call-{len(self._tool_names)}"
                self._pending_call_ids.append(call_id)
                yield from self._parse_call(name, _parse_arguments(body), call_id, at)
        yield from _build_messages("reply", text[start:], at)

    def _parse_call(self, name: str, arguments: Any, call_id: str | None, at: float | None) -> Iterator[Message]:
        self._tool_names[call_id] = name
        if name in _MESSAGE_TOOLS and isinstance(arguments, dict):
            kind, argument = _MESSAGE_TOOLS[name]
            yield from _build_messages(kind, format_as_text(arguments.get(argument)), at)
        else:
            yield tool_call("", name, arguments, call_id=call_id, at=at, cwd=self._cwd)

    def _parse_user_blocks(self, blocks: deque[Block], at: float | None) -> Iterator[Message | Unknown]:
        while blocks:
            block = blocks.popleft()
            text = extract_content_text(block)
            header = _RESULT.match(text)
            output = text[header.end() :] if header else text
            if block.type == "tool_result":
                name = self._tool_names.get(block.tool_use_id, "")
                yield from self._parse_result(name, output, block.tool_use_id, block.is_error is True, at)
            elif header:
                if not output and blocks and not extract_content_text(blocks[0]).startswith("<environment_details>"):
                    output = extract_content_text(blocks.popleft())
                call_id = self._pending_call_ids.popleft() if self._pending_call_ids else None
                yield from self._parse_result(header[1], output, call_id, False, at)
            elif block.type == "text":
                yield from self._parse_wrapped_text(text, at)
            else:
                yield from convert_blocks("", "user", [block], at, human=False)

    def _parse_result(
        self, name: str, output: str, call_id: str | None, failed: bool, at: float | None
    ) -> Iterator[Message]:
        # Unwrap only these results: an <answer> tag in a file's content is not user input.
        if name in _MESSAGE_TOOLS:
            yield from self._parse_wrapped_text(output, at)
            return
        match = _EXIT_CODE.search(output[:1000].partition("Output:")[0]) if classify_action(name) == "run" else None
        exit_code = int(match[1]) if match else None
        failed = failed or output.startswith(_FAILURE_PREFIXES)
        yield tool_result("", output, call_id=call_id, at=at, name=name or None, exit_code=exit_code, failed=failed)
        if self._with_prompts and output.startswith(("The user denied", "The user approved")):
            yield from _build_messages("prompt", unwrap_query(output)[0], at)

    def _parse_wrapped_text(self, text: str, at: float | None) -> Iterator[Message]:
        prompt, injected = ("", text) if text.startswith("<environment_details>") else unwrap_query(text)
        if self._with_prompts:
            yield from _build_messages("prompt", prompt, at)
        yield from _build_messages("injected", injected, at)


def _build_messages(kind: Kind, text: str | None, at: float | None) -> list[Message]:
    return [Message("", kind, stripped, at)] if (stripped := (text or "").strip()) else []


def _read_until(text: str, close_tag: str, start: int, *, last: bool = False) -> tuple[str, int]:
    """Return the text before `close_tag` and the offset after it. An interrupted reply has no closing tag."""
    end = text.rfind(close_tag, start) if last else text.find(close_tag, start)
    return (text[start:], len(text)) if end < 0 else (text[start:end], end + len(close_tag))


def _parse_arguments(text: str) -> dict[str, Any]:
    arguments: dict[str, Any] = {}
    start = 0
    while open_tag := _ARGUMENT.search(text, start):
        name = open_tag[1]
        # Content is not escaped, so it may contain its own closing tag.
        value, start = _read_until(text, f"</{name}>", open_tag.end(), last=name in ("content", "diff", "result"))
        arguments[name] = value.strip("\r\n")
    if "args" in arguments:
        arguments["paths"] = _PATH.findall(arguments["args"])
    return arguments
