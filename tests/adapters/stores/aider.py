"""Imitates aider 0.86.2, started in the home directory. The log records no working directory."""

from pathlib import Path

from tests.adapters.json_files import PROMPT, REPLY


def append_section(directory, body, at="2026-03-02 09:00:00"):
    path = directory / ".aider.chat.history.md"
    directory.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        file.write(f"\n# aider chat started at {at}\n\n> Aider v0.86.2  \n> Model: m with diff edit format  \n{body}")
    return path


def write_sample_store(home: Path) -> None:
    append_section(home, f"\n#### {PROMPT}  \n\n{REPLY}\n\n> Tokens: 2.5k sent, 1k cache hit, 12 received.  \n")
