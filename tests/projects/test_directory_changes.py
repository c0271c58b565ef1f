import pytest

from tests.support import find_tables_containing

RULE = "Remember this: invoices are rounded half to even."


@pytest.fixture(params=["claude", "codex"])
def transcript(home, request):
    return getattr(home, f"create_{request.param}_transcript")(cwd=home.create_repository("shop")).prompt("hello")


def change_directory(transcript, directory):
    transcript.cwd = str(directory)
    if ".codex" in transcript.path.parts:
        transcript.append({"type": "turn_context", "payload": {"cwd": transcript.cwd}})
    return transcript


def list_memory_projects(sql):
    return [name for (name,) in sql.execute("SELECT name FROM memory_chunks JOIN projects p ON p.id = project_id")]


def test_messages_after_cd_into_excluded_repository_are_withheld_until_included(home, cli, sql, transcript):
    cli.json("projects", "exclude", home.create_repository("bank"))
    change_directory(transcript, home.path / "bank").prompt("pangolin")
    cli.json("ingest")
    transcript.reply("pangolin again")
    change_directory(transcript, home.path / "shop").prompt("aardvark")

    cli.json("ingest")
    assert find_tables_containing(sql, "pangolin") == []
    assert "messages" in find_tables_containing(sql, "aardvark")

    cli.json("projects", "include", "bank")
    cli.json("ingest")
    assert "messages" in find_tables_containing(sql, "pangolin")


def test_rule_after_cd_belongs_to_other_repository(home, cli, sql, transcript, stub_classifier):
    change_directory(transcript, home.create_repository("ledger")).prompt(RULE)

    cli.json("ingest")
    cli.json("process")
    cli.json("projects", "merge", "shop", home.create_repository("store"))

    assert list_memory_projects(sql) == ["ledger"]


@pytest.mark.parametrize("directory", ["shop/src", "scratch"])
def test_rule_after_cd_to_no_other_project_stays(home, cli, sql, transcript, stub_classifier, directory):
    (home.path / directory).mkdir()
    change_directory(transcript, home.path / directory).prompt(RULE)

    cli.json("ingest")
    cli.json("process")

    assert list_memory_projects(sql) == ["shop"]
