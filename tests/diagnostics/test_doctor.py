import json
import os
from tempfile import TemporaryDirectory

import pytest

from tests.support import CLIRunner, snapshot_archive


def run_doctor(cli, *options):
    result = cli("doctor", "--json", *options)
    report = json.loads(result.out)
    assert result.code == bool(report["findings"])
    return report


def format_findings(cli, check):
    return " ".join(
        f"{finding['text']} {finding['fix']}" for finding in run_doctor(cli)["findings"] if finding["check"] == check
    )


def test_doctor_does_not_create_workspace(home, monkeypatch):
    home.create_codex_transcript().prompt("Hello")
    # The path of `home` is too long for a socket, so its workspace would have no socket directory to create.
    with TemporaryDirectory(dir="/tmp") as short_directory:
        monkeypatch.setenv("THROUGHLINE_HOME", f"{short_directory}/workspace")

        assert "never read: 1" in format_findings(CLIRunner(home.path, None), "sources")
        assert os.listdir(short_directory) == []


def test_doctor_reports_each_source_state_without_writing(home, cli, sql):
    transcript = home.create_claude_transcript().prompt("Why does the importer skip rows?")
    cli.json("ingest")
    assert format_findings(cli, "sources") == ""
    transcript.reply("The header.")
    before = sql.execute("SELECT pg_snapshot_xmax(pg_current_snapshot()), * FROM sources").fetchall()
    assert "changed since they were read: 1" in format_findings(cli, "sources")
    assert sql.execute("SELECT pg_snapshot_xmax(pg_current_snapshot()), * FROM sources").fetchall() == before
    with transcript.path.open("a") as file:
        file.write("{broken\n")
    cli.json("ingest")
    assert any("damaged lines" in note["text"] for note in run_doctor(cli)["notes"])
    transcript.path.unlink()
    assert format_findings(cli, "sources") == ""
    assert [str(transcript.path)] in [note["paths"] for note in run_doctor(cli)["notes"]]


@pytest.mark.parametrize(
    ("check", "damage"),
    [
        ("passages", "DELETE FROM passages WHERE position = 0"),
        ("passages", "UPDATE passages SET terms[1] = 7"),
        ("passages", "UPDATE passages SET position = 9 WHERE position = 1"),
        ("passages", "UPDATE conversations SET passage_count = 0"),
        ("index", "DROP INDEX passages_by_term"),
        (
            "index",
            "UPDATE pg_index SET indisready = false WHERE indexrelid = 'passages_by_term'::regclass;"
            " WITH old AS (DELETE FROM passages RETURNING *) INSERT INTO passages SELECT * FROM old;"
            " UPDATE pg_index SET indisready = true WHERE indexrelid = 'passages_by_term'::regclass",
        ),
    ],
)
def test_repair_restores_corrupted_derived_data(home, cli, sql, check, damage):
    home.create_claude_transcript().prompt("Why does the importer skip rows?").run("make import", "41 of 42 rows", 2)
    cli.json("ingest")
    expected_archive = snapshot_archive(sql)
    assert format_findings(cli, check) == ""
    for statement in damage.split(";"):
        sql.execute(statement)

    assert "doctor --repair" in format_findings(cli, check)
    assert not [finding for finding in run_doctor(cli, "--repair")["findings"] if finding["check"] == check]
    assert snapshot_archive(sql) == expected_archive
