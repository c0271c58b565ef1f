from datetime import UTC, datetime, timedelta

import pytest

from tests.support import LEDGER
from throughline.continuity.agents.prompts import RESUME_PROMPT
from throughline.hooks.handlers import handle_hook
from throughline.privacy.markers import wrap_context
from throughline.text.formatting import truncate_sentences

FAILURE = "FAILED tests/test_retry.py::test_cap\nE   AssertionError: waited 64 s"
TODOS = [("Write the backoff", "completed"), ("Cap the delay", "in_progress"), ("Document it", "pending")]


def ingest_then_resume(cli, *options):
    cli.json("ingest")
    return cli.json("handoff", "resume", *options)


def test_resume_reconstructs_from_latest_conversation(cli, repo, home):
    (repo / "retry.py").write_text("edited since")
    home.create_codex_transcript(repo, "2026-03-01T09:00Z").prompt("Rename the invoice table").reply("Renamed.")
    transcript = (
        home.create_claude_transcript(repo).prompt("hi").prompt("Add exponential backoff to the webhook retries")
    )
    transcript.call("TodoWrite", {"todos": [{"content": text, "status": state} for text, state in TODOS]}, "ok")
    transcript.edit("retry.py", "a", "b").edit("gone.py", "a", "b")
    transcript.call(
        "Edit", {"file_path": f"{repo}/refused.py", "old_string": "a", "new_string": "b"}, "No", failed=True
    )
    transcript.run("pytest tests/test_retry.py", FAILURE, 1).run("grep -r nothing .", "", 1)
    transcript.reply(f"The cap is wrong in [retry.py]({repo}/retry.py).").prompt("go on")
    home.create_codex_transcript(repo, "2026-03-03T09:00Z").prompt("Pick up where Claude left off")
    home.create_codex_transcript("/srv/code/shop", "2026-03-04T09:00Z").prompt("Another project's work").reply("Done.")

    handoff = ingest_then_resume(cli)

    assert (handoff["reconstructed"], handoff["tool"]) == (True, "claude-code")
    assert handoff["summary"].splitlines() == [
        "Goal: Add exponential backoff to the webhook retries",
        "Last reply: The cap is wrong in retry.py.",
        "Stopped: before answering “go on”",
    ]
    assert handoff["open_items"] == ["Cap the delay", "Document it"]
    assert {file["path"]: file["state"] for file in handoff["files"]} == {"retry.py": "changed", "gone.py": "missing"}
    assert handoff["failing_command"] == "`pytest tests/test_retry.py` (exit 1): E AssertionError: waited 64 s"
    assert "reconstructed from claude-code conversation" in cli("handoff", "resume").out

    saved = cli.json("handoff", "save", "backoff", "--open", "Ask about jitter")
    assert saved["open_items"] == ["Ask about jitter", "Cap the delay", "Document it"]
    assert cli.json("handoff", "resume")["name"] == "backoff"
    assert cli.json("handoff", "resume", "--conversation", "latest")["name"] is None


def test_failing_command_clears_after_successful_run(cli, repo, home):
    transcript = (
        home.create_codex_transcript(repo)
        .prompt("Make the retry tests pass")
        .run("pytest tests/test_retry.py", FAILURE, 1)
    )
    transcript.edit("retry.py", "a", "b").run("git commit -am wip")
    assert "(exit 1; not run again after later edits)" in ingest_then_resume(cli)["failing_command"]

    transcript.run("pytest -q", "12 passed")
    assert ingest_then_resume(cli)["failing_command"] is None


def test_summary_keeps_user_goal_across_fork(cli, repo, home):
    request = "While you are there, make the delays configurable from the environment"
    first = home.create_claude_transcript(repo).prompt(f"{RESUME_PROMPT}\n{wrap_context('Handoff')}").reply("I will.")
    first.prompt("Add exponential backoff to the retries").edit("retry.py", "a", "b").reply("Added.")
    first.fork().prompt(request).reply("Shall I commit?").prompt("yes, commit and push it").run("git push")

    handoff = ingest_then_resume(cli)

    assert handoff["summary"].splitlines() == [
        "Goal: Add exponential backoff to the retries",
        f"Then: {request}",
        "Latest request: yes, commit and push it",
        "Last reply: Shall I commit?",
        "Stopped: in mid-work, with no closing reply",
    ]
    assert [file["path"] for file in handoff["files"]] == ["retry.py"]


def test_edit_hook_warns_once_about_concurrent_edit(cli, repo, home, workspace):
    now = datetime.now(UTC)
    home.create_codex_transcript(repo, now - timedelta(minutes=3)).prompt("Speed up the queue").edit(
        "queue.py", "a", "b"
    )
    home.create_codex_transcript(repo, now - timedelta(hours=2)).prompt("Long over").edit("old.py", "a", "b")
    own_transcript = (
        home.create_claude_transcript(repo, now - timedelta(minutes=3)).prompt("Add backoff").edit("retry.py", "a", "b")
    )
    cli.json("ingest")

    def run_edit_hook(name):
        payload = {"session_id": own_transcript.native_id, "cwd": str(repo), "hook_event_name": "PreToolUse"}
        payload |= {"tool_name": "Edit", "tool_input": {"file_path": str(repo / name)}}
        return handle_hook(workspace, {"event": "tool", "tool": "claude-code", "payload": payload})["text"]

    assert "Another live conversation (codex, “Speed up the queue”) edited" in run_edit_hook("queue.py")
    assert [run_edit_hook(name) for name in ("queue.py", "retry.py", "old.py")] == ["", "", ""]
    assert "queue.py" in cli("brief", "--tool", "gemini").out.partition("Who else is here")[2]


def test_resume_reconstructs_conversation_without_reply(cli, repo, home):
    home.create_codex_transcript(repo, "2026-03-01T09:00Z").prompt("Rename the invoice table").reply("Renamed.")
    home.create_claude_transcript(repo, "2026-03-02T09:00Z").prompt("Add exponential backoff to the retries")

    assert ingest_then_resume(cli)["summary"].splitlines() == [
        "Goal: Add exponential backoff to the retries",
        "Stopped: before the first reply",
    ]


def test_slash_command_arguments_are_goal(cli, repo, home):
    command = (
        "<command-message>fix</command-message><command-name>/fix</command-name><command-args>#4217</command-args>"
    )
    home.create_claude_transcript(repo).prompt(command).reply("Fixed.").prompt("Now add a regression test").reply(
        "Added."
    )

    assert ingest_then_resume(cli)["summary"].splitlines()[0] == "Goal: /fix #4217"


def test_saved_handoff_keeps_shipped_work(cli, repo, home):
    transcript = home.create_claude_transcript(repo).prompt("Add exponential backoff to the retries")
    transcript.run("git checkout -b backoff", "Switched to a new branch 'backoff'").edit("retry.py", "a", "b")
    transcript.run("uv run pytest -q", "== 12 passed, 1 skipped in 0.4s ==")
    transcript.run('git commit -am "Add backoff"', "[backoff 1a2b3c4] Add backoff").edit("retry.py", "b", "c")
    cli.json("ingest")

    cli.json("handoff", "save", "backoff")

    handoff = cli.json("handoff", "resume")
    assert (handoff["branch"], handoff["commits"]) == ("backoff", ["1a2b3c4 Add backoff"])
    assert handoff["last_test"] == "`pytest -q` passed (12 passed, 1 skipped), before later edits"
    assert handoff["in_progress"] == ["Editing retry.py"]


def test_task_calls_determine_open_items(cli, repo, home):
    transcript = home.create_claude_transcript(repo).prompt("Add exponential backoff to the retries")
    for number, subject in enumerate(["Write the backoff", "Document it", "Cap the delay"], 1):
        transcript.call("TaskCreate", {"subject": subject}, f"Task #{number} created successfully: {subject}")
    transcript.call("TaskUpdate", {"taskId": "1", "status": "completed"}, "Updated")
    transcript.call("TaskUpdate", {"taskId": "3", "status": "in_progress"}, "Updated")
    cli.json("ingest")

    assert "In progress:\n- Cap the delay\nNext:\n- Document it" in cli("handoff", "resume").out


def test_closing_reply_supplies_next_steps(cli, repo, home):
    reply = "Backoff works.\n\n**Next steps:**\n1. Cap the delay\n2. Document it\n\nShould retries use jitter?"
    home.create_claude_transcript(repo).prompt("Add exponential backoff to the retries").reply(reply)

    expected = ["Cap the delay", "Document it", "The agent asked: Should retries use jitter?"]
    assert ingest_then_resume(cli)["open_items"] == expected


def test_long_handoff_drops_whole_items(cli, repo, home):
    steps = [f"Run the focused tests of package {number} and build its documentation site" for number in range(30)]
    transcript = home.create_claude_transcript(repo).prompt(
        "Please migrate our packages to the new build system. " * 30
    )
    transcript.call("TodoWrite", {"todos": [{"content": step, "status": "pending"} for step in steps]}, "ok")
    cli.json("ingest")

    lines = cli("handoff", "resume").out.splitlines()

    *items, remainder = [line[2:] for line in lines if line.startswith("- ")]
    assert (items, remainder) == (steps[: len(items)], f"and {30 - len(items)} more")
    assert lines[1].endswith("build system. …")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Tests pass now. The build is still broken.", "Tests pass now. …"),
        ("Run focused tests and build everything", "Run focused tests and …"),
        ("x" * 40, "…"),
        ("重构" * 20, "重构" * 11 + "重 …"),
    ],
)
def test_truncate_sentences_splits_no_word(text, expected):
    assert truncate_sentences(text, 25) == expected


@pytest.mark.parametrize("is_own_conversation", [True, False])
def test_brief_omits_extraction_run(cli, home, is_own_conversation):
    transcript = (
        home.create_claude_transcript(at="2026-03-01T09:00Z")
        .prompt("Rename the invoice table")
        .reply("Renamed the table.")
    )
    if is_own_conversation:
        transcript = home.create_claude_transcript(at="2026-03-02T09:00Z")
    for prompt in ("Update this project's memories", "continue with the remaining batches"):
        transcript.prompt(prompt).run("throughline extract next", "Nothing is pending.").reply("Stored 12 memories.")
    cli.json("ingest")

    brief = cli.json("brief", "--project", LEDGER)["text"]

    assert "Rename the invoice table" in brief
    assert "memories" not in brief and "batches" not in brief
