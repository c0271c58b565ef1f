import shutil

import pytest

from tests.support import run_git

OLD_REMOTE, NEW_REMOTE = "https://example.com/oldorg/ledger.git", "https://example.com/neworg/ledger.git"


@pytest.fixture
def converse(home, cli):
    """Return a function that ingests one new conversation in a directory."""

    def ingest_conversation(directory, text="hello"):
        home.create_claude_transcript(cwd=directory).prompt(text)
        cli.json("ingest")

    return ingest_conversation


def count_conversations(cli):
    return {project["identity"]: project["conversations"] for project in cli.json("projects")}


def search_directory(cli, directory, query):
    return cli.json("search", query, "--project", directory)["hits"]


def list_merge_commands(cli):
    return [candidate["command"] for candidate in cli.json("status")["merge_candidates"]]


def clone_template(template, name):
    run_git(template.parent, "clone", "-q", str(template), name)
    run_git(template.parent / name, "remote", "set-url", "origin", "https://example.com/acme/template")
    return template.parent / name


def test_repository_with_changed_remote_keeps_its_history(home, cli, converse):
    repository = home.create_repository("ledger", OLD_REMOTE)
    converse(repository, "pangolin")

    run_git(repository, "remote", "set-url", "origin", NEW_REMOTE)
    assert len(search_directory(cli, repository, "pangolin")) == 1
    home.create_codex_transcript(cwd=repository, remote=OLD_REMOTE).prompt("recorded before the change")
    converse(repository)

    assert count_conversations(cli) == {"example.com/neworg/ledger": 3}


def test_moved_repository_without_remote_stays_the_same_project(home, cli, converse):
    repository = home.create_repository("ledger")
    converse(repository)
    cli.json("projects", "rename", "ledger", "accounts")

    converse(repository.rename(home.path / "moved"))

    assert [(project["name"], project["conversations"]) for project in cli.json("projects")] == [("accounts", 2)]


def test_copied_repository_is_separate_project(home, cli, converse):
    repository = home.create_repository("ledger")
    converse(repository)
    copy = shutil.copytree(repository, home.path / "copy")
    shutil.rmtree(repository)

    converse(copy)

    assert count_conversations(cli) == {str(repository): 1, str(copy): 1}
    assert list_merge_commands(cli) == ["throughline projects merge copy ledger"]


def test_changed_remote_with_other_root_commit_is_not_followed(home, cli, converse):
    repository = home.create_repository("ledger", OLD_REMOTE)
    converse(repository)
    run_git(repository, "commit", "-q", "--amend", "--allow-empty", "-m", "Another root")
    run_git(repository, "remote", "set-url", "origin", NEW_REMOTE)

    converse(repository)

    assert (list(count_conversations(cli).values()), list_merge_commands(cli)) == ([1, 1], [])


@pytest.mark.parametrize("old_remote", [None, OLD_REMOTE])
@pytest.mark.parametrize("new_remote", [None, NEW_REMOTE])
def test_new_repository_in_deleted_repositorys_directory_inherits_nothing(home, cli, converse, old_remote, new_remote):
    converse(home.create_repository("ledger", old_remote), "pangolin")
    shutil.rmtree(home.path / "ledger")
    repository = home.create_repository("ledger", new_remote)
    assert search_directory(cli, repository, "pangolin") == []

    converse(repository)
    converse(repository)

    assert search_directory(cli, repository, "pangolin") == []
    assert sorted(count_conversations(cli).values()) == [1, 2]


def test_successive_clones_of_template_stay_separate(home, cli, converse):
    template = home.create_repository("template")
    for name in ("shop", "blog", "wiki"):
        clone = clone_template(template, name)
        converse(clone)
        run_git(clone, "remote", "set-url", "origin", f"https://example.com/acme/{name}")
        converse(clone)

    assert count_conversations(cli) == {f"example.com/acme/{name}": 2 for name in ("shop", "blog", "wiki")}


def test_changed_remote_of_one_clone_does_not_take_other_clones_history(home, cli, converse):
    template = home.create_repository("template")
    shop, blog = clone_template(template, "shop"), clone_template(template, "blog")
    converse(shop)
    converse(blog, "pangolin")

    run_git(shop, "remote", "set-url", "origin", "https://example.com/acme/shop")
    converse(shop)

    assert [len(search_directory(cli, clone, "pangolin")) for clone in (shop, blog)] == [0, 1]


def test_unproven_rename_is_reported_with_merge_command(home, cli):
    home.create_codex_transcript(cwd="/gone/ledger", remote=OLD_REMOTE).prompt("pangolin")
    home.create_codex_transcript(cwd="/gone/ledger", remote=NEW_REMOTE, at="2026-04-01T09:00:00Z").prompt("hello")
    cli.json("ingest")
    command = "throughline projects merge oldorg/ledger neworg/ledger"

    searches = [cli(verb, "pangolin", "--project", "neworg/ledger") for verb in ("search", "recall")]
    for outcome in (cli("status"), cli("doctor"), *searches):
        assert command in " ".join((outcome.out + outcome.err).split())
    cli.json(*command.split()[1:])
    assert list_merge_commands(cli) == []


def test_remotes_that_differ_by_port_are_separate_projects(home, cli):
    for port in (3000, 4000):
        home.create_codex_transcript(cwd=f"/gone/{port}", remote=f"https://example.com:{port}/acme/api").prompt("hello")

    cli.json("ingest")

    assert count_conversations(cli) == {"example.com:3000/acme/api": 1, "example.com:4000/acme/api": 1}


def test_project_stored_without_its_port_keeps_history(home, cli, sql, converse):
    repository = home.create_repository("api", "https://example.com/acme/api")
    converse(repository)
    sql.execute("UPDATE project_directories SET created_ns = NULL, fingerprint = NULL, root_commit = NULL")
    run_git(repository, "remote", "set-url", "origin", "ssh://git@example.com:2222/acme/api")

    converse(repository)

    assert count_conversations(cli) == {"example.com:2222/acme/api": 2}


@pytest.mark.parametrize(
    "spellings",
    [
        ("C:\\Users\\dev\\Shop", "c:/users/dev/shop", "/mnt/c/Users/dev/Shop", "/c/Users/dev/Shop"),
        ("\\\\?\\D:\\Shop", "/cygdrive/d/shop"),
        ("\\\\wsl.localhost\\Ubuntu\\home\\dev\\blog", "/home/dev/blog", "\\\\wsl$\\Ubuntu\\home\\dev\\blog"),
        ("/srv/atlas.worktrees/feat/login", "/srv/atlas", "/srv/atlas-worktrees/fix"),
    ],
)
def test_spellings_of_one_directory_are_one_project(cli, converse, spellings):
    for spelling in spellings:
        converse(spelling)

    assert list(count_conversations(cli).values()) == [len(spellings)]


def test_posix_paths_that_differ_by_case_are_separate_projects(cli, converse):
    converse("/srv/Shop")
    converse("/srv/shop")

    assert count_conversations(cli) == {"/srv/Shop": 1, "/srv/shop": 1}


def test_deleted_worktree_that_git_still_lists_joins_its_repository(home, cli, converse):
    repository = home.create_repository("api")
    run_git(repository, "worktree", "add", "-q", "../hotfix")
    shutil.rmtree(home.path / "hotfix")

    converse(home.path / "hotfix")
    converse(repository)

    assert count_conversations(cli) == {str(repository): 2}


def test_deleted_directory_named_like_worktree_is_only_merge_candidate(home, cli, converse):
    converse(home.create_repository("api"))
    converse(home.path / "api-hotfix")

    assert list_merge_commands(cli) == ["throughline projects merge api-hotfix api"]


@pytest.mark.parametrize("route", ["/api/search", "/api/recall"])
def test_empty_api_result_names_merge_command(home, cli, server, route):
    home.create_codex_transcript(cwd="/gone/ledger", remote=OLD_REMOTE).prompt("pangolin")
    home.create_codex_transcript(cwd="/gone/ledger", remote=NEW_REMOTE).prompt("hello")
    cli.json("ingest")

    response = server.create_local_client().get(route, params={"q": "pangolin", "project": "neworg/ledger"})

    assert any("throughline projects merge" in notice for notice in response.json()["notices"])
