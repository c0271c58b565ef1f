import shlex

import pytest

from tests.support import LEDGER
from throughline.db.caller import Caller
from throughline.history.fixes import find_known_fix

ERROR = "ModuleNotFoundError: No module named 'ledger_core.rounding'"
OUTPUT = f'Traceback (most recent call last):\n  File "a.py", line 3\n{ERROR}\n'


def list_fixes(cli, *words):
    cli.json("ingest")
    return cli.json("fix", *words)["fixes"]


def test_fix_reports_only_effective_edit(home, cli):
    session = (
        home.create_claude_transcript()
        .prompt("The tests fail.")
        .run("pytest", OUTPUT, 1)
        .edit("a.py", "x = 1", "x = 2")
    )
    session.run("pytest", OUTPUT, 1).reply("It fails because rounding was renamed to money.")
    session.edit("b.py", "import rounding", "import money").run("cat b.py").run("pytest -q 2>&1 | tail -3", "3 passed")

    [fix] = list_fixes(cli, "No module named ledger_core.rounding")

    assert fix["cure"] == "changing `import rounding` to `import money` in b.py"
    assert fix["reason"]["text"] == "It fails because rounding was renamed to money."
    assert list_fixes(cli) == [fix]
    assert list_fixes(cli, OUTPUT) == [fix]
    assert list_fixes(cli, "ModuleNotFoundError: No module named 'numpy'") == []
    assert list_fixes(cli, "ConnectionError: the payment gateway hung up") == []


def test_fix_ignores_unverified_fixes(home, cli):
    home.create_claude_transcript().run("grep -n x a.py", "grep: a.py: No such file", 2).edit("a.py", "", "x").run(
        "grep -n x a.py", "x"
    )
    home.create_claude_transcript().run("pytest", OUTPUT, 1).run("git status").run("pytest", "3 passed")
    home.create_claude_transcript().run("pytest", OUTPUT, 1).edit("a.py", "x", "y").run("pytest | tail", OUTPUT)
    home.create_claude_transcript().run("pytest", OUTPUT, 1).edit("a.py", "x", "y").run(
        "pytest tests/other.py", "1 passed"
    )
    home.create_claude_transcript().run("pytest", OUTPUT, 1).run("pytest -k 'not money'", "1 passed")
    for rerun in (
        "n=0\nfor i in 1 2; do\n  if pytest; then\n    n=$((n+1))\n  fi\ndone",
        "pytest --reporter=line",
        "git stash && pytest; git stash pop",
    ):
        home.create_claude_transcript().run("pytest", OUTPUT, 1).run(rerun, "3 passed")
    home.create_codex_transcript().run("make", "error: open x: Operation not permitted", 2).edit("a.c", "x", "y").run(
        "make"
    )
    home.create_codex_transcript().run("pytest | tail", OUTPUT).run("pip install -e .").run("pytest | tail", "3 passed")
    home.create_codex_transcript().run("pytest", OUTPUT, 1).run("PYTHONPATH=src pytest", "3 passed")

    assert {fix["cure"] for fix in list_fixes(cli)} == {
        "running `pip install -e .`",
        "running it as `PYTHONPATH=src pytest`",
    }


def test_find_known_fix_requires_identical_failure_in_same_project(home, cli, workspace, sql):
    home.create_codex_transcript().run("pytest", OUTPUT, 1).run("pip install -e .").run("pytest", "3 passed")
    home.create_codex_transcript(cwd="/srv/code/other").prompt("Hello")
    cli.json("ingest")
    ids = dict(sql.execute("SELECT name, id FROM projects").fetchall())

    def look_up_fix(command, output, project="ledger"):
        with workspace.transaction(Caller("hook", projects=(ids[project],), agent=True)) as db:
            return find_known_fix(db, command, output)

    assert look_up_fix("uv run pytest -x", OUTPUT.replace("line 3", "line 8")).cure == "running `pip install -e .`"
    assert look_up_fix("pytest", OUTPUT.replace(".rounding", "")) is None
    assert look_up_fix("cat old.log", OUTPUT) is None
    assert look_up_fix("pytest", OUTPUT, "other") is None


def test_how_lists_only_passing_invocations(home, cli):
    home.create_claude_transcript().run("pytest", OUTPUT, 1).run("uv run pytest | tail -5", "3 passed").run(
        "grep pytest Makefile", "x"
    )
    home.create_codex_transcript().run("uv run pytest", "3 passed").run('git commit -m "Use pytest"').run(
        "pytest -x | tail", OUTPUT
    )
    cli.json("ingest")

    invocations = cli.json("how", "pytest")["invocations"]

    assert [(item["command"], item["passed"]) for item in invocations] == [("uv run pytest", 2)]


def test_how_matches_program_rather_than_arguments(home, cli):
    session = (
        home.create_claude_transcript()
        .run("go test ./...", "ok")
        .run("git add go_test.go")
        .run("test -f .env")
        .run("pytest -q")
    )
    session.run("curl -s localhost:3000/health | jq .", "Error: none yet").run("curl localhost:9", "refused", 7)
    cli.json("ingest")

    def list_commands(words):
        return {item["command"] for item in cli.json("how", words)["invocations"]}

    assert list_commands("go test") == {"go test ./..."}
    assert list_commands("run the tests") == {"go test ./...", "pytest -q"}
    assert list_commands("curl") == {"curl -s localhost:3000/health | jq ."}


def test_how_rejects_query_without_terms(cli):
    assert "expected a command" in cli.error("how", "the")


def test_blame_lists_edits_of_exact_path_before_mentions(home, cli):
    home.create_claude_transcript().prompt("Totals are off.").reply(
        "src/tax.py rounds down, so totals lose a cent."
    ).edit("src/tax.py", "floor", "round")
    home.create_codex_transcript(at="2026-04-01").prompt("Who wrote src/tax.py and when?")
    home.create_codex_transcript().prompt("See old/tax.py").edit("old/tax.py", "a", "b").edit("src/syntax.py", "a", "b")
    cli.json("ingest")

    changed, discussed = cli.json("blame", "src/tax.py")["conversations"]

    assert (changed["edits"], changed["request"]) == (1, "Totals are off.")
    assert changed["reason"]["text"] == "src/tax.py rounds down, so totals lose a cent."
    assert (discussed["edits"], discussed["tool"]) == (0, "codex")
    in_directory = cli.json("blame", "src/")["conversations"]
    assert sorted(item["files"] for item in in_directory) == [[], ["src/syntax.py"], ["src/tax.py"]]


def test_history_api_matches_cli_within_caller_scope(home, cli, server):
    home.create_claude_transcript().prompt("The tests fail.").run("pytest", OUTPUT, 1).edit("b.py", "a", "b").run(
        "pytest", "3 passed"
    )
    home.create_codex_transcript().prompt("The tests fail again.")
    message_id = list_fixes(cli)[0]["failed"]["message_id"]
    api = server.create_local_client()
    commands = {
        "fix": "fix",
        "fix?q=ledger_core&project=ledger": "fix ledger_core",
        "how?q=pytest": "how pytest",
        "blame?path=b.py": "blame b.py",
        f"conversations/{message_id}/resume": f"resume {message_id}",
        f"conversations/{message_id}/related": f"related {message_id}",
    }

    for path, command in commands.items():
        response = api.request_json(f"GET /api/{path}")
        assert next(iter(response.values())) and response == cli.json(*command.split()), path
    server.add_member("ada", heir_of="local")
    outsider = server.add_member("bob", "editor")
    for path in ("fix", "fix?q=ledger_core", "how?q=pytest", "blame?path=b.py"):
        assert list(outsider.request_json(f"GET /api/{path}").values()) == [[]]
    outsider.request_error(404, f"GET /api/conversations/{message_id}/resume")


def test_resume_shell_quotes_arguments(home, cli):
    home.create_codex_transcript(cwd=f"{LEDGER}/it's $(here)", native_id="a;b").prompt("Hello")
    cli.json("ingest")

    assert shlex.split(cli("resume", "a;b").out) == ["cd", f"{LEDGER}/it's $(here)", "&&", "codex", "resume", "a;b"]


@pytest.mark.parametrize(("parent", "outcome"), [("main", "qwen --resume main"), ("lost", "parent is not stored")])
def test_resume_of_subagent_uses_parent(home, cli, parent, outcome):
    (home.path / "a.jsonl").write_text(
        '{"type": "conversation", "conversation": "main", "tool": "qwen"}\n'
        '{"type": "message", "conversation": "main", "kind": "prompt", "text": "Hello"}\n'
        '{"type": "conversation", "conversation": "sub", "tool": "qwen", "relation": "subagent",'
        f' "parent": "{parent}"}}\n'
        '{"type": "message", "conversation": "sub", "kind": "reply", "text": "Done"}\n'
    )
    cli.json("ingest", "a.jsonl")

    result = cli("resume", "sub")

    assert outcome in result.out + result.err


LOCK_ERROR = "fatal: Unable to create '/srv/code/ledger/.git/index.lock': File exists."
GO_FAILURE = "--- FAIL: TestRound_HalfEven (0.01s)\n    round_test.go:12: got 3, want 2\nFAIL\tledger/tax\t0.2s"


def test_fix_does_not_credit_edit_for_lock_error(home, cli):
    home.create_claude_transcript().run("git add .", LOCK_ERROR, 128).edit("a.py", "x", "y").run("git add .")

    assert list_fixes(cli, "--uncertain", LOCK_ERROR) == []


def test_fix_credits_removal_of_lock_file(home, cli):
    home.create_claude_transcript().run("git add .", LOCK_ERROR, 128).edit("a.py", "x", "y").run(
        "rm .git/index.lock"
    ).run("git add .")

    assert [fix["cure"] for fix in list_fixes(cli, LOCK_ERROR)] == ["running `rm .git/index.lock`"]


@pytest.mark.parametrize("query", [[], ["connection refused"]])
def test_fix_hides_uncertain_result_by_default(home, cli, query):
    home.create_claude_transcript().run("pytest", "OSError: connection refused", 1).edit("a.py", "x", "y").run(
        "pytest", "3 passed"
    )

    assert list_fixes(cli, *query) == []
    assert [fix["certain"] for fix in list_fixes(cli, "--uncertain", *query)] == [False]


@pytest.mark.parametrize(
    "pasted", ["--- FAIL: TestRound_HalfEven (0.37s)", GO_FAILURE, " ".join(f"go: downloading x\n{GO_FAILURE}".split())]
)
def test_fix_finds_pasted_error_from_middle_of_piped_output(home, cli, pasted):
    padding = "ok  \tledger/other\t0.1s\n" * 100
    session = home.create_claude_transcript().run("go test ./... | tail -300", f"{padding}{GO_FAILURE}\n{padding}")
    session.edit("round.go", "floor", "round").run("go test ./...", "ok")

    assert [fix["error"] for fix in list_fixes(cli, pasted)] == ["--- FAIL: TestRound_HalfEven (0.01s)"]


def test_fix_pages_recent_fixes_without_gaps_or_duplicates(home, cli):
    for day, name in enumerate(["a", "a", "b", "c", "c"], 1):
        session = home.create_claude_transcript(at=f"2026-04-0{day}").run("pytest", f"KeyError: '{name}'", 1)
        session.edit("a.py", "x", name).run("pytest", "3 passed")

    pages = [list_fixes(cli, "--limit", "2", "--offset", offset) for offset in ("0", "2")]

    assert [[fix["error"][-2] for fix in page] for page in pages] == [["c", "b"], ["a"]]


def test_how_does_not_count_cancelled_call_as_failure(home, cli):
    transcript = home.create_claude_transcript().run("pytest", "3 passed")
    output = "<tool_use_error>Sibling tool call errored</tool_use_error>"
    transcript.call("Bash", {"command": "pytest"}, output, failed=True)
    cli.json("ingest")

    [invocation] = cli.json("how", "pytest")["invocations"]

    assert (invocation["failed"], invocation["failing"]) == (0, False)
