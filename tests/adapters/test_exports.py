import io
import json

import pytest

from tests.adapters.json_files import PROMPT, REPLY, filter_by_type, list_texts_of_kinds, read_file, write_json
from tests.adapters.stores import chatgpt, claude_ai
from tests.adapters.stores.chatgpt import build_node
from tests.adapters.stores.claude_ai import build_turn
from throughline_adapters import documents
from throughline_adapters.chatgpt import ChatGPT
from throughline_adapters.claude_ai import ClaudeAI
from throughline_adapters.contract import Conversation, Message, Unreadable
from throughline_adapters.decoding import InvalidJSONError


def test_chatgpt_reads_current_branch_from_every_shard(tmp_path):
    nodes = [
        build_node(1, 0, "user", PROMPT),
        build_node(2, 1, "assistant", f"{REPLY}【3†source】"),
        build_node(3, 1, "assistant", "Retried"),
    ]
    shards = [chatgpt.build_chat(*nodes, current="node-2")], [chatgpt.build_chat(*nodes, name="no-current")]

    records = read_file(ChatGPT(), chatgpt.write_archive(tmp_path / "export.zip", *shards))

    assert list_texts_of_kinds(records, "prompt", "reply") == [PROMPT, REPLY, PROMPT, "Retried"]


def test_chatgpt_classifies_hidden_text_as_injected_in_cyclic_mapping(tmp_path):
    hidden = build_node(1, 2, "user", "Be brief", metadata={"is_visually_hidden_from_conversation": True})
    export = {"conversations": [chatgpt.build_chat(hidden, build_node(2, 1, "user", PROMPT), current="node-2")]}

    records = read_file(ChatGPT(), write_json(tmp_path / "renamed.json", export))

    assert (list_texts_of_kinds(records, "prompt"), list_texts_of_kinds(records, "injected")) == (
        [PROMPT],
        ["Be brief"],
    )


def test_claude_follows_newest_branch_past_unreadable_turn(tmp_path):
    attachments = [{"file_name": "rows.csv", "extracted_content": "id,id"}]
    turns = [
        build_turn(1, "human", PROMPT, 0, attachments=attachments),
        build_turn(2, "assistant", "Abandoned", 1),
        build_turn(3, "assistant", REPLY, 1),
        build_turn(4, "human", "Damaged", 3, content=7),
        build_turn(5, "assistant", "Done.", 4),
    ]

    records = read_file(ClaudeAI(), write_json(tmp_path / "conversations.json", [claude_ai.build_chat(*turns)]))

    assert list_texts_of_kinds(records, "prompt", "reply") == [PROMPT, REPLY, "Done."]
    assert (list_texts_of_kinds(records, "injected"), len(filter_by_type(records, Unreadable))) == (
        ["rows.csv\nid,id"],
        1,
    )


def test_truncated_export_keeps_complete_conversations(tmp_path):
    chats = [claude_ai.build_chat(build_turn(1, "human", "café \ude00"), uuid=name) for name in ("a", "b")]
    path = tmp_path / "conversations.json"
    path.write_bytes(b"\xef\xbb\xbf" + json.dumps(chats).encode().replace(b"\\u00e9", b"\xe9")[:-30])

    records = read_file(ClaudeAI(), path)

    assert [conversation.native_id for conversation in filter_by_type(records, Conversation)] == ["a"]
    assert [message.text for message in filter_by_type(records, Message)] == ["caf\ufffd \ufffd"]
    assert "download it again" in filter_by_type(records, Unreadable)[0].reason


def test_array_elements_parse_at_any_block_size(monkeypatch):
    values = [{"text": "é]}," * size} for size in range(12)]
    for block in range(1, 40):
        monkeypatch.setattr(documents, "_BLOCK_SIZE", block)
        file = io.BytesIO(json.dumps(values, ensure_ascii=False, indent=1).encode())

        assert [json.loads(element) for element in documents.iterate_array_elements(file)] == values


def test_load_document_rejects_oversized_file(tmp_path):
    with (tmp_path / "huge.json").open("wb") as file:
        file.truncate(documents.MAX_DOCUMENT_BYTES + 1)

    with pytest.raises(InvalidJSONError, match="limit of 128 MB"):
        documents.load_document(tmp_path / "huge.json", ClaudeAI.decoder)
