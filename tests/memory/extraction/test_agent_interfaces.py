"""Extraction through MCP and the API."""

import json
import re

from evals.scripted_model import parse_messages
from tests.fixtures.extractor import PROMPT, TEXT, build_memory
from tests.support import LEDGER


def test_mcp_extracts_only_within_agents_project(home, cli, history, agent, extractor):
    home.create_claude_transcript().prompt(PROMPT)
    home.create_claude_transcript(cwd="/srv/code/other", at="2026-04-01T09:00Z").prompt("unrelated")
    cli.json("ingest")
    prompt = agent().call_tool_text("extract", action="next")
    arguments = {"action": "submit", "batch_id": re.search(r"batch_id `(\w+)`", prompt)[1]}
    arguments["response"] = json.dumps({"memories": [build_memory()]})

    assert prompt.startswith("[throughline:extract:v3]\n") and parse_messages(prompt) == {"U1": PROMPT}
    assert "No batch" in agent(cwd="/srv/code/other").call_tool_text("extract", is_error=True, **arguments)
    assert "Accepted: 1." in agent().call_tool_text("extract", **arguments)
    assert history.list_statuses() == [(TEXT, "active")]


def test_api_accepts_submission_for_leased_batch(home, cli, server, extractor):
    home.create_claude_transcript().prompt(PROMPT)
    cli.json("ingest")
    client = server.create_local_client()

    batch = client.request_json(f"POST /api/extract/next?project={LEDGER}")
    result = client.request_json(f"POST /api/extract/{batch['batch_id']}/submit", memories=[build_memory()])

    assert result["accepted_count"] == 1
