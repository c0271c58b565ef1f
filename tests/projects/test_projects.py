import shutil
from itertools import permutations

import psycopg
import pytest

from tests.support import clear_archive, find_tables_containing, run_git
from throughline.db.caller import Caller
from throughline.projects.identity import normalize_remote
from throughline.projects.paths import normalize_directory
from throughline.projects.scope import find_project_at, scope_to_project


def count_conversations(cli):
    return {project["name"]: project["conversations"] for project in cli.json("projects")}


@pytest.mark.parametrize(
    "remote",
    [
        "git@example.com:Acme/api.git",
        "ssh://git@example.com:22/acme/api",
        "https://user:p@ss@example.com/acme/api.git/",
        "git://EXAMPLE.com/acme/api",
    ],
)
def test_remote_spellings_normalize_to_one_key(remote):
    assert normalize_remote(remote) == "example.com/acme/api"


def test_local_remote_normalizes_to_none():
    assert [normalize_remote(remote) for remote in ("../api", "C:\\code\\api", "file:///srv/api")] == [None] * 3


def test_directory_normalization_requires_absolute_path():
    assert (normalize_directory("api"), normalize_directory("d:\\code\\api\\")) == (None, "D:/code/api")


@pytest.mark.parametrize("remote", ["git@example.com:acme/api.git", None])
def test_all_paths_into_repository_resolve_to_one_project(home, cli, remote):
    repository = home.create_repository("api", remote)
    run_git(repository, "worktree", "add", "-q", "../api-hotfix")
    (repository / "src").mkdir()
    (home.path / "link").symlink_to(repository)
    for directory in ("api", "api/src", "api-hotfix", "link", "api/.claude/worktrees/deleted"):
        home.create_claude_transcript(cwd=home.path / directory).prompt("hello")
    home.create_codex_transcript(cwd=repository, remote=remote).prompt("hello")

    cli.json("ingest")

    assert count_conversations(cli) == {"api": 6}


def test_repositories_with_same_name_are_separate_projects(home, cli):
    for client in ("north", "south"):
        home.create_claude_transcript(cwd=home.create_repository(f"{client}/api")).prompt(f"the {client} secret sauce")

    cli.json("ingest")

    assert count_conversations(cli) == {"north/api": 1, "south/api": 1}
    assert "north/api or south/api" in cli.error("search", "sauce", "--project", "api")
    assert [hit["project"] for hit in cli.json("search", "sauce", cwd=home.path / "south/api")["hits"]] == ["south/api"]
    assert [hit["project"] for hit in cli.json("search", "sauce", "--project", "./north/api")["hits"]] == ["north/api"]
    assert "In all projects" in cli("search", "sauce").err
    assert len(cli.json("search", "sauce", "--all", cwd=home.path / "south/api")["hits"]) == 2


def test_deleted_checkout_resolves_by_recorded_remote_in_any_order(home, cli, sql):
    sessions = [
        home.create_claude_transcript(cwd="/gone/api").prompt("one"),
        home.create_claude_transcript(cwd="/gone/api/docs").prompt("two"),
        home.create_codex_transcript(cwd="/gone/api", remote="https://example.com/acme/billing").prompt("three"),
    ]
    for order in permutations(sessions):
        clear_archive(sql)
        for session in order:
            cli.json("ingest", session.path)
        assert count_conversations(cli) == {"billing": 3}


def test_repository_moved_after_gaining_remote_keeps_history(home, cli):
    repository = home.create_repository("api")
    home.create_claude_transcript(cwd=repository).prompt("one")
    cli.json("ingest")
    run_git(repository, "remote", "add", "origin", "git@example.com:acme/api.git")
    home.create_claude_transcript(cwd=repository).prompt("two")
    cli.json("ingest")
    home.create_claude_transcript(cwd=shutil.move(repository, home.path / "moved")).prompt("three")

    cli.json("ingest")

    assert count_conversations(cli) == {"api": 3}


def test_repository_at_home_does_not_include_subdirectories(home, cli):
    run_git(home.path, "init", "-q")
    for directory in ("", "notes", "scratch"):
        (home.path / directory).mkdir(exist_ok=True)
        home.create_claude_transcript(cwd=home.path / directory).prompt("hello")

    cli.json("ingest")

    assert count_conversations(cli) == {"home": 1, "notes": 1, "scratch": 1}


def test_manual_project_changes_persist_after_ingest(home, cli):
    moved = home.create_claude_transcript(cwd="/srv/one").prompt("hello")
    home.create_claude_transcript(cwd="/srv/two").prompt("hello")
    home.create_claude_transcript(cwd="/srv/three").prompt("hello")
    cli.json("ingest")

    assert cli.json("projects", "rename", "three", " main ")["name"] == "main"
    cli.json("projects", "merge", "two", "main")
    cli.json("projects", "reassign", moved.native_id, "main")
    moved.reply("more")
    home.create_claude_transcript(cwd="/srv/two").prompt("again")
    cli.json("ingest")

    assert count_conversations(cli) == {"main": 4, "one": 0}
    assert "A project named 'main' already exists" in cli.error("projects", "rename", "one", "main")


def test_excluded_project_is_not_ingested_until_included(home, cli, sql):
    clients = home.path / "clients"
    repository = home.create_repository("clients/bank")
    (home.path / "link").symlink_to(repository)
    earlier = home.create_claude_transcript(cwd=repository).prompt("stored earlier")
    cli.json("ingest")

    cli.json("projects", "exclude", clients)
    earlier.reply("pangolin")
    for directory in (repository / "src", home.path / "link", home.create_repository("clients/new")):
        home.create_claude_transcript(cwd=directory).prompt("pangolin")

    assert cli.json("ingest")["conversations_excluded"] == 4
    assert (find_tables_containing(sql, "pangolin"), cli.json("conversations")) == ([], [])
    assert "excluded" in cli.error("search", "stored", cwd=repository)

    cli.json("projects", "include", clients)
    cli.json("ingest")
    assert len(cli.json("search", "pangolin")["hits"]) == 4


def test_row_security_restricts_agent_to_its_project(home, cli, workspace):
    home.create_claude_transcript(cwd="/srv/one").prompt("mine").reply("ok")
    home.create_claude_transcript(cwd="/srv/two").prompt("theirs").reply("ok")
    home.create_claude_transcript(cwd="").prompt("unassigned")
    cli.json("ingest")
    agent = Caller("test", agent=True)

    with workspace.transaction(agent) as db:
        assert sorted(db.fetch_column("SELECT title FROM conversations")) == ["mine", "theirs"]
        with db.act_as(scope_to_project(agent, find_project_at(db, "/srv/one"))):
            tables = ("projects", "conversations", "messages", "passages", "usage")
            assert [db.fetch_value(f"SELECT count(*) FROM {table}") for table in tables] == [1, 1, 2, 2, 1]
        with db.act_as(scope_to_project(agent, find_project_at(db, "/"))):
            assert db.fetch_column("SELECT text FROM messages") == []
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            db.execute("SELECT * FROM sources")
