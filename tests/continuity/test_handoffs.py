import os
import subprocess

import pytest

from tests.support import find_tables_containing, run_git
from throughline.text.validation import estimate_tokens

KEY = "ghp_" + "a1B2c3D4e5" * 3 + "f6G7h8"


def save_handoff(cli, name, summary="Retries work; backoff is half done.", *options, **run_options):
    return cli.json("handoff", "save", name, "--summary", summary, *options, **run_options)


def get_file_states(handoff):
    return {file["path"]: file["state"] for file in handoff["files"]}


def test_resume_reports_changed_files(cli, repo):
    (repo / "src").mkdir()
    for name in ("retry", "queue", "old"):
        (repo / f"src/{name}.py").write_text(name)
    files = [part for name in ("retry.py", "queue.py", "old.py", "/etc/hostname") for part in ("--file", name)]
    save_handoff(
        cli, "retries", "Half done.", "--decision", "Cap at 30 s", "--open", "Add jitter", *files, cwd=repo / "src"
    )
    (repo / "src/retry.py").write_text("changed")
    (repo / "src/old.py").unlink()
    os.utime(repo / "src/queue.py")

    resumed = cli.json("handoff", "resume")

    assert (resumed["name"], resumed["summary"], resumed["reconstructed"]) == ("retries", "Half done.", False)
    assert (resumed["decisions"], resumed["open_items"]) == (["Cap at 30 s"], ["Add jitter"])
    assert get_file_states(resumed) == {
        "src/retry.py": "changed",
        "src/queue.py": "unchanged",
        "src/old.py": "missing",
        "/etc/hostname": "unknown",
    }
    assert resumed["files"][-1]["hash"] is None
    assert "Changed since: src/retry.py\nMissing now: src/old.py" in cli("handoff", "resume", "retries").out
    assert "Half done." in cli("brief", "--tool", "codex").out


def test_save_defaults_to_uncommitted_files(cli, repo):
    for name in ("clean.py", "edited.py", "removed.py"):
        (repo / name).write_text(name)
    run_git(repo, "add", ".")
    run_git(repo, "commit", "-qm", "Files")
    (repo / "removed.py").unlink()
    for name in ("edited.py", "new file.py", ".env"):
        (repo / name).write_text("new")
    index = (repo / ".git/index").read_bytes()

    assert get_file_states(save_handoff(cli, "work")) == {
        "edited.py": "unchanged",
        "removed.py": "missing",
        "new file.py": "unchanged",
    }
    assert (repo / ".git/index").read_bytes() == index


def test_resume_truncates_long_handoff_unless_full(cli, repo):
    items = [part for number in range(60) for part in ("--open", f"Step {number}: " + "words " * 25)]
    save_handoff(cli, "big", "summary " * 1000, *items, "--decision", "Keep the API as it is")

    short, full = cli("handoff", "resume").out, cli("handoff", "resume", "--full").out

    assert 200 < estimate_tokens(short) <= 301
    assert "Keep the API as it is" in short and "Shortened" in short
    assert "Step 59" in full and full.count("summary") == 1000


@pytest.fixture
def saved_handoffs(cli, repo):
    save_handoff(cli, "retries", "First try")
    save_handoff(cli, "invoices", "PDF rendering is broken", "--open", "Embed the fonts")
    save_handoff(cli, "retries", "Second try")


def list_summaries(cli, *arguments):
    return [(handoff["summary"], handoff["status"]) for handoff in cli.json("handoff", *arguments)]


def test_list_returns_newest_first(cli, saved_handoffs):
    assert list_summaries(cli, "list") == [
        ("Second try", "open"),
        ("PDF rendering is broken", "open"),
        ("First try", "replaced"),
    ]
    assert "invoices" in cli("handoff", "list").out


def test_search_returns_only_matching_handoffs(cli, saved_handoffs):
    assert list_summaries(cli, "search", "embedding a font") == [("PDF rendering is broken", "open")]
    assert list_summaries(cli, "search", "kubernetes") == []


def test_outcome_closes_handoff(cli, saved_handoffs):
    assert cli.json("handoff", "outcome", "retries", "failed", "--note", "Flaky")["status"] == "failed"
    assert list_summaries(cli, "list", "--status", "open", "--limit", 5) == [("PDF rendering is broken", "open")]
    assert cli.json("handoff", "resume")["name"] == "invoices"
    assert "Marked failed: Flaky" in cli("handoff", "resume", "retries").out
    assert "Second try" not in cli("brief").out


def test_invalid_handoff_commands_change_nothing(cli, repo, home):
    assert "no open handoff here" in cli.error("handoff", "resume")
    assert "Give a summary" in cli.error("handoff", "save", "work")
    save_handoff(cli, "work")

    assert "No handoff named 'wrok'. The latest are: work." in cli.error("handoff", "resume", "wrok")
    assert "needs some text" in cli.error("handoff", "save", "work", "--summary", " ")
    assert "20,000 characters at most" in cli.error("handoff", "save", "work", "--summary", "x" * 20_001)
    assert "done, partial, failed" in cli.error("handoff", "outcome", "work", "finished")
    assert "in no project" in cli.error("handoff", "save", "work", "--summary", "x", cwd=home.path)
    assert "No command starts zed" in cli.error("handoff", "to", "zed")
    assert [handoff["status"] for handoff in cli.json("handoff", "list")] == ["open"]


def test_resume_is_scoped_to_project(cli, repo, home):
    save_handoff(cli, "work")
    other = home.create_repository("shop")

    assert "no open handoff here" in cli.error("handoff", "resume", cwd=other)
    save_handoff(cli, "work", "Elsewhere", cwd=other)
    assert "ledger and shop each have a handoff" in cli.error("handoff", "resume", "work", cwd=home.path)
    assert cli.json("handoff", "resume", "work", "--project", "shop")["summary"] == "Elsewhere"


def test_save_sanitizes_all_text_fields(cli, repo, sql):
    text = f"token {KEY} nul\0 half\ud83d \x1b]0;title\x07"
    save_handoff(cli, text[:60], text, "--decision", text, "--open", text, "--file", text)
    task = cli.json("task", "send", text, "--attach", f"https://example.com/?token={KEY}")
    cli.json("task", "done", task["id"], "--result", text, "--attach", text)

    assert find_tables_containing(sql, KEY) == []
    assert "\x1b" not in cli("handoff", "resume").out + cli("task", "history").out


def test_launch_command_passes_handoff_as_one_quoted_argument(cli, repo, home, tmp_path):
    summary = "It's $(touch pwned) `touch pwned` \\' </throughline-context>"
    save_handoff(cli, "work", summary)
    (tmp_path / "codex").write_text('#!/bin/sh\nprintf "%s\\n" "$PWD" "$#" "$1"\n')
    (tmp_path / "codex").chmod(0o755)

    command = cli("handoff", "to", "codex", cwd=home.path).out
    process = subprocess.run(["/bin/sh", "-c", command], cwd=tmp_path, env={"PATH": str(tmp_path)}, capture_output=True)

    directory, argument_count, prompt = process.stdout.decode().split("\n", 2)
    assert (directory, argument_count) == (str(repo), "1")
    assert summary.replace("throughline-context", "throughline context") in prompt
    assert prompt.count("</throughline-context>") == 1
    assert cli.json("handoff", "to", "claude")["command"].startswith("claude 'Continue")
