from tests.adapters.json_files import PROMPT, REPLY, filter_by_type, list_texts_of_kinds, read_home, write_json
from tests.adapters.stores.roo import write_sample_store, write_task
from throughline_adapters.contract import Conversation, Usage
from throughline_adapters.roo import Roo


def test_roo_reads_subtask_from_custom_storage_path(tmp_path):
    write_json(tmp_path / ".config/Code/User/settings.json", {"roo-cline.customStoragePath": str(tmp_path / "moved")})
    write_task(tmp_path / "moved", parentTaskId="lead")

    records = read_home(Roo(), tmp_path)

    assert [(c.parent, c.relation) for c in filter_by_type(records, Conversation)] == [("lead", "subagent")]
    assert (list_texts_of_kinds(records, "prompt", "reply"), list_texts_of_kinds(records, "injected")) == (
        [REPLY],
        [PROMPT],
    )


def test_roo_subtracts_cached_tokens_from_input(tmp_path):
    write_sample_store(tmp_path)

    (tokens,) = filter_by_type(read_home(Roo(), tmp_path), Usage)

    assert (tokens.input_tokens, tokens.cached_tokens, tokens.output_tokens) == (200, 700, 12)
