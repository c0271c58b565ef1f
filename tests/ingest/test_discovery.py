"""No history is skipped without a message."""

import pytest

from tests.adapters.json_files import PROMPT, START
from tests.adapters.stores import opencode
from throughline.config import History
from throughline.daemon.sources import SourceIndex
from throughline_adapters.contract import Machine


def configure_directory(workspace, tool, directory):
    workspace.home.mkdir(parents=True, exist_ok=True)
    with (workspace.home / "config.toml").open("a") as file:
        file.write(f'\n[history]\ndirectories = {{ {tool} = ["{directory}"] }}\n')


def test_ingest_reads_former_claude_code_directory(home, cli):
    home.create_claude_transcript().prompt(PROMPT)
    (home.path / ".config").mkdir(exist_ok=True)
    (home.path / ".claude").rename(home.path / ".config/claude")

    assert cli.json("ingest")["conversations_added"] == 1


@pytest.mark.parametrize("is_file_first", [True, False])
def test_ingest_stores_migrated_opencode_session_once(home, cli, sql, is_file_first):
    session_path = opencode.write_session_files(home.path, "ses_a", START, {START + 1: PROMPT})
    opencode.write_sample_store(home.path)

    cli.json("ingest", session_path if is_file_first else home.path / opencode.STORE)
    cli.json("ingest")

    assert sql.execute("SELECT kind FROM messages WHERE NOT gone ORDER BY position").fetchall() == [
        (kind,) for kind in ("prompt", "tool_call", "tool_result", "reply")
    ]


@pytest.mark.parametrize(
    ("moved_to", "configured"), [("work", "~/work"), ("work/.claude", "~/work"), ("work", "~/work/projects")]
)
def test_ingest_reads_configured_directory(home, cli, workspace, moved_to, configured):
    home.create_claude_transcript().prompt(PROMPT)
    (home.path / moved_to).parent.mkdir(exist_ok=True)
    (home.path / ".claude").rename(home.path / moved_to)
    configure_directory(workspace, "claude-code", configured)

    assert cli.json("ingest")["conversations_added"] == 1


@pytest.mark.parametrize(("tool", "directory"), [("claude-code", "~/missing"), ("clod", "~/")])
def test_ingest_reports_invalid_configured_directory(home, cli, workspace, tool, directory):
    configure_directory(workspace, tool, directory)

    assert [problem["code"] for problem in cli.json("ingest")["problems"]] == ["misconfigured"]


def test_source_index_finds_new_file_in_configured_directory(home):
    source_index = SourceIndex(Machine(home.path))
    source_index.history = History({"claude-code": ("~/work",)})
    source_index.rescan_all()
    home.create_claude_transcript().prompt(PROMPT)
    (path,) = (home.path / ".claude").rename(home.path / "work").rglob("*.jsonl")

    assert home.path / "work" in source_index.roots["claude-code"]
    assert [source.source.path for source, _ in source_index.find_changes([str(path)])] == [path]


@pytest.mark.parametrize(("options", "expected"), [((), "one JSON object per line"), (("--tool", "plain"), "line 1")])
def test_ingest_exits_with_1_for_unreadable_file(home, cli, options, expected):
    path = home.path / "history.json"
    path.write_text('[{"type": "message", "conversation": "c1", "kind": "prompt", "text": "Why?"}]\n')

    results = [cli("ingest", path, *options) for _ in range(2)]

    assert [(result.code, expected in result.out) for result in results] == [(1, True)] * 2


@pytest.mark.parametrize("command", ["ingest", "doctor"])
def test_damaged_lines_give_one_note(home, cli, command):
    session = home.create_claude_transcript().prompt(PROMPT)
    with session.path.open("ab") as file:
        file.write(b"{oops\n" * 3)

    results = {name: cli(name) for name in ("ingest", "doctor")}

    assert (results[command].code, results[command].out.count("damaged lines")) == (0, 1)
