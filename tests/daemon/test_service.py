"""End-to-end tests of a real service process with its own database."""

import json
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime

import anyio
import httpx2
import psutil
import pytest
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from tests.support import LEDGER, CLIRunner, run_throughline, wait_until
from throughline.daemon import lifecycle
from throughline.daemon.instance import InstanceRecord, ServiceInstance
from throughline.daemon.ipc_client import call_service
from throughline.daemon.server import create_listener
from throughline.db.server import PrivateServer
from throughline.db.workspace import Workspace
from throughline.errors import UnavailableError

SETTINGS = "[service]\nport = 0\nquiet_seconds = 0\n"
START_PAYLOAD = json.dumps({"session_id": "one", "cwd": LEDGER})
PROMPT_PAYLOAD = json.dumps({"session_id": "two", "cwd": LEDGER, "prompt": "Which library runs our background jobs?"})


@pytest.fixture
def instance(home):
    home.write_settings(SETTINGS)
    yield ServiceInstance(home.path / ".throughline")
    lifecycle.stop_service(home.path / ".throughline")


def list_workspace_processes(instance):
    """Return the service, its subprocesses and Postgres, which all run in the workspace directory."""
    processes = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            processes += [process] if process.cwd().startswith(str(instance.home)) else []
    return processes


def run_with_import_trace(*arguments, **options):
    """Return the command's stdout and the non-Throughline modules that it imports after interpreter startup."""

    def run(code):
        command = [sys.executable, "-X", "importtime", "-c", code, *arguments]
        result = subprocess.run(command, capture_output=True, text=True, check=True, **options)
        return result.stdout, {
            line.split()[-1] for line in result.stderr.splitlines() if line.startswith("import time")
        }

    out, modules = run("from throughline.__main__ import main; main()")
    return out, {module for module in modules - run("")[1] if not module.startswith("throughline")}


def test_service_ingests_continuously_from_up_to_stop(home, instance):
    transcript = home.create_claude_transcript(at=datetime.now(UTC)).prompt("Why does the importer skip rows?")
    workspace = Workspace.from_environment()
    cli = CLIRunner(home.path, workspace)

    def is_searchable(query):
        return any(query in hit["snippet"] for hit in cli.json("search", query)["hits"])

    started = cli("up", "--no-browser")
    status = cli.json("status")["service"]
    assert "Added 1 conversation" in started.out
    assert f".localhost:{status['url'].rpartition(':')[2]}/enter?next=/setup&code=" in started.out
    assert status["state"] == "running"

    # It ingests an appended transcript, and a tool installed after startup.
    transcript.prompt("Remember this: we use Huey for background jobs.")
    home.create_codex_transcript(at=datetime.now(UTC)).prompt("What about the walrus?")
    wait_until(lambda: is_searchable("walrus") and cli.json("memory", "list"))
    wait_until(lambda: not any(step["pending"] for step in cli.json("status")["work"]))

    for arguments, expected in (
        (["hook", "prompt", "--tool", "codex"], "Huey"),
        (["search", "walrus"], "What about the walrus?"),
        (["recall", "background jobs", "--json"], "Huey"),
        (["ingest"], "Nothing is new"),
        (["status"], "2 conversations"),
    ):
        out, imported = run_with_import_trace(*arguments, input=PROMPT_PAYLOAD)
        assert expected in out and imported <= {"_socket", "gc"}, arguments
    out, imported = run_with_import_trace("hook", "start", "--tool", "codex", input=START_PAYLOAD)
    assert "Huey" in out and {module.partition(".")[0] for module in imported} <= sys.stdlib_module_names
    assert run_throughline("show", "ffff").err.startswith("Error: No conversation")

    # It reloads the settings, and requires the token for MCP.
    home.write_settings(f'{SETTINGS}[mcp]\nprojects = ["ledger"]')
    assert httpx2.get(f"{status['url']}/api/health").status_code == 200
    assert httpx2.post(f"{status['url']}/mcp", json={}).status_code == 401
    for mode in ("auto", "legacy"):
        assert "Huey" in anyio.run(recall_over_http, status["url"], cli.json("token")["token"], mode)

    # It restarts a stopped database, and resumes after a pause.
    PrivateServer(instance.home).stop()
    transcript.prompt("Is there a narwhal?")
    wait_until(PrivateServer(instance.home).find_process)
    wait_until(lambda: is_searchable("narwhal"))
    cli.json("service", "pause")
    assert "paused" in cli("status").out
    transcript.prompt("Or a beluga?")
    cli.json("service", "resume")
    wait_until(lambda: is_searchable("beluga"))

    assert cli.json("status")["service"] == status
    workspace.close()
    assert cli.json("stop") == {"stopped": True}
    wait_until(lambda: not list_workspace_processes(instance))
    assert not instance.wanted_file.exists() and "Traceback" not in instance.log.read_text()


async def recall_over_http(url, token, mode):
    async with (
        httpx2.AsyncClient(headers={"Authorization": f"Bearer {token}"}) as http,
        Client(streamable_http_client(f"{url}/mcp", http_client=http), mode=mode) as client,
    ):
        return (await client.call_tool("recall", {"query": "background jobs", "project": "ledger"})).content[0].text


def request_brief(session_index):
    payload = json.dumps({"session_id": f"ipc-{session_index}", "cwd": LEDGER}).encode()
    reply = call_service("hook", {"event": "start", "tool": "claude-code", "input": payload}, 60)
    return reply["output"].decode() if reply else ""


def test_service_stays_single_instance_across_restarts(cli, instance):
    def list_service_pids():
        return [process.pid for process in list_workspace_processes(instance) if process.cmdline()[-1:] == ["serve"]]

    with subprocess.Popen(["sleep", "600"]) as unrelated_process:
        instance.write_record(InstanceRecord(unrelated_process.pid, "", "http://127.0.0.1:1"))
        assert cli.json("stop") == {"stopped": False}
        starters = [subprocess.Popen(["throughline", "service", "start"], stdout=subprocess.DEVNULL) for _ in range(3)]
        assert [process.wait() for process in starters] == [0, 0, 0]
        assert unrelated_process.poll() is None
        unrelated_process.kill()
    first = instance.get_status()
    wait_until(lambda: list_service_pids() == [first.pid])

    cli.json("remember", "--project", LEDGER, "We use Huey for background jobs")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    hooks = [subprocess.Popen(["throughline", "hook", "start"], **pipes) for _ in range(50)]
    for index, hook in enumerate(hooks):
        print(json.dumps({"session_id": str(index), "cwd": LEDGER}), file=hook.stdin, flush=True)
    # On a loaded machine a hook may reach its deadline, which must produce no output.
    outputs = [hook.communicate()[0] for hook in hooks]
    assert [output for output in outputs if output and "Huey" not in output] == []
    assert {hook.returncode for hook in hooks} == {0}
    # Without that deadline, the service must respond to every one of 50 concurrent requests.
    with ThreadPoolExecutor(50) as pool:
        assert sum("Huey" in brief for brief in pool.map(request_brief, range(50))) == 50
    wait_until(lambda: list_service_pids() == [first.pid])

    psutil.Process(first.pid).kill()
    wait_until(lambda: instance.get_status().state == "stopped")
    run_throughline("hook", "start", input=START_PAYLOAD)
    second = wait_until(lambda: (status := instance.get_status()).state == "running" and status)

    instance.write_record(InstanceRecord(second.pid, "older code", second.url))
    assert "older than the installed code" in cli("status").out
    assert "older than the installed code" in cli("doctor").out
    third = cli.json("service", "start")
    assert third["state"] == "running" and list_service_pids() == [third["pid"]] != [second.pid]


def test_service_lock_terminates_hung_service(instance):
    hang_code = "import sys, time; held = open(sys.argv[1], 'w'); print(flush=True); time.sleep(600)"
    with subprocess.Popen([sys.executable, "-c", hang_code, instance.lock_file], stdout=subprocess.PIPE) as hung:
        hung.stdout.readline()
        instance.write_record(InstanceRecord(hung.pid, "", "http://127.0.0.1:1"))
        assert instance.get_status().state == "hung"

        with lifecycle.acquire_service_lock(instance.home, lifecycle.ListenAddress("127.0.0.1", 0)):
            assert not psutil.pid_exists(hung.pid) or hung.poll() is not None


def test_listener_reports_required_port_in_use():
    with socket.create_server(("127.0.0.1", 0)) as occupied:
        port = occupied.getsockname()[1]
        with pytest.raises(UnavailableError, match=f"Cannot listen on 127.0.0.1:{port}"):
            create_listener(lifecycle.ListenAddress("127.0.0.1", port, is_required=True))


def test_listener_uses_free_port_when_default_is_in_use():
    with socket.create_server(("127.0.0.1", 0)) as occupied:
        port = occupied.getsockname()[1]
        listener, url = create_listener(lifecycle.ListenAddress("127.0.0.1", port))
        with listener:
            assert not url.endswith(f":{port}")
