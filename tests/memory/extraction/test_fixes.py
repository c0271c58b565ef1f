from throughline.db.caller import create_system_caller
from throughline.memory.extraction.fixes import extract_fix_memories
from throughline.memory.extraction.service import extract_pending

FAILURE = "\x1b[31mAssertionError: expected 539 cents, got 538.8\x1b[0m"


class EmptyClassifier:
    def read(self, turns):
        return [[] for _ in turns]


def write_failure_and_fix(transcript):
    transcript.run("make check", FAILURE, 1).reply("The VAT step returns a float. Switching to integers.")
    return transcript.edit("tax.py", "net * 1.2", "net * 120 // 100").run("make check", "ok")


def test_extraction_stores_only_fix_of_preexisting_error(home, cli, workspace):
    transcript = write_failure_and_fix(home.create_claude_transcript().prompt("The check fails."))
    transcript.edit("b.py", "", "def f(:").run("make check", "ValueError: no rate for Malta", 1)
    transcript.edit("b.py", "def f(:", "def f():").run("make check", "ok")
    cli.json("ingest")

    extract_pending(workspace, EmptyClassifier())

    [memory] = cli.json("memory", "list", "--status", "any")
    assert (memory["status"], memory["extractor"]) == ("active", "fix")
    assert memory["text"] == (
        '`make check` failed with "AssertionError: expected 539 cents, got 538.8"; fixed by changing `net * 1.2`'
        " to `net * 120 // 100` in tax.py. The VAT step returns a float."
    )
    assert {"The VAT step returns a float.", "+net * 120 // 100"} < {e["quote"] for e in memory["evidence"]}


def test_fix_memory_is_independent_of_slice_boundary(home, cli, workspace):
    write_failure_and_fix(home.create_codex_transcript()).reply(
        "It gave 538.8 because tax.py multiplied cents by a float."
    )
    cli.json("ingest")
    [conversation] = cli.json("conversations")

    with workspace.transaction(create_system_caller("test")) as db:
        [expected] = extract_fix_memories(db, conversation["id"], 0, 10)
        for boundary in range(10):
            actual = [
                *extract_fix_memories(db, conversation["id"], 0, boundary),
                *extract_fix_memories(db, conversation["id"], boundary, 10),
            ]
            assert actual == [expected]
    assert expected.text.endswith("because tax.py multiplied cents by a float.")


def extract_fix_texts(cli, workspace):
    cli.json("ingest")
    extract_pending(workspace, EmptyClassifier())
    return [memory["text"] for memory in cli.json("memory", "list", "--status", "any")]


def test_extraction_stores_fix_of_missing_program(home, cli, workspace):
    transcript = (
        home.create_claude_transcript()
        .prompt("Build the site.")
        .run("hugo --minify", "zsh: command not found: hugo", 127)
    )
    transcript.reply("Next I will look at the theme.").run("mise exec -- hugo --minify", "Total in 80 ms")

    assert extract_fix_texts(cli, workspace) == [
        '`hugo --minify` failed with "zsh: command not found: hugo";'
        " fixed by running it as `mise exec -- hugo --minify`."
    ]


def test_extraction_omits_routine_fix(home, cli, workspace):
    transcript = (
        home.create_claude_transcript()
        .prompt("Push it.")
        .run("git push", "error: failed to push some refs to 'origin'", 1)
    )
    transcript.run("git pull --rebase", "Successfully rebased").run("git push", "main -> main")

    assert extract_fix_texts(cli, workspace) == []
