import pytest


def get_title(cli):
    cli.json("ingest")
    return cli.json("conversations")[0]["title"]


def test_title_is_first_prompt_that_names_a_task(home, cli):
    home.create_codex_transcript().prompt("continue").prompt("<task_handover>42</task_handover>").prompt(
        "Round the invoice totals"
    ).prompt("Now update the changelog")

    assert get_title(cli) == "Round the invoice totals"


@pytest.mark.parametrize(
    "command", ['git commit -m "Round totals"', "git commit -m \"$(cat <<'EOF'\nRound totals\n\nA body.\nEOF\n)\""]
)
def test_title_is_commit_subject_after_routine_prompt(home, cli, command):
    home.create_codex_transcript().prompt("ok, commit this please").run(command).prompt("Why is the build slow?")

    assert get_title(cli) == "Round totals"


def test_title_is_heading_of_approved_plan(home, cli):
    home.create_claude_transcript().prompt("Implement the following plan:\n\n# Plan: Round totals\n\nSteps").prompt(
        "commit"
    )

    assert get_title(cli) == "Round totals"


def test_title_falls_back_to_routine_prompt(home, cli):
    home.create_codex_transcript().prompt("commit").reply("There is nothing to commit.")

    assert get_title(cli) == "commit"


def test_title_falls_back_to_first_reply(home, cli):
    home.create_codex_transcript().reply("The totals are rounded now.")

    assert get_title(cli) == "The totals are rounded now."


def test_title_is_cut_at_word_boundary(home, cli):
    home.create_codex_transcript().prompt("rounding " * 20)

    assert get_title(cli) == ("rounding " * 11).strip() + "…"
