"""Scores extraction and conflicts end to end, from transcript files: `python -m evals.memories [--misses]`.

Each user turn is a conversation. Each pair is a project in which Claude Code and, a month later, Codex are told
to remember something; it counts as a conflict if `conflicts list` has one.
"""

import argparse
import json
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from evals.classifier.score import format_metrics
from evals.search_scoring import create_indexed_workspace
from evals.transcripts import ClaudeCodeTranscript, CodexTranscript
from throughline.db.caller import Caller
from throughline.db.session import Session
from throughline.jobs.runner import process_pending
from throughline.memory.conflicts.queries import list_conflicts

DATA = Path(__file__).parent / "data"
Case = dict[str, Any]


def write_transcripts(home: Path, turns: list[Case], pairs: list[Case]) -> None:
    """Write the transcripts for `turns` and `pairs` under `home`."""
    for case in turns:
        transcript = ClaudeCodeTranscript(home, f"/cases/{case['id']}", "2026-03-01")
        if case.get("prev"):
            transcript.reply(case["prev"])
        transcript.prompt(case["text"])
    for case in pairs:
        ClaudeCodeTranscript(home, f"/cases/{case['id']}", "2026-03-01").prompt(f"Remember this: {case['a']}")
        CodexTranscript(home, f"/cases/{case['id']}", "2026-04-01").prompt(f"Remember this: {case['b']}")


def score_turns(db: Session, cases: list[Case]) -> Iterator[Case]:
    """Print extraction metrics, and yield the misclassified cases."""
    query = (
        "SELECT lower(c.text) FROM memory_chunks c JOIN projects p ON p.id = c.project_id"
        " JOIN messages m ON m.id = c.message_id WHERE c.status = 'active' AND p.name = %s AND m.text = %s"
    )
    extracted = [db.fetch_column(query, [case["id"], case["text"].strip()]) for case in cases]
    print(f"{len(cases)} turns:", format_metrics(list(map(bool, extracted)), [case["memorable"] for case in cases]))
    has_all_terms = [
        any(all(term in text for term in case["must_contain"]) for text in texts)
        for case, texts in zip(cases, extracted, strict=True)
        if texts and case["memorable"]
    ]
    print(f"  one memory holds every required term in {sum(has_all_terms)} of {len(has_all_terms)}")
    yield from (case for case, texts in zip(cases, extracted, strict=True) if bool(texts) != case["memorable"])


def score_pairs(db: Session, cases: list[Case]) -> Iterator[Case]:
    """Print conflict detection metrics, and yield the misclassified cases."""
    in_conflict = {conflict.later.project for conflict in list_conflicts(db, limit=len(cases))}
    predictions, labels = [case["id"] in in_conflict for case in cases], [case["label"] == "conflict" for case in cases]
    print(f"{len(cases)} pairs:", format_metrics(predictions, labels))
    yield from (
        case for case, predicted, expected in zip(cases, predictions, labels, strict=True) if predicted != expected
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?", default=DATA, help="holds turns.jsonl and pairs.jsonl")
    parser.add_argument("--misses", action="store_true")
    arguments = parser.parse_args()
    turns, pairs = (
        [json.loads(line) for line in (arguments.folder / name).read_text(encoding="utf-8").splitlines()]
        for name in ("turns.jsonl", "pairs.jsonl")
    )
    turns = [case for case in turns if case["role"] == "user"]
    with tempfile.TemporaryDirectory() as home:
        write_transcripts(Path(home), turns, pairs)
        with create_indexed_workspace(Path(home), None) as workspace:
            process_pending(workspace)
            with workspace.transaction(Caller("eval")) as db:
                misses = [*score_turns(db, turns), *score_pairs(db, pairs)]
    if arguments.misses:
        print(*misses, sep="\n")


if __name__ == "__main__":
    main()
