"""Parses content blocks in the format of Anthropic's API, which several agents store unchanged."""

from typing import Any

import msgspec
from msgspec import Struct

from throughline_adapters.calls import tool_call, tool_result
from throughline_adapters.contract import Message, Unknown
from throughline_adapters.decoding import truncate_at_recursion_limit
from throughline_adapters.speech import user_messages

_NON_TEXT_TYPES = frozenset({"image", "document", "redacted_thinking", "tool_reference", "container_upload"})


class Block(Struct, gc=False):
    """A content block of any type. Image data has no field here, so it is never decoded."""

    type: str = ""
    text: str | None = None
    thinking: str | None = None
    id: str | None = None
    name: str | None = None
    input: Any = None
    tool_use_id: str | None = None
    content: Content = None
    is_error: bool | None = None
    title: str | None = None
    url: str | None = None
    tool_name: str | None = None


Content = str | list[Block | str] | Block | None


def convert_content(value: Any) -> Content:
    """Convert untyped JSON to `Content`. Raises `msgspec.ValidationError` on a schema mismatch."""
    content: Content = msgspec.convert(value, Content)
    return content


@truncate_at_recursion_limit
def extract_content_text(content: Content) -> str:
    """Return the text of `content` and its nested blocks, joined by newlines."""
    if isinstance(content, str):
        return content
    if isinstance(content, list):
        return "\n".join(filter(None, map(extract_content_text, content)))
    if content is None:
        return ""
    fields = (content.title, content.url, content.tool_name, content.text, extract_content_text(content.content))
    return "\n".join(filter(None, fields))


def convert_blocks(
    key: str,
    role: str,
    content: Content,
    at: float | None = None,
    *,
    cwd: str | None = None,
    shared: bool = False,
    human: bool = True,
) -> list[Message | Unknown]:
    """Convert a turn's blocks to messages keyed `key`, `key:1`, `key:2`… The caller sets exit codes."""
    messages: list[Message | Unknown] = []
    for index, block in enumerate(content if isinstance(content, list) else (content or "",)):
        block_key = f"{key}:{index}" if index else key
        if isinstance(block, str):
            block = Block("text", block)
        block_type = block.type
        if block_type.endswith("tool_result"):
            text, failed = extract_content_text(block.content), block.is_error is True
            call_id = block.tool_use_id
            messages.append(
                tool_result(block_key, text, call_id=call_id, at=at, name=block.name, failed=failed, shared=shared)
            )
        elif block_type.endswith("tool_use"):
            name = block.name or "unknown"
            messages.append(tool_call(block_key, name, block.input, call_id=block.id, at=at, cwd=cwd, shared=shared))
        elif block_type == "text" and role != "assistant":
            messages += user_messages(block_key, block.text or "", at, shared=shared, human=human)
        elif block_type == "text":
            if text := (block.text or "").strip():
                messages.append(Message(block_key, "reply", text, at, shared))
        elif block_type == "thinking":
            if text := (block.thinking or block.text or "").strip():
                messages.append(Message(block_key, "thinking", text, at, shared))
        elif block_type not in _NON_TEXT_TYPES:
            messages.append(Unknown(f"block/{block_type}"))
    return messages
