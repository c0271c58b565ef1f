"""The private server recovers from deleted files, and fails immediately where a retry cannot help."""

import shutil
from pathlib import Path
from unittest.mock import Mock

import psycopg
import pytest

from throughline.db.binaries import get_postgres_program
from throughline.db.caller import create_system_caller
from throughline.db.server import PrivateServer
from throughline.db.workspace import Workspace
from throughline.errors import UnavailableError
from throughline.paths import create_private_directory, get_socket_directory


@pytest.fixture
def private_workspace(home):
    workspace = Workspace.from_environment()
    yield workspace
    workspace.close()


def count_vector_dimensions(workspace):
    with workspace.transaction(create_system_caller("test")) as db:
        return db.fetch_value("SELECT vector_dims('[1,2]'::vector)")


def test_transaction_restarts_server_whose_programs_were_deleted(private_workspace, tmp_path, monkeypatch):
    installed_prefix = Path(get_postgres_program("postgres")).parent.parent
    prefix = tmp_path / "postgres"
    (prefix / "bin").mkdir(parents=True)
    for name in ("postgres", "initdb"):
        shutil.copy(get_postgres_program(name), prefix / "bin")
    for name in ("lib", "share"):
        (prefix / name).symlink_to(installed_prefix / name)
    with monkeypatch.context() as patch:
        patch.setenv("THROUGHLINE_PG_BIN", str(prefix / "bin"))
        count_vector_dimensions(private_workspace)
    old_pid = PrivateServer(private_workspace.home).find_process().pid

    shutil.rmtree(prefix)

    assert count_vector_dimensions(private_workspace) == 2
    assert PrivateServer(private_workspace.home).find_process().pid != old_pid


def test_connect_restarts_server_whose_socket_was_deleted(private_workspace):
    private_workspace.connect_without_migrating().close()

    shutil.rmtree(get_socket_directory(private_workspace.home))

    with private_workspace.connect_without_migrating() as connection:
        assert connection.execute("SELECT 1").fetchone() == (1,)


@pytest.mark.parametrize(
    ("cause", "expected_message", "expected_attempt_count"),
    [
        ("Operation not permitted", "may not connect to the database: Operation not permitted", 1),
        ("Permission denied", "may not connect to the database: Permission denied", 1),
        ("FATAL:  could not write init file: No space left on device", "The disk of .* is full", 2),
        ('FATAL:  role "throughline" does not exist', "does not exist. See .*postgres.log", 2),
    ],
)
def test_connect_does_not_retry_permanent_failure(
    private_workspace, monkeypatch, cause, expected_message, expected_attempt_count
):
    connect = Mock(side_effect=psycopg.OperationalError(f"connection to server on socket failed: {cause}"))
    monkeypatch.setattr(psycopg, "connect", connect)
    monkeypatch.setattr(PrivateServer, "start", Mock())
    create_private_directory(private_workspace.home)

    with pytest.raises(UnavailableError, match=expected_message):
        private_workspace.connect()

    assert connect.call_count == expected_attempt_count


def test_connect_retries_while_server_is_recovering(private_workspace, monkeypatch):
    recovering, connection = psycopg.OperationalError("FATAL:  the database system is in recovery mode"), Mock()
    monkeypatch.setattr(psycopg, "connect", Mock(side_effect=[recovering] * 3 + [connection]))
    monkeypatch.setattr(PrivateServer, "start", Mock())
    create_private_directory(private_workspace.home)

    assert private_workspace.connect_without_migrating() is connection
