from itertools import permutations

import pytest

from tests.support import find_tables_containing, run_git

PORTAL = "https://example.com/tern/portal.git"


def list_excluded_names(cli):
    return sorted(project["name"] for project in cli.json("projects") if project["excluded"])


@pytest.mark.parametrize("order", list(permutations(range(2))))
def test_repository_inside_exclusion_is_withheld_whichever_checkout_is_read_first(home, cli, sql, order):
    transcripts = [
        home.create_codex_transcript(cwd="/srv/code/tern-hotfix", remote=PORTAL).prompt("Look at the login page."),
        home.create_codex_transcript(cwd="/srv/clients/tern", remote=PORTAL).prompt("pangolin"),
    ]
    cli.json("projects", "exclude", "/srv/clients")

    for index in order:
        cli.json("ingest", transcripts[index].path)

    assert (find_tables_containing(sql, "pangolin"), cli.json("conversations", "--all")) == ([], [])


def test_worktree_outside_exclusion_is_withheld_with_its_repository(home, cli, sql):
    run_git(home.create_repository("clients/tern", PORTAL), "worktree", "add", "-q", str(home.path / "hotfix"))
    home.create_claude_transcript(cwd=home.path / "hotfix").prompt("pangolin")
    cli.json("projects", "exclude", home.path / "clients")

    cli.json("ingest")

    assert find_tables_containing(sql, "pangolin") == []


@pytest.mark.parametrize("directory", ["~", "/"])
def test_excluding_home_or_root_covers_every_project_below_it(home, cli, sql, directory):
    home.create_claude_transcript(cwd=home.create_repository("stored")).prompt("hello")
    cli.json("ingest")

    assert "stored" in cli.json("projects", "exclude", directory)["excluded"]
    home.create_claude_transcript(cwd=home.create_repository("new")).prompt("pangolin")
    cli.json("ingest")

    assert (find_tables_containing(sql, "pangolin"), cli.json("conversations", "--all")) == ([], [])


def test_exclusion_covers_other_spellings_of_a_windows_directory(home, cli, sql):
    cli.json("projects", "exclude", "C:\\Users\\dev\\Clients")
    home.create_claude_transcript(cwd="/mnt/c/users/dev/clients/tern").prompt("pangolin")

    cli.json("ingest")

    assert find_tables_containing(sql, "pangolin") == []


@pytest.mark.parametrize("order", list(permutations(["clients", "clients/bank"])))
def test_including_parent_keeps_separate_exclusion_inside_it(home, cli, sql, order):
    home.create_claude_transcript(cwd=home.create_repository("clients/bank")).prompt("pangolin")
    home.create_claude_transcript(cwd=home.create_repository("clients/shop")).prompt("aardvark")
    for directory in order:
        cli.json("projects", "exclude", home.path / directory)
    cli.json("ingest")

    assert cli.json("projects", "include", home.path / "clients")["included"] == ["clients", "shop"]
    cli.json("ingest")

    assert (list_excluded_names(cli), find_tables_containing(sql, "pangolin")) == (["bank"], [])
    assert "messages" in find_tables_containing(sql, "aardvark")


def test_project_can_be_included_inside_excluded_parent(home, cli):
    for name in ("bank", "shop"):
        home.create_claude_transcript(cwd=home.create_repository(f"clients/{name}")).prompt("hello")
    cli.json("projects", "exclude", home.path / "clients")
    cli.json("ingest")

    cli.json("projects", "include", "shop")
    cli.json("ingest")

    assert list_excluded_names(cli) == ["bank", "clients"]
    assert [conversation["project"] for conversation in cli.json("conversations", "--all")] == ["shop"]


def test_exclusion_follows_moved_repository(home, cli, sql):
    repository = home.create_repository("bank")
    cli.json("projects", "exclude", repository)
    home.create_claude_transcript(cwd=repository.rename(home.path / "moved")).prompt("pangolin")

    cli.json("ingest")

    assert (list_excluded_names(cli), find_tables_containing(sql, "pangolin")) == (["moved"], [])
