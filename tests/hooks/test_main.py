"""The hook command as a subprocess with no service running. It must exit 0 on any failure."""

import json
import os
import socket
import subprocess

from tests.support import LEDGER
from throughline.db.server import PrivateServer

PAYLOAD = json.dumps({"session_id": "one", "cwd": LEDGER, "prompt": 'A } brace, a " quote and a \\'}).encode()


def spawn_hook(*arguments, payload=PAYLOAD, close=True, **variables):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    hook = subprocess.Popen(["throughline", "hook", *arguments], env=os.environ | variables, **pipes)
    hook.stdin.write(payload)
    hook.stdin.close() if close else hook.stdin.flush()
    return hook


def read_output(hook):
    with hook:
        assert hook.wait(60) == 0
        return hook.stdout.read().decode()


def test_hook_responds_without_stdin_eof(cli):
    cli.json("remember", "--project", LEDGER, "We use Huey for background jobs")

    hook = spawn_hook("start", "--tool=codex", payload=b"\xef\xbb\xbf" + PAYLOAD + b"\r\n", close=False)

    assert "Huey" in json.loads(read_output(hook))["hookSpecificOutput"]["additionalContext"]


def test_hook_prints_nothing_for_own_llm_call(cli):
    cli.json("remember", "--project", LEDGER, "We use Huey for background jobs")

    assert read_output(spawn_hook("start", THROUGHLINE_OWN_CALL="1")) == ""


def test_hook_exits_zero_on_bad_input_or_unreachable_database(home):
    with socket.create_server(("127.0.0.1", 0)) as hung, socket.socket() as stopped:
        stopped.bind(("127.0.0.1", 0))
        urls = [f"postgresql://dev@127.0.0.1:{listener.getsockname()[1]}/dev" for listener in (hung, stopped)]
        hooks = [
            *(spawn_hook("prompt", THROUGHLINE_DATABASE_URL=url) for url in urls),
            *(spawn_hook("stop", payload=payload) for payload in (b"", b"{oops}", b"[]", b"\xff\xfe", b'{"a":' * 9999)),
            spawn_hook("stop", payload=b'{"cwd": ', close=False),
            spawn_hook("prompt", payload=b"{oops}"),
            spawn_hook("launch", "--tool", "emacs", payload=b""),
            spawn_hook(payload=b""),
        ]

        assert {read_output(hook) for hook in hooks} == {""}
    assert not (home.path / ".throughline").exists()


def test_hook_does_not_migrate_database(cli, sql):
    cli.json("remember", "--project", LEDGER, "We use Huey for background jobs")
    sql.execute("DELETE FROM alembic_version")

    assert read_output(spawn_hook("start")) == ""
    assert sql.execute("SELECT * FROM alembic_version").fetchall() == []


def test_hook_does_not_create_database(home):
    home.write_settings("")

    assert read_output(spawn_hook("start")) == ""
    assert not PrivateServer(home.path / ".throughline").data.exists()
