"""Ask in the dashboard, without JavaScript, against a scripted model."""

import threading

import httpx
import pytest

from evals.scripted_model import ErrorResponse
from tests.support import wait_until
from tests.web.test_pages import DashboardClient

CLAUDE_PROMPT, CODEX_PROMPT = "The ledger rounds half to even.", "The ledger rounds taxes per line."
ANSWER = {"statements": [{"text": "It uses banker's rounding.", "sources": [1]}]}


@pytest.fixture
def dashboard(home, cli, server, configure):
    configure("ask")
    home.create_claude_transcript(at="2026-03-02T09:00Z").prompt(CLAUDE_PROMPT)
    home.create_codex_transcript(at="2026-03-20T09:00Z").prompt(CODEX_PROMPT)
    cli.json("ingest")
    return DashboardClient(server.create_local_client())


def submit_question(dashboard, **filters):
    response = dashboard.client.post("/ask", data={"q": "how the ledger rounds"} | filters)
    assert response.status_code == 303, response.text
    return response.headers["location"]


def wait_for_page(dashboard, url):
    wait_until(lambda: "data-pending" not in dashboard.get_page(url))
    return dashboard.get_page(url)


def test_answer_page_reloads_without_another_model_call(dashboard, model):
    model.answer = ANSWER
    url = submit_question(dashboard)

    assert 'rounding. <a href="#source-1">[1]</a>' in wait_for_page(dashboard, url)
    assert "banker" in dashboard.get_page(url)
    assert len(model.calls) == 1


def test_answer_link_calls_no_model(dashboard, model):
    page = dashboard.get_page("/ask?q=how+the+ledger+rounds")

    assert CLAUDE_PROMPT in page and "Write an answer" in page
    assert model.calls == []


@pytest.mark.parametrize("filters", [{"tool": "codex"}, {"since": "2026-03-10"}])
def test_model_receives_only_sources_matching_filters(dashboard, model, filters):
    wait_for_page(dashboard, submit_question(dashboard, **filters))

    assert CODEX_PROMPT in model.calls[0].prompt and CLAUDE_PROMPT not in model.calls[0].prompt


@pytest.mark.parametrize(
    ("response", "expected_message"),
    [
        ({"statements": []}, "The history does not answer that."),
        ("I cannot help with that.", "answered with prose"),
        (ErrorResponse(500, "server_error"), "Try again"),
    ],
)
def test_refusal_or_failure_is_shown_above_sources(dashboard, model, response, expected_message):
    model.answer = response

    page = wait_for_page(dashboard, submit_question(dashboard))

    assert expected_message in page and CLAUDE_PROMPT in page


def test_hanging_model_shows_sources_then_times_out(dashboard, model, monkeypatch):
    monkeypatch.setattr("throughline.inference.llm.http._TIMEOUT", httpx.Timeout(2))
    released = threading.Event()
    model.answer = lambda _: released.wait(30) and ANSWER
    try:
        url = submit_question(dashboard)
        submit_question(dashboard)
        pending_page = dashboard.get_page(url)
        final_page = wait_for_page(dashboard, url)
    finally:
        released.set()

    assert "data-pending" in pending_page and CLAUDE_PROMPT in pending_page
    assert "Try again" in final_page
    assert len(model.calls) == 1


def test_forget_discards_stored_answer(dashboard, model, cli):
    model.answer = ANSWER
    url = submit_question(dashboard)
    wait_for_page(dashboard, url)

    cli.json("forget", "conversation", cli.json("conversations", "--tool", "claude-code", "--all")[0]["id"], "--yes")

    page = dashboard.get_page(url)
    assert "banker" not in page and CLAUDE_PROMPT not in page


def test_empty_question_is_rejected_inside_page_layout(dashboard):
    page = dashboard.client.post("/ask", data={"q": " "}).text

    assert "Ask a question of 1 to" in page and 'class="sidebar"' in page
