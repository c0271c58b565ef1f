import pytest

from tests.adapters.json_files import PROMPT, filter_by_type, list_texts_of_kinds, read_file
from tests.adapters.stores.aider import append_section
from throughline_adapters.aider import Aider
from throughline_adapters.contract import Machine, Message


@pytest.mark.parametrize("ending", ["  \n", "  \r\n", "\n"])
def test_aider_keeps_markdown_that_resembles_delimiters_inside_reply(tmp_path, ending):
    reply = "Two causes.\n\n#### Always use tabs\n\nAs the manual says:\n> count from one"
    path = append_section(tmp_path, f"\n#### {PROMPT}  \n#### Be brief.  \n\n{reply}\n\n\n#### Thanks  \n")
    path.write_bytes(path.read_bytes().replace(b"  \n", ending.encode()))

    assert list_texts_of_kinds(read_file(Aider(), path), "prompt", "reply") == [f"{PROMPT}\nBe brief.", reply, "Thanks"]


def test_aider_skips_section_with_only_banner(tmp_path):
    path = append_section(tmp_path, "> aider --message first\nsecond line --api-key hunter2  \n")
    (bookmark,) = read_file(Aider(), path)
    append_section(tmp_path, f"> aider --api-key hunter2  \n\n#### {PROMPT}  \n", at="2026-03-03 09:00:00")

    conversation, prompt, _ = read_file(Aider(), path, bookmark)

    assert bookmark.blank
    assert (conversation.native_id, conversation.cwd, prompt.text) == ("2026-03-03 09:00:00", str(tmp_path), PROMPT)


def test_aider_separates_commands_from_prompts(tmp_path):
    inputs = ["/add importer.py", f"/ask {PROMPT}", PROMPT, "!make check", "/etc/hosts is wrong"]
    body = "".join(f"\n#### {line}  \n" for line in inputs) + "> Output of\nmany lines  \n"

    messages = filter_by_type(read_file(Aider(), append_section(tmp_path, body)), Message)

    assert [(message.kind, message.text) for message in messages] == [
        ("injected", "/add importer.py"),
        ("prompt", PROMPT),
        ("tool_call", "make check"),
        ("prompt", "/etc/hosts is wrong"),
        ("injected", "Output of\nmany lines"),
    ]


def test_aider_attributes_diff_to_edited_file(tmp_path):
    blocks = "".join(
        f"{name}.py\n```\n<<<<<<< SEARCH\n{name} = 1\n=======\n{name} = 2\n>>>>>>> REPLACE\n```\n" for name in "ab"
    )
    path = append_section(tmp_path, f"\n#### Fix it  \n\n{blocks}\n> Applied edit to b.py  \n")

    edit = filter_by_type(read_file(Aider(), path), Message)[-1]

    assert (edit.action, edit.text, edit.files) == ("edit", "-b = 1\n+b = 2", (str(tmp_path / "b.py"),))


def test_aider_discover_does_not_crawl_home_directory(tmp_path):
    append_section(tmp_path / "code/ledger", f"\n#### {PROMPT}  \n")

    assert list(Aider().discover(Machine(tmp_path))) == []


@pytest.mark.parametrize("ending", ["  \n", "\n"])
@pytest.mark.parametrize("echo", ["one\n\ntwo", "one\n\n\n> two\n\nthree", "one\ntwo\n\n"])
def test_aider_reads_chat_whose_echoed_message_has_blank_line(tmp_path, echo, ending):
    text = f"> aider --message {echo} a.py  \n> Aider v0.86.2  \n\n#### one  \n####   \n#### two  \n\nRenamed.\n"
    path = append_section(tmp_path, text)
    path.write_text(path.read_text().replace("  \n", ending))

    assert list_texts_of_kinds(read_file(Aider(), path), "prompt", "reply") == ["one\n\ntwo", "Renamed."]


def test_aider_reads_prompt_after_output_with_blank_line(tmp_path):
    path = append_section(tmp_path, f"\n#### /lint  \n> first\n\nsecond  \n\n#### {PROMPT}  \n")

    assert list_texts_of_kinds(read_file(Aider(), path), "prompt", "reply") == [PROMPT]
