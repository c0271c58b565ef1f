import pytest

from tests.adapters.archive import Archive
from tests.adapters.json_files import PROMPT, list_texts_of_kinds, read_file, read_home
from tests.adapters.stores.pi import build_entry, build_message, write_sample_store, write_session
from throughline_adapters.contract import Machine
from throughline_adapters.pi import Pi


@pytest.fixture
def conversations(tmp_path):
    write_sample_store(tmp_path)
    archive = Archive().add(read_home(Pi(), tmp_path))
    archive.drop_copies()
    return archive.conversations


def test_fork_omits_copied_records(conversations):
    fork = conversations["77b0"]

    assert (fork.about.parent, [m.text for m in fork.messages.values()], fork.usage) == ("3d8e", ["Try tabs."], {})


def test_failed_command_has_exit_code(conversations):
    assert [(m.exit_code, m.failed) for m in conversations["3d8e"].filter_by_kind("tool_result")] == [(2, True)]


def test_usage_separates_cache_tokens(conversations):
    [usage] = conversations["3d8e"].usage.values()

    assert (usage.input_tokens, usage.cached_tokens, usage.cache_write_1h_tokens) == (30, 700, 5)


@pytest.mark.parametrize(
    "entry",
    [
        build_message(2, 1, "user", '<skill name="ship" location="/s">\nAlways tag.\n</skill>'),
        build_message(2, 1, "user", '<file name="/notes.md">\nAlways tag.\n</file>\n'),
        build_message(2, 1, "bashExecution", command="cat notes.md", output="Always tag."),
        build_entry(2, 1, "custom_message", content="Always tag."),
    ],
)
def test_generated_user_text_is_injected(tmp_path, entry):
    records = read_file(Pi(), write_session(tmp_path, [build_message(1, None, "user", PROMPT), entry]))

    assert list_texts_of_kinds(records, "prompt") == [PROMPT]
    assert "Always tag." in list_texts_of_kinds(records, "injected")[0]


@pytest.mark.parametrize(
    ("parent_numbers", "expected"),
    [([None, 1, 1], ["2"]), ([None, 1, 1, 2], ["3"]), ([None, 1, None], ["1", "2"]), ([None, 1, 40], [])],
    ids=["new branch", "return to branch", "new root", "unknown parent"],
)
def test_incremental_read_marks_abandoned_branch_as_gone(tmp_path, parent_numbers, expected):
    archive, bookmark, entries = Archive(), None, []
    for number, parent_number in enumerate(parent_numbers, 1):
        entries.append(build_message(number, parent_number, "user", str(number)))
        *records, bookmark = read_file(Pi(), write_session(tmp_path, entries), bookmark)
        archive.add(records)

    assert [m.text for m in archive.conversations["3d8e"].messages.values() if m.gone] == expected


@pytest.mark.parametrize(
    "environ", [{"PI_CODING_AGENT_DIR": "~/x/.pi/agent"}, {"PI_CODING_AGENT_SESSION_DIR": "~/x/.pi/agent/sessions"}]
)
def test_discover_uses_directory_variables(tmp_path, environ):
    write_sample_store(tmp_path / "x")

    assert len(list(Pi().discover(Machine(tmp_path, environ)))) == 2
