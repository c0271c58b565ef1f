"""A bounded load test on loopback: `python -m evals.load`.

Laptops push while members search and workers extract, reflect and embed. A third of the way through a worker is
killed, and at half way the server's Postgres. Everything runs in a temporary directory, in processes started here.
It exits with 1 unless every message is stored once, every requested memory is made, and none is made twice.
"""

import argparse
import multiprocessing
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import replace
from itertools import accumulate, product
from pathlib import Path
from statistics import median, quantiles

import httpx
import psutil
from psycopg.conninfo import make_conninfo

from evals.transcripts import ClaudeCodeTranscript, CodexTranscript
from throughline.auth import accounts, tokens
from throughline.daemon.instance import ServiceInstance
from throughline.db.caller import Caller, create_system_caller
from throughline.db.dsn import build_private_conninfo
from throughline.db.server import PrivateServer
from throughline.db.workspace import Workspace
from throughline.errors import UnavailableError
from throughline.inference.embeddings.factory import load_embedder
from throughline.ingest.service import run_ingest
from throughline.jobs.status import list_step_statuses
from throughline.paths import create_private_directory, get_cache_directory
from throughline.sync.client.config import ServerConfig, save_server_config
from throughline.sync.client.push import push_changes
from throughline.teams import grants

_LOAD = create_system_caller("load")
_REMOTES = [f"https://git.example.com/load/{name}" for name in ("ledger", "shop", "search", "mail")]
_SYLLABLES = ["ba", "de", "fi", "go", "ku", "la", "me", "ni", "po", "ru", "sa", "te", "vi", "wo", "zu"]
_WORDS = ["".join(syllables) for syllables in product(_SYLLABLES, repeat=3)]
_ZIPF = list(accumulate(1 / rank for rank in range(1, len(_WORDS) + 1)))
_RETRY_SECONDS = 0.5
_MESSAGES = "SELECT c.native_id, m.id, md5(m.text) FROM messages m JOIN conversations c ON c.id = m.conversation_id"
_COUNT_DUPLICATE_MEMORIES = """
    SELECT (SELECT count(*) - count(DISTINCT (message_id, text)) FROM memory_chunks)
         + (SELECT count(*) - count(DISTINCT entity_id) FROM audit WHERE entity = 'memory' AND action = 'insert')
"""


def generate_words(rng: random.Random, count: int) -> str:
    return " ".join(rng.choices(_WORDS, cum_weights=_ZIPF, k=count))


class Laptop:
    """A client that, each round, extends a long Codex conversation, writes a short Claude Code one, and pushes."""

    def __init__(self, number: int, home: Path, conninfo: str, link: ServerConfig) -> None:
        self.workspace = Workspace(home / ".throughline", conninfo)
        save_server_config(self.workspace.home, link)
        self.claims: list[str] = []
        self.retries = 0
        self._number, self._home, self._rng = number, home, random.Random(number)
        remote = _REMOTES[number % len(_REMOTES)]
        self._long = CodexTranscript(home, home / "code", "2026-03-02T09:00Z", remote=remote)

    def work(self, rounds: int, turns: int, gap: float, deadline: float) -> None:
        for number in range(rounds):
            time.sleep(self._rng.uniform(0, 2 * gap))
            short = ClaudeCodeTranscript(self._home, self._long.cwd, self._long.clock)
            # The long conversation always has a turn, because only it records the remote that identifies the project.
            for transcript in [self._long, *self._rng.choices([self._long, short], k=turns - 1)]:
                transcript.prompt(generate_words(self._rng, 15)).run(
                    generate_words(self._rng, 5), generate_words(self._rng, 200)
                )
                transcript.reply(generate_words(self._rng, 40))
            claim = f"Job {self._number}-{number} is called {generate_words(self._rng, 4)}"
            short.prompt(f"Remember this: {claim}")
            run_ingest(self.workspace, [self._long.path, short.path])
            while not self._try_push():
                sleep_or_time_out(deadline, _RETRY_SECONDS, "a laptop to push")
            self.claims.append(claim)

    def _try_push(self) -> bool:
        try:
            problems = push_changes(self.workspace).problems
        except UnavailableError:
            self.retries += 1
            return False
        if problems:
            raise SystemExit(problems[0])
        return True


def search_until(stopping, results, url: str, secrets: list[str], pause: float) -> None:
    """Search until `stopping` is set. Runs in its own process, so that client threads do not affect its timings."""

    def search(number: int) -> list[tuple[float, bool]]:
        rng, timings = random.Random(-number), []
        headers = {"Authorization": f"Bearer {secrets[number]}"}
        with httpx.Client(base_url=url, headers=headers, timeout=30, trust_env=False) as client:
            while not stopping.wait(rng.uniform(0, 2 * pause)):
                query, started, is_answered = generate_words(rng, rng.randint(2, 6)), time.perf_counter(), False
                with suppress(httpx.HTTPError):
                    is_answered = client.get("/api/search", params={"q": query}).is_success
                timings.append((1000 * (time.perf_counter() - started), is_answered))
        return timings

    results.put("ready")
    with ThreadPoolExecutor(len(secrets)) as pool:
        results.put([timing for timings in pool.map(search, range(len(secrets))) for timing in timings])


def sleep_or_time_out(deadline: float, seconds: float, description: str) -> None:
    """Sleep for `seconds`, or exit if `deadline` has passed."""
    if time.monotonic() > deadline:
        raise SystemExit(f"Gave up waiting for {description}. --minutes allows longer.")
    time.sleep(seconds)


def start_database(stack: ExitStack, home: Path) -> tuple[PrivateServer, Workspace]:
    """Start Postgres. Clients connect by URL, so only this test can restart it."""
    database = PrivateServer(home)
    stack.callback(database.stop)
    database.start()
    return database, Workspace(home, build_private_conninfo(home))


def start_command(stack: ExitStack, home: Path, server: Workspace, *arguments: str) -> subprocess.Popen[bytes]:
    inherited = {name: value for name, value in os.environ.items() if name.startswith(("PATH", "HF_", "SSL_"))}
    overrides = {
        "HOME": str(home),
        "THROUGHLINE_CACHE": str(get_cache_directory()),
        "THROUGHLINE_DATABASE_URL": server.conninfo,
    }
    log = stack.enter_context((create_private_directory(home) / "log").open("wb"))
    command = [sys.executable, "-m", "throughline", *arguments]
    process = stack.enter_context(subprocess.Popen(command, env=inherited | overrides, stdout=log, stderr=log))
    stack.callback(process.kill)
    return process


def start_server(stack: ExitStack, home: Path, server: Workspace, deadline: float) -> str:
    """Start the server and return its URL. It is paused, so that only the workers process pending work."""
    instance = ServiceInstance(create_private_directory(home / ".throughline"))
    instance.pause_file.touch()
    process = start_command(stack, home, server, "serve", "--port", "0")
    while not (url := instance.get_status().url):
        if process.poll() is not None:
            raise SystemExit((home / "log").read_text())
        sleep_or_time_out(deadline, 0.2, "the server")
    return url


def create_members(server: Workspace, members: int) -> list[str]:
    """Create `members` editors in one team that is granted every project, and return their tokens."""
    secrets = []
    with server.transaction(Caller("load")) as db:
        accounts.add_account(db, "admin", os.urandom(12).hex())
        grants.add_team(db, "all")
        for remote in _REMOTES:
            grants.grant_project(db, "all", remote)
        for name in (f"member{number}" for number in range(members)):
            accounts.add_account(db, name, os.urandom(12).hex())
            grants.add_team_member(db, "all", name)
            with db.act_as(replace(db.caller, owner=accounts.get_member_id(db, name))):
                secrets.append(tokens.issue_token(db, "machine", "load").token)
    return secrets


def make_laptops(stack: ExitStack, directory: Path, url: str, secrets: list[str]) -> list[Laptop]:
    """Create one client per token. Their databases are on a second Postgres, which is never killed."""
    _, template = start_database(stack, directory / "laptops")
    laptops = []
    with template.connect() as connection:
        for number, secret in enumerate(secrets):
            connection.execute(f"CREATE DATABASE laptop{number} TEMPLATE postgres")
            conninfo = make_conninfo(template.conninfo, dbname=f"laptop{number}")
            laptops.append(
                Laptop(number, directory / f"laptop{number}", conninfo, ServerConfig(url, secret, projects=None))
            )
            stack.callback(laptops[-1].workspace.close)
    return laptops


def kill_database(database: PrivateServer) -> None:
    postmaster = database.find_process()
    assert postmaster
    postmaster.suspend()  # so that it starts no child which the list would miss
    processes = [*postmaster.children(), postmaster]
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    postmaster.wait()


def count_pending_work(server: Workspace) -> int:
    with server.transaction(_LOAD) as db:
        return sum(step.pending for step in list_step_statuses(db, server.settings))


def verify_integrity(server: Workspace, laptops: list[Laptop]) -> bool:
    """Print counts of lost and duplicated data, and return whether all are zero."""

    def count_rows(workspace: Workspace, query: str) -> Counter[tuple[object, ...]]:
        with workspace.transaction(_LOAD) as db:
            return Counter(db.execute(query))

    sent = sum((count_rows(laptop.workspace, _MESSAGES) for laptop in laptops), Counter())
    stored, memories = count_rows(server, _MESSAGES), count_rows(server, "SELECT text FROM memory_chunks")
    claims = [claim for laptop in laptops for claim in laptop.claims]
    [(duplicate_count,)] = count_rows(server, _COUNT_DUPLICATE_MEMORIES)
    error_counts = {
        "messages lost": (sent - stored).total(),
        "messages stored twice": (stored - sent).total(),
        "requested memories missing": sum((claim,) not in memories for claim in claims),
        "memories made twice": duplicate_count,
    }
    print(f"{sent.total():,} messages pushed; {memories.total():,} memories made, {len(claims):,} of them requested")
    print("; ".join(f"{name}: {count}" for name, count in error_counts.items()))
    return not any(error_counts.values())


def print_search_timings(timings: list[tuple[float, bool]]) -> None:
    answered = [milliseconds for milliseconds, is_answered in timings if is_answered]
    print(f"{len(answered):,} searches answered, and {len(timings) - len(answered):,} failed")
    if len(answered) > 1:
        p95 = quantiles(answered, n=20, method="inclusive")[-1]
        print(f"answered searches: median {median(answered):.0f} ms, p95 {p95:.0f} ms, slowest {max(answered):.0f} ms")


def run_load_test(stack: ExitStack, directory: Path, options: argparse.Namespace) -> bool:
    deadline = time.monotonic() + 60 * options.minutes
    database, server = start_database(stack, directory / "database")
    load_embedder(server.settings).embed(["Fetched now, so that every search uses it."])
    secrets = create_members(server, options.clients)
    url = start_server(stack, directory / "server", server, deadline)
    workers = [start_command(stack, directory / f"worker{index}", server, "worker") for index in range(options.workers)]
    laptops = make_laptops(stack, directory, url, secrets)

    context = multiprocessing.get_context("spawn")
    stopping, results = context.Event(), context.Queue()
    searchers = context.Process(target=search_until, args=[stopping, results, url, secrets, options.pause])
    searchers.start()
    stack.callback(searchers.kill)
    results.get()
    started = time.monotonic()
    with ThreadPoolExecutor(len(laptops)) as pool:
        futures = [pool.submit(laptop.work, options.rounds, options.turns, options.gap, deadline) for laptop in laptops]

        def run_at_progress(fraction: float, description: str, action: Callable[[], None]) -> None:
            while sum(len(laptop.claims) for laptop in laptops) < fraction * options.rounds * len(laptops):
                for future in futures:
                    if future.done():
                        future.result()
                sleep_or_time_out(deadline, 0.01, "the laptops")
            action()
            print(f"{time.monotonic() - started:6.1f} s  {description}", flush=True)

        run_at_progress(1 / 3, "killed a worker", workers[0].kill)
        run_at_progress(1 / 2, "killed Postgres", lambda: kill_database(database))
        run_at_progress(1 / 2, "Postgres has recovered", database.start)
        run_at_progress(1, "all is pushed", stopping.set)
    timings = results.get()
    while count_pending_work(server):
        sleep_or_time_out(deadline, 1, "the workers")
    print(f"{time.monotonic() - started:6.1f} s  nothing is pending")
    print(f"{sum(laptop.retries for laptop in laptops):,} pushes failed and were tried again")
    print_search_timings(timings)
    return verify_integrity(server, laptops)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--clients", type=int, default=20, help="How many laptops push, and how many members search.")
    parser.add_argument("--workers", type=int, default=3, help="One of them is killed.")
    parser.add_argument("--rounds", type=int, default=10, help="How many times each laptop pushes.")
    parser.add_argument("--turns", type=int, default=10, help="Turns in a round, of four messages each.")
    parser.add_argument("--gap", type=float, default=5, help="Mean seconds between one laptop's rounds.")
    parser.add_argument("--pause", type=float, default=1, help="Mean seconds between one member's searches.")
    parser.add_argument("--minutes", type=float, default=15, help="When to give up.")
    options = parser.parse_args()
    with ExitStack() as stack:
        passed = run_load_test(stack, Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="load-"))), options)
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()
