"""A repository with a Codex conversation, in which tests write the clients' files. The classifier is a stub."""

import os
import re
from datetime import datetime

import pytest


class Project:
    def __init__(self, home, cli):
        self.home, self.cli = home, cli
        self.root = home.create_repository("parcel-api")
        self.slug = re.sub(r"[^A-Za-z0-9]", "-", str(self.root))
        self.claude_memory = home.path / ".claude/projects" / self.slug / "memory"
        home.create_codex_transcript(cwd=str(self.root)).prompt("Hello")

    def write(self, path, content, day="03-05"):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        timestamp = datetime.fromisoformat(f"2026-{day}T09:00Z").timestamp()
        os.utime(path, (timestamp, timestamp))
        return path

    def write_statement(self, text, day="03-20", tool="codex"):
        getattr(self.home, f"create_{tool}_transcript")(cwd=str(self.root), at=f"2026-{day}T09:00Z").prompt(
            f"Remember this: {text}"
        )

    def process_sources(self):
        self.cli.json("ingest")
        return self.cli.json("process")

    def list_memories(self, status="active"):
        return self.cli.json("memory", "list", "--status", status, "--all")

    def list_texts(self, status="active"):
        return sorted(memory["text"] for memory in self.list_memories(status))

    def list_open_conflicts(self):
        return self.cli.json("conflicts", "list", "--state", "open", "--all")

    def get_brief(self, tool):
        return self.cli.json("brief", "--tool", tool, cwd=self.root)["text"]


@pytest.fixture
def project(home, cli, stub_classifier):
    return Project(home, cli)
