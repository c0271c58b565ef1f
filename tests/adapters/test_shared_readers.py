import pytest

from throughline_adapters.calls import parse_exit_code, tool_call
from throughline_adapters.speech import split_injected_text

BLOCKS = "<<<<<<< SEARCH\na\n=======\nb\n>>>>>>> REPLACE"


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("<system-reminder>Be brief.</system-reminder>\nFix it.", "Fix it."),
        ("Fix it.\n<environment_details>Tabs</environment_details>", "Fix it."),
        ("<user_info>Linux</user_info>\n<user_query>\nFix it.\n</user_query>", "Fix it."),
        ("<task>Fix it.</task>", "Fix it."),
        ("[TASK RESUMPTION] Go on.\n<user_message>Fix it.</user_message>", "Fix it."),
        ("# AGENTS.md instructions for /a\n\nAlways use tabs.", ""),
    ],
)
def test_what_a_tool_added_is_no_part_of_the_prompt(text, said):
    assert split_injected_text(text)[0] == said


@pytest.mark.parametrize(
    "text",
    [
        "Why does the log show <system-reminder>Be brief.</system-reminder>",
        "<system-reminder> never closes in my file",
        "<feedback>Too slow.</feedback> Please address this.",
        "<div>Is this valid?</div>",
        "# TODO LIST\n- mend the importer",
    ],
)
def test_a_person_who_writes_tags_keeps_their_words(text):
    assert split_injected_text(text) == (text, "")


@pytest.mark.parametrize(
    ("name", "arguments", "expected"),
    [
        ("shell", {"command": ["bash", "-lc", "ls | wc"]}, ("run", "ls | wc", ())),
        ("developer__shell", '{"command": "ls"}', ("run", "ls", ())),
        ("run_commands", {"commands": ["ls", "pwd"]}, ("run", "ls\npwd", ())),
        ("replace_in_file", {"path": "a.py", "diff": BLOCKS}, ("edit", "-a\n+b", ("/code/a.py",))),
        ("write", {"filePath": "C:\\a.py", "content": "a\nb\n"}, ("edit", "+a\n+b", ("C:\\a.py",))),
        ("text_editor", {"command": "view", "path": "../a"}, ("read", "/a", ("/a",))),
        (
            "update_plan",
            {"plan": [{"step": "a", "status": "completed"}, {"step": "b"}]},
            ("plan", "- [x] a\n- [ ] b", ()),
        ),
        ("Task", {"description": "Count", "prompt": "Count the rows."}, ("delegate", "Count the rows.", ())),
        ("mcp__notes__write", {"text": "a\nb", "pin": True}, ("other", "text: a\nb\npin: true", ())),
        ("Bash", {"command": 7}, ("other", "command: 7", ())),
    ],
)
def test_every_agents_calls_read_alike(name, arguments, expected):
    call = tool_call("key", name, arguments, cwd="/code")

    assert (call.action, call.text, call.files) == expected


@pytest.mark.parametrize(
    ("output", "code"),
    [
        ("Exit code 1\nTraceback", 1),
        ("x" * 1000 + "\n<exited with exit code 3>", 3),
        ("Command exited with code 127", 127),
        ("A test expects exit code 2.", None),
    ],
)
def test_an_exit_code_is_read_only_from_a_line_of_its_own(output, code):
    assert parse_exit_code(output) == code
