import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from throughline.db import pool
from throughline.db.caller import create_system_caller
from throughline.db.workspace import Workspace
from throughline.errors import UnavailableError


def query_in_threads(workspace, query, thread_count=1):
    def run_query(_):
        with workspace.transaction(create_system_caller("test")) as db:
            return db.fetch_value(query)

    with ThreadPoolExecutor(thread_count) as executor:
        return list(executor.map(run_query, range(thread_count)))


def test_pool_limits_the_connection_count(workspace, monkeypatch):
    monkeypatch.setattr(pool, "MAX_CONNECTION_COUNT", 3)
    workspace.close()

    backend_pids = query_in_threads(workspace, "SELECT pg_backend_pid(), pg_sleep(0.1)", 12)

    assert len(backend_pids) == 12
    assert len(set(backend_pids)) <= 3


def test_pool_replaces_terminated_connections(workspace, sql):
    backend_pids = query_in_threads(workspace, "SELECT pg_backend_pid(), pg_sleep(0.1)", 4)
    sql.execute("SELECT pg_terminate_backend(pid, 5000) FROM unnest(%s::int[]) AS pid", [list(set(backend_pids))])

    assert query_in_threads(workspace, "SELECT 1") == [1]


def test_pool_raises_the_cause_of_each_failed_connection(tmp_path):
    unreachable = Workspace(tmp_path, f"postgresql:///missing?host={tmp_path}")
    started_at = time.monotonic()

    for _ in range(3):
        with pytest.raises(UnavailableError, match="No such file or directory"):
            query_in_threads(unreachable, "SELECT 1")

    assert time.monotonic() - started_at < 5
    unreachable.close()
