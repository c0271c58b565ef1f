import json

import pytest

from throughline.db.caller import Caller
from throughline.history.git_commands import parse_git_events
from throughline.history.shipped import format_commit, format_pull_request, load_shipped_work

HEREDOC_COMMIT = """git add -A && git commit -m "$(cat <<'EOF'
Round totals half to even

Flooring lost a cent.

Co-Authored-By: Agent <agent@example.com>
EOF
)\""""
URL = "https://github.com/acme/ledger/pull/96"


def list_commits(command, output, failed=False):
    events = parse_git_events("Bash", command, output, failed=failed)
    return [(commit.hash, commit.message) for commit in events.commits]


def load_work(cli, workspace):
    cli.json("ingest")
    [conversation_id] = [row["id"] for row in cli.json("conversations") if not row["parent_id"]]
    with workspace.transaction(Caller("test")) as db:
        return load_shipped_work(db, [conversation_id])[conversation_id]


@pytest.mark.parametrize(
    ("command", "output", "expected"),
    [
        (
            HEREDOC_COMMIT,
            "[tax 1a2b3c4] Round totals half to even",
            "Round totals half to even\n\nFlooring lost a cent.",
        ),
        ('git commit -qm "Quote \\"x\\"" && git log --oneline -1', '1a2b3c4 Quote "x"', 'Quote "x"'),
        ("git -C app commit -m One -m Two", "[main (root-commit) 1a2b3c4] One", "One"),
        ("git revert HEAD", '[detached HEAD 1a2b3c4] Revert "One"', 'Revert "One"'),
        (f"tools.exec_command({json.dumps({'cmd': 'git commit -m "One"'})})", "[main 1a2b3c4] One", "One"),
    ],
)
def test_parse_git_events_returns_commit(command, output, expected):
    assert list_commits(command, output) == [("1a2b3c4", expected)]


def test_parse_git_events_keeps_commit_whose_summary_was_truncated():
    assert list_commits("git commit -m 'Add tax'", "Output too large. Preview: running hooks") == [(None, "Add tax")]


def test_parse_git_events_keeps_commit_before_failed_push():
    assert list_commits("git commit -m 'Add tax' && git push", "[main 1a2b3c4] Add tax\nrejected", failed=True)


@pytest.mark.parametrize(
    ("command", "output", "failed"),
    [
        ("git commit -m 'Add tax'", "lint failed", True),
        ("git commit -m 'Add tax' | tail", "nothing to commit, working tree clean", False),
        ("git commit --dry-run -m 'Add tax'", "On branch main", False),
        ("echo \"git commit -m 'Add tax'\"", "", False),
        ("cat > release.sh <<EOF\ngit commit -m 'Add tax'\nEOF", "", False),
        ("cat commit.log", "[main 1a2b3c4] Add tax", False),
    ],
)
def test_parse_git_events_ignores_commit_that_did_not_happen(command, output, failed):
    assert list_commits(command, output, failed) == []


@pytest.mark.parametrize(
    ("tool_name", "text", "output", "expected"),
    [
        ("Bash", 'gh pr create --title "Add tax" --body x', URL, [(96, "Add tax")]),
        ("Bash", "glab mr create -t Tax", "https://gitlab.com/acme/ledger/-/merge_requests/7", [(7, "Tax")]),
        ("mcp__github__create_pull_request", "title: Add tax", json.dumps({"url": URL}), [(96, "Add tax")]),
        ("Bash", "gh pr create --fill", f'a pull request for branch "tax" already exists:\n{URL}', []),
        ("Bash", "gh pr view 96", URL, []),
        ("Bash", "gh pr merge 96 | tail", "X Pull request #96 is not mergeable", []),
    ],
)
def test_parse_git_events_returns_only_created_pull_requests(tool_name, text, output, expected):
    events = parse_git_events(tool_name, text, output, failed=False)

    assert [(pull_request.number, pull_request.title) for pull_request in events.pull_requests] == expected


def test_load_shipped_work_returns_final_state_of_session(home, cli, workspace):
    session = home.create_claude_transcript().prompt("Add tax.").run("git checkout -b tax")
    session.run("git commit -m 'Add tx'", "[tax 1a2b3c4] Add tx")
    session.run("git commit --amend -m 'Add tax'", "[tax 5d6e7f8] Add tax")
    session.run("gh pr create --title 'Tax'", URL).run("gh pr merge --squash")

    work = load_work(cli, workspace)

    assert work.branches[-1] == "tax"
    assert list(map(format_commit, work.commits)) == ["5d6e7f8 Add tax"]
    assert list(map(format_pull_request, work.pull_requests)) == ["#96 Tax (merged)"]


def test_load_shipped_work_ignores_only_temporary_repositories(home, cli, workspace):
    transcript = home.create_claude_transcript().prompt("Try it.")
    preambles = {
        "Literal": "cd /tmp/trial && cd sub",
        "Variable": 'SCRATCH=/tmp/trial\nREPO="$SCRATCH/repo"\ncd "${REPO}"',
        "Generated": 'cd "$(mktemp -d)"',
        "Inherited": "cd $TMPDIR/trial",
        "Returned": "cd /tmp/trial && make; cd /srv/code/ledger",
        "Unentered": "OUT=$(mktemp -d) make",
    }
    for subject, preamble in preambles.items():
        transcript.run(f"{preamble} && git commit -m {subject}", f"[main 1a2b3c4] {subject}")

    assert [commit.subject for commit in load_work(cli, workspace).commits] == ["Returned", "Unentered"]
