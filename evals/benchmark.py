"""What `evals.speed` and `evals.scale` share: the corpus, throwaway home directories, and timing. Linux only."""

import json
import os
import subprocess
import sys
import tarfile
import threading
import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import httpx
import psutil

from evals.search_speed import sample_queries
from throughline.config import Settings
from throughline.daemon.instance import ServiceInstance
from throughline.daemon.lifecycle import stop_service
from throughline.db.binaries import get_postgres_program
from throughline.db.caller import create_system_caller
from throughline.db.server import PrivateServer
from throughline.db.session import UnscopedSession
from throughline.db.workspace import Workspace
from throughline.inference.embeddings.factory import load_embedder
from throughline.paths import get_cache_directory

# Receives the round's query.
type Operation = Callable[[str], object]

THROUGHLINE = str(Path(sys.executable).with_name("throughline"))
WARM_UP_ROUND_COUNT = 3
# The parent of every project's working directory in the archives.
_ARCHIVED_CHECKOUTS = b"/home/dev/code/"
_MEMORY_POLL_SECONDS = 0.25
_MAX_IDLE_CPU_PERCENT, _IDLE_TIMEOUT_SECONDS = 10, 20
_SELECT_FAILED_COMMANDS = """
    SELECT call.text, left(result.text, 4000) FROM conversations c
    JOIN messages result ON result.conversation_id = c.id AND result.failed AND result.kind = 'tool_result'
    JOIN messages call ON call.conversation_id = c.id AND call.position = result.position - 1 AND call.action = 'run'
    WHERE c.cwd = %s ORDER BY result.id LIMIT 50
"""


def enter_loopback_only_namespace() -> None:
    """Re-execute this process in a loopback-only network namespace, unless it is in one."""
    if set(psutil.net_if_addrs()) - {"lo"}:
        get_postgres_program("postgres")
        load_embedder(Settings()).embed(["Downloaded while there is a network."])
        user = [] if os.geteuid() == 0 else ["--user", "--map-root-user"]
        script = 'ip link set lo up && exec "$@"'
        os.execvp("unshare", ["unshare", *user, "--net", "sh", "-c", script, "sh", *sys.orig_argv])
    sys.stdout.reconfigure(line_buffering=True)


@dataclass(frozen=True)
class Corpus:
    """Real projects under `root`: their transcripts in `transcripts/NAME`, and an empty checkout in `code/NAME`."""

    root: Path

    def unpack_archives(self, archives: Iterable[Path]) -> None:
        """Unpack `archives`, and point the paths in their transcripts at the checkouts, so that commands run there."""
        for path in archives:
            project = path.name.partition(".")[0]
            self.get_checkout(project).mkdir(parents=True)
            with tarfile.open(path, "r|*") as archive:
                for member in filter(tarfile.TarInfo.isfile, archive):
                    target = self.root / "transcripts" / project / tarfile.data_filter(member, str(self.root)).name
                    target.parent.mkdir(parents=True, exist_ok=True)
                    content = archive.extractfile(member).read()
                    target.write_bytes(content.replace(_ARCHIVED_CHECKOUTS, os.fsencode(f"{self.root}/code/")))
                    os.utime(target, (member.mtime, member.mtime))

    def get_checkout(self, project: str) -> Path:
        return self.root / "code" / project

    def list_transcripts(self, project: str) -> list[Path]:
        return sorted((self.root / "transcripts" / project).rglob("*.jsonl"))

    def count_bytes(self, project: str) -> int:
        return sum(path.stat().st_size for path in self.list_transcripts(project))

    def list_projects(self) -> list[str]:
        """Return the project names, smallest first."""
        return sorted(os.listdir(self.root / "code"), key=self.count_bytes)

    def create_home(self, name: str, step: int = 1) -> Home:
        """Create the home directory `name`, with hard links to every `step`th transcript of each project."""
        home = Home(self.root / name)
        home.path.mkdir()
        for project in self.list_projects():
            for path in self.list_transcripts(project)[::step]:
                link = home.path / path.relative_to(self.root / "transcripts" / project)
                link.parent.mkdir(parents=True, exist_ok=True)
                link.hardlink_to(path)
        return home


@dataclass
class Timing:
    """The cost of one command. Peak memory is that of the largest process, the database's included."""

    seconds: float
    peak_megabytes: float
    timed_out: bool = False


class Home:
    """A throwaway home directory, in which programs run with a clean environment."""

    def __init__(self, path: Path) -> None:
        self.path, self.workspace_directory = path, path / ".throughline"
        self.environment = {"HOME": str(path), "PATH": os.defpath, "THROUGHLINE_CACHE": str(get_cache_directory())}

    def run_program(self, *arguments: str, program: str = THROUGHLINE, stdin: str = "", cwd: Path | str = "/") -> str:
        """Run `program`, and return its output. Exit if it fails."""
        result = subprocess.run(
            [program, *arguments], input=stdin, env=self.environment, cwd=cwd, capture_output=True, text=True
        )
        if result.returncode:
            raise SystemExit(f"{program} {' '.join(arguments)} failed: {result.stderr}")
        return result.stdout

    def run_hook(self, event: str, cwd: Path, session: str | None = None, **fields: object) -> str:
        """Run a hook of Claude Code, in a new conversation unless `session` is given."""
        payload = {"session_id": session or uuid.uuid4().hex, "cwd": str(cwd)} | fields
        return self.run_program("hook", event, stdin=json.dumps(payload))

    def time_command(self, *arguments: str, program: str = THROUGHLINE, timeout_seconds: float = 3600) -> Timing:
        """Run `program` and return its cost. It is killed after `timeout_seconds`."""
        os.sync()
        server, peak_kilobytes, started_at = PrivateServer(self.workspace_directory), 0, time.perf_counter()
        process = subprocess.Popen([program, *arguments], env=self.environment, cwd="/", stdout=subprocess.DEVNULL)
        root, timed_out = psutil.Process(process.pid), False
        # `wait` with a timeout polls, so it would add up to 50 ms.
        waiter = threading.Thread(target=process.wait)
        waiter.start()
        while waiter.is_alive():
            peak_kilobytes = max(peak_kilobytes, *map(read_peak_kilobytes, [root, server.find_process()]))
            if timed_out := time.perf_counter() - started_at > timeout_seconds:
                process.kill()
            waiter.join(_MEMORY_POLL_SECONDS)
        seconds = time.perf_counter() - started_at
        if process.returncode and not timed_out:
            raise SystemExit(f"{program} {' '.join(arguments)} failed")
        return Timing(seconds, peak_kilobytes / 1000, timed_out)

    @contextmanager
    def open_transaction(self) -> Iterator[UnscopedSession]:
        with (
            closing(Workspace(self.workspace_directory)) as workspace,
            workspace.transaction(create_system_caller("eval")) as db,
        ):
            yield db

    def sample_queries(self, count: int, seed: int) -> list[str]:
        """Return runs of words from stored speech: `count`, and one for each warm-up round."""
        with closing(Workspace(self.workspace_directory)) as workspace:
            queries = sample_queries(workspace, ["prompt", "reply"], count + WARM_UP_ROUND_COUNT, seed)
        return [query.lstrip("- ") or "error" for query in queries]

    def list_pending_work(self) -> list[str]:
        """Describe each step that has pending work, with its estimated remaining time."""
        steps = json.loads(self.run_program("status", "--json"))["work"]
        return ["{step}: {pending} {unit}, {remaining_seconds} s".format(**step) for step in steps if step["pending"]]

    def get_service_process(self) -> psutil.Process:
        return psutil.Process(ServiceInstance(self.workspace_directory).get_status().pid)

    @contextmanager
    def start_service(self) -> Iterator[httpx.Client]:
        """Start the service, and yield a client of its API. The database keeps running afterwards."""
        url = json.loads(self.run_program("service", "start", "--json"))["url"]
        try:
            headers = {"Authorization": f"Bearer {self.run_program('token').strip()}"}
            with httpx.Client(base_url=url, headers=headers, timeout=120) as client:
                yield client
        finally:
            stop_service(self.workspace_directory)

    @contextmanager
    def start_mcp_server(self, cwd: Path) -> Iterator[Callable[..., object]]:
        """Start an MCP server in `cwd`, and yield a function that calls a tool."""
        pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen([THROUGHLINE, "mcp"], env=self.environment, cwd=cwd, **pipes) as server:

            def send_request(method: str, **params: object) -> object:
                request = {"jsonrpc": "2.0", "id": uuid.uuid4().hex, "method": method, "params": params}
                print(json.dumps(request), file=server.stdin, flush=True)
                if (result := json.loads(server.stdout.readline())["result"]).get("isError"):
                    raise SystemExit(f"{method} {params} failed: {result}")
                return result

            client_info = {"name": "eval", "version": "1"}
            send_request("initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo=client_info)
            yield lambda name, **arguments: send_request("tools/call", name=name, arguments=arguments)

    def close(self) -> None:
        """Stop the service and the database."""
        self.run_program("stop")


def wait_until_idle() -> None:
    """Wait for start-up work, such as loading models, to end. Print a warning if the machine stays busy."""
    if not any(psutil.cpu_percent(1) < _MAX_IDLE_CPU_PERCENT for _ in range(_IDLE_TIMEOUT_SECONDS)):
        print("The machine is busy, so the following timings are too high.")


def read_peak_kilobytes(root: psutil.Process | None) -> int:
    """Return the peak resident size of the largest of `root` and its descendants."""
    peak = 0
    with suppress(psutil.Error, OSError, IndexError):
        for process in [root, *root.children(recursive=True)] if root else []:
            peak = max(peak, int(Path(f"/proc/{process.pid}/status").read_text().split("VmHWM:")[1].split()[0]))
    return peak


def build_core_operations(home: Home, checkout: Path) -> dict[str, Operation]:
    """Return `search` and `recall` over all projects, and the hooks of an agent in `checkout`."""
    with home.open_transaction() as db:
        failures = db.execute(_SELECT_FAILED_COMMANDS, [str(checkout)]).fetchall() or [("make", "Exit code 1")]

    def run_tool_hook(query: str) -> None:
        command, error = failures[len(query) % len(failures)]
        home.run_hook("tool", checkout, tool_name="Bash", tool_input={"command": command}, error=error)

    def run_edit_hook(_: str) -> None:
        home.run_hook("tool", checkout, tool_name="Edit", tool_input={"file_path": "README.md"})

    return {
        "search": partial(home.run_program, "search", "--all"),
        "recall": partial(home.run_program, "recall", "--all"),
        "start hook": lambda _: home.run_hook("start", checkout, source="startup"),
        "prompt hook": lambda query: home.run_hook("prompt", checkout, prompt=query),
        "tool hook, failed command": run_tool_hook,
        "tool hook, edit": run_edit_hook,
    }


def time_interleaved[Name](operations: Mapping[Name, Operation], queries: Sequence[str]) -> dict[Name, float]:
    """Run `operations` in turn on each of `queries`, and return their median milliseconds after the warm-up."""
    timings = defaultdict(list)
    for query in queries:
        for name, operation in operations.items():
            started_at = time.perf_counter()
            operation(query)
            timings[name].append(1000 * (time.perf_counter() - started_at))
    return {name: median(milliseconds[WARM_UP_ROUND_COUNT:]) for name, milliseconds in timings.items()}
