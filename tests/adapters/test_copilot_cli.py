from tests.adapters.json_files import CWD, PROMPT, REPLY, filter_by_type, read_file
from tests.adapters.stores.copilot_cli import SESSION, build_event, write_session
from throughline_adapters.contract import Message, Usage
from throughline_adapters.copilot_cli import CopilotCLI


def test_copilot_cli_splits_subagent_into_separate_conversation(tmp_path):
    path = write_session(
        tmp_path,
        build_event("user.message", content=PROMPT),
        build_event("user.message", "scout", content="Count the rows."),
        build_event("assistant.message", content=REPLY),
    )

    parent, prompt, reply, agent, task, _ = read_file(CopilotCLI(), path)

    assert (parent.native_id, prompt.kind, reply.text) == (SESSION, "prompt", REPLY)
    assert (agent.native_id, agent.parent, agent.cwd, task.kind) == ("scout", SESSION, CWD, "injected")


def test_copilot_cli_uses_shutdown_totals_only_without_usage_records(tmp_path):
    tokens = {"inputTokens": 120, "cacheReadTokens": 100, "outputTokens": 9}
    shutdown = build_event("session.shutdown", modelMetrics={"m": {"usage": tokens}})

    for events in ([shutdown], [build_event("session.usage_record", usage=tokens), shutdown]):
        (usage,) = filter_by_type(read_file(CopilotCLI(), write_session(tmp_path, *events)), Usage)
        assert (usage.input_tokens, usage.cached_tokens, usage.output_tokens) == (20, 100, 9)


def test_copilot_cli_parses_exit_code_from_legacy_output(tmp_path):
    completion = build_event(
        "tool.execution_complete", success=True, result={"content": "no\n<exited with exit code 3>"}
    )

    (result,) = filter_by_type(read_file(CopilotCLI(), write_session(tmp_path, completion)), Message)

    assert (result.exit_code, result.failed) == (3, True)
