import os
from datetime import UTC, datetime, timedelta

import pytest
from mcp import StdioServerParameters
from mcp.shared.exceptions import MCPError
from mcp.types import Implementation

from throughline.text.validation import estimate_tokens


def test_task_result_returns_to_sending_agent(cli, repo, agent):
    claude, codex, gemini = agent("claude-code"), agent("codex"), agent("gemini")
    (repo / "retry.py").write_text("first")
    saved = claude("handoff", action="save", name="retries", summary="Half done", files=["retry.py", "typo.py"])
    task = claude.send_task(to="codex", text="Finish the retries", handoff="retries")
    (repo / "retry.py").write_text("second")

    assert "do not exist: typo.py" in saved
    assert "an agent (claude-code) wrote: “Finish the retries”" in codex("tasks", action="list")
    assert "No task is waiting" in gemini("tasks", action="list")
    assert "is for codex" in gemini.get_error("tasks", action="claim", id=task)
    assert "is for codex" in gemini.get_error("tasks", action="done", id=task)
    assert "Changed since: retry.py" in codex("tasks", action="claim")
    assert "already claimed by codex" in agent("codex").get_error("tasks", action="claim", id=task)
    codex("tasks", action="done", id=task, text="Finished", attachments=["notes.md"])
    codex("handoff", action="done", name="retries")

    assert "Result from codex: Finished" in claude("tasks", action="history")
    assert "“retries” (done" in claude("handoff", action="list", name="half")
    assert "No handoff matches" in claude("handoff", action="list", name="invoices")
    assert {entry["actor"] for entry in cli.json("audit") if entry["entity"] == "task"} == {
        "mcp:claude-code",
        "mcp:codex",
    }


def test_agent_cannot_access_other_project(cli, repo, home, agent):
    handoff = cli.json("handoff", "save", "retries", "--summary", "Half done")
    task = cli.json("task", "send", "Finish the retries")
    outsider = agent("codex", home.create_repository("shop"))

    assert "No handoff named" in outsider.get_error("handoff", action="resume", name=handoff["id"])
    assert "No task has the id" in outsider.get_error("tasks", action="claim", id=task["id"])
    assert "No handoff named" in outsider.get_error("tasks", action="send", text="Look", handoff="retries")
    assert "retries" not in outsider("tasks", action="list") + outsider("handoff", action="list")
    assert "retries" not in agent("codex", "/")("tasks", action="list")


def test_resume_skips_callers_own_conversation(cli, repo, home, agent):
    home.create_claude_transcript(repo).prompt("Add backoff to the retries").reply("Started.")
    own_transcript = (
        home.create_codex_transcript(repo, datetime.now(UTC) - timedelta(minutes=1))
        .prompt("Where were we?")
        .reply("Let me look.")
    )
    cli.json("ingest")

    assert "Goal: Add backoff" in agent("codex", session=own_transcript.native_id)("handoff", action="resume")


def test_prompts_include_stored_work(cli, repo, agent):
    codex = agent("codex")
    with pytest.raises(MCPError, match="no open handoff"):
        codex.get_prompt("resume")
    cli.json("handoff", "save", "retries", "--summary", "Half done")
    cli.json("task", "send", "--to", "codex", "Finish the retries")

    assert codex.list_prompt_names() == ["resume", "handoff", "inbox", "extract"]
    assert "Half done" in codex.get_prompt("resume", name="retries").partition("<throughline-context>")[2]
    assert "Finish the retries" in codex.get_prompt("inbox").partition("<throughline-context>")[2]
    assert codex.get_prompt("handoff", name="friday").endswith("Call it “friday”.")


def test_default_tool_list_omits_file_tools(cli, agent):
    codex = agent("codex")
    definitions = "".join(
        tool.model_dump_json(by_alias=True, exclude_none=True) for tool in codex.list_tool_definitions()
    )

    assert '"handoff"' in definitions and '"tasks"' in definitions and "read_file" not in definitions
    assert estimate_tokens(definitions) < 1500
    assert "There is no tool 'read_file'" in codex.get_error("read_file", path="a.py")
    assert "--tools files" in cli.error("mcp", "--tools", "all")


def test_stdio_server_separates_subagent_read_cache(cli, repo, home, connect):
    (repo / "queue.py").write_text("".join(f"def step_{number}():\n    return {number}\n" for number in range(100)))
    main = home.create_claude_transcript(repo, datetime.now(UTC) - timedelta(minutes=5)).prompt("Look at the queue")
    cli.json("ingest")
    command = StdioServerParameters(
        command="throughline", args=["mcp", "--tools", "files"], cwd=repo, env=dict(os.environ)
    )
    claude = connect(command, client_info=Implementation(name="claude-code", version="2"))

    def read_queue_file(call_id, transcript=None):
        if transcript:
            transcript._block({"type": "tool_use", "id": call_id, "name": "mcp__throughline__read_file", "input": {}})
        return claude("read_file", meta={"claudecode/toolUseId": call_id}, path="queue.py")

    assert "return 99" in read_queue_file("toolu_1", main)
    assert "unchanged since you read it" in read_queue_file("toolu_2", main)
    assert "return 99" in read_queue_file("toolu_of_a_sub_agent")
    assert "queue.py" in claude("search_code", query="step_42")
