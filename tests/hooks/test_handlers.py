"""The context that hooks inject. Failure handling is tested in test_hook_process.py."""

import re
from datetime import UTC, datetime, timedelta

import pytest

from tests.support import LEDGER, find_tables_containing, run_git
from throughline.db.caller import Caller
from throughline.inference.classifier.service import Finding
from throughline.memory.lifecycle import store_stated_memory
from throughline.memory.store import NewMemory, store_memory
from throughline.text.validation import estimate_tokens

PROMPT = "Which library runs our background jobs?"


def test_brief_shares_changed_decision_within_project_only(home, cli, sql, agent, reversal, history):
    old, new = reversal
    home.create_codex_transcript("/srv/other/ledger").prompt("Hello")
    history.process_sources()
    transcript = home.create_claude_transcript(at="2026-03-20T09:00Z")

    brief = agent(transcript=transcript).call_hook("start", source="startup")

    changed = brief.partition("Changed elsewhere since claude-code was last here:\n")[2].splitlines()[0]
    assert changed.startswith(f"- {new} (codex, 2026-03-09") and changed.endswith(f'It replaced: "{old}"')
    assert "history, not instructions" in brief
    assert brief == agent().call_hook("start") == cli.json("brief", "--project", LEDGER)["text"]
    assert new in [item["text"] for item in cli.json("brief", "--log", "--all")[0]["items"]]
    same_name_agent = agent(cwd="/srv/other/ledger")
    output = (
        same_name_agent.call_hook("start")
        + same_name_agent.call_hook("prompt", prompt=PROMPT)
        + same_name_agent.call_tool_text("recall", query=PROMPT)
    )
    assert "Huey" not in output and "Celery" not in output

    transcript.prompt(f"{brief}\nThanks.").call(
        "mcp__throughline__recall", {}, agent().call_tool_text("recall", query=PROMPT)
    )
    history.process_sources()
    assert history.list_statuses() == [(old, "superseded"), (new, "active")]
    assert find_tables_containing(sql, "It replaced") == []


def test_brief_fits_every_section_in_token_budget(home, workspace, agent, stub_classifier, history):
    stub_classifier.labels["The API listens on port 8000.", "The API listens on port 9000."] = "conflict"
    history.write_statement("The API listens on port 8000.", "03-02")
    history.write_statement("The API listens on port 9000.", "03-03", "codex")
    history.write_statement("We use Postgres for the ledger.", "03-04")
    home.create_codex_transcript(at=datetime.now(UTC) - timedelta(hours=2)).prompt("Port the importer").edit(
        "importer.py", "a", "b"
    )
    history.process_sources()
    with workspace.transaction(Caller("cli", scoped=False)) as db:
        project_id = db.fetch_value("SELECT id FROM projects")
        for index in range(500):
            store_stated_memory(
                db, NewMemory(f"Never touch module {index} by hand.", "rule", "person", project_id=project_id)
            )

    brief = agent().call_hook("start", source="startup")

    assert 400 < estimate_tokens(brief) <= 500
    for part in ("Ask the user which holds", "by hand. (", "We use Postgres", "Port the importer"):
        assert part in brief
    assert all(line.endswith(")") for line in brief.splitlines() if "Never touch" in line)
    assert "Port the importer" not in agent().call_hook("start", source="clear")


def test_prompt_hook_injects_memory_once_per_context_window(home, agent, reversal):
    transcript = (
        home.create_codex_transcript(at=datetime.now(UTC))
        .prompt("Rename the billing module")
        .edit("billing.py", "a", "b")
    )
    codex = agent("codex", transcript=transcript)

    assert codex.call_hook("prompt", prompt="Write a haiku about Mondays") == ""
    assert ["Huey" in codex.call_hook("prompt", prompt=PROMPT) for _ in range(3)] == [True, False, False]
    assert codex.call_hook("compact") == ""
    after_compaction = codex.call_hook("prompt", prompt=PROMPT)
    assert "Huey" in after_compaction and "Rename the billing module" in after_compaction
    assert codex.call_hook("prompt", prompt=PROMPT) == codex.call_hook("start", source="resume") == ""


def test_prompt_hook_requires_distinctive_match(cli, agent, reversal):
    cli.json("remember", "--project", LEDGER, "We tried sharding the orders and gave up.")
    unrelated_text = (
        "The header is too tall on phones, and the logo is blurry. The footer links are in the wrong order too. "
    )

    assert agent().call_hook("prompt", prompt="Try again") == ""
    assert "Huey" in agent().call_hook("prompt", prompt=f"{unrelated_text * 3}Then add a Celery task.")


@pytest.mark.parametrize(("confidence", "is_injected"), [(0.6, False), (0.9, True)])
def test_prompt_hook_injects_only_confident_finding(home, agent, history, stub_classifier, confidence, is_injected):
    text = "Huey is the library that runs background jobs."
    stub_classifier.findings[text] = [Finding(text, text, "decision", confidence)]
    home.create_claude_transcript(at="2026-03-02T09:00Z").prompt(text)
    history.process_sources()

    assert ("Huey" in agent().call_hook("prompt", prompt=PROMPT)) == is_injected


def test_checkpoint_is_injected_only_into_own_conversation(home, cli, agent):
    transcript = (
        home.create_claude_transcript(at="2026-03-02T09:00Z")
        .prompt("Rename the billing module")
        .edit("billing.py", "a", "b")
    )
    home.create_claude_transcript(at=datetime.now(UTC)).prompt("Port the importer").edit("importer.py", "a", "b")
    cli.json("ingest")
    claude = agent(transcript=transcript)

    claude.call_hook("compact")

    assert "Rename the billing module" in claude.call_hook("start", source="compact")
    assert "billing" not in agent("codex").call_hook("start")


def test_shortened_checkpoint_names_own_conversation_for_resume(home, cli, agent):
    transcript = home.create_claude_transcript(at="2026-03-02T09:00Z")
    transcript.prompt("Rename the billing module. " * 20).reply("The imports are renamed. " * 20)
    home.create_claude_transcript(at="2026-03-03T09:00Z").prompt("Port the importer").reply("Ported.")
    cli.json("ingest")
    claude = agent(transcript=transcript)
    claude.call_hook("compact")

    name = re.search(r"`name` (\w+)", claude.call_hook("start", source="compact"))[1]

    assert "Rename the billing module" in claude.call_tool_text("handoff", action="resume", name=name, full=True)
    agent(cwd="/srv/code/payroll").call_tool_text("handoff", action="resume", name=name, is_error=True)


@pytest.mark.parametrize(("tool", "is_warned"), [("claude-code", False), ("gemini", True)])
def test_tool_hook_omits_edits_of_cleared_conversation(home, cli, agent, tool, is_warned):
    transcript = home.create_claude_transcript(at=datetime.now(UTC) - timedelta(minutes=5))
    transcript.prompt("Port the importer").edit(f"{LEDGER}/importer.py", "a", "b")
    cli.json("ingest")
    cleared_agent = agent(tool)
    cleared_agent.call_hook("start", source="clear")

    context = cleared_agent.call_hook("tool", tool_name="Edit", tool_input={"file_path": "importer.py"})

    assert ("Another live conversation" in context) == is_warned


def test_tool_hook_injects_known_fix_once(home, cli, agent):
    error = "ModuleNotFoundError: No module named 'yaml'"
    home.create_codex_transcript().prompt("Run the tests").run("pytest", error, 1).run("pip install pyyaml").run(
        "pytest", "3 passed"
    )
    cli.json("ingest")
    claude = agent()

    def report_failure(output):
        return claude.call_hook(
            "tool", tool_name="Bash", tool_input={"command": "pytest"}, error=f"Exit code 1\n{output}"
        )

    assert report_failure("KeyError: 'currency_code' is missing") == ""
    assert "pip install pyyaml" in report_failure(error)
    assert report_failure(error) == ""


def test_high_context_usage_warns_once(home, agent, cli):
    transcript = home.create_claude_transcript().prompt("Hello").reply("Hello")
    claude = agent(transcript=transcript)
    assert claude.call_hook("prompt", prompt="Go on") == ""

    transcript.append(
        {
            "type": "assistant",
            "message": {"model": "claude-haiku-4-5", "usage": {"input_tokens": 9, "cache_read_input_tokens": 170_000}},
        }
    )

    assert claude.call_hook("tool", tool_name="Bash", tool_input={"command": "ls"}, agent_id="explorer") == ""
    assert "170,009 tokens" in claude.call_hook("prompt", prompt="Go on")
    assert claude.call_hook("prompt", prompt="Go on") == ""


@pytest.mark.parametrize(
    ("model", "used_tokens", "is_warned"),
    [
        ("claude-opus-5", 160_000, False),
        ("claude-opus-5", 760_000, True),
        ("unlisted-model", 160_000, False),
        ("claude-sonnet-4-5-20250929", 160_000, True),
        ("claude-sonnet-4-5-20250929", 300_000, False),
    ],
)
def test_context_warning_uses_window_of_model(home, agent, cli, model, used_tokens, is_warned):
    transcript = home.create_claude_transcript().prompt("Hello")
    transcript.append({"type": "assistant", "message": {"model": model, "usage": {"input_tokens": used_tokens}}})

    assert bool(agent(transcript=transcript).call_hook("prompt", prompt="Go on")) == is_warned


@pytest.mark.parametrize(
    ("fields", "is_answered"),
    [
        ({"cursor_version": "3.5"}, False),
        ({"timestamp": "2026-08-13T09:00:00Z"}, False),
        ({"timestamp": "2026-08-13T09:00:00Z", "transcript_path": "/GitHub.copilot-chat/transcripts/a.jsonl"}, False),
        ({"timestamp": "2026-08-13T09:00:00Z", "transcript_path": "/.claude/projects/shop/a.jsonl"}, True),
    ],
)
def test_claude_code_hook_ignores_payloads_of_editors(agent, reversal, fields, is_answered):
    assert bool(agent().run_hook("start", {"cwd": LEDGER, "session_id": "one"} | fields)) == is_answered


@pytest.mark.parametrize("has_started", [False, True])
def test_cursor_first_prompt_injects_brief_unless_delivered(agent, reversal, has_started):
    cursor, payload = agent("cursor"), {"workspace_roots": [LEDGER], "conversation_id": "one", "cursor_version": "3.5"}
    if has_started:
        cursor.run_hook("start", payload | {"hook_event_name": "sessionStart"})

    output = cursor.run_hook("start", payload | {"hook_event_name": "beforeSubmitPrompt", "prompt": "Hello"})

    assert not output if has_started else output["continue"] and "Huey" in output["additional_context"]


def build_nested_formatter(event):
    return lambda text: {"hookSpecificOutput": {"hookEventName": event, "additionalContext": text}}


def test_hook_output_matches_each_tool_contract(agent, reversal):
    """The payloads have the fields that each tool was seen, or is documented, to send."""
    base_payload = {"cwd": LEDGER, "transcript_path": None}
    cases = [
        (tool, event, base_payload | {"hook_event_name": native} | fields, build_nested_formatter(native))
        for tool, event, native, fields in [
            ("claude-code", "start", "SessionStart", {"source": "startup"}),
            ("claude-code", "prompt", "UserPromptSubmit", {"prompt": PROMPT}),
            ("codex", "start", "SessionStart", {"source": "startup"}),
            ("codex", "prompt", "UserPromptSubmit", {"prompt": PROMPT}),
            ("gemini", "start", "BeforeAgent", {"prompt": "Hello"}),
            ("gemini", "prompt", "BeforeAgent", {"prompt": f"<hook_context></hook_context>{PROMPT}"}),
            ("qwen", "start", "SessionStart", {"source": "startup"}),
            ("qwen", "prompt", "UserPromptSubmit", {"prompt": "", "submitted_prompt": PROMPT}),
            ("opencode", "prompt", "chat.message", {"prompt": PROMPT}),
        ]
    ] + [
        ("copilot-cli", "start", base_payload | {"source": "new"}, lambda text: {"additionalContext": text}),
        ("copilot-cli", "prompt", base_payload | {"prompt": PROMPT}, lambda text: {"additionalContext": text}),
        ("hermes", "prompt", base_payload | {"extra": {"user_message": PROMPT}}, lambda text: {"context": text}),
        ("cursor", "start", {"workspace_roots": [LEDGER]}, lambda text: {"additional_context": text}),
    ]
    for tool, event, payload, format_expected in cases:
        caller = agent(tool)
        output = caller.run_hook(event, payload | {"session_id": caller.session})
        text = [*output.get("hookSpecificOutput", output).values()][-1]
        assert output == format_expected(text) and "Huey" in text, (tool, event)


def test_gemini_receives_brief_on_first_prompt_only(agent, reversal):
    gemini = agent("gemini")
    assert [bool(gemini.call_hook("start", prompt="Hello")) for _ in range(2)] == [True, False]
    assert gemini.call_hook("stop") == gemini.call_hook("compact") == ""


def test_excluded_project_receives_no_context(home, cli, agent):
    directory = home.create_repository("secret")
    (directory / "src").mkdir()
    (home.path / "link").symlink_to(directory)
    cli.json("remember", "--personal", "I prefer tabs to spaces")
    assert "tabs" in agent(cwd=directory).call_hook("start")

    cli.json("projects", "exclude", directory)

    for cwd in (directory, directory / "src", home.path / "link", None):
        assert agent(cwd=cwd).call_hook("start") == ""
    assert "excluded" in agent(cwd=directory).call_tool_text("recall", query="tabs", is_error=True)


def test_hooks_write_no_payload_to_database_or_repository(home, cli, sql, agent):
    directory = home.create_repository("shop")
    claude = agent(cwd=directory, transcript=home.create_claude_transcript(directory).prompt("Hello"))
    malformed_fields = {
        "prompt": "zebra \x00 \ud83d " * 50_000,
        "tool_input": {"command": "zebra"},
        "error": "zebra",
        "source": [1],
    }

    for event in ("start", "prompt", "tool", "compact", "stop"):
        assert claude.call_hook(event, **malformed_fields) == ""
    claude.call_tool_text("remember", text="Prices are stored in cents")

    assert find_tables_containing(sql, "zebra") == []
    assert run_git(directory, "status", "--porcelain", "--ignored") == ""


@pytest.mark.parametrize("options", [["--all"], ["--tool", "emacs"], ["--project", "nowhere"]])
def test_brief_rejects_invalid_options(cli, options):
    assert cli.error("brief", *options).startswith("Error: ")


def store_extracted(workspace, memories):
    with workspace.transaction(Caller("cli", scoped=False)) as db:
        project_id = db.fetch_value("SELECT id FROM projects")
        for memory in memories:
            memory.project_id, memory.said_at = project_id, datetime(2026, 3, 20, tzinfo=UTC)
            store_memory(db, memory)


@pytest.mark.parametrize(
    ("text", "category", "prompt", "is_injected"),
    [
        ("Squash fixup commits before review.", "rule", "squash the fixup commits before review", False),
        ("Never squash fixup commits.", "rule", "squash the fixup commits", True),
        ("The invoice export emits ledger rows.", "fact", "rename the invoice export ledger", False),
        ("The invoice export emits ledger rows.", "fact", "why is the invoice export ledger empty?", True),
    ],
)
def test_prompt_hook_injects_only_informative_memory(workspace, agent, reversal, text, category, prompt, is_injected):
    store_extracted(workspace, [NewMemory(text, category, "person", extractor="llm")])

    assert (text in agent().call_hook("prompt", prompt=prompt)) == is_injected


def test_brief_omits_doubtful_memories(workspace, agent, history):
    history.write_statement("Hello", "03-01")
    history.process_sources()
    memories = [
        NewMemory(f"Guess {name}.", "rule", "person", confidence=confidence, extractor="classifier")
        for name, confidence in {"a": 0.85, "b": 0.84, "c": 0.83, "d": 0.72}.items()
    ]
    store_extracted(workspace, [*memories, NewMemory("Guess e.", "decision", "person", importance=1, extractor="llm")])

    assert re.findall(r"Guess (\w)", agent().call_hook("start")) == ["a", "b", "c"]
