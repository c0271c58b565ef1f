"""The data export of ChatGPT."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from msgspec import Raw, Struct
from msgspec.json import Decoder

from throughline_adapters.calls import tool_call, tool_result
from throughline_adapters.contract import Conversation, Message, Record, Unknown, Unreadable
from throughline_adapters.decoding import InvalidJSONError, decode_json, truncate_at_recursion_limit
from throughline_adapters.exports import ExportAdapter, find_newest_leaf, list_ancestors
from throughline_adapters.speech import user_messages
from throughline_adapters.times import parse_timestamp

# The fields that hold the text of each type of content.
_TEXT_FIELDS = {
    "text": ("parts",),
    "multimodal_text": ("parts",),
    "audio_transcription": ("text",),
    "code": ("text",),
    "execution_output": ("text",),
    "system_error": ("text",),
    "tether_quote": ("title", "url", "text"),
    "sonic_webpage": ("title", "url", "text"),
    "tether_browsing_display": ("summary", "result"),
    "citable_code_output": ("output_str",),
    "thoughts": ("thoughts",),
    "user_editable_context": ("user_profile", "user_instructions"),
    "model_editable_context": ("model_set_context",),
    "reasoning_recap": (),
    "computer_output": (),
    "app_pairing_content": (),
}
# An entity marker replaces the entity's name; every other marker is a citation or a widget.
_ENTITY = re.compile('\ue200entity\ue202\\["[^"]*", ?"([^"]*)"[^\ue200\ue201]*\ue201')
_CITATION = re.compile("【[^【】†]{0,40}†[^【】]*】|\ue200[^\ue200\ue201]*\ue201|[\ue203\ue204\ue206]")


class _Author(Struct):
    role: str
    name: str | None = None


class _Metadata(Struct):
    is_visually_hidden_from_conversation: bool | None = None
    is_user_system_message: bool | None = None


class _Turn(Struct):
    author: _Author
    content: dict[str, Any]
    create_time: Any = None
    recipient: str | None = None
    metadata: _Metadata | None = None


class _Node(Struct):
    parent: str | None = None
    message: Raw = Raw(b"null")


class _Chat(Struct):
    mapping: dict[str, _Node]
    conversation_id: str | None = None
    id: str | None = None
    title: str | None = None
    create_time: Any = None
    current_node: str | None = None


_TURN_DECODER: Decoder[_Turn | None] = Decoder(_Turn | None)


class ChatGPT(ExportAdapter[_Chat]):
    """Adapter for ChatGPT data exports."""

    tool = "chatgpt"
    version = 1
    decoder = Decoder(_Chat)
    signature_keys = ("mapping", "author", "content_type")

    def convert_conversation(self, conversation: _Chat, path: Path) -> Iterator[Record]:
        turns: dict[str, _Turn] = {}
        for node_id, node in conversation.mapping.items():
            try:
                if turn := decode_json(bytes(node.message), _TURN_DECODER):
                    turns[node_id] = turn
            except InvalidJSONError as error:
                yield Unreadable(path, f"a message: {error}")
        parents = {node_id: node.parent for node_id, node in conversation.mapping.items()}
        leaf = conversation.current_node
        if leaf not in parents:
            leaf = find_newest_leaf(
                parents, {node_id: parse_timestamp(turn.create_time) for node_id, turn in turns.items()}
            )
        branch = [node_id for node_id in list_ancestors(leaf, parents) if node_id in turns]
        if not branch:
            return
        yield Conversation(
            native_id=conversation.conversation_id or conversation.id or branch[0],
            title=conversation.title or None,
            started_at=parse_timestamp(conversation.create_time),
        )
        call_id = None
        for node_id in branch:
            turn = turns[node_id]
            if turn.author.role != "tool":
                call_id = node_id if turn.author.role == "assistant" and _is_tool_call(turn) else None
            yield from _convert_turn(node_id, turn, call_id)


def _is_tool_call(turn: _Turn) -> bool:
    return turn.recipient not in (None, "all")


def _convert_turn(key: str, turn: _Turn, call_id: str | None) -> Iterator[Record]:
    content_type, role, at = str(turn.content.get("content_type")), turn.author.role, parse_timestamp(turn.create_time)
    if content_type not in _TEXT_FIELDS:
        yield Unknown(f"content/{content_type}")
    elif role not in ("user", "assistant", "tool", "system"):
        yield Unknown(f"role/{role}")
    elif not (text := _extract_text(turn.content).strip()):
        return
    elif role == "tool":
        failed = content_type == "system_error"
        yield tool_result(key, text, call_id=call_id, at=at, name=turn.author.name, failed=failed)
    elif role != "assistant" or content_type.endswith("_context"):
        metadata = turn.metadata or _Metadata()
        hidden = metadata.is_visually_hidden_from_conversation or metadata.is_user_system_message
        human = role == "user" and content_type in ("text", "multimodal_text") and not hidden
        yield from user_messages(key, text, at, human=human)
    elif _is_tool_call(turn):
        yield tool_call(key, turn.recipient or "", text, call_id=key, at=at)
    elif text := _CITATION.sub("", _ENTITY.sub(r"\1", text)).strip():
        yield Message(key, "thinking" if content_type == "thoughts" else "reply", text, at)


@truncate_at_recursion_limit
def _extract_text(value: Any) -> str:
    if isinstance(value, dict):
        # A thought is the one part without a type.
        content_type = value.get("content_type")
        fields = _TEXT_FIELDS.get(str(content_type), ()) if content_type else ("summary", "content")
        value = [value.get(name) for name in fields]
    if isinstance(value, list):
        return "\n".join(filter(None, map(_extract_text, value)))
    return value if isinstance(value, str) else ""
