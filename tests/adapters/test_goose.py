from tests.adapters.json_files import CWD, PROMPT, filter_by_type, list_texts_of_kinds, read_home, write_json
from tests.adapters.sqlite_files import execute_statement, insert_rows
from tests.adapters.stores.goose import SESSION, STORE, insert_turn, write_sample_store
from throughline_adapters.contract import Message, Usage
from throughline_adapters.goose import Goose


def test_goose_deduplicates_tool_result_text(tmp_path):
    write_sample_store(tmp_path)

    prompt, _, result, _ = filter_by_type(read_home(Goose(), tmp_path), Message)

    assert (prompt.text, result.text.count("1 failed"), result.exit_code) == (PROMPT, 1, 2)


def test_goose_compaction_preserves_message_keys(tmp_path):
    write_sample_store(tmp_path)
    before = filter_by_type(read_home(Goose(), tmp_path), Message)
    execute_statement(
        tmp_path / STORE, """UPDATE messages SET id = id + 100, metadata_json = '{"agentVisible":false}'"""
    )
    insert_turn(tmp_path / STORE, 5, "user", "Rows were skipped.", userVisible=False)
    insert_turn(tmp_path / STORE, 6, "assistant", "Carry on from the summary.", userVisible=False)

    *retained, summary, continuation = filter_by_type(read_home(Goose(), tmp_path), Message)

    assert (retained, summary.kind, continuation.kind) == (before, "summary", "injected")


def test_goose_subtracts_ledger_usage_from_total(tmp_path):
    write_sample_store(tmp_path)
    insert_rows(tmp_path / STORE, "usage_ledger", {"id": 1, "session_id": SESSION, "input_tokens": 100})

    assert [u.input_tokens for u in filter_by_type(read_home(Goose(), tmp_path), Usage)] == [100, 200]


def test_goose_skips_legacy_file_imported_into_database(tmp_path):
    write_sample_store(tmp_path)
    for name in (SESSION, "20250101_120000"):
        header = {"working_dir": CWD, "description": "", "message_count": 1}
        user_turn = {"role": "user", "created": 1735732800, "content": [{"type": "text", "text": f"From {name}"}]}
        write_json((tmp_path / STORE).with_name(f"{name}.jsonl"), [header, user_turn])

    assert list_texts_of_kinds(read_home(Goose(), tmp_path), "prompt") == [PROMPT, "From 20250101_120000"]
