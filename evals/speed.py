"""Times a first run on real projects beside agentsview, with throwaway home directories and no network.

    python -m evals.speed DIRECTORY ARCHIVE... --agentsview PROGRAM

Each ARCHIVE is a tar file of one project's transcripts, laid out as a home directory. DIRECTORY must not exist. It
keeps the corpus and, in `whole`, the processed workspace, for `evals.scale`. Commands are timed as whole processes.
"""

import argparse
import json
import shutil
import time
import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from statistics import median

import httpx
import psutil

from evals.benchmark import (
    Corpus,
    Home,
    Operation,
    Timing,
    build_core_operations,
    enter_loopback_only_namespace,
    time_interleaved,
    wait_until_idle,
)
from evals.transcripts import ClaudeCodeTranscript
from throughline.db.brief_cache import invalidate_briefs
from throughline.db.server import PrivateServer

_AGENTSVIEW_ENVIRONMENT = {"AGENTSVIEW_TELEMETRY_ENABLED": "0", "AGENTSVIEW_DISABLE_UPDATE_CHECK": "1"}
_NEW_TURN_COUNT = 5
_INGEST_RUN_COUNT = 3
_FIRST_BRIEF_TIMEOUT_SECONDS = 120
_IDLE_SECONDS = 15
# Reserved for the short commands, which follow `process`.
_COMMANDS_SECONDS = 110
_IS_PROJECT_PROCESSED = """
    WITH project AS (SELECT project_id AS id FROM conversations WHERE cwd = %s LIMIT 1)
    SELECT NOT EXISTS (
        SELECT FROM conversations c JOIN project p ON p.id = c.project_id WHERE extracted_position < next_position)
"""


def print_row(name: str, ours: float, theirs: float | None = None, unit: str = "ms", note: str = "") -> None:
    """Print our time, and its ratio to agentsview's in both directions."""
    comparison = (
        f"{theirs:8.1f} {unit:2}  {ours / theirs:5.2f} of its time, {theirs / ours:5.2f} times as fast"
        if theirs
        else ""
    )
    print(f"{name:44}{ours:8.1f} {unit:2}{comparison}  {note}".rstrip())


def time_first_ingest(home: Home) -> Timing:
    """Ingest into a new workspace `_INGEST_RUN_COUNT` times, and return the median run. The last workspace is kept."""
    timings = []
    for index in range(_INGEST_RUN_COUNT):
        if index:
            home.close()
            shutil.rmtree(home.workspace_directory)
        timings.append(home.time_command("ingest"))
    print("First ingests:", ", ".join(f"{timing.seconds:.1f} s" for timing in timings))
    return sorted(timings, key=lambda timing: timing.seconds)[len(timings) // 2]


def time_first_brief(corpus: Corpus, project: str, sync_seconds: float) -> None:
    """Time `up` in `project`, until all of its conversations are extracted and a start hook prints its brief."""
    checkout = corpus.get_checkout(project)
    with closing(corpus.create_home("first-brief")) as home:
        started_at = time.perf_counter()
        home.run_program("up", "--no-browser", cwd=checkout)
        print_row("`up` returns", time.perf_counter() - started_at, sync_seconds, "s")
        with home.open_transaction() as db:
            while not (is_processed := db.fetch_value(_IS_PROJECT_PROCESSED, [str(checkout)])):
                if time.perf_counter() - started_at > _FIRST_BRIEF_TIMEOUT_SECONDS:
                    break
                time.sleep(0.25)
        brief = home.run_hook("start", checkout, source="startup")
        seconds = time.perf_counter() - started_at
        memory_count = len(json.loads(home.run_program("memory", "list", "--json", cwd=checkout)))
    shutil.rmtree(home.path)
    note = (
        f"{project}, {corpus.count_bytes(project) / 1e6:.0f} MB: {memory_count} memories, brief of {len(brief)} bytes"
    )
    print_row("Memories and a brief", seconds, sync_seconds, "s", note if is_processed else f"TIMED OUT; {note}")


@contextmanager
def start_agentsview(home: Home, program: str) -> Iterator[Operation]:
    """Start agentsview's daemon, and yield its fastest search, which is by keywords over speech alone."""
    run = partial(home.run_program, program=program)
    run("daemon", "start")
    try:
        yield partial(run, "session", "search", "--fts", "--limit", "10")
    finally:
        run("daemon", "stop")


def time_commands(home: Home, checkout: Path, agentsview_search: Operation, round_count: int) -> None:
    """Time commands and hooks with the service and then without it, in turn with agentsview's search."""
    queries = home.sample_queries(round_count, seed=7)
    operations = build_core_operations(home, checkout)

    def run_uncached_start_hook(query: str) -> None:
        invalidate_briefs(home.workspace_directory)
        operations["start hook"](query)

    def print_timings(suffix: str, operations: dict[str, Operation], queries: list[str]) -> None:
        timings = time_interleaved(operations | {"agentsview": agentsview_search}, queries)
        for name in operations:
            print_row(name + suffix, timings[name], timings["agentsview"])

    with home.start_service() as api, home.start_mcp_server(checkout) as call_tool:
        other_operations: dict[str, Operation] = {
            "start hook, brief not cached": run_uncached_start_hook,
            "stop hook": lambda _: home.run_hook("stop", checkout),
            "ingest, nothing changed": lambda _: home.run_program("ingest"),
            "search over HTTP": lambda query: api.get("/api/search", params={"q": query}).raise_for_status(),
            "search over MCP": lambda query: call_tool("search", query=query),
        }
        wait_until_idle()
        print_timings("", operations | other_operations, queries)
        if not home.list_pending_work():
            print_idle_cost(home)
            time_new_turns(ClaudeCodeTranscript(home.path, "/srv/code/live", datetime.now(UTC)), api)
    print_timings(", no service", operations, queries[:10])


def time_new_turns(transcript: ClaudeCodeTranscript, api: httpx.Client) -> None:
    """Time how long a "remember this" that is appended to `transcript` takes to be searchable, and to be a memory."""

    def wait_until_found(word: str, path: str, key: str) -> float:
        while word not in json.dumps(api.get(path, params={"q": word}).json()[key]):
            time.sleep(0.05)
        return 1000 * (time.perf_counter() - started_at)

    search_timings, recall_timings = [], []
    for _ in range(_NEW_TURN_COUNT):
        word = f"quokka{uuid.uuid4().hex[:8]}"
        started_at = time.perf_counter()
        transcript.prompt(f"Remember this: the staging host is called {word}")
        search_timings.append(wait_until_found(word, "/api/search", "hits"))
        recall_timings.append(wait_until_found(word, "/api/recall", "memories"))
        time.sleep(1)
    print_row("A new turn is searchable", median(search_timings))
    print_row("A request to remember is a memory", median(recall_timings))


def print_idle_cost(home: Home) -> None:
    """Print idle CPU and memory: RSS for the service, and PSS for the database, whose processes share pages."""
    service, server = home.get_service_process(), PrivateServer(home.workspace_directory).find_process()
    components = {"service": [service], "database": [server, *server.children()]}

    def sum_cpu_seconds(processes: list[psutil.Process]) -> float:
        return sum(sum(process.cpu_times()[:4]) for process in processes if process.is_running())

    initial_seconds = {name: sum_cpu_seconds(processes) for name, processes in components.items()}
    time.sleep(_IDLE_SECONDS)
    sizes = {
        "service": service.memory_info().rss,
        "database": sum(process.memory_full_info().pss for process in components["database"] if process.is_running()),
    }
    for name, processes in components.items():
        load = (sum_cpu_seconds(processes) - initial_seconds[name]) / _IDLE_SECONDS
        print(f"The idle {name}: {load:.1%} of a core, {sizes[name] / 1e6:.0f} MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("directory", type=Path)
    parser.add_argument("archives", type=Path, nargs="+")
    parser.add_argument("--agentsview", required=True)
    parser.add_argument("--project", help="The project that `up` runs in. Default: the one of median size.")
    parser.add_argument("--rounds", type=int, default=30, help="How many times each short command runs.")
    parser.add_argument(
        "--minutes", type=float, default=60, help="`process` is cut short so that the run fits in this."
    )
    options = parser.parse_args()
    if options.directory.exists():
        parser.error(f"{options.directory} exists")
    enter_loopback_only_namespace()
    deadline = time.monotonic() + 60 * options.minutes
    corpus = Corpus(options.directory.absolute())
    corpus.unpack_archives(options.archives)
    projects = corpus.list_projects()
    print(f"{len(projects)} projects, {sum(map(corpus.count_bytes, projects)) / 1e6:.0f} MB")
    print(f"{'':44}{'Throughline':>11}{'agentsview':>11}")

    rival_home = corpus.create_home("agentsview")
    rival_home.environment |= _AGENTSVIEW_ENVIRONMENT | {"AGENTSVIEW_NO_DAEMON": "1"}
    sync = rival_home.time_command("sync", program=options.agentsview)
    del rival_home.environment["AGENTSVIEW_NO_DAEMON"]
    time_first_brief(corpus, options.project or projects[len(projects) // 2], sync.seconds)
    with closing(corpus.create_home("whole")) as home:
        ingest = time_first_ingest(home)
        note = f"peak {ingest.peak_megabytes:.0f} MB against {sync.peak_megabytes:.0f} MB"
        print_row("First ingest, from no workspace", ingest.seconds, sync.seconds, "s", note)
        process = home.time_command("process", timeout_seconds=deadline - time.monotonic() - _COMMANDS_SECONDS)
        note = f"peak {process.peak_megabytes:.0f} MB"
        if process.timed_out:
            note += f"; TIMED OUT, with pending: {home.list_pending_work()}"
            home.run_program("service", "pause")
        print_row(
            "Part of `process`" if process.timed_out else "All of `process`", process.seconds, sync.seconds, "s", note
        )
        (corpus.root / "timings.json").write_text(json.dumps({"ingest": asdict(ingest), "process": asdict(process)}))
        with start_agentsview(rival_home, options.agentsview) as agentsview_search:
            time_commands(home, corpus.get_checkout(projects[-1]), agentsview_search, options.rounds)
    shutil.rmtree(rival_home.path)


if __name__ == "__main__":
    main()
