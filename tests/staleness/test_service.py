import json

import pytest

from tests.support import run_git

FILES = {
    "src/queue.py": "def enqueue_job(): ...\n",
    "package.json": json.dumps({"scripts": {"e2e": "x"}, "dependencies": {"bullmq": "1"}}),
    "README.md": "Call enqueue_job.\n",
}
PATH_MEMORY = "Job handlers are registered in src/queue.py."


class Repository:
    """Has `FILES` from March 1; a memory is stated on March 2."""

    def __init__(self, home, cli, monkeypatch):
        self.home, self.cli, self.monkeypatch = home, cli, monkeypatch
        self.set_date("02-01")
        self.root = home.create_repository("parcel-api")
        self.commit_files("03-01", FILES)

    def set_date(self, day):
        self.monkeypatch.setenv("GIT_COMMITTER_DATE", f"2026-{day}T09:00:00Z")

    def commit_files(self, day, files):
        for name, content in files.items():
            (self.root / name).parent.mkdir(exist_ok=True)
            (self.root / name).unlink() if content is None else (self.root / name).write_text(content)
        self.set_date(day)
        run_git(self.root, "add", "-A")
        run_git(self.root, "commit", "-qm", "Change")
        return run_git(self.root, "rev-parse", "HEAD").strip()

    def write_statement(self, text, day="03-02"):
        self.home.create_codex_transcript(cwd=str(self.root), at=f"2026-{day}T09:00Z").prompt(f"Remember this: {text}")

    def list_flagged(self):
        self.cli.json("ingest")
        assert self.cli.json("process")["problems"] == []
        return self.cli.json("memory", "list", "--status", "flagged")

    def get_brief(self):
        return self.cli.json("brief", "--tool", "claude-code", cwd=self.root)["text"]


@pytest.fixture
def repository(home, cli, stub_classifier, monkeypatch):
    return Repository(home, cli, monkeypatch)


@pytest.fixture
def flagged_id(repository):
    repository.write_statement(PATH_MEMORY)
    repository.commit_files("04-01", {"src/queue.py": None})
    return repository.list_flagged()[0]["id"]


@pytest.mark.parametrize(
    ("text", "change", "expected"),
    [
        (PATH_MEMORY, {"src/queue.py": None}, ("path", "src/queue.py")),
        ("Add work through enqueue_job.", {"src/queue.py": "pass\n"}, ("symbol", "enqueue_job")),
        ("Check releases with npm run e2e.", {"package.json": "{}"}, ("script", "e2e")),
        ("We use BullMQ for jobs.", {"package.json": "{}"}, ("dependency", "bullmq")),
    ],
)
def test_removal_flags_memory_with_commit(repository, text, change, expected):
    repository.write_statement(text)
    repository.commit_files("03-10", {"before.txt": ""})
    assert repository.list_flagged() == []
    commit_id = repository.commit_files("04-01", change)
    repository.commit_files("04-02", {"after.txt": ""})

    (memory,) = repository.list_flagged()

    references = [(item["kind"], item["name"], item["removed_in"]) for item in memory["missing_references"]]
    assert (memory["status"], references) == ("active", [(*expected, commit_id)])


def test_name_that_did_not_exist_when_stated_is_not_flagged(repository):
    repository.commit_files("03-10", {"src/queue.py": None})
    repository.write_statement("Handlers will go in src/queue.py and src/worker.py.", "03-20")
    repository.commit_files("04-01", {"after.txt": ""})

    assert repository.list_flagged() == []


def test_flagged_memory_is_briefed_only_after_approval(repository, flagged_id, cli):
    assert flagged_id[:8] not in repository.get_brief()

    cli.json("memory", "approve", flagged_id)
    repository.commit_files("04-02", {"after.txt": ""})

    assert repository.list_flagged() == []
    assert flagged_id[:8] in repository.get_brief()


def test_flagged_memory_ranks_lower(repository, cli):
    other_text = "Job handlers are registered at startup, before the first request."
    repository.write_statement(PATH_MEMORY)
    repository.write_statement(other_text)
    repository.list_flagged()
    question = "job handlers registered in queue"
    assert cli.json("recall", question)["memories"][0]["text"] == PATH_MEMORY
    commit_id = repository.commit_files("04-01", {"src/queue.py": None})

    repository.list_flagged()

    assert [memory["text"] for memory in cli.json("recall", question)["memories"]] == [other_text, PATH_MEMORY]
    assert commit_id[:8] in cli("recall", question).out


def test_restored_path_clears_flag(repository, flagged_id):
    repository.commit_files("04-02", FILES)

    assert repository.list_flagged() == []


def test_edit_clears_flag(repository, flagged_id, cli):
    cli.json("memory", "edit", flagged_id, "Job handlers moved out of src/queue.py into the worker.")

    assert repository.list_flagged() == []


def test_check_runs_no_configured_command(repository, tmp_path):
    repository.write_statement("Add work through enqueue_job in src/queue.py, with BullMQ.")
    repository.commit_files("04-01", {"src/queue.py": None, ".gitattributes": "* diff=custom filter=custom\n"})
    marker = tmp_path / "ran"
    for key in ("core.fsmonitor", "core.pager", "diff.external", "diff.custom.textconv", "filter.custom.smudge"):
        run_git(repository.root, "config", key, f"touch {marker}; cat")

    assert len(repository.list_flagged()) == 1
    assert not marker.exists()


def test_dashboard_names_missing_reference(flagged_id, server):
    for path in ("/memories?status=flagged", f"/memories/{flagged_id}"):
        assert "path src/queue.py was removed" in server.create_local_client().get(path).text
