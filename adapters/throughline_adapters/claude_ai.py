"""The data export of claude.ai."""

from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from msgspec import Raw, Struct
from msgspec.json import Decoder

from throughline_adapters.blocks import Block, convert_blocks
from throughline_adapters.contract import Conversation, Message, Record, Unreadable
from throughline_adapters.documents import decode_records
from throughline_adapters.exports import ExportAdapter, find_newest_leaf, list_ancestors
from throughline_adapters.times import parse_timestamp

_IGNORED_BLOCK_TYPES = ("token_budget", "flag")


class _Attachment(Struct):
    file_name: str | None = None
    extracted_content: str | None = None


class _Turn(Struct):
    uuid: str
    sender: str
    text: str | None = None
    content: list[Block] | None = None
    created_at: Any = None
    attachments: list[_Attachment] | None = None
    parent_message_uuid: str | None = None


class _Chat(Struct):
    uuid: str
    chat_messages: list[Raw]
    name: str | None = None
    created_at: Any = None


_TURN_DECODER = Decoder(_Turn)


class ClaudeAI(ExportAdapter[_Chat]):
    """Adapter for claude.ai data exports."""

    tool = "claude-ai"
    version = 1
    decoder = Decoder(_Chat)
    signature_keys = ("uuid", "chat_messages")

    def convert_conversation(self, conversation: _Chat, path: Path) -> Iterator[Record]:
        turns: dict[str, _Turn] = {}
        for turn in decode_records(conversation.chat_messages, _TURN_DECODER, path):
            if isinstance(turn, Unreadable):
                yield turn
            else:
                turns[turn.uuid] = turn
        if not turns:
            return
        started_at = parse_timestamp(conversation.created_at)
        yield Conversation(native_id=conversation.uuid, title=conversation.name or None, started_at=started_at)
        for uuid in _find_current_branch(turns):
            yield from _convert_turn(turns[uuid])


def _find_current_branch(turns: dict[str, _Turn]) -> list[str]:
    """Return the newest branch's turn ids. A missing or unreadable parent defaults to the previous turn."""
    root = next(iter(turns.values())).parent_message_uuid
    parents: dict[str, str | None] = {}
    previous = None
    for uuid, turn in turns.items():
        parent = turn.parent_message_uuid
        parents[uuid] = parent if parent and (parent in turns or parent == root) else previous
        previous = uuid
    timestamps = {uuid: parse_timestamp(turn.created_at) for uuid, turn in turns.items()}
    return list_ancestors(find_newest_leaf(parents, timestamps), parents)


def _convert_turn(turn: _Turn) -> Iterator[Record]:
    at = parse_timestamp(turn.created_at)
    blocks = [block for block in turn.content or () if block.type not in _IGNORED_BLOCK_TYPES]
    pending_call_ids: deque[str] = deque()
    for index, block in enumerate(blocks):
        if block.type == "voice_note":
            block.type = "text"
        # Older exports have no call ids, and pair a result with its call by order.
        elif block.type == "tool_use" and not block.id:
            block.id = f"{turn.uuid}:{index}"
            pending_call_ids.append(block.id)
        elif block.type == "tool_result" and not block.tool_use_id and pending_call_ids:
            block.tool_use_id = pending_call_ids.popleft()
    role = "user" if turn.sender == "human" else "assistant"
    yield from convert_blocks(turn.uuid, role, [*blocks] or turn.text, at)
    for index, attachment in enumerate(turn.attachments or ()):
        if attachment.extracted_content:
            text = f"{attachment.file_name or ''}\n{attachment.extracted_content}".strip()
            yield Message(f"{turn.uuid}:attachment:{index}", "injected", text, at)
