"""Behavior that differs on macOS and Windows, simulated on the platform that runs the tests."""

import errno
import sys

import pytest

from throughline.__main__ import main
from throughline.daemon.supervisor import Supervisor
from throughline.daemon.watcher import Watcher
from throughline.projects import checkout
from throughline_adapters.contract import Machine


@pytest.mark.parametrize(("platform", "expected_count"), [("darwin", 2), ("linux", 1)])
def test_watcher_polls_open_transcript_on_macos(home, workspace, sql, platform, expected_count):
    transcript = home.create_codex_transcript().prompt("Use Celery")
    watcher = Watcher(workspace, Machine(home.path, {}, platform), lambda _: None)
    watcher._run_iteration(set())

    transcript.prompt("Use Huey instead")
    watcher._run_iteration(set())

    assert sql.execute("SELECT count(*) FROM messages").fetchone()[0] == expected_count


def test_service_notice_names_repository_denied_by_macos(home, workspace, monkeypatch):
    def deny_access(path):
        raise PermissionError(errno.EPERM, "Operation not permitted")

    repository = str(home.create_repository("Documents/shop"))
    with monkeypatch.context() as patch:
        patch.setattr(checkout, "_resolve_common_directory", deny_access)
        checkout.find_checkout(repository)
    assert f"denies the service access to {repository}" in Supervisor(workspace).notice

    checkout.find_checkout(repository)
    assert Supervisor(workspace).notice is None


@pytest.mark.parametrize(("command", "expected_code"), [("up", "wsl --install"), ("hook", "^0$")])
def test_main_exits_immediately_on_windows(monkeypatch, command, expected_code):
    monkeypatch.setattr(sys, "argv", ["throughline", command])
    with monkeypatch.context() as patch, pytest.raises(SystemExit, match=expected_code):
        patch.setattr(sys, "platform", "win32")
        main()
