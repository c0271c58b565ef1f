"""Reads succeed across a database restart in every interface, and writes are not repeated."""

import threading

import psycopg
import pytest

from tests.support import LEDGER
from throughline.db import session
from throughline.db.read_retry import retry_read
from throughline.errors import TransientDatabaseError
from throughline.mcp.dispatch import dispatch_tool_call
from throughline.memory.extraction.service import extract_pending


@pytest.fixture
def disconnect_once(home, cli, sql, monkeypatch):
    """Return a function that makes the server end the next connection whose query contains the given text."""
    home.create_claude_transcript().prompt("Users get signed out after an hour.").reply(
        "The session cookie expired too early."
    )
    cli.json("ingest")
    prepare_query, query_texts = session._prepare_query, []

    def prepare_after_disconnect(query, params):
        if query_texts and query_texts[0] in str(query):
            query_texts.clear()
            sql.execute(
                "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity"
                " WHERE datname = current_database() AND pid <> pg_backend_pid() AND backend_type = 'client backend'"
            )
        return prepare_query(query, params)

    monkeypatch.setattr(session, "_prepare_query", prepare_after_disconnect)
    yield query_texts.append
    assert not query_texts, "No query contained the text, so no connection was ended."


def test_cli_search_retries_after_lost_connection(cli, disconnect_once):
    disconnect_once("statement_timeout")

    assert cli.json("search", "session cookie", "--all")["hits"]


def test_api_search_retries_after_lost_connection(server, disconnect_once):
    disconnect_once("statement_timeout")

    assert server.create_local_client().request_json("GET /api/search?q=session+cookie")["hits"]


def test_mcp_search_retries_after_lost_connection(workspace, disconnect_once):
    disconnect_once("statement_timeout")

    result = dispatch_tool_call(workspace, {"name": "search", "arguments": {"query": "cookie"}, "folder": LEDGER})

    assert "expired too early" in result["text"]


def test_api_write_is_not_retried_after_lost_connection(server, sql, disconnect_once):
    disconnect_once("memory_chunks")

    server.create_local_client().request_error(503, "POST /api/memories", text="Sessions last one day.", project=LEDGER)

    assert sql.execute("TABLE memory_chunks").fetchall() == []


def test_api_search_waits_while_server_refuses_connections(server, workspace, monkeypatch):
    client, connect, has_restarted = server.create_local_client(), psycopg.connect, threading.Event()
    client.request_json("GET /api/projects")
    workspace.close()

    def connect_after_restart(*args, **kwargs):
        if not has_restarted.is_set():
            raise psycopg.OperationalError("connection failed: Connection refused")
        return connect(*args, **kwargs)

    monkeypatch.setattr(psycopg, "connect", connect_after_restart)
    threading.Timer(1, has_restarted.set).start()

    assert client.request_json("GET /api/search?q=cookie")["hits"] == []


def test_lost_connection_does_not_count_as_extraction_failure(workspace, sql, stub_classifier, disconnect_once):
    disconnect_once("SELECT c.extracted_position, c.deduplicated_position")

    with pytest.raises(TransientDatabaseError):
        extract_pending(workspace, stub_classifier)

    assert sql.execute("TABLE job_failures").fetchall() == []


def test_retry_read_raises_after_timeout():
    def raise_transient_error():
        raise TransientDatabaseError("unreachable", retry_timeout_seconds=0.1)

    with pytest.raises(TransientDatabaseError):
        retry_read(raise_transient_error)
