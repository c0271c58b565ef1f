import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from tests.support import run_throughline
from throughline.db.caller import create_system_caller
from throughline.db.server import PrivateServer
from throughline.db.workspace import Workspace
from throughline.errors import UnavailableError


def test_concurrent_first_use_in_unusual_directory_starts_one_server(home, monkeypatch):
    directory = home.path / ('l\'été, "$HOME" ' + "long " * 20)
    monkeypatch.setenv("THROUGHLINE_HOME", str(directory))
    monkeypatch.setenv("PGHOST", "/nowhere")
    home.create_claude_transcript().prompt("hello")
    server = PrivateServer(directory)
    try:
        with ThreadPoolExecutor(2) as pool:
            reports = list(pool.map(lambda _: run_throughline("ingest", "--json"), range(2)))
        assert sum(json.loads(report.out)["messages_added"] for report in reports) == 1
        shell = run_throughline("db", "shell", "-Atc", "SELECT text, current_setting('fsync') FROM messages")
        assert shell.out == "hello|on\n"
        assert server.find_process().net_connections("inet") == []
        assert directory.stat().st_mode & 0o077 == 0
    finally:
        assert run_throughline("stop").out == "Stopped.\n"
    assert server.find_process() is None


def test_killed_server_recovers_data_despite_reused_pid(home):
    workspace = Workspace.from_environment()
    server = PrivateServer(workspace.home)
    with workspace.transaction(create_system_caller("test")) as db:
        db.execute("INSERT INTO owners VALUES ('kept', 'kept')")
    postmaster = server.find_process()
    for process in [postmaster, *postmaster.children()]:
        process.kill()
    postmaster.wait()
    unrelated_process = psutil.Popen(["sleep", "60"], stdin=subprocess.DEVNULL)
    pid_file = server.data / "postmaster.pid"
    pid_file.write_text(pid_file.read_text().replace(str(postmaster.pid), str(unrelated_process.pid), 1))
    try:
        assert server.stop() is False
        with workspace.transaction(create_system_caller("test")) as db:
            assert db.fetch_value("SELECT count(*) FROM owners WHERE id = 'kept'") == 1
        assert unrelated_process.poll() is None
    finally:
        unrelated_process.kill()
        unrelated_process.wait()

    workspace.close()
    server.stop()
    (server.data / "PG_VERSION").write_text("15\n")
    with pytest.raises(UnavailableError, match=r"made by Postgres 15.*backup"):
        workspace.connect()
    assert (server.data / "base").is_dir()


def test_missing_supplied_programs_report_the_variable(home, monkeypatch):
    monkeypatch.setenv("THROUGHLINE_PG_BIN", str(home.path))

    result = run_throughline("status")

    assert result.code == 1
    assert result.err.startswith("Error: THROUGHLINE_PG_BIN") and "Traceback" not in result.err
