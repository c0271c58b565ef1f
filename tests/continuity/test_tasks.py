from concurrent.futures import ThreadPoolExecutor

import pytest

from throughline.continuity.tasks.service import claim_task
from throughline.db.caller import Caller
from throughline.errors import ConflictError

LOCK_WAIT_QUERY = "SELECT true FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"


def send_to_codex(cli, text="Review the retry logic", *options):
    return cli.json("task", "send", "--to", "codex", text, *options)["id"]


def test_task_lifecycle_delivers_result(cli, repo):
    cli.json("handoff", "save", "retries", "--summary", "Half done")
    task = send_to_codex(
        cli, "touch executed", "--handoff", "retries", "--attach", "retry.py", "--attach", "https://example.com"
    )

    assert "touch executed" in cli("brief", "--tool", "codex").out
    assert "touch executed" not in cli("brief", "--tool", "gemini").out
    assert cli.json("task", "list", "--to", "gemini") == []
    claimed = cli.json("task", "claim", "--as", "codex")
    assert (claimed["id"], claimed["status"], claimed["handoff"]) == (task, "claimed", "retries")
    assert claimed["attachments"] == ["retry.py", "https://example.com"]
    assert "touch executed" not in cli("brief", "--tool", "codex").out

    cli.json("task", "done", task[:6], "--result", "Two bugs", "--attach", "review.md")

    [done] = cli.json("task", "history")
    assert (done["result"], done["result_attachments"], done["claimed_by"]) == ("Two bugs", ["review.md"], "codex")
    assert "Result from codex: Two bugs" in cli("task", "show", task).out
    assert cli.json("task", "list") == []
    assert not (repo / "executed").exists()


def test_repeated_task_transition_is_rejected(cli, repo):
    task = send_to_codex(cli)
    cli.json("task", "claim", task, "--as", "codex")

    assert "already claimed by codex, until" in cli.error("task", "claim", task)
    assert "No task is waiting" in cli.error("task", "claim")
    cli.json("task", "done", task, "--result", "First")
    assert "already done" in cli.error("task", "done", task, "--result", "Second")
    assert "already done" in cli.error("task", "release", task)
    assert cli.json("task", "show", task)["result"] == "First"


def test_task_commands_reject_invalid_input(cli, repo):
    assert "codex" in cli.error("task", "send", "--to", "codx", "Review")
    assert "needs some text" in cli.error("task", "send", " ")
    assert "No handoff named" in cli.error("task", "send", "Review", "--handoff", "nothing")
    assert "No task has the id" in cli.error("task", "claim", "abcd")
    assert cli.json("task", "list") == []
    assert "A lease lasts from 1" in cli.error("task", "claim", send_to_codex(cli), "--minutes", 10**20)


def test_task_returns_to_queue_when_lease_ends(cli, repo, sql):
    task = send_to_codex(cli)
    cli.json("task", "claim", "--as", "codex")
    sql.execute("UPDATE tasks SET lease_until = now() - interval '1 second'")

    assert [(row["status"], row["claimed_by"]) for row in cli.json("task", "list")] == [("waiting", None)]
    assert cli.json("task", "claim", task)["claims"] == 2
    assert cli.json("task", "release", task)["status"] == "waiting"


@pytest.mark.parametrize("by_id", [True, False])
def test_concurrent_claims_have_one_winner(cli, repo, workspace, sql, by_id):
    first, second = send_to_codex(cli), send_to_codex(cli, "Another")

    def claim_as_codex():
        with workspace.transaction(Caller("mcp:codex", agent=True)) as db:
            return claim_task(db, first if by_id else None, "codex")

    with ThreadPoolExecutor(1) as pool:
        with workspace.transaction(Caller("cli")) as db:
            claim_task(db, first)
            future = pool.submit(claim_as_codex)
            while not (future.done() or sql.execute(LOCK_WAIT_QUERY).fetchone()):
                pass
        if by_id:
            with pytest.raises(ConflictError, match="already claimed by the user"):
                future.result()
        else:
            assert future.result().id == second

    assert cli.json("task", "show", first)["claims"] == 1
