"""Finds the session that answers each question of LoCoMo: `python -m evals.locomo locomo10.json`.

The data (Maharana et al., ACL 2024; CC BY-NC 4.0) is at github.com/snap-research/LoCoMo. A dialogue is a project, each
of its sessions a Claude Code transcript at its real date, and each turn a prompt, `Speaker: text`. A question is
searched verbatim within its project, and a hit is a session that its evidence names.
"""

import argparse
import json
import re
import tempfile
import uuid
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Any

from evals.search_scoring import Question, create_indexed_workspace, print_scores
from evals.transcripts import ClaudeCodeTranscript

# The ranking's weights were chosen with these dialogues.
_TUNING = ("conv-26", "conv-41", "conv-43")


def write_sessions(dialogue: dict[str, Any], home: Path) -> None:
    """Write each session of `dialogue` as a Claude Code transcript under `home`."""
    name, sessions = dialogue["sample_id"], dialogue["conversation"]
    for key, turns in sessions.items():
        if match := re.fullmatch(r"session_(\d+)", key):
            at = datetime.strptime(sessions[f"{key}_date_time"], "%I:%M %p on %d %B, %Y")
            transcript = ClaudeCodeTranscript(home, f"/srv/locomo/{name}", at, _compute_native_id(name, match[1]))
            for turn in turns:
                transcript.prompt(f"{turn['speaker']}: {turn['text']}")


def load_questions(dialogue: dict[str, Any]) -> Iterator[Question]:
    """Yield the questions of `dialogue` that cite at least one session."""
    name = dialogue["sample_id"]
    for row in dialogue["qa"]:
        if sessions := re.findall(r"D(\d+):", " ".join(row["evidence"])):
            groups = ("all", "tuning" if name in _TUNING else "held-out")
            yield Question(
                row["question"], frozenset(_compute_native_id(name, number) for number in sessions), groups, name
            )


def _compute_native_id(dialogue: str, session: str) -> str:
    return str(uuid.uuid5(uuid.NAMESPACE_OID, f"{dialogue} {session}"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--workspace", type=Path, help="Keep the workspace here, so that a second run need not embed.")
    parser.add_argument("--deep", action="store_true", help="Also score `search --deep`, which takes minutes.")
    options = parser.parse_args()
    dialogues = json.loads(options.data.read_bytes())
    with tempfile.TemporaryDirectory() as home:
        # Each writing gives the messages new ids, so a kept workspace must not read them again.
        for dialogue in () if options.workspace and options.workspace.exists() else dialogues:
            write_sessions(dialogue, Path(home))
        with create_indexed_workspace(Path(home), options.workspace) as workspace:
            print_scores(
                workspace,
                [question for dialogue in dialogues for question in load_questions(dialogue)],
                deep=options.deep,
            )


if __name__ == "__main__":
    main()
