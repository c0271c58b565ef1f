"""Exit statuses of the `throughline` process after an interrupt or a failed write."""

import errno
import os
import signal
import subprocess
import sys

import pytest

from throughline.daemon import forwarding

# SIGINT is ignored in a test run that was started in the background, and children inherit that.
START_CLI = """
import signal
from throughline import __main__
from throughline.daemon import forwarding
signal.signal(signal.SIGINT, signal.default_int_handler)
{setup}
__main__.main()
"""


def test_interrupted_command_exits_with_130(home):
    command = [sys.executable, "-c", START_CLI.format(setup=""), "fix", "-"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdin.write(bytes(1 << 20))  # exceeds the pipe's buffer, so it returns once the command is reading
        process.send_signal(signal.SIGINT)
        _, error_output = process.communicate()

    assert (process.returncode, error_output) == (130, b"")


def test_interrupt_before_command_starts_prints_no_traceback(home):
    setup = "forwarding.forward_command = lambda arguments: signal.raise_signal(signal.SIGINT)"

    process = subprocess.run([sys.executable, "-c", START_CLI.format(setup=setup), "status"], capture_output=True)

    assert (process.returncode, process.stderr) == (130, b"")


def test_forwarded_command_reports_failed_write(monkeypatch):
    def open_full_disk(*arguments, **options):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(forwarding, "call_service", lambda *arguments: {"out": "A hit\n", "err": ""})
    monkeypatch.setattr(forwarding, "open", open_full_disk, raising=False)

    with pytest.raises(SystemExit, match="No space left on device"):
        forwarding.forward_command(["search", "totals"])
