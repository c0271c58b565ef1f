"""Arguments that are contradictory, misplaced or special, and confirmations on a terminal."""

import json
import os

import click
import pytest

from throughline.cli.context import CLIContext


@pytest.mark.parametrize("arguments", [["projects", "--json"], ["conflicts", "--state", "resolved"]])
def test_group_option_before_subcommand_is_refused(cli, arguments):
    assert cli(*arguments).code == 0
    assert f"Put {arguments[1]} after `list`" in cli.error(*arguments, "list")


def test_memory_edit_refuses_two_texts(cli):
    assert "once" in cli.error("memory", "edit", "abcd", "Use tabs", "--text", "Use spaces")


def test_export_to_dash_writes_stdout(home, cli):
    home.create_claude_transcript().prompt("Round the totals")
    cli.json("ingest")

    assert "Round the totals" in cli("export", "--output", "-").out
    assert not (home.path / "-").exists()


def test_export_does_not_replace_special_file(home, cli):
    home.create_claude_transcript().prompt("Round the totals")
    cli.json("ingest")
    os.mkfifo(home.path / "pipe.md")

    assert "not a regular file" in cli.error("export", "--output", "pipe.md", "--force")
    assert (home.path / "pipe.md").is_fifo()


def test_confirmed_forget_prints_one_json_value(cli, stub_classifier, monkeypatch):
    memory = cli.json("remember", "--personal", "Invoices are paid in 30 days")
    monkeypatch.setattr(CLIContext, "is_interactive", True)
    monkeypatch.setattr(click, "confirm", lambda question, err: True)

    result = cli("forget", "memory", memory["id"], "--json")

    assert json.loads(result.out)["memories"] == 1
    assert "Invoices are paid in 30 days" in result.err
