"""HTTP API results, pagination, CSV output and errors."""

import csv
import io
import json

import pytest

from tests.support import LEDGER

CELERY, RQ = "We use Celery for jobs.", "We use RQ for jobs."


@pytest.fixture
def api(server, home, stub_classifier):
    home.write_settings('[embedding]\nprovider = "none"')
    return server.create_local_client()


def test_api_results_match_cli_results(api, cli, home, stub_classifier):
    stub_classifier.labels[CELERY, RQ] = "conflict"
    first = home.create_claude_transcript().prompt(f"Remember this: {CELERY}").reply("Noted.")
    home.create_codex_transcript(at="2026-03-09T09:00Z").prompt(f"Remember this: {RQ}")
    assert "absolute" in api.request_error(422, "POST /api/ingest", paths=["history"])
    assert api.request_json("POST /api/ingest", paths=[str(first.path)])["conversations_added"] == 1
    assert api.request_json("POST /api/ingest")["conversations_added"] == 1
    assert api.request_json("POST /api/process")["conflicts_opened"] == 1
    assert api.request_json("POST /api/reflect") == cli.json("reflect")

    conflict = api.request_json("GET /api/conflicts")[0]
    memory, evidence = conflict["earlier"]["id"], conflict["earlier"]["evidence"][0]
    for path, command in {
        "search?q=celery&project=ledger": "search celery --project ledger",
        "search?q=Cel.ry&regex=true": "search Cel.ry --regex",
        "recall?q=jobs": "recall jobs",
        "recall?q=jobs&as_of=2026-03-05": "recall jobs --as-of 2026-03-05",
        "conversations": "conversations",
        f"conversations/{evidence['conversation_id']}": f"show {evidence['conversation_id']}",
        f"messages/{evidence['message_id']}/thread": f"thread {evidence['message_id']}",
        "memories?status=any": "memory list --status any",
        f"memories/{memory[:8]}": f"memory show {memory}",
        "conflicts": "conflicts list",
        f"audit?memory={memory}": f"audit --memory {memory}",
        "projects": "projects",
        "brief?project=ledger&tool=codex": "brief --project ledger --tool codex",
    }.items():
        assert (result := api.request_json(f"GET /api/{path}")) and result == cli.json(*command.split()), path
    assert api.request_json("GET /api/status").keys() == cli.json("status").keys()

    assert (
        api.request_json(f"POST /api/conflicts/{conflict['id']}/resolve", keep="later")["earlier"]["status"]
        == "superseded"
    )
    assert api.request_json(f"POST /api/conflicts/{conflict['id']}/undo")["state"] == "open"
    assert not api.request_json("POST /api/forget", kind="memory", id=memory)["erased"]
    assert api.request_json("POST /api/forget", kind="memory", id=memory, yes=True)["erased"]
    assert [item["text"] for item in cli.json("memory", "list")] == [RQ]
    assert cli.json("audit", "--memory", memory)[-1]["actor"] == "api"


@pytest.fixture
def texts(api):
    """Store memories that resemble spreadsheet formulas, and return their texts."""
    texts = ["=SUM(A1:A9)", "+1 for tabs", "-rf is banned", "@here is rude", 'a;=1+1, "b"', "＝1+1", "Grüße aus Köln"]
    for text in texts:
        api.request_json("POST /api/memories", text=text, project=LEDGER, tags=["=2+2"])
    return texts


def test_link_header_paginates_list(api, texts):
    response, pages = api.get("/api/memories?limit=3&project=ledger"), []
    while pages.append([memory["text"] for memory in response.json()]) or "next" in response.links:
        response = api.get("/api/memories" + response.links["next"]["url"])
    assert pages == [texts[:3:-1], texts[3:0:-1], texts[:1]]


def test_csv_output_escapes_formulas(api, texts):
    csv_response = api.get("/api/memories?format=csv")
    assert csv_response.headers["content-type"].startswith("text/csv")
    rows = list(csv.DictReader(io.StringIO(csv_response.content.decode("utf-8-sig"))))[::-1]
    escaped = ["'=SUM(A1:A9)", "'+1 for tabs", "'-rf is banned", "'@here is rude", 'a;\'=1+1, "b"', "'＝1+1", texts[-1]]
    assert [row["text"] for row in rows] == escaped
    assert json.loads(rows[0]["tags"]) == ["=2+2"]


def test_invalid_request_error_names_the_cause(api):
    assert "limit" in api.request_error(422, "GET /api/memories?limit=0")
    assert "superseded" in api.request_error(422, "GET /api/memories?status=old")
    assert "query.q" in api.request_error(422, "GET /api/search")
    assert "yesterdy" in api.request_error(422, "GET /api/conversations?since=yesterdy")
    assert "body.txt" in api.request_error(422, "POST /api/memories", txt="Tabs.", personal=True)
    assert "No project named 'ledgr'" in api.request_error(404, "GET /api/recall?q=jobs&project=ledgr")
    assert "No memory has the id" in api.request_error(404, "GET /api/memories/%00")
    assert "openapi.json" in api.request_error(404, "GET /api/nothing")
    assert "method" in api.request_error(405, "DELETE /api/search")
    memory = api.request_json("POST /api/memories", text="Tabs.", personal=True)
    assert "only a proposed or flagged one" in api.request_error(409, f"POST /api/memories/{memory['id']}/approve")


def test_request_body_must_be_decodable_json(api):
    def post_memory(content, media_type="application/json"):
        return api.post("/api/memories", content=content, headers={"content-type": media_type})

    body = '{"text": "Grüße\\u0000 \\ud83d", "personal": true}'
    assert post_memory(body, "application/x-www-form-urlencoded").status_code == 415
    assert [post_memory(content).status_code for content in ('{"text":', "[" * 100_000, b'{"text": "\xff"}')] == [
        422,
        400,
        400,
    ]
    assert (
        len({post_memory(body.encode(encoding)).json()["text"] for encoding in ("utf-8", "utf-8-sig", "utf-16")}) == 1
    )


def test_write_refuses_input_that_its_route_would_ignore(api):
    memory_id = api.request_json("POST /api/memories", text=CELERY, personal=True)["id"]

    assert "no body" in api.request_error(422, f"POST /api/memories/{memory_id}/pin", pinned=False)
    assert "no body" in api.request_error(422, "POST /api/reflect", dry_run=True)
    assert "`dry_run`" in api.request_error(422, "POST /api/rules/sync?dry_run=true", project="ledger")
    assert "`status`" in api.request_error(422, "POST /api/tasks/abcd/done?status=failed")
    assert not api.request_json(f"GET /api/memories/{memory_id}")["pinned"]
    assert api.post(f"/api/memories/{memory_id}/pin?pinned=true", json={}).json()["pinned"]


def test_task_is_claimed_and_finished_without_a_body(api, home, cli):
    home.create_claude_transcript().prompt("Hello")
    cli.json("ingest")
    api.request_json("POST /api/tasks", project="ledger", text="Round the tax.")

    task_id = api.request_json("POST /api/tasks/claim")["id"]

    assert api.request_json(f"POST /api/tasks/{task_id}/done")["status"] == "done"
