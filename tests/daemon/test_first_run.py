"""First-run behaviour on a machine with missing or incompatible dependencies."""

import os
import subprocess
import sys

import pytest

from tests.support import CLIRunner
from throughline.cli.app import run_cli
from throughline.daemon.instance import ServiceInstance, ServiceStatus
from throughline.daemon.sources import SourceIndex
from throughline.db.server import PrivateServer
from throughline.errors import UnavailableError
from throughline_adapters.contract import Machine


def test_search_works_before_model_download(home, cli, monkeypatch):
    monkeypatch.setenv("THROUGHLINE_CACHE", str(home.path / "cache"))
    home.create_claude_transcript().prompt("Why does the importer skip rows?")

    cli.json("ingest")

    assert len(cli.json("search", "importer")["hits"]) == 1
    assert not (home.path / "cache").exists()


def test_discovery_skips_macos_protected_directories(home, monkeypatch):
    protected = [home.path / name for name in ("Desktop", "Documents", "Downloads", "Pictures")]
    for directory in protected:
        (directory / "shop").mkdir(parents=True)
    home.create_claude_transcript().prompt("Hello")
    visited, scandir = [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda path: visited.append(str(path)) or scandir(path))
    source_index = SourceIndex(Machine(home.path, {}, "darwin"))

    assert len(source_index.rescan_all()) == 1

    watched = [str(root) for roots in source_index.roots.values() for root in roots]
    assert visited and str(home.path) not in watched
    assert not [path for path in visited + watched if path.startswith(tuple(map(str, protected)))]


def test_postgres_start_failure_reports_loader_error(home, monkeypatch):
    for name in ("postgres", "initdb"):
        (home.path / name).write_text("#!/bin/sh\necho 'libicuuc.so.75: cannot open shared object file' >&2\nexit 127")
        (home.path / name).chmod(0o755)
    monkeypatch.setenv("THROUGHLINE_PG_BIN", str(home.path))

    error = CLIRunner(home.path, None).error("status")

    assert "libicuuc.so.75" in error and "THROUGHLINE_DATABASE_URL" in error


def test_server_start_rejects_older_data_directory_unmodified(home):
    server = PrivateServer(home.path / ".throughline")
    server.data.mkdir(parents=True)
    (server.data / "PG_VERSION").write_text("15\n")

    with pytest.raises(UnavailableError, match=r"made by Postgres 15.*throughline backup"):
        server.start()

    assert [path.name for path in server.data.iterdir()] == ["PG_VERSION"]


def test_old_pgvector_error_names_required_version(cli, sql):
    sql.execute("UPDATE pg_extension SET extversion = '0.6.2' WHERE extname = 'vector'; DELETE FROM alembic_version")
    # Only a new connection checks the server.
    cli.workspace.close()

    assert "pgvector 0.6.2. Install 0.7 or later" in cli.error("status")


def test_model_import_writes_no_telemetry_id(home):
    import_statement = "from throughline.inference.classifier import network"

    subprocess.run([sys.executable, "-c", import_statement], env={"HOME": str(home.path)}, check=True)

    assert not list(home.path.iterdir())


def test_initdb_failure_reports_full_disk(home, monkeypatch):
    scripts = {"postgres": "echo postgres x 18.0", "initdb": "echo No space left on device >&2; false"}
    for name, script in scripts.items():
        (home.path / name).write_text(f"#!/bin/sh\n{script}")
        (home.path / name).chmod(0o755)
    monkeypatch.setenv("THROUGHLINE_PG_BIN", str(home.path))

    assert "is full. Nothing was lost" in CLIRunner(home.path, None).error("status")


def test_command_runs_with_closed_standard_streams(home):
    assert subprocess.run(["sh", "-c", "throughline token <&- >&- 2>&-"]).returncode == 0
    assert (home.path / ".throughline/token").exists()


def test_deleted_working_directory_is_not_substituted(home, workspace, monkeypatch, capsys):
    (home.path / "gone").mkdir()
    monkeypatch.chdir(home.path / "gone")
    (home.path / "gone").rmdir()

    assert run_cli(["backup", "file"]) == 1
    assert "(deleted directory)" in capsys.readouterr().err
    assert run_cli(["search", "anything"]) == 0


def test_process_records_success_for_each_step(home, cli):
    home.write_settings('[embedding]\nprovider = "none"')

    cli.json("process")

    assert all(step["last_success_at"] for step in cli.json("status")["work"])


def test_up_points_to_setup_until_an_agent_is_connected(home, cli, monkeypatch):
    running = ServiceStatus("running", False, 1, "http://127.0.0.1:7464")
    monkeypatch.setattr("throughline.daemon.lifecycle.start_service", lambda home: running)
    home.create_claude_transcript().prompt("Why does the importer skip rows?")

    before = cli("up", "--no-browser").out
    cli.json("setup", "--tool", "claude-code", "--no-service", "--yes")
    after = cli("up", "--no-browser").out

    assert "next=/setup" in before and "Next: throughline setup" in before and "throughline process" not in before
    assert "setup" not in after and "/throughline extract" in after


@pytest.mark.parametrize("is_processing", [True, False])
def test_ingest_suggests_process_only_without_service(home, cli, monkeypatch, is_processing):
    monkeypatch.setattr(ServiceInstance, "is_processing", is_processing)
    home.create_claude_transcript().prompt("Why does the importer skip rows?")

    assert ("throughline process" in cli("ingest").out) != is_processing
