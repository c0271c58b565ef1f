import re

import pytest

from tests.support import run_throughline
from throughline.cli.app import build_cli, run_cli


def list_command_paths(group, path=()):
    yield path
    for name, subcommand in getattr(group, "commands", {}).items():
        yield from list_command_paths(subcommand, (*path, name))


def parse_command_names(help_text):
    return re.findall(r"^  ([a-z]+)  ", help_text, re.MULTILINE)


@pytest.fixture
def read_help(home, capsys):
    def read_output(*arguments):
        assert run_cli(arguments) == 0
        return capsys.readouterr().out

    return read_output


def test_help_lists_twelve_everyday_commands(read_help):
    assert len(parse_command_names(read_help("--help"))) == 12


def test_help_points_to_full_list(read_help):
    assert "`throughline --help-all`" in read_help("--help")


def test_help_all_lists_every_command(read_help):
    assert sorted(parse_command_names(read_help("--help-all"))) == sorted(build_cli().commands)


def test_help_pages_omit_python_notation(read_help):
    pages = {path: read_help(*path, "--help") for path in list_command_paths(build_cli())}

    assert ("memory", "list") in pages
    assert [path for path, page in pages.items() if "Usage:" not in page or re.search(r"[<>{}]", page)] == []


@pytest.mark.parametrize("name", [name for name, group in build_cli().commands.items() if hasattr(group, "commands")])
def test_group_has_every_subcommand_in_a_new_process(name):
    assert parse_command_names(run_throughline(name, "--help").out) == sorted(build_cli().commands[name].commands)


def test_option_help_shows_placeholder_with_default(read_help):
    assert "--limit LIMIT Maximum number of results. Default: 10." in " ".join(read_help("search", "--help").split())
