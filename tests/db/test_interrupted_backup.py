"""A killed `backup` or `restore` leaves no copy of the history."""

import os
import subprocess

from tests.support import wait_until

_WAITING_DUMPS = "SELECT FROM pg_locks WHERE relation = 'messages'::regclass AND NOT granted"


def test_killed_backup_leaves_no_file(workspace, sql, tmp_path):
    output_directory = tmp_path / "backups"
    output_directory.mkdir()
    with workspace.connect() as blocker, blocker.transaction():
        subprocess.run(["throughline", "db", "migrate"], check=True, capture_output=True)
        blocker.execute("LOCK messages")
        with subprocess.Popen(["throughline", "backup", output_directory / "all.backup"]) as backup:
            try:
                wait_until(lambda: sql.execute(_WAITING_DUMPS).rowcount)
            finally:
                backup.kill()

    assert list(output_directory.iterdir()) == []


def test_killed_restore_from_standard_input_leaves_no_file(workspace, tmp_path):
    temporary_directory = tmp_path / "temporary"
    temporary_directory.mkdir()
    environment = os.environ | {"TMPDIR": str(temporary_directory)}
    with subprocess.Popen(
        ["throughline", "restore", "-"], stdin=subprocess.PIPE, env=environment, bufsize=0
    ) as restore:
        # Larger than a pipe's buffer, so the write returns only after the command has started copying.
        restore.stdin.write(bytes(1 << 20))
        restore.kill()

    assert list(temporary_directory.iterdir()) == []
