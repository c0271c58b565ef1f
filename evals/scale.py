"""Compares a tenth of the corpus with the whole: `python -m evals.scale DIRECTORY`, after `evals.speed DIRECTORY`.

The tenth is every tenth transcript of each project, so each project shrinks too. It is ingested and processed here.
Both services then run at once, and answer each request in turn. Queries come from the tenth, so both contain their
words. Searches and pages cover all projects. Hooks, MCP tools and the other commands run in the largest project.
"""

import argparse
import json
import shutil
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from statistics import median
from urllib.parse import quote_plus

import httpx

from evals.benchmark import (
    Corpus,
    Home,
    Operation,
    Timing,
    build_core_operations,
    enter_loopback_only_namespace,
    read_peak_kilobytes,
    time_interleaved,
    wait_until_idle,
)
from evals.page_speed import generate_urls, load_route_values
from throughline.db.workspace import Workspace

_MAX_RATIO = 2
_SLOW_SECONDS = 0.4
_SELECT_MOST_EDITED_FILE = """
    SELECT m.files[1] FROM conversations c JOIN messages m ON m.conversation_id = c.id
    WHERE c.cwd = %(cwd)s AND m.action = 'edit' AND m.files[1] ^@ %(cwd)s GROUP BY 1 ORDER BY count(*) DESC, 1 LIMIT 1
"""
_SELECT_NEWEST_CONVERSATION = "SELECT id FROM conversations WHERE cwd = %s ORDER BY ended_at DESC LIMIT 1"


def build_command_operations(home: Home, checkout: Path, call_tool: Callable[..., object]) -> dict[str, Operation]:
    """Return the commands and MCP tools that read more than a search does."""
    with home.open_transaction() as db:
        path = db.fetch_value(_SELECT_MOST_EDITED_FILE, {"cwd": str(checkout)})
        conversation_id = db.fetch_value(_SELECT_NEWEST_CONVERSATION, [str(checkout)])
    commands = {
        **{name: name.split() for name in ("timeline", "usage", "friction", "profile", "entities", "brief", "status")},
        **{name: name.split() for name in ("conflicts list", "memory list --tree", "handoff resume", "how git")},
        "fix": ["fix", "No such file or directory"],
        "blame": ["blame", path],
        "show": ["show", conversation_id],
        "export": ["export", conversation_id],
        "extract next": ["extract", "next"],
    }
    tool_calls = {
        **{f"history {view}": ("history", {"view": view}) for view in ("conversations", "friction", "usage")},
        "search blame": ("search", {"query": path, "mode": "blame"}),
        "search fix": ("search", {"query": "No such file or directory", "mode": "fix"}),
        "handoff resume": ("handoff", {"action": "resume"}),
    }
    return {
        **{
            name: lambda _, command=command: home.run_program(*command, cwd=checkout)
            for name, command in commands.items()
        },
        **{f"MCP {name}": lambda _, call=call: call_tool(call[0], **call[1]) for name, call in tool_calls.items()},
        **{f"MCP {name}": lambda query, name=name: call_tool(name, query=query) for name in ("search", "recall")},
    }


def build_page_operations(home: Home, api: httpx.Client) -> dict[str, Operation]:
    """Return a request for each page and GET route that `evals.page_speed` times, unless it has nothing to show.

    The first request fills the service's caches, so its time is printed here if it is slow.
    """

    def request_url(url: str, query: str) -> httpx.Response:
        return api.get(url.format(words=quote_plus(query)))

    with closing(Workspace(home.workspace_directory)) as workspace:
        urls = dict(generate_urls(workspace, load_route_values(workspace)))
    operations: dict[str, Operation] = {}
    for name, url in urls.items():
        if not (response := request_url(url, "test")).is_error:
            operations[name] = partial(request_url, url)
        if (seconds := response.elapsed.total_seconds()) > _SLOW_SECONDS:
            print(f"First request for {name} in {home.path.name}: {seconds:.1f} s")
    return operations


def print_comparison(name: str, tenth: float, whole: float, unit: str = "ms") -> None:
    print(f"{name:52}{tenth:8.1f} {unit:2}{whole:8.1f} {unit:2}{whole / tenth:6.1f} times")


def compare_operations(operations: list[dict[str, Operation]], queries: list[str]) -> list[float]:
    """Print the medians of the operations that the tenth and the whole both have, and return their ratios."""
    names = [name for name in operations[0] if name in operations[1]]
    timings = time_interleaved({(name, side): operations[side][name] for name in names for side in (0, 1)}, queries)
    for name in names:
        print_comparison(name, timings[name, 0], timings[name, 1])
    return [timings[name, 1] / timings[name, 0] for name in names]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("directory", type=Path)
    options = parser.parse_args()
    enter_loopback_only_namespace()
    corpus = Corpus(options.directory.absolute())
    checkout = corpus.get_checkout(corpus.list_projects()[-1])
    with ExitStack() as stack:
        stack.callback(shutil.rmtree, corpus.root / "tenth")
        tenth = stack.enter_context(closing(corpus.create_home("tenth", step=10)))
        homes = [tenth, stack.enter_context(closing(Home(corpus.root / "whole")))]
        print(f"{'':52}{'A tenth':>11}{'The whole':>11}")
        for command, fields in json.loads((corpus.root / "timings.json").read_text()).items():
            tenth_timing, whole_timing = tenth.time_command(command), Timing(**fields)
            name = f"{command} (the whole timed out)" if whole_timing.timed_out else command
            print_comparison(name, tenth_timing.seconds, whole_timing.seconds, "s")
            print_comparison(f"{command}, peak memory", tenth_timing.peak_megabytes, whole_timing.peak_megabytes, "MB")
        message_counts = []
        for home in homes:
            with home.open_transaction() as db:
                message_counts.append(db.fetch_value("SELECT sum(message_count) FROM conversations") / 1000)
        print_comparison("thousands of messages", *message_counts, "")
        clients = [stack.enter_context(home.start_service()) for home in homes]
        servers = [stack.enter_context(home.start_mcp_server(checkout)) for home in homes]
        wait_until_idle()
        compare_operations([build_core_operations(home, checkout) for home in homes], tenth.sample_queries(20, seed=7))
        queries = tenth.sample_queries(7, seed=8)
        compare_operations(list(map(build_command_operations, homes, [checkout] * 2, servers, strict=True)), queries)
        ratios = compare_operations(list(map(build_page_operations, homes, clients, strict=True)), queries)
        slow_count = sum(ratio > _MAX_RATIO for ratio in ratios)
        print(f"Pages and routes: median {median(ratios):.1f} times; {slow_count} of {len(ratios)} over {_MAX_RATIO}")
        peaks = [read_peak_kilobytes(home.get_service_process()) / 1000 for home in homes]
        print_comparison("the service, peak memory", *peaks, "MB")


if __name__ == "__main__":
    main()
