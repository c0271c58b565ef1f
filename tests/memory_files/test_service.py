import json

import pytest

from tests.support import find_tables_containing

CELERY = "Background jobs run on Celery."
PYTEST = "The test suite runs with pytest."
NOTE = """---
name: job-queue
description: Jobs: Celery
metadata:
  type: feedback
  originSessionId: {origin}
  modified: 2026-03-04T05:00:00.000Z
---
{text}

**Why:** the team knows it.
"""


def write_note(project, text=CELERY, origin="none"):
    project.write(project.claude_memory / "MEMORY.md", "- [Job queue](queue.md) — Celery runs the jobs\n")
    return project.write(project.claude_memory / "queue.md", NOTE.format(text=text, origin=origin))


def test_claude_note_becomes_one_memory_with_file_evidence(project):
    path = write_note(project)

    project.process_sources()

    (memory,) = project.list_memories()
    assert (memory["text"], memory["tool"], memory["project"]) == (CELERY, "claude-code", "parcel-api")
    assert memory["said_at"].startswith("2026-03-04")
    assert (memory["files"][0]["path"], memory["files"][0]["line"]) == (str(path), 9)


def test_note_without_opening_statement_uses_description(project):
    body = "The steps are:\n1. Drain the queue first\n\nThen restart every worker.\n"
    project.write(project.claude_memory / "deploy.md", f"---\ndescription: {CELERY}\n---\n{body}")

    project.process_sources()

    assert project.list_texts() == [CELERY]


def test_notes_of_one_client_are_not_compared(project, stub_classifier):
    write_note(project)
    project.write(project.claude_memory / "other.md", "Background jobs run on Dramatiq.")

    project.process_sources()

    assert (len(project.list_texts()), stub_classifier.judged) == (2, [])


@pytest.mark.parametrize("tool", ["qwen", "gemini", "codex", "codex-v2", "hermes", "vscode-copilot"])
def test_client_memory_is_read_into_its_project(project, home, tool):
    storage = ".config/Code/User/workspaceStorage/0a1b"
    files = {
        "qwen": {f".qwen/projects/{project.slug}/memory/pinned/jobs.md": CELERY},
        "gemini": {".gemini/tmp/a/.project_root": str(project.root), ".gemini/tmp/a/memory/MEMORY.md": CELERY},
        "codex": {
            ".codex/memories/MEMORY.md": f"# Task Group: jobs\napplies_to: cwd={project.root}; reuse_rule=here\n"
            f"### keywords\n- celery, queue, jobs, workers\n## Reusable knowledge\n- {CELERY} [Task 1]\n"
            f"# Task Group: other\napplies_to: cwd=some other checkout\n## Reusable knowledge\n- {PYTEST}\n"
        },
        "codex-v2": {
            ".codex/memories_v2/rollout_summaries/a.md": f"cwd: {project.root}\n\nReusable knowledge:\n- {CELERY}"
        },
        "hermes": {".hermes/memories/MEMORY.md": f"In parcel-api, jobs run on Celery.\n§\n{PYTEST}"},
        "vscode-copilot": {
            f"{storage}/workspace.json": json.dumps({"folder": project.root.as_uri()}),
            f"{storage}/GitHub.copilot-chat/memory-tool/memories/repo/jobs.md": CELERY,
            f"{storage}/GitHub.copilot-chat/memory-tool/memories/c2Vzc2lvbg==/plan.md": PYTEST,
        },
    }
    for path, content in files[tool].items():
        project.write(home.path / path, content)

    project.process_sources()

    (memory,) = project.list_memories()
    assert (memory["project"], memory["tool"]) == ("parcel-api", tool.removesuffix("-v2"))
    assert memory["text"].endswith("jobs run on Celery.")


def test_entry_without_project_is_proposed_as_personal(project, home):
    project.write(home.path / ".hermes/memories/USER.md", "Prefers short answers without emoji.")

    project.process_sources()

    assert [memory["personal"] for memory in project.list_memories("proposed")] == [True]
    assert "emoji" not in project.get_brief("codex")


@pytest.mark.parametrize("name", ["AGENTS.md", "CLAUDE.md", "GEMINI.md", ".cursor/rules/jobs.mdc"])
def test_instruction_file_has_no_user_authority(project, name):
    project.write(project.root / name, "- Always run background jobs on Celery.\n")

    project.process_sources()

    (memory,) = project.list_memories()
    assert (memory["author"], memory["category"], memory["pinned"]) == ("agent", "pattern", False)


def test_symlink_out_of_checkout_is_not_read(project, home):
    (project.root / "AGENTS.md").symlink_to(project.write(home.path / "diary.md", CELERY))

    project.process_sources()

    assert project.list_memories("any") == []


def test_memory_is_briefed_only_to_tools_that_do_not_load_it(project):
    write_note(project)
    project.write(project.root / "AGENTS.md", PYTEST)

    project.process_sources()

    codex_brief, claude_brief = project.get_brief("codex"), project.get_brief("claude-code")
    assert (CELERY in codex_brief, PYTEST in codex_brief) == (True, False)
    assert (CELERY in claude_brief, PYTEST in claude_brief) == (False, True)
    assert "Claude Code's memory" in codex_brief


def test_imported_agents_file_is_not_briefed_to_claude_code(project):
    project.write(project.root / "AGENTS.md", PYTEST)
    project.write(project.root / "CLAUDE.md", "@AGENTS.md\n")

    project.process_sources()

    assert project.list_texts() == [PYTEST]
    assert PYTEST not in project.get_brief("claude-code")


def test_copy_of_user_memory_is_no_new_statement(project):
    project.write_statement(CELERY, "03-01")
    write_note(project)

    project.process_sources()

    (memory,) = project.list_memories()
    assert (memory["author"], memory["last_said_at"]) == ("person", memory["said_at"])


def test_synced_rules_are_not_read_back(project, cli):
    project.process_sources()
    cli.json("remember", "Always use pnpm.", "--category", "rule", cwd=project.root)
    cli.json("rule", "sync", cwd=project.root)

    project.process_sources()

    assert project.list_texts("any") == ["Always use pnpm."]


def test_moved_line_keeps_its_memory(project):
    project.write(project.root / "AGENTS.md", CELERY)
    project.process_sources()
    (before,) = project.list_memories()
    project.write(project.root / "AGENTS.md", f"# Notes\n\n{CELERY}", "04-01")

    project.process_sources()

    (after,) = project.list_memories("any")
    assert (after["id"], after["said_at"], after["files"][0]["line"]) == (before["id"], before["said_at"], 3)


def test_rewritten_line_becomes_stale(project):
    write_note(project)
    project.process_sources()
    write_note(project, "Background jobs run on Dramatiq.")

    project.process_sources()

    assert (project.list_texts(), project.list_texts("stale")) == (["Background jobs run on Dramatiq."], [CELERY])


def test_line_pruned_by_client_is_recalled_but_not_briefed(project, cli):
    path = write_note(project)
    project.process_sources()
    path.unlink()

    project.process_sources()

    assert [memory["text"] for memory in cli.json("recall", "background jobs")["memories"]] == [CELERY]
    assert CELERY not in project.get_brief("codex")


def test_deleted_instruction_is_stale_until_it_returns(project):
    path = project.write(project.root / "AGENTS.md", CELERY)
    project.process_sources()
    path.unlink()
    project.process_sources()
    assert project.list_texts("stale") == [CELERY]
    project.write(path, CELERY)

    project.process_sources()

    assert project.list_texts() == [CELERY]


def test_oversized_file_is_reported(project):
    path = project.write(project.root / "AGENTS.md", "word " * 100_000)

    (problem,) = project.process_sources()["problems"]

    assert f"{path} was not read" in problem


def test_oversized_file_keeps_its_memories(project):
    path = project.write(project.root / "AGENTS.md", CELERY)
    project.process_sources()
    project.write(path, "word " * 100_000)

    project.process_sources()

    assert project.list_texts() == [CELERY]


def test_secret_is_redacted(project, sql):
    secret = "ghp_" + "a1B2c3D4e5F6g7H8i9J0k1L2m3N4o5P6q7R8"
    write_note(project, f"The release bot authenticates with {secret} in CI.")

    project.process_sources()

    assert "release bot" in project.list_texts()[0]
    assert find_tables_containing(sql, secret) == []


def test_excluded_project_is_not_read(project, home, cli, sql):
    cli.json("ingest")
    cli.json("projects", "exclude", "parcel-api")
    write_note(project)
    project.write(project.root / "AGENTS.md", CELERY)
    project.write(home.path / ".hermes/memories/MEMORY.md", "In parcel-api, jobs run on Celery.")

    project.process_sources()

    assert find_tables_containing(sql, "Celery") == []


def test_forgotten_memory_does_not_return_from_any_file(project, cli, sql):
    project.write(project.root / "AGENTS.md", f"{PYTEST} {CELERY}")
    project.process_sources()
    cli.json("forget", "memory", next(m["id"] for m in project.list_memories() if m["text"] == CELERY), "--yes")
    project.write(project.root / "AGENTS.md", f"{PYTEST} {CELERY}\n")
    project.write(project.claude_memory / "MEMORY.md", "- As agreed, background jobs run on Celery, for now")

    project.process_sources()

    assert project.list_texts("any") == [PYTEST]
    assert find_tables_containing(sql, "Celery") == []


def test_forgetting_conversation_erases_note_learned_in_it(project, home, cli, sql):
    home.create_claude_transcript(cwd=str(project.root)).prompt("Set up the queue")
    cli.json("ingest")
    conversation_id, native_id = sql.execute(
        "SELECT id, native_id FROM conversations WHERE tool = 'claude-code'"
    ).fetchone()
    write_note(project, origin=native_id)
    project.process_sources()
    cli.json("forget", "conversation", conversation_id, "--yes")
    write_note(project, "Celery runs the background jobs.", native_id)

    project.process_sources()

    assert find_tables_containing(sql, "Celery") == []


def test_forgotten_project_files_stay_forgotten(project, cli):
    write_note(project)
    project.process_sources()
    cli.json("forget", "project", "parcel-api", "--yes")
    project.write_statement(PYTEST)
    write_note(project)

    project.process_sources()

    assert project.list_texts("any") == [PYTEST]
