"""`status` and the Health page report what `doctor` reports."""

import errno
import json
import os

from throughline.diagnostics.source_checks import explain_problems
from throughline.ingest.report import SourceProblem


def test_unreadable_tool_directory_is_reported_by_every_interface(home, cli, server, monkeypatch):
    directory = home.create_claude_transcript().prompt("Hello").path.parent.parent
    scan_directory = os.scandir

    def scan_unless_denied(path):  # permissions do not apply to root, who may be running the tests
        if str(path) == str(directory):
            raise PermissionError(errno.EACCES, "Permission denied", str(path))
        return scan_directory(path)

    monkeypatch.setattr(os, "scandir", scan_unless_denied)

    status, page = cli.json("status"), server.create_local_client().get("/health").text
    (finding,) = status["findings"]
    assert (status["ok"], finding["tool"], finding["paths"]) == (False, "claude-code", [str(directory)])
    assert (
        json.loads(cli("doctor", "--json").out)["findings"]
        == server.create_local_client().request_json("GET /api/doctor")["findings"]
        == [finding]
    )
    assert "1 problem" in page and str(directory) in page and "All checks passed" not in page


def test_each_path_is_in_one_finding_with_its_tool():
    problems = [
        SourceProblem("a.jsonl", "line 3 is not JSON", "damaged_line", "codex"),
        SourceProblem("a.jsonl", "a text was cut", "truncated", "codex"),
        SourceProblem("b.pb", "it is encrypted", "encrypted", "windsurf"),
        SourceProblem("c.pb", "it is encrypted", "encrypted", "windsurf"),
    ]

    first, second = explain_problems(problems)

    assert (first.tool, first.paths, second.tool, second.paths) == ("codex", ("a.jsonl",), "windsurf", ("b.pb", "c.pb"))
    assert "line 3 is not JSON" in first.text and "a text was cut" in first.text


def test_pending_message_count_excludes_copies_in_forks(home, cli):
    home.create_claude_transcript().prompt("Why is the import slow?").reply("It has no index.").fork().prompt(
        "Add one."
    )
    cli.json("ingest")

    status = cli.json("status")

    assert status["work"][0]["pending"] == status["messages"] == 3


def test_server_status_counts_private_conversations_of_members(team_server):
    team_server.ingest_as("ana", team_server.create_transcript().prompt("My quokka is ill."))

    assert (
        team_server.root.request_json("GET /api/status")["conversations"]
        == team_server.cli.json("status")["conversations"]
        == 1
    )
