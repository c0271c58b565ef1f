from datetime import UTC, datetime

import pytest

from tests.support import run_git

REMOTE = "https://github.com/acme/ledger.git"
LINE = "total = round_half_even(subtotal + tax)"
SUBJECT = "Round totals half to even"
COMMIT_COMMAND = f'git commit -m "{SUBJECT}" -m "Flooring lost a cent."'


@pytest.fixture
def repository(home):
    return home.create_repository("ledger", REMOTE)


def commit_file(repository, message, text=f"import tax\n{LINE}\n"):
    (repository / "totals.py").write_text(text)
    run_git(repository, "add", ".")
    run_git(repository, "commit", "-m", message)
    return run_git(repository, "rev-parse", "HEAD").strip()


def record_commit(home, repository, commit_hash="1a2b3c4"):
    session = home.create_claude_transcript(cwd=str(repository)).prompt("Totals are off by a cent.")
    return session.prompt("commit").run(COMMIT_COMMAND, f"[tax {commit_hash[:7]}] {SUBJECT}")


def record_edit(home, repository, prompt="Write the rounding.", line=LINE, **options):
    return home.create_codex_transcript(cwd=str(repository), **options).prompt(prompt).edit("totals.py", "pass", line)


def run_blame(cli, reference, cwd=None):
    cli.json("ingest")
    return cli.json("blame", reference, cwd=cwd)["conversations"]


@pytest.mark.parametrize("length", [5, 7, 12, 40])
def test_blame_commit_matches_hash_of_any_length(home, cli, repository, length):
    commit_hash = commit_file(repository, SUBJECT)
    record_commit(home, repository, commit_hash)
    home.create_codex_transcript(cwd=str(repository), at="2026-05-01").prompt(f"What does {commit_hash} do?")

    [entry] = run_blame(cli, commit_hash[:length], repository)

    assert (entry["matched_by"], entry["request"]) == ("hash", "Totals are off by a cent.")
    assert entry["reason"]["text"] == "Flooring lost a cent."


def test_blame_commit_needs_no_checkout(home, cli):
    record_commit(home, "/srv/code/ledger")

    assert [entry["commit"]["subject"] for entry in run_blame(cli, "1a2b3c4d5e")] == [SUBJECT]
    assert run_blame(cli, "1a2b3c5") == []


def test_blame_commit_reads_rebased_subject_from_recorded_log(home, cli):
    record_commit(home, "/srv/code/ledger")
    home.create_codex_transcript().prompt("Show the log.").run("git log --oneline", f"9f8e7d6 (HEAD -> main) {SUBJECT}")

    assert [(entry["tool"], entry["matched_by"]) for entry in run_blame(cli, "9f8e7d6")] == [("claude-code", "subject")]


@pytest.mark.parametrize("message", [SUBJECT, f"{SUBJECT} (#96)", f"Rework totals\n\n* {SUBJECT}\n\n* Add tests"])
def test_blame_line_survives_rebase_or_squash_by_subject(home, cli, repository, message):
    record_commit(home, repository)
    commit_file(repository, message)

    assert [entry["matched_by"] for entry in run_blame(cli, "totals.py:2", repository)] == ["subject"]


def test_blame_commit_matches_reworded_commit_by_patch(home, cli, repository):
    record_edit(home, repository)
    record_edit(home, repository, "Try flooring.", "total = floor(subtotal + tax)", at="2026-05-01")
    commit_file(repository, "Another subject")

    assert [(entry["title"], entry["matched_by"]) for entry in run_blame(cli, "HEAD", repository)] == [
        ("Write the rounding.", "patch")
    ]


def test_blame_line_lists_author_before_committer(home, cli, repository):
    record_edit(home, repository)
    record_commit(home, repository, commit_file(repository, SUBJECT))

    assert [entry["tool"] for entry in run_blame(cli, "totals.py:2", repository)] == ["codex", "claude-code"]


def test_blame_line_follows_line_moved_by_uncommitted_change(home, cli, repository):
    record_commit(home, repository, commit_file(repository, SUBJECT))
    (repository / "totals.py").write_text(f"# New\nimport tax\n{LINE}\n")

    assert [entry["matched_by"] for entry in run_blame(cli, "totals.py:3", repository)] == ["hash"]
    assert run_blame(cli, "totals.py:1", repository) == []


def test_blame_line_finds_uncommitted_line(home, cli, repository):
    record_edit(home, repository, at=datetime.now(UTC).date().isoformat())
    (repository / "totals.py").write_text(f"{LINE}\n")

    assert [entry["matched_by"] for entry in run_blame(cli, "totals.py:1", repository)] == ["line"]


def test_blame_commit_ignores_old_commit_with_same_generic_subject(home, cli, repository):
    home.create_claude_transcript(cwd=str(repository)).prompt("Tidy up.").run(
        "git commit -m 'fix lint'", "[main 1a2b3c4] fix lint"
    )

    assert run_blame(cli, commit_file(repository, "fix lint"), repository) == []


def test_blame_line_rejects_line_past_end_of_file(home, cli, repository):
    record_commit(home, repository, commit_file(repository, SUBJECT))
    cli.json("ingest")

    assert "expected 1 to 2" in cli.error("blame", "totals.py:3", cwd=repository)


def test_blame_line_without_checkout_covers_whole_file(home, cli):
    record_edit(home, "/srv/code/ledger")

    assert [entry["matched_by"] for entry in run_blame(cli, "totals.py:2")] == ["path"]


@pytest.mark.parametrize("reference", ["#96", "https://github.com/acme/ledger/pull/96/files"])
def test_blame_pull_request_lists_opener_then_committer_then_merger(home, cli, reference):
    home.create_codex_transcript(at="2026-05-01").prompt("Merge the tax work.").run("gh pr merge 96 --squash")
    record_commit(home, "/srv/code/ledger")
    opener = home.create_codex_transcript().prompt("Propose the tax work.")
    opener.run("gh pr create --head tax --title Tax", "https://github.com/acme/ledger/pull/96")
    home.create_codex_transcript().prompt("Propose other work.").run(
        "gh pr create --fill", "https://github.com/acme/ledger/pull/961"
    )

    assert [entry["title"] for entry in run_blame(cli, reference)] == [
        "Propose the tax work.",
        "Totals are off by a cent.",
        "Merge the tax work.",
    ]


def test_blame_commit_respects_project_scope(home, cli):
    record_commit(home, "/srv/code/ledger")
    home.create_codex_transcript(cwd="/srv/code/other").prompt("Hello")
    cli.json("ingest")

    assert cli.json("blame", "1a2b3c4", "--project", "other") == {"conversations": []}


def test_show_lists_shipped_work(home, cli):
    record_commit(home, "/srv/code/ledger")
    cli.json("ingest")

    conversation = cli.json("show", cli.json("conversations")[0]["id"])

    assert [commit["hash"] for commit in conversation["shipped"]["commits"]] == ["1a2b3c4"]


def test_show_includes_prompt_origin(home, cli):
    record_commit(home, "/srv/code/ledger")
    cli.json("ingest")

    conversation = cli.json("show", cli.json("conversations")[0]["id"])

    assert conversation["messages"][0]["origin"] == "user"


def test_blame_pull_request_explains_its_own_work_only(home, cli):
    session = home.create_claude_transcript().prompt("Speed up the export.").edit("export.py", "a", "b")
    session.run("git commit -m Export -m Slow.", "[export 5d6e7f8] Export")
    session.run("gh pr create --fill", "https://github.com/acme/ledger/pull/95")
    session.prompt("Totals are off by a cent.").edit("totals.py", "pass", LINE)
    session.run(COMMIT_COMMAND, f"[tax 1a2b3c4] {SUBJECT}").prompt("Address the review comments.")
    session.edit("totals.py", "a", "b").run("git commit -m 'Fix typo'", "[tax 2b3c4d5] Fix typo")
    session.run("gh pr create --fill", "https://github.com/acme/ledger/pull/96")

    [entry] = run_blame(cli, "#96")

    assert (entry["request"], entry["files"]) == ("Totals are off by a cent.", ["totals.py"])
    assert entry["reason"]["text"] == "Flooring lost a cent."
