from tests.adapters.json_files import PROMPT, REPLY, START, filter_by_type, list_texts_of_kinds, read_file, read_home
from tests.adapters.sqlite_files import execute_statement
from tests.adapters.stores.opencode import (
    STORE,
    insert_exchange,
    insert_message_v2,
    insert_session,
    insert_session_v2,
    insert_turn,
    write_sample_store,
    write_session_files,
)
from throughline_adapters.contract import Conversation, Machine, Message, Unreadable, Usage
from throughline_adapters.opencode import OpenCode


def test_fork_omits_turns_copied_from_detected_parent(tmp_path):
    write_sample_store(tmp_path)
    insert_session(tmp_path / STORE, "ses_b", START + 50)
    insert_exchange(tmp_path / STORE, "ses_b")
    insert_turn(tmp_path / STORE, "ses_b", START + 60, "user", "And the footer?")

    records = read_home(OpenCode(), tmp_path)

    assert [(c.parent, c.relation) for c in filter_by_type(records, Conversation)] == [(None, None), ("ses_a", "fork")]
    assert list_texts_of_kinds(records, "prompt") == [PROMPT, "And the footer?"]
    assert [(u.input_tokens, u.cached_tokens, u.output_tokens) for u in filter_by_type(records, Usage)] == [
        (20, 100, 15)
    ]


def test_fork_of_deleted_parent_retains_copied_turns(tmp_path):
    insert_session(tmp_path / STORE, "ses_b", START + 50)
    insert_exchange(tmp_path / STORE, "ses_b")

    assert list_texts_of_kinds(read_home(OpenCode(), tmp_path), "prompt") == [PROMPT]


def test_updated_reply_rereads_only_its_session(tmp_path):
    write_sample_store(tmp_path)
    insert_session(tmp_path / STORE, "ses_b", START + 50)
    insert_turn(tmp_path / STORE, "ses_b", START + 60, "assistant", "The foo")
    first = read_file(OpenCode(), tmp_path / STORE)
    insert_turn(tmp_path / STORE, "ses_b", START + 60, "assistant", "The footer is fine.", updated=5)

    (reply,) = filter_by_type(read_file(OpenCode(), tmp_path / STORE, first[-1]), Message)

    assert (reply.key, reply.text) == (filter_by_type(first, Message)[-1].key, "The footer is fine.")


def test_read_continues_after_invalid_part(tmp_path):
    write_sample_store(tmp_path)
    execute_statement(tmp_path / STORE, "UPDATE part SET data = '{\"type' WHERE data LIKE '%bash%'")

    records = read_home(OpenCode(), tmp_path)

    assert (len(filter_by_type(records, Unreadable)), list_texts_of_kinds(records, "prompt", "reply")) == (
        1,
        [PROMPT, REPLY],
    )


def test_discover_uses_database_variable(tmp_path):
    insert_session(tmp_path / "work.sqlite", "ses_a")

    sources = OpenCode().discover(Machine(tmp_path, {"OPENCODE_DB": str(tmp_path / "work.sqlite")}))

    assert [source.path.name for source in sources] == ["work.sqlite"]


def test_null_token_count_does_not_drop_reply(tmp_path):
    insert_session(tmp_path / STORE, "ses_a")
    insert_turn(tmp_path / STORE, "ses_a", START, "assistant", REPLY, tokens={"input": None, "output": 4.0})

    _, reply, usage, _ = read_home(OpenCode(), tmp_path)

    assert (reply.text, usage.input_tokens, usage.output_tokens) == (REPLY, 0, 4)


def test_read_converts_version_2_messages(tmp_path):
    path = tmp_path / STORE
    state = {"status": "completed", "input": {"command": "make"}, "content": [{"text": "no"}], "metadata": {"exit": 2}}
    content = [{"type": "tool", "id": "c1", "name": "shell", "state": state}, {"type": "text", "text": REPLY}]
    insert_session_v2(path, "ses_a")
    insert_message_v2(path, "ses_a", START + 1, "user", text=PROMPT)
    insert_message_v2(path, "ses_a", START + 2, "synthetic", text="Continue.")
    insert_message_v2(path, "ses_a", START + 3, "assistant", content=content, model={"id": "m"}, tokens={"input": 7})
    insert_message_v2(path, "ses_a", START + 4, "compaction", summary="So far.")
    insert_message_v2(path, "ses_a", START + 5, "idle")

    records = read_home(OpenCode(), tmp_path)

    assert [(message.kind, message.text, message.exit_code) for message in filter_by_type(records, Message)] == [
        ("prompt", PROMPT, None),
        ("injected", "Continue.", None),
        ("tool_call", "make", None),
        ("tool_result", "no", 2),
        ("reply", REPLY, None),
        ("summary", "So far.", None),
    ]
    assert [(usage.model, usage.input_tokens) for usage in filter_by_type(records, Usage)] == [("m", 7)]


def test_upgraded_store_keeps_keys_of_migrated_turns(tmp_path):
    write_sample_store(tmp_path)
    before = filter_by_type(read_home(OpenCode(), tmp_path), Message)
    insert_session_v2(tmp_path / STORE, "ses_a")
    insert_message_v2(tmp_path / STORE, "ses_a", START + 1, "user", text=PROMPT)
    insert_message_v2(tmp_path / STORE, "ses_a", START + 9, "user", text="And the footer?")

    *migrated, added = filter_by_type(read_home(OpenCode(), tmp_path), Message)

    assert (migrated, added.text) == (before, "And the footer?")


def test_version_2_fork_omits_copied_turns(tmp_path):
    insert_session_v2(tmp_path / STORE, "ses_a")
    insert_session_v2(tmp_path / STORE, "ses_b", START + 50, fork_session_id="ses_a")
    for chat, at, text in (("ses_a", 1, PROMPT), ("ses_b", 1, PROMPT), ("ses_b", 60, "And the footer?")):
        insert_message_v2(tmp_path / STORE, chat, START + at, "user", text=text)

    assert list_texts_of_kinds(read_home(OpenCode(), tmp_path), "prompt") == [PROMPT, "And the footer?"]


def test_json_store_fork_omits_copied_turns(tmp_path):
    write_session_files(tmp_path, "ses_a", START, {START + 1: PROMPT})
    write_session_files(tmp_path, "ses_b", START + 50, {START + 1: PROMPT, START + 60: "And the footer?"})

    assert list_texts_of_kinds(read_home(OpenCode(), tmp_path), "prompt") == [PROMPT, "And the footer?"]


def test_read_attributes_kilo_database_to_kilo(tmp_path):
    insert_session(tmp_path / ".local/share/kilo/kilo.db", "ses_a")
    insert_exchange(tmp_path / ".local/share/kilo/kilo.db", "ses_a")

    assert [header.tool for header in filter_by_type(read_home(OpenCode(), tmp_path), Conversation)] == ["kilo"]


def test_discover_reports_first_storage_layout(tmp_path):
    (tmp_path / ".local/share/opencode/project/shop/storage/session/info").mkdir(parents=True)

    assert [problem.code for problem in OpenCode().discover(Machine(tmp_path))] == ["unknown_format"]
