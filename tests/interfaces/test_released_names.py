"""Every name in a snapshot was released, so it must stay. Additions need no change here until the next release."""

from pathlib import Path

from tests.interfaces.surface import list_api_names, list_cli_names, list_configuration_keys, list_mcp_names
from throughline.db.workspace import Workspace


def find_missing_names(snapshot_name, current_names):
    released_names = (Path(__file__).parent / f"{snapshot_name}.txt").read_text(encoding="utf-8").splitlines()
    assert released_names
    return sorted(set(released_names) - set(current_names))


def test_cli_keeps_released_commands():
    assert find_missing_names("cli", list_cli_names()) == []


def test_api_keeps_released_operations(home):
    assert find_missing_names("api", list_api_names(Workspace(home.path, None))) == []


def test_mcp_keeps_released_tools():
    assert find_missing_names("mcp", list_mcp_names()) == []


def test_configuration_keeps_released_keys():
    assert find_missing_names("configuration", list_configuration_keys()) == []
