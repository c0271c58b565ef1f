from tests.adapters.json_files import CWD, PROMPT, REPLY, filter_by_type, list_texts_of_kinds, read_home
from tests.adapters.sqlite_files import execute_statement
from tests.adapters.stores.hermes import STORE, insert_session, insert_turn, write_sample_store
from throughline_adapters.contract import Conversation, Message
from throughline_adapters.hermes import Hermes


def test_hermes_deduplicates_only_compaction_copies(tmp_path):
    write_sample_store(tmp_path)
    path = tmp_path / STORE
    execute_statement(path, "UPDATE messages SET active = 0, compacted = 1")
    insert_turn(path, 5, "s1", 60, "user", PROMPT)
    insert_turn(path, 6, "s1", 60.001, "user", "[CONTEXT SUMMARY]: Rows were skipped.")
    insert_turn(path, 7, "s1", 7, "assistant", REPLY)
    insert_turn(path, 8, "s1", 90, "user", PROMPT)

    records = read_home(Hermes(), tmp_path)

    assert list_texts_of_kinds(records, "prompt", "reply") == [PROMPT, REPLY, PROMPT]
    assert list_texts_of_kinds(records, "summary") == ["[CONTEXT SUMMARY]: Rows were skipped."]


def test_hermes_fork_skips_turns_copied_from_parent(tmp_path):
    write_sample_store(tmp_path)
    insert_session(tmp_path / STORE, "s2", 60, parent_session_id="s1", model_config={"_branched_from": "s1"})
    insert_turn(tmp_path / STORE, 5, "s2", 60.1, "user", PROMPT)
    insert_turn(tmp_path / STORE, 6, "s2", 70, "user", "And the footer?")

    records = read_home(Hermes(), tmp_path)

    assert [(c.cwd, c.relation) for c in filter_by_type(records, Conversation)] == [(CWD, None), (CWD, "fork")]
    assert list_texts_of_kinds(records, "prompt") == [PROMPT, "And the footer?"]


def test_hermes_keys_are_stable_when_row_ids_change(tmp_path):
    write_sample_store(tmp_path)
    before = filter_by_type(read_home(Hermes(), tmp_path), Message)
    execute_statement(tmp_path / STORE, "UPDATE messages SET id = id + 100")

    assert filter_by_type(read_home(Hermes(), tmp_path), Message) == before


def test_hermes_parses_exit_code_from_tool_result(tmp_path):
    write_sample_store(tmp_path)

    messages = filter_by_type(read_home(Hermes(), tmp_path), Message)

    assert [(m.text, m.exit_code) for m in messages if m.kind == "tool_result"] == [("1 failed", 2)]


def test_hermes_excludes_system_text_from_prompts(tmp_path):
    path = tmp_path / ".hermes/profiles/work/state.db"
    insert_session(path, "s1")
    multimodal_content = (
        '\0json:[{"type": "text", "text": "See this"}, {"type": "image_url", "image_url": {"url": "data:"}}]'
    )
    for number, text in enumerate(
        ["[System: You edited code]", "[System note: a new message]\n\nGo on", multimodal_content]
    ):
        insert_turn(path, number, "s1", number, "user", text)

    assert list_texts_of_kinds(read_home(Hermes(), tmp_path), "prompt") == ["Go on", "See this"]
