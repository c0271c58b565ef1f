import pytest

from tests.adapters.archive import Archive
from tests.adapters.json_files import PROMPT, filter_by_type, list_texts_of_kinds, read_file, read_home
from tests.adapters.stores.qwen import build_row, write_chat, write_sample_store
from throughline_adapters.contract import Machine, Usage
from throughline_adapters.qwen import Qwen


def test_fork_omits_copied_records(tmp_path):
    write_sample_store(tmp_path)

    archive = Archive().add(read_sources_in_reverse(tmp_path))
    archive.drop_copies()

    parent, fork = archive.conversations["3d8e"], archive.conversations["77b0"]
    assert [result.exit_code for result in parent.filter_by_kind("tool_result")] == [2]
    assert (fork.about.parent, [m.text for m in fork.messages.values()], fork.usage) == ("3d8e", ["Try tabs."], {})


def read_sources_in_reverse(home):
    for source in reversed(list(Qwen().discover(Machine(home)))):
        yield from Qwen().read(source, None)


@pytest.mark.parametrize("variable", ["QWEN_HOME", "QWEN_RUNTIME_DIR"])
def test_discover_uses_directory_variables(tmp_path, variable):
    write_sample_store(tmp_path / "moved")

    assert read_home(Qwen(), tmp_path) == []
    assert len(list(Qwen().discover(Machine(tmp_path, {variable: "~/moved/.qwen"})))) == 2


def test_generated_user_text_is_classified_as_injected(tmp_path):
    rows = [
        build_row(1, "user", PROMPT, "Deploys are weekly."),
        build_row(2, "user", "The job ended.", provenance="system"),
    ]

    records = read_file(Qwen(), write_chat(tmp_path, rows))

    assert list_texts_of_kinds(records, "prompt") == [PROMPT]
    assert list_texts_of_kinds(records, "injected") == ["Deploys are weekly.", "The job ended."]


@pytest.mark.parametrize("candidates", [12, 8])
def test_output_tokens_include_thoughts_once(tmp_path, candidates):
    tokens = {"promptTokenCount": 100, "candidatesTokenCount": candidates, "totalTokenCount": 112}

    records = read_file(Qwen(), write_chat(tmp_path, [build_row(1, "assistant", "Yes.", usageMetadata=tokens)]))

    assert filter_by_type(records, Usage)[0].output_tokens == 12
