"""Measures resuming, re-reading a file and searching code: `python -m evals.continuity_speed`.

It runs the real commands and a real MCP client against a running service, in a throwaway HOME. The repository is made
of the Python files installed beside this program, and the conversation is invented.
"""

import argparse
import random
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

import anyio
from mcp import Client, StdioServerParameters

from evals.transcripts import ClaudeCodeTranscript
from throughline.paths import get_cache_directory
from throughline.text.validation import estimate_tokens

THROUGHLINE = str(Path(sys.executable).with_name("throughline"))
QUERIES = [
    "retry a request after a timeout",
    "parse command line arguments",
    "connection pool overflow",
    "JSONDecodeError",
    "where is the password hashed?",
    "read_text encoding",
    "close the socket when the peer disconnects",
    "cache eviction",
]
_FILE_TOKENS = 10_000
_WATCHED_FILES = 20
# A file's mtime is trusted only once it is older than the timestamp resolution.
_MTIME_RESOLUTION_SECONDS = 3


def fill_repository(directory: Path, count: int) -> list[Path]:
    """Create a Git repository of `count` installed Python files, and return their paths."""
    installed = sorted(
        {path for name in ("stdlib", "purelib") for path in Path(sysconfig.get_path(name)).rglob("*.py")}
    )
    copies = []
    for number, source in enumerate(random.Random(0).sample(installed, count)):
        copies.append(directory / f"{source.parent.name}_{number % 50}" / f"{source.stem}_{number}.py")
        copies[-1].parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, copies[-1])
    subprocess.run(["git", "init", "-q", directory], check=True)
    return copies


def write_conversation(home: Path, repository: Path, files: list[Path], turns: int) -> None:
    """Write a synthetic transcript of `turns` turns that edit `files`."""
    transcript = ClaudeCodeTranscript(home, repository, "2026-03-02T09:00Z")
    for turn in range(turns):
        transcript.prompt(f"Make step {turn} of the importer handle empty rows")
        transcript.edit(str(files[turn % len(files)]), "rows", "rows or []")
        transcript.run(f"pytest tests/test_step_{turn}.py", "collected 9 items\n" * 200 + "E   KeyError: 'id'", 1)
        transcript.reply(f"Step {turn} skips empty rows now, but its test still fails.")


def print_timings(name: str, seconds: list[float], target_ms: int) -> None:
    """Print the median and maximum of `seconds` beside `target_ms`."""
    median_ms, max_ms = 1000 * median(seconds), 1000 * max(seconds)
    print(f"{name:34}median {median_ms:6.1f} ms   worst {max_ms:6.1f} ms   target {target_ms} ms")


def measure_seconds(action: Callable[[], object], rounds: int) -> list[float]:
    """Return the duration of each of `rounds` calls to `action`, after one warm-up call."""
    seconds = []
    for _ in range(rounds + 1):
        started = time.perf_counter()
        action()
        seconds.append(time.perf_counter() - started)
    return seconds[1:]


async def measure_file_tools(server: StdioServerParameters, files: list[Path], rounds: int) -> None:
    """Print the token savings of `read_file` and the latency of `search_code`."""
    async with Client(server) as client:

        async def call(tool: str, **arguments: object) -> tuple[str, float]:
            started = time.perf_counter()
            result = await client.call_tool(tool, arguments)
            if result.is_error:
                raise SystemExit(result.content[0].text)
            return result.content[0].text, time.perf_counter() - started

        sizes = {path: estimate_tokens(path.read_text(errors="replace")) for path in files}
        token_counts = []
        for path in sorted(files, key=lambda candidate: abs(sizes[candidate] - _FILE_TOKENS))[:rounds]:
            await call("read_file", path=str(path), whole=True)
            token_counts.append((estimate_tokens((await call("read_file", path=str(path)))[0]), sizes[path]))
        sent, size = max(token_counts, key=lambda counts: counts[0] / counts[1])
        print(f"{'an unchanged file, worst':34}{sent} of {size:,} tokens: {sent / size:.2%}   target 2%")
        print(f"{'search_code, first':34}{(await call('search_code', query='index'))[1]:.1f} s")
        warm = [(await call("search_code", query=QUERIES[turn % len(QUERIES)]))[1] for turn in range(rounds)]
        print_timings(f"search_code, warm, {len(files):,} files", warm, 300)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=5000)
    parser.add_argument("--turns", type=int, default=300, help="Each is six messages.")
    parser.add_argument("--rounds", type=int, default=20)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as home:
        repository = Path(home, "importer")
        environment = {"HOME": home, "PATH": "/usr/bin:/bin", "THROUGHLINE_CACHE": str(get_cache_directory())}

        def run(*arguments: str) -> None:
            subprocess.run([THROUGHLINE, *arguments], cwd=repository, env=environment, check=True, capture_output=True)

        files = fill_repository(repository, options.files)
        print(f"{len(files):,} files, {sum(path.stat().st_size for path in files) / 1e6:.0f} MB")
        write_conversation(Path(home), repository, files[:_WATCHED_FILES], options.turns)
        try:
            for command in ("ingest", "service pause", "service start"):
                run(*command.split())
            time.sleep(_MTIME_RESOLUTION_SECONDS)
            resume = partial(run, "handoff", "resume")
            print_timings(
                f"resume, rebuilt, {6 * options.turns:,} messages", measure_seconds(resume, options.rounds), 100
            )
            run(
                "handoff",
                "save",
                "importer",
                "--summary",
                "Half done",
                *(f"--file={f}" for f in files[:_WATCHED_FILES]),
            )
            print_timings(f"resume, saved, {_WATCHED_FILES} files", measure_seconds(resume, options.rounds), 100)
            server = StdioServerParameters(
                command=THROUGHLINE, args=["mcp", "--tools", "files"], cwd=repository, env=environment
            )
            anyio.run(measure_file_tools, server, files, options.rounds)
        finally:
            run("stop")


if __name__ == "__main__":
    main()
